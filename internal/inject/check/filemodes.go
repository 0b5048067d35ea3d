package check

import (
	"fmt"
	"io/fs"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject/finding"
	"github.com/latchkey-k8s/latchkey/internal/inject/layout"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
	"github.com/latchkey-k8s/latchkey/internal/inject/want"
)

// fileModes finds containers that a file's mode shuts out. Where the pod's spec shows that a container can read none
// of its secrets, that denies the pod. Otherwise it warns, since some files may be meant for another container.
func fileModes(p *pod.Pod, l *layout.Layout) (r finding.Report) {
	q := l.Request
	for _, app := range l.Apps {
		if !app.Want.IsReader {
			continue
		}
		var sets []fileSet
		for _, provider := range q.Providers {
			writer := layout.ProviderSecurity(p, q, &provider)
			sets = append(sets, fileSet{fmt.Sprintf("type %q writes", provider.Type), writer, provider.Files.Modes()})
		}
		hasOthers := app.Route != "" || len(app.SecretVolumes) > 0 || app.Want.Bystander
		checkAccess(&r, p, q, app.Want.Container, sets, hasOthers)
	}
	for _, v := range l.Delivery.Volumes {
		set := fileSet{subject: fmt.Sprintf("volume %q has", v.Name), writer: layout.DeliverySecurity(p, q)}
		for _, source := range v.Sources {
			set.add(source)
		}
		mounters := p.Mounters(v.Name)
		for _, c := range mounters {
			checkAccess(&r, p, q, c, []fileSet{set}, len(mounters) > 1)
		}
	}
	return r
}

// fileSet is the files of one writer. Without modes, they are unknown.
type fileSet struct {
	subject string
	writer  *corev1.SecurityContext
	modes   []fs.FileMode
}

func (s *fileSet) add(source contract.VolumeSource) {
	if len(source.Items) == 0 {
		s.modes = append(s.modes, source.Mode)
	}
	for _, item := range source.Items {
		if !slices.Contains(s.modes, item.Mode) {
			s.modes = append(s.modes, item.Mode)
		}
	}
}

// checkAccess only warns if optional is set, which means that the container may do without these files.
func checkAccess(r *finding.Report, p *pod.Pod, q *want.Request, c *pod.Container, sets []fileSet, optional bool) {
	var shut []fileSet
	for _, set := range sets {
		best, worst := layout.CannotRead, -1
		for i, mode := range set.modes {
			access := layout.AccessOf(p, q, c, set.writer, mode)
			if best = max(best, access); access != layout.CanRead && worst < 0 {
				worst = i
			}
		}
		if optional = optional || len(set.modes) == 0 || best != layout.CannotRead; worst >= 0 {
			shut = append(shut, fileSet{set.subject, set.writer, set.modes[worst:]})
		}
	}
	report, verb := r.Deny, "cannot"
	if optional {
		report, verb = r.Warn, "may not be allowed to"
	}
	for _, set := range shut {
		report(finding.FileMode, finding.Container(c.Name), "%s files of mode %04o, which this container %s read; %s",
			set.subject, set.modes[0], verb, fixFor(p, c, set.modes[0]))
	}
}

func fixFor(p *pod.Pod, c *pod.Container, mode fs.FileMode) string {
	switch {
	case mode&0o040 != 0:
		return "set the pod's securityContext.fsGroup"
	case p.UserOf(c) != nil:
		return "use the mode 0440, and set the pod's securityContext.fsGroup"
	}
	return "set the pod's securityContext.runAsUser, or " + contract.AnnotationRunAs + ", to the app's user"
}
