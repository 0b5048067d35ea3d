package check

import (
	"github.com/latchkey-k8s/latchkey/internal/inject/finding"
	"github.com/latchkey-k8s/latchkey/internal/inject/layout"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
)

// volumeNames keeps secrets out of a volume that the pod brought under one of Latchkey's names, which could be a node's disk.
func volumeNames(p *pod.Pod, l *layout.Layout) (r finding.Report) {
	for _, v := range l.Volumes {
		switch own := p.Volume(v.Name); {
		case own == nil || v.Replaces:
		case v.MayBeDeclared && !own.InMemory():
			r.Deny(finding.Mount, finding.Volume(v.Name), "providers write the secrets here, so it must be `emptyDir: {medium: Memory}`")
		case !v.MayBeDeclared:
			r.Deny(finding.NameTaken, finding.Volume(v.Name), "Latchkey needs this name; rename the volume")
		}
	}
	return r
}
