package check

import (
	"slices"

	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject/finding"
	"github.com/latchkey-k8s/latchkey/internal/inject/layout"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
	"github.com/latchkey-k8s/latchkey/internal/problem"
)

// replacedSecrets denies the references that the kubelet itself follows, and finds a name that replaces nothing.
func replacedSecrets(p *pod.Pod, l *layout.Layout) (r finding.Report) {
	q := l.Request
	if len(q.Replaced) == 0 {
		return r
	}
	const cannot = "the kubelet reads the Secret %q itself, so it cannot be replaced; it needs a real Secret, " +
		"whose name neither starts with " + contract.NamePrefix + " nor is in " + contract.AnnotationReplaceSecret
	for _, secret := range p.ImagePullSecrets {
		if q.Replaces(secret.Name) {
			r.Deny(finding.ReplaceSecret, problem.In("spec.imagePullSecrets"), cannot, secret.Name)
		}
	}
	for i := range p.Volumes {
		if v := &p.Volumes[i]; q.Replaces(v.DriverSecret()) {
			r.Deny(finding.ReplaceSecret, finding.Volume(v.Name), cannot, v.DriverSecret())
		}
	}
	others := slices.DeleteFunc(p.SecretsInUse(), q.Replaces)
	for _, secret := range q.Unreferenced {
		if r.Problems.Full() {
			break
		}
		// A chart may give all of its pods one annotation, so an unused name is a mistake only beside a similar one.
		report := r.Warn
		if problem.Nearest(secret, others) != "" {
			report = r.Deny
		}
		report(finding.ReplaceSecret, finding.Annotation(contract.AnnotationReplaceSecret), "the pod does not refer to a Secret %q; %s",
			secret, problem.Suggest(secret, others))
	}
	return r
}
