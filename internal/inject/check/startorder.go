package check

import (
	"slices"

	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject/finding"
	"github.com/latchkey-k8s/latchkey/internal/inject/layout"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
	"github.com/latchkey-k8s/latchkey/internal/inject/want"
)

// startOrder finds init containers that need secrets, but start before the providers.
func startOrder(_ *pod.Pod, l *layout.Layout) (r finding.Report) {
	const tooEarly = "init container %q starts before the secrets are fetched; move it behind the one that " + contract.AnnotationAfter +
		" names"
	q, chosenBy := l.Request, finding.Annotation(contract.AnnotationContainers)
	for i, app := range q.Apps {
		if !app.Early {
			continue
		}
		switch {
		case !app.IsReader:
		case !slices.Contains(q.Containers, want.EveryContainer):
			r.Deny(finding.Order, chosenBy, tooEarly, app.Name)
		case app.Index != q.AfterIndex:
			r.Warn(finding.Order, chosenBy, tooEarly, app.Name)
		}
		if len(app.Variables) > 0 {
			r.Deny(finding.Order, finding.Container(app.Name), tooEarly, app.Name)
		}
		for _, volume := range l.Apps[i].SecretVolumes {
			r.Deny(finding.Order, finding.Volume(volume), tooEarly, app.Name)
		}
	}
	return r
}
