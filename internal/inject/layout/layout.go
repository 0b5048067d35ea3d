// Package layout is the third stage of admission. It turns a Request into containers, volumes, mounts and
// variables, in Kubernetes' own types. It denies nothing: the rules in the package check judge the result.
package layout

import (
	"slices"

	"github.com/go-json-experiment/json/jsontext"
	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
	"github.com/latchkey-k8s/latchkey/internal/inject/want"
	"github.com/latchkey-k8s/latchkey/internal/problem"
)

// Layout is what the pod must have. It may have some of it already.
type Layout struct {
	Request *want.Request

	// Containers are Latchkey's own, in the order in which they start.
	Containers []Container
	// Apps has an item for each of Request.Apps.
	Apps    []App
	Volumes []Volume
	// Delivery is the work that follows the last provider, and Carriers name the containers that do it.
	Delivery contract.Delivery
	Carriers []string
	// CarrierEnv and CarrierMounts are what each of them needs for it.
	CarrierEnv    []corev1.EnvVar
	CarrierMounts []corev1.VolumeMount
	// Moves reorder the pod's init containers. All other indexes count them.
	Moves []Move

	Annotations, Labels []Entry
	DroppedAnnotations  []string
	ShareProcesses      bool
	ServiceAccount      string // "" keeps the pod's
	PullSecrets         []corev1.LocalObjectReference
}

// Container is one of Latchkey's.
type Container struct {
	corev1.Container
	// Ordinary is set for a sidecar that goes in spec.containers.
	Ordinary bool
	// Index is otherwise its place in spec.initContainers, once those before it are there.
	Index int
	// PodEnv are those of its variables that depend on the app's containers.
	PodEnv []corev1.EnvVar
}

// Inits returns the Containers that go in spec.initContainers.
func (l *Layout) Inits() []Container {
	return slices.DeleteFunc(slices.Clone(l.Containers), func(c Container) bool { return c.Ordinary })
}

// Ordinary returns the Containers that go in spec.containers.
func (l *Layout) Ordinary() []Container {
	return slices.DeleteFunc(slices.Clone(l.Containers), func(c Container) bool { return !c.Ordinary })
}

// Move takes an init container out of the list at one index, and puts it back at another.
type Move struct {
	From, To  int
	Container jsontext.Value
}

// Volume is a volume that the pod must have.
type Volume struct {
	corev1.Volume
	// Replaces is set if the volume takes the place of the pod's volume of that name.
	Replaces bool
	// MayBeDeclared is set if the pod may bring the volume itself, in order to mount it at a path of its own.
	MayBeDeclared bool
}

// App is how one of the app's containers changes.
type App struct {
	Want *want.App

	// Mounts are those that it must have. ChangedMounts are its own, by index, as they become.
	Mounts        []corev1.VolumeMount
	ChangedMounts map[int]corev1.VolumeMount
	Env           Edits[corev1.EnvVar]
	EnvFrom       Edits[corev1.EnvFromSource]
	// Command, Args, Execs and RestartPolicy replace the container's own, where they are set.
	Command, Args []string
	Execs         []pod.Exec
	RestartPolicy corev1.ContainerRestartPolicy

	// Route is who sets its variables: want.ByLauncher or want.ByKubelet. It is "" if it has none.
	Route string
	// Clashes are the entries of latchkey/env that its own env sets too.
	Clashes []string
	// BlockedMount is the path of a mount whose subPathExpr needs a variable that only the launcher has.
	BlockedMount string
	// SecretVolumes names the replaced volumes that it mounts.
	SecretVolumes []string
}

// Edits change a list of a container. Indexes are those that the pod came with.
type Edits[T any] struct {
	Prepend, Append []T
	Change          map[int]T
	Remove          []int
}

func (e *Edits[T]) change(i int, value T) {
	if e.Change == nil {
		e.Change = map[int]T{}
	}
	e.Change[i] = value
}

// Entry is an annotation or a label of the pod. Type names the provider that wants it, if any.
type Entry struct {
	Key, Value string
	Type       string
	At         problem.Place
}

// builder holds a layout while it grows.
type builder struct {
	Layout
	pod *pod.Pod
	q   *want.Request
}

// Build lays a request out for a pod. It changes neither.
func Build(p *pod.Pod, q *want.Request) *Layout {
	b := &builder{Layout: Layout{Request: q, Apps: make([]App, len(q.Apps))}, pod: p, q: q}
	for i := range q.Apps {
		b.Apps[i].Want = &q.Apps[i]
	}
	switch q.From {
	case want.FromProviders:
		b.addSecretsVolume(InMemory)
		b.planDelivery()
		b.addContainers()
		b.addPodSettings()
	case want.FromNativeSecret:
		b.addSecretsVolume(FromSecret(q.App, new(true)))
		b.setNativeVariables()
	}
	b.addMetadata()
	return &b.Layout
}
