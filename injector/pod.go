package injector

import (
	"cmp"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
	"github.com/latchkey-k8s/latchkey/internal/inject/reinject"
	"github.com/latchkey-k8s/latchkey/internal/vaultagent"
)

// Pod is what a decision reads of a pod. Fill it by decoding JSON, with FromPod or with PodOf. Since the patch
// is made of paths and never of this struct, the fields that it leaves out cannot be lost.
type Pod struct{ read pod.Pod }

func podOf(p *pod.Pod) *Pod {
	if p == nil {
		return nil
	}
	return &Pod{*p}
}

// FromPod reads a pod of Kubernetes' own type. The plan's patch applies to that pod's JSON.
func FromPod(pod *corev1.Pod) (*Pod, error) {
	data, err := jsonv1.Marshal(pod)
	if err != nil {
		return nil, err
	}
	p := new(Pod)
	return p, p.UnmarshalJSON(data)
}

// PodOf returns the pod that an object is, or that it makes, and the JSON pointer to which a plan's
// paths are relative. For an object that makes no pods, it returns nil.
func PodOf(object []byte) (_ *Pod, pointer string, err error) {
	p, err := pod.Of(object)
	if p != nil && p.Template != nil {
		pointer = p.Template.Pointer
	}
	return podOf(p), pointer, err
}

// PodAt returns the pod template at a JSON pointer, for kinds that PodOf does not know, such as
// "/spec/template" in an Argo Rollout. The pointer must end in a key of a map.
func PodAt(object []byte, pointer string) (*Pod, error) {
	p, err := pod.At(object, pointer)
	return podOf(p), err
}

// UnmarshalJSON reads a pod, or a pod template.
func (p *Pod) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &p.read, pod.Lenient) }

// UnmarshalJSONFrom keeps the position of an error, where the pod is part of a larger text.
func (p *Pod) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	return p.read.UnmarshalJSONFrom(decoder)
}

// Annotations returns the pod's annotations. The caller must not change them.
func (p *Pod) Annotations() map[string]string { return p.read.Annotations }

// Labels returns the pod's labels. The caller must not change them.
func (p *Pod) Labels() map[string]string { return p.read.Labels }

// ServiceAccount returns the account that the pod asks to run as.
func (p *Pod) ServiceAccount() string {
	return cmp.Or(p.read.ServiceAccount, p.read.OlderAccount, "default")
}

// SecretNames returns, sorted, the Secrets named latchkey--... that the pod refers to. Any of them opts it in.
func (p *Pod) SecretNames() (names []string) {
	for _, ref := range reinject.Read(&p.read).App.Names {
		names = append(names, ref.Secret)
	}
	return names
}

// WantsVaultAgent reports whether the pod's annotations ask for the Vault Agent injector.
func (p *Pod) WantsVaultAgent() bool { return vaultagent.Wanted(p.read.Annotations) }

// BeforeVaultAgent returns the pod as it was before the Vault Agent injector served it, which shows
// what Latchkey would do in that injector's place. A plan's Patch for it does not fit the real pod.
func (p *Pod) BeforeVaultAgent() *Pod { return podOf(vaultagent.Before(&p.read)) }
