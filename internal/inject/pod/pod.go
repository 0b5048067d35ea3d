// Package pod is the first stage of admission: the pod as it came.
// It holds only the fields that a decision reads. The patch is made of paths and never of these
// structs, so the fields that they leave out cannot be lost. Nothing here changes after decoding.
package pod

import (
	"cmp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/internal/contract"
)

// Lenient skips checks that the API server, or the reader of a manifest, has already made.
var Lenient = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// Encode is for Latchkey's own structs, which cannot fail to encode. The fetcher reads them with encoding/json.
func Encode(value any) string {
	text, _ := json.Marshal(value, jsonv1.DefaultOptionsV1(), jsontext.EscapeForHTML(false))
	return string(text)
}

// Pod is a pod, or a pod template.
type Pod struct {
	Metadata
	// HasMetadata is false for a template without that field.
	HasMetadata bool
	Spec
	// Apps are all of its containers, init containers first.
	Apps []*Container
	// Names are the Secrets that it refers to whose names are addresses.
	Names []Reference
	// Template is set if the pod is a workload's template.
	Template *Template

	byName map[string]*Container
}

type Metadata struct {
	Name         string            `json:"name"`
	GenerateName string            `json:"generateName"`
	Labels       map[string]string `json:"labels"`
	Annotations  map[string]string `json:"annotations"`
	Owners       []Owner           `json:"ownerReferences"`
}

type Owner struct {
	Kind       string `json:"kind"`
	Name       string `json:"name"`
	Controller bool   `json:"controller"`
}

type Spec struct {
	Volumes          []Volume                      `json:"volumes"`
	InitContainers   []InitContainer               `json:"initContainers"`
	Containers       []Container                   `json:"containers"`
	Resources        corev1.ResourceRequirements   `json:"resources"`
	Security         Security                      `json:"securityContext"`
	ImagePullSecrets []corev1.LocalObjectReference `json:"imagePullSecrets"`
	ServiceAccount   string                        `json:"serviceAccountName"`
	OlderAccount     string                        `json:"serviceAccount"` // the API server reads it if the other is empty
	OS               corev1.PodOS                  `json:"os"`
	RestartPolicy    corev1.RestartPolicy          `json:"restartPolicy"`
	GracePeriod      int64                         `json:"terminationGracePeriodSeconds"`
	HostPID          bool                          `json:"hostPID"`
	SharePID         *bool                         `json:"shareProcessNamespace"`
	NodeSelector     struct {
		OS           string `json:"kubernetes.io/os"`
		Architecture string `json:"kubernetes.io/arch"`
	} `json:"nodeSelector"`
}

type Security struct {
	User    *int64    `json:"runAsUser"`
	Group   *int64    `json:"runAsGroup"`
	FSGroup *int64    `json:"fsGroup"`
	Groups  []int64   `json:"supplementalGroups"`
	NonRoot *bool     `json:"runAsNonRoot"`
	Seccomp *struct{} `json:"seccompProfile"`
}

// New makes a Pod of its parts, which it keeps. meta may be nil.
func New(meta *Metadata, spec Spec) *Pod {
	p := &Pod{Spec: spec, HasMetadata: meta != nil, byName: map[string]*Container{}}
	if meta != nil {
		p.Metadata = *meta
	}
	for i := range p.InitContainers {
		p.add(&p.InitContainers[i].Container, i, true)
	}
	for i := range p.Containers {
		p.add(&p.Containers[i], i, false)
	}
	p.Names = Distinct(p.references(contract.NamePrefix))
	return p
}

func (p *Pod) add(c *Container, index int, isInit bool) {
	c.Index, c.IsInit, c.env = index, isInit, decodeOnce(c.RawEnv)
	p.byName[c.Name], p.Apps = c, append(p.Apps, c)
}

// UnmarshalJSONFrom keeps the position of an error, where the pod is part of a larger text.
func (p *Pod) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	var fields struct {
		Metadata *Metadata `json:"metadata"`
		Spec     Spec      `json:"spec"`
	}
	err := json.UnmarshalDecode(decoder, &fields)
	*p = *New(fields.Metadata, fields.Spec)
	return err
}

// Has reports whether the object has an annotation, even an empty one.
func (m *Metadata) Has(annotation string) bool {
	_, found := m.Annotations[annotation]
	return found
}

// HasLabel is Has for labels.
func (m *Metadata) HasLabel(label string) bool {
	_, found := m.Labels[label]
	return found
}

// Word returns an annotation without the white space around it.
func (m *Metadata) Word(annotation string) string {
	return strings.TrimSpace(m.Annotations[annotation])
}

// FromFIAAS reports whether FIAAS deployed the pod.
func (m *Metadata) FromFIAAS() bool {
	return m.HasLabel(contract.LabelDeployedBy) && m.HasLabel(contract.LabelDeploymentID)
}

// OnOpenShift reports whether one of OpenShift's SecurityContextConstraints admitted the pod.
func (m *Metadata) OnOpenShift() bool { return m.Has("openshift.io/scc") }

// Maker returns the workload whose template this is, or else the pod's controller. Its Kind may be "".
func (p *Pod) Maker() Owner {
	if p.Template != nil {
		return p.Template.Workload
	}
	if i := slices.IndexFunc(p.Owners, func(o Owner) bool { return o.Controller }); i >= 0 {
		return p.Owners[i]
	}
	return Owner{}
}

// App returns the container or init container of this name, or nil.
func (p *Pod) App(name string) *Container { return p.byName[name] }

// InitIndex returns the index of an init container, or -1.
func (p *Pod) InitIndex(name string) int {
	if c := p.byName[name]; c != nil && c.IsInit {
		return c.Index
	}
	return -1
}

// AlwaysRestarts is false for a pod that is meant to end.
func (p *Pod) AlwaysRestarts() bool {
	return cmp.Or(p.RestartPolicy, corev1.RestartPolicyAlways) == corev1.RestartPolicyAlways
}

// UserOf returns the user that the pod states for a container, or nil if that is its image's.
func (p *Pod) UserOf(c *Container) *int64 { return cmp.Or(c.Security.User, p.Security.User) }

// IsTrue reads an optional field.
func IsTrue(value *bool) bool { return value != nil && *value }
