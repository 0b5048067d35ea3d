package layout

import (
	"slices"

	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
	"github.com/latchkey-k8s/latchkey/internal/inject/want"
	"github.com/latchkey-k8s/latchkey/internal/spec"
	"github.com/latchkey-k8s/latchkey/internal/varref"
)

// addPodSettings sets the fields of the pod's spec that its providers need.
func (b *builder) addPodSettings() {
	q := b.q
	b.ShareProcesses = q.ShareProcesses || slices.ContainsFunc(q.Providers, want.Provider.Signals)
	b.ServiceAccount = q.Settings.ServiceAccount
	for _, p := range q.Providers {
		for _, name := range p.ImagePullSecrets {
			if !slices.Contains(b.PullSecrets, named(name)) {
				b.PullSecrets = append(b.PullSecrets, named(name))
			}
		}
	}
}

// addMetadata lists the annotations and labels of the pod's types, and the status.
func (b *builder) addMetadata() {
	q := b.q
	known := map[string]string{contract.EnvApp: q.App, contract.EnvNamespace: q.Namespace}
	entries := func(secretsType string, values []spec.Value) (list []Entry) {
		for _, v := range values {
			text := varref.Fill(v.Text, func(name string) (string, bool) {
				value, found := known[name]
				return value, found
			})
			list = append(list, Entry{v.Name, text, secretsType, v.At})
		}
		return list
	}
	for _, p := range q.Providers {
		b.Annotations = append(b.Annotations, entries(p.Type, p.Annotations)...)
		b.Labels = append(b.Labels, entries(p.Type, p.Labels)...)
	}
	b.Annotations = append(b.Annotations, Entry{Key: contract.AnnotationStatus, Value: pod.Encode(q.Status)})
	for _, mark := range q.Marks {
		b.Annotations = append(b.Annotations, Entry{Key: mark.Name, Value: mark.Text})
	}
}
