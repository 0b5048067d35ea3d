package want

import (
	"fmt"
	"slices"
	"strings"

	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject/finding"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
	"github.com/latchkey-k8s/latchkey/internal/problem"
)

// Keys are the annotations and labels that mean something on one kind of object.
type Keys struct {
	Kind                string
	Annotations, Labels []string
}

var (
	optInAnnotations = []string{contract.AnnotationSecrets, contract.AnnotationAppSpec, contract.AnnotationInject}

	OnPod = Keys{Kind: "a pod", Annotations: slices.Concat(
		optInAnnotations, []string{contract.AnnotationApp}, optionAnnotations,
		[]string{contract.AnnotationStatus, contract.AnnotationAudit, contract.AnnotationFIAASSpec, contract.AnnotationRestartedFor},
	)}
	OnNamespace = Keys{
		Kind:        "a namespace",
		Annotations: []string{contract.AnnotationSecrets, contract.AnnotationInject, contract.AnnotationRegistry},
		Labels:      []string{contract.LabelBypass},
	}
	OnConfigMap = Keys{Kind: "a ConfigMap", Labels: []string{contract.LabelConfig}}

	allKeys = slices.Concat(OnPod.Annotations, []string{contract.AnnotationRegistry, contract.LabelBypass, contract.LabelConfig})
)

// meantAs returns the Latchkey key that key is or resembles. For an unknown key under latchkey/, it returns "" and true.
func meantAs(key string) (ours string, concernsUs bool) {
	// Every pod's keys pass through here, and few have either half of the name.
	lower := strings.ToLower(key)
	if !strings.Contains(lower, "atch") && !strings.Contains(lower, "key") {
		return "", false
	}
	if slices.Contains(allKeys, key) {
		return key, true
	}
	domain, name, hasDomain := strings.Cut(lower, "/")
	if hasDomain && strings.HasPrefix(domain, "latchkey.") {
		key = "latchkey/" + name
	}
	ours = problem.Nearest(key, allKeys)
	return ours, ours != "" || hasDomain && domain == "latchkey"
}

// suspects returns, in order, the keys that look meant for Latchkey but are not among the right ones.
func suspects(values map[string]string, right []string) (found []string) {
	for key := range values {
		if _, concernsUs := meantAs(key); concernsUs && !slices.Contains(right, key) {
			found = append(found, key)
		}
	}
	slices.Sort(found)
	return found
}

// Check finds misspelt and misplaced keys. It reports as problems those with which pods would miss what was meant for
// them: a misspelt annotation, and a label in an annotation's place. The rest are warnings.
func (on Keys) Check(meta *pod.Metadata) (r finding.Report) {
	for _, key := range suspects(meta.Annotations, on.Annotations) {
		ours, _ := meantAs(key)
		report := r.Warn
		if len(on.Annotations) > 0 && (ours == "" || slices.Contains(on.Annotations, ours)) {
			report = r.Deny
		}
		report(finding.UnknownKey, finding.Annotation(key), "%s", on.explain(key, false))
	}
	for _, key := range suspects(meta.Labels, on.Labels) {
		ours, _ := meantAs(key)
		report := r.Warn
		if slices.Contains(on.Annotations, ours) && !meta.Has(ours) {
			report = r.Deny
		}
		report(finding.UnknownKey, problem.In("label "+key), "%s", on.explain(key, true))
	}
	return r
}

func (on Keys) explain(key string, isLabel bool) string {
	switch ours, _ := meantAs(key); {
	case ours == "":
		return "this is unknown and does nothing; " + problem.Suggest(key, slices.Concat(on.Annotations, on.Labels))
	case slices.Contains(on.Annotations, ours) && isLabel:
		return "this does nothing as a label; make it the annotation " + ours
	case slices.Contains(on.Labels, ours) && !isLabel:
		return "this does nothing as an annotation; make it the label " + ours
	case slices.Contains(on.Annotations, ours) || slices.Contains(on.Labels, ours):
		return fmt.Sprintf("this is unknown and does nothing; did you mean %q?", ours)
	default:
		return fmt.Sprintf("this does nothing on %s; %s belongs on %s", on.Kind, ours, homeOf(ours))
	}
}

func homeOf(key string) string {
	switch key {
	case contract.AnnotationRegistry, contract.LabelBypass:
		return OnNamespace.Kind
	case contract.LabelConfig:
		return OnConfigMap.Kind
	}
	return OnPod.Kind
}

// Misplaced finds keys on a workload that were meant for its pod template. It is a problem if the workload names secrets
// and the template names none. Tools that copy annotations to both places get no warning.
func Misplaced(p *pod.Pod) (r finding.Report) {
	if p == nil || p.Template == nil {
		return r
	}
	for _, holder := range p.Template.Holders {
		for _, key := range suspects(holder.Annotations, nil) {
			misplaced(&r, p, holder.Kind, key, finding.Annotation(key))
		}
		for _, key := range suspects(holder.Labels, nil) {
			misplaced(&r, p, holder.Kind, key, problem.In("label "+key))
		}
	}
	return r
}

func misplaced(r *finding.Report, p *pod.Pod, holder, key string, at problem.Place) {
	ours, _ := meantAs(key)
	report := r.Warn
	if (ours == contract.AnnotationSecrets || ours == contract.AnnotationAppSpec) && !slices.ContainsFunc(optInAnnotations, p.Has) {
		report = r.Deny
	}
	switch {
	case p.Has(ours) || p.HasLabel(key):
	case slices.Contains(OnPod.Annotations, ours):
		report(finding.UnknownKey, at, "this does nothing on the %s; put %s in %s.metadata.annotations",
			holder, ours, strings.ReplaceAll(p.Template.Pointer[1:], "/", "."))
	default:
		report(finding.UnknownKey, at, "this does nothing on the %s", holder)
	}
}
