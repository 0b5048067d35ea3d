package check

import (
	"cmp"

	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject/finding"
	"github.com/latchkey-k8s/latchkey/internal/inject/layout"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
)

// runAs reports where latchkey/run-as cannot have its effect.
func runAs(p *pod.Pod, l *layout.Layout) (r finding.Report) {
	q, at := l.Request, finding.Annotation(contract.AnnotationRunAs)
	if q.RunAs.User == nil {
		return r
	}
	if *q.RunAs.User == 0 && pod.IsTrue(cmp.Or(q.Main.Security.NonRoot, p.Security.NonRoot)) {
		r.Deny(finding.RunAs, at, "the pod has runAsNonRoot, so the user cannot be 0; name the app's user")
	}
	for _, provider := range q.Providers {
		if user := layout.ProviderSecurity(p, q, &provider).RunAsUser; user != nil && *user != *q.RunAs.User {
			r.Warn(finding.RunAs, at, "the registry runs type %q as user %d, who therefore owns its files", provider.Type, *user)
		}
	}
	return r
}
