package injector_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	gocmp "github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/latchkey-k8s/latchkey/injector"
	"github.com/latchkey-k8s/latchkey/internal/test/kit"
	"github.com/latchkey-k8s/latchkey/providers"
)

const secretsDir = "/var/run/secrets/fiaas/"

const defaultRegistry = `
secret-init-containers:
  alpha: example.com/alpha:1
  beta: example.com/beta:1
  strongbox: example.com/strongbox:1
  fresh: {image: example.com/fresh:1, refreshable: true}
  sized:
    image: example.com/sized:1
    resources: {requests: {cpu: 50m}, limits: {memory: 80Mi}}
  corp:
    image: example.com/corp:1
    parameters: {CORP_URL: "https://corp"}
    locked: [CORP_URL]
    required: [CORP_GROUP]
    token: {audience: corp}
    ca: corp-ca
    imagePullSecrets: [corp-pull]
  vault: {parameters: {VAULT_ADDR: "https://vault:8200"}}
  template:
`

// failer is what testing.T and rapid.T share.
type failer interface {
	kit.T
	Fatalf(format string, args ...any)
}

type pairs = map[string]string

// scene is a pod and its surroundings. Its zero value is the pod "web", with one container.
type scene struct {
	pod                    string // YAML, merged over the default
	annotations, namespace pairs
	registry               string
	objects                pairs // YAML by "Kind/name"; a Kind alone is an error
	request                injector.Request
}

func toJSON(text string) []byte { return kit.Must(yaml.YAMLToJSON([]byte(text))) }

func (s scene) json() []byte {
	pod := toJSON(`{apiVersion: v1, kind: Pod, metadata: {name: web}, spec: {containers: [{name: app, image: app}]}}`)
	pod = kit.Must(jsonpatch.MergePatch(pod, toJSON(cmp.Or(s.pod, "{}"))))
	if s.annotations != nil {
		pod = kit.Must(jsonpatch.MergePatch(pod, fmt.Appendf(nil, `{"metadata":{"annotations":%s}}`, kit.Must(json.Marshal(s.annotations)))))
	}
	return pod
}

func (s scene) surroundings() injector.Request {
	r := s.request
	r.Namespace = injector.Namespace{Name: "shop", Annotations: s.namespace}
	r.Registry = kit.Must(providers.Parse("registry.yaml", []byte(cmp.Or(s.registry, defaultRegistry)), providers.Options{FetchImage: "example.com/fetch:1"}))
	if r.Lookup == nil {
		r.Lookup = func(kind, name string) ([]byte, error) {
			if text, found := s.objects[kind+"/"+name]; found {
				return toJSON(text), nil
			}
			return nil, injector.ErrNotFound
		}
	}
	return r
}

// decide returns the plan for an object, and the object as the plan leaves it.
func (s scene) decide(t failer, object []byte) (*injector.Plan, []byte) {
	t.Helper()
	request := s.surroundings()
	pod, pointer, err := injector.PodOf(object)
	if err != nil || pod == nil {
		t.Fatalf("PodOf(%s) = %v, %v", object, pod, err)
	}
	request.Pod = pod
	plan := injector.Decide(request)
	operations := slices.Clone(plan.Patch)
	for i := range operations {
		operations[i].Path = pointer + operations[i].Path
	}
	patch := kit.Must(injector.AppendPatch(nil, operations))
	patched, err := kit.Must(jsonpatch.DecodePatch(patch)).Apply(object)
	if err != nil {
		t.Fatalf("the patch does not apply: %v\n%s\n%s", err, patch, object)
	}
	return plan, patched
}

// plan decides without applying the patch.
func (s scene) plan(t failer) *injector.Plan {
	t.Helper()
	request := s.surroundings()
	request.Pod = new(injector.Pod)
	kit.Must(0, request.Pod.UnmarshalJSON(s.json()))
	return injector.Decide(request)
}

// outcome is an admitted pod.
type outcome struct {
	*injector.Plan
	pod  corev1.Pod
	json []byte
}

func (s scene) admit(t failer) outcome { t.Helper(); return s.admitJSON(t, s.json()) }

// admitJSON also proves that a second pass changes nothing.
func (s scene) admitJSON(t failer, pod []byte) (o outcome) {
	t.Helper()
	if o.Plan, o.json = s.decide(t, pod); o.Result == injector.Denied {
		t.Fatalf("denied: %q", o.Problems)
	}
	again, _ := s.decide(t, o.json)
	if len(again.Patch) > 0 || again.Result != o.Result {
		t.Fatalf("the second pass is %s: %q %s", again.Result, again.Problems, kit.Must(injector.AppendPatch(nil, again.Patch)))
	}
	equal(t, "the containers that a second pass reports", again.Containers, o.Containers)
	equal(t, "the readers that a second pass reports", again.Readers, o.Readers)
	if err := json.Unmarshal(o.json, &o.pod); err != nil {
		t.Fatalf("not a pod: %v", err)
	}
	return o
}

func (s scene) deny(t failer, want ...string) *injector.Plan {
	t.Helper()
	plan, _ := s.decide(t, s.json())
	if plan.Result != injector.Denied || len(plan.Patch) > 0 {
		t.Fatalf("the result is %s, with %d operations; want a denial", plan.Result, len(plan.Patch))
	}
	mentions(t, plan.Problems, want...)
	return plan
}

func equal[T any](t failer, what string, got, want T) {
	t.Helper()
	if diff := gocmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func (o outcome) initNames() string {
	var names []string
	for _, c := range o.pod.Spec.InitContainers {
		names = append(names, c.Name)
	}
	return strings.Join(names, " ")
}

func (o outcome) all() []corev1.Container {
	return slices.Concat(o.pod.Spec.InitContainers, o.pod.Spec.Containers)
}

func (o outcome) container(name string) corev1.Container {
	return o.all()[slices.IndexFunc(o.all(), func(c corev1.Container) bool { return c.Name == name })]
}

// at returns what a container has at a path, or nil.
func (o outcome) at(container, path string) (source *corev1.VolumeSource, readOnly bool) {
	for _, m := range o.container(container).VolumeMounts {
		for _, v := range o.pod.Spec.Volumes {
			if m.MountPath == path && m.Name == v.Name {
				return &v.VolumeSource, m.ReadOnly
			}
		}
	}
	return nil, false
}

// readers names the app's containers that have the secrets, read-only.
func (o outcome) readers() string {
	var names []string
	for _, c := range o.all() {
		if source, readOnly := o.at(c.Name, secretsDir); source != nil && readOnly && !strings.HasPrefix(c.Name, "latchkey-") {
			names = append(names, c.Name)
		}
	}
	return strings.Join(names, " ")
}

func (o outcome) env(container string) pairs {
	values := pairs{}
	for _, v := range o.container(container).Env {
		if v.ValueFrom == nil {
			values[v.Name] = v.Value
		}
	}
	return values
}

// edited applies a JSON patch, written in YAML, as another webhook would.
func (o outcome) edited(patch string) []byte {
	return kit.Must(kit.Must(jsonpatch.DecodePatch(toJSON(patch))).Apply(o.json))
}

func wants(spec string) pairs { return pairs{"latchkey/secrets": spec} }

func configMap(name string, data pairs) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, labels: {latchkey/config: "true"}}, data: %s}`, name, kit.Must(json.Marshal(data)))
}

func mentions(t failer, lines []string, want ...string) {
	t.Helper()
	kit.Mentions(t, strings.Join(lines, "\n"), want...)
}
