package want

import (
	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject/finding"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
	"github.com/latchkey-k8s/latchkey/internal/problem"
	"github.com/latchkey-k8s/latchkey/internal/yamlx"
)

const podOptedOut = "the pod has latchkey/inject: disabled"

// Disabled reports whether a pod or a namespace opts out.
func Disabled(meta *pod.Metadata) bool { return meta.Word(contract.AnnotationInject) == "disabled" }

// WhyNotOptedIn is "" for a pod that has opted in. The chart's policy says the same in CEL. A word that is neither
// enabled nor disabled opts in, and is then denied, since a typo must not leave a pod without its secrets.
func WhyNotOptedIn(meta, namespace *pod.Metadata, fiaas bool) string {
	switch {
	case Disabled(meta):
		return podOptedOut
	case meta.Has(contract.AnnotationSecrets), meta.Has(contract.AnnotationAppSpec), meta.Has(contract.AnnotationInject):
		return ""
	case Disabled(namespace):
		return "its namespace has latchkey/inject: disabled, and the pod does not opt in"
	case namespace.Has(contract.AnnotationSecrets), namespace.Has(contract.AnnotationInject), fiaas && meta.FromFIAAS():
		return ""
	case meta.FromFIAAS():
		return "FIAAS deployed it, but --fiaas is off, and neither the pod nor its namespace opts in"
	}
	return "neither the pod nor its namespace has latchkey/secrets, latchkey/app-spec or latchkey/inject"
}

// WhyExempt is "" unless Latchkey leaves the pod alone whatever else it says.
func WhyExempt(p *pod.Pod) string {
	switch {
	case p.Has("kubernetes.io/config.mirror"):
		return "it is the mirror of a static pod, which the kubelet runs from a file"
	case Disabled(&p.Metadata):
		return podOptedOut
	}
	return ""
}

// followsRules reports whether the pod gets what the rules give. One whose Secrets' names say what it needs gets no default.
func (in Input) followsRules(d *Draft) bool {
	namespace := &in.Namespace.Metadata
	if len(d.Names) > 0 && !in.Pod.FromFIAAS() {
		namespace = new(pod.Metadata)
	}
	return in.AppSpec != nil || WhyNotOptedIn(&in.Pod.Metadata, namespace, in.FIAAS) == ""
}

// WhyNotOptedIn also counts a Secret's name, and an app spec that was given beside the pod.
func (in Input) WhyNotOptedIn() string {
	if in.AppSpec != nil || len(in.Pod.Names) > 0 {
		return ""
	}
	return WhyNotOptedIn(&in.Pod.Metadata, &in.Namespace.Metadata, in.FIAAS)
}

// CheckSkipped looks at a pod that has not opted in. One that names variables or mounts would start without them.
func CheckSkipped(r *finding.Report, in Input) {
	for _, name := range optionAnnotations {
		if !in.Pod.Has(name) {
			continue
		}
		report := r.Warn
		if (name == contract.AnnotationEnv || name == contract.AnnotationMount) && !Disabled(&in.Namespace.Metadata) {
			report = r.Deny
		}
		report(finding.OptIn, finding.Annotation(name), "this does nothing, since the pod has not opted in; add %s or %s: enabled",
			contract.AnnotationSecrets, contract.AnnotationInject)
	}
}

// checkOptIn checks the latchkey/inject that opted the pod in.
func checkOptIn(r *finding.Report, in Input) {
	const key = contract.AnnotationInject
	if p := in.Pod; p.Has(key) {
		r.DenyAll(finding.OptIn, CheckInject(finding.Annotation(key), &p.Metadata))
	} else if in.Namespace.Has(key) && !p.Has(contract.AnnotationSecrets) && !p.Has(contract.AnnotationAppSpec) {
		r.DenyAll(finding.OptIn, CheckInject(in.Namespace.At(key), &in.Namespace.Metadata))
	}
}

// CheckInject checks the value of latchkey/inject.
func CheckInject(at problem.Place, meta *pod.Metadata) error {
	if value := meta.Word(contract.AnnotationInject); value != "enabled" && !Disabled(meta) {
		return problem.New(at, "%s is not a choice; write enabled or disabled", yamlx.Quote(value))
	}
	return nil
}
