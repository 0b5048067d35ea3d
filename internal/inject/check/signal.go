package check

import (
	"cmp"

	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject/finding"
	"github.com/latchkey-k8s/latchkey/internal/inject/layout"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
	"github.com/latchkey-k8s/latchkey/internal/problem"
)

// signal denies a signal that could not arrive. With no capabilities, a sidecar may signal only processes of its own user.
func signal(p *pod.Pod, l *layout.Layout) (r finding.Report) {
	q := l.Request
	for _, provider := range q.Providers {
		if !provider.Signals() {
			continue
		}
		at := provider.OnChangeAt
		if p.HostPID || p.SharePID != nil && !*p.SharePID {
			r.Deny(finding.OnChange, at, "a signal needs shareProcessNamespace, which the pod rules out; "+
				"remove its hostPID or shareProcessNamespace, or use `on-change: restart`")
		}
		switch app, sidecar := cmp.Or(q.RunAs.User, p.UserOf(q.Main)), layout.ProviderSecurity(p, q, &provider).RunAsUser; {
		case app == nil:
			r.Deny(finding.OnChange, at, "the sidecar can signal %q only as the same user, and the pod does not state one; "+
				"set %s to the user of that process", provider.OnChange.Process, contract.AnnotationRunAs)
		case sidecar != nil && *sidecar != *app:
			r.Deny(finding.OnChange, at, "the registry runs type %q as user %d, who cannot signal the app's user %d; use `on-change: restart`",
				provider.Type, *sidecar, *app)
		default:
			checkSignalledUser(&r, at, p, provider.OnChange.Process, *app)
		}
		for _, other := range q.Providers {
			if other.Refresh > 0 && other.Builtin == "" {
				r.Warn(finding.OnChange, at, "a signal makes the containers share their processes, "+
					"so the app may read the credentials of type %q through /proc", other.Type)
			}
		}
	}
	return r
}

// checkSignalledUser compares the sidecar's user with those that the containers state. A container that
// starts as root, or as its image's user, may run the process as anyone.
func checkSignalledUser(r *finding.Report, at problem.Place, p *pod.Pod, process string, sidecar int64) {
	reachable := false
	for _, c := range p.Apps {
		if user := p.UserOf(c); user == nil || *user == 0 || *user == sidecar {
			reachable = true
		} else if c.Name == process {
			r.Warn(finding.OnChange, finding.Container(c.Name), "this runs as user %d, whom the sidecar of user %d cannot signal; set %s to %[1]d",
				*user, sidecar, contract.AnnotationRunAs)
		}
	}
	if !reachable {
		r.Deny(finding.OnChange, at, "no container runs as the sidecar's user %d, so it could signal none; set %s to the user of %q",
			sidecar, contract.AnnotationRunAs, process)
	}
}
