// Package want is the second stage of admission. It reads annotations, specs and look-ups into a Request, a plain
// value that says what the pod is to get, and denies what it cannot understand. No later stage makes a look-up.
//
// It works in three steps, between which the caller may add to the result. Read gives a Draft. Resolve joins that with
// the registry and with the pod's containers. Assign gives each container its mounts and variables.
package want

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
	"github.com/latchkey-k8s/latchkey/internal/problem"
	"github.com/latchkey-k8s/latchkey/internal/registry"
	"github.com/latchkey-k8s/latchkey/internal/spec"
)

// Request is what a pod is to get.
type Request struct {
	Status
	// Reason says in a sentence why the result is what it is.
	Reason string

	Options
	Namespace string
	Settings  registry.Settings
	EnvFormat string
	Keeper    string

	From      Origin
	Providers Providers
	// Volume names the volume that holds the secrets.
	Volume string
	// Native is the pod's volume of the native Secret, if that is to become Volume.
	Native *pod.Volume
	// InEnvironment asks for a variable for each key of the native Secret.
	InEnvironment bool
	// AfterIndex is the index of the init container that providers follow, or -1.
	AfterIndex int
	// OtherWriters is set if other containers than those of Providers write to Volume.
	OtherWriters bool
	// Carriers, if set, name the containers that make the delivery. Otherwise the layout chooses them.
	Carriers []string
	// Users fixes the user and the group of some of Latchkey's containers, by name. The others take the app's.
	Users map[string]RunAs
	// Required are files that must exist, and EnvFiles those that the env file starts with, beside what the containers need.
	Required []contract.Required
	EnvFiles []string

	// Main is the app's own container, whose user and resources Latchkey's containers take.
	Main *pod.Container
	// Apps has an item for each of the app's containers, in the pod's order.
	Apps []App
	// SecretVolumes are the volumes of replaced Secrets.
	SecretVolumes []SecretVolume
	// Unreferenced are the Secrets that are to be replaced, but that the pod does not refer to.
	Unreferenced []string
	// SharedVolumes are further memory volumes, which a provider and the app both write to. The pod may declare them.
	SharedVolumes  []string
	ShareProcesses bool
	// Marks are further annotations for the pod.
	Marks []spec.Value
}

// Origin is where a pod's secrets come from.
type Origin int

const (
	FromElsewhere Origin = iota // FIAAS's own init container, or a problem hides the origin
	FromProviders
	FromNativeSecret
)

// App is what one of the app's containers is to get.
type App struct {
	*pod.Container
	// IsReader is set if latchkey/containers, or its default, chooses the container.
	IsReader bool
	// Early is set for an init container that starts before the secrets are fetched.
	Early bool
	// Dir is where it sees the secrets directory, or "".
	Dir string
	// ExtraMounts are those of latchkey/mount, and SharedMounts those of Request.SharedVolumes.
	ExtraMounts, SharedMounts []corev1.VolumeMount

	Variables []Variable
	// EnvBy is latchkey/env-by for this container.
	EnvBy string
	// StartsLauncher is set if its command or args do so already.
	StartsLauncher bool
	// Shadowed are the indexes in env of references to replaced Secrets that a later entry overrides.
	Shadowed []int
	// Entrypoint is what the launcher would put in front of the container's args, written as a `command`. It may be
	// empty where the args are the whole command. Without HasEntrypoint it is unknown, and ImageError may say why.
	Entrypoint    []string
	HasEntrypoint bool
	ImageError    error
	// Bystander is set if only "*" chose a container that is not the app, and that can do without its variables.
	Bystander bool
}

// Variable is an entry of latchkey/env, or a reference to a replaced Secret.
type Variable struct {
	contract.Variable
	// Reference is the index of the entry that it replaces in env, or with EnvFrom in envFrom. Otherwise it is -1.
	Reference int
	// FromAnnotation is set for an entry of latchkey/env.
	FromAnnotation bool
}

// Provider is a type of the registry, as this pod runs it.
type Provider struct {
	registry.Provider
	// CanDeliver is set if its containers can make the delivery too, as a built-in's can.
	CanDeliver bool
	// Apart is set if it writes to a volume of its own, which serves the Secret latchkey--TYPE.
	Apart bool
	// OnChangeAt is where on-change was asked for.
	OnChangeAt problem.Place
	// ExtraEnv and ExtraMounts are what the pod's request adds to the entry's containers.
	ExtraEnv    []corev1.EnvVar
	ExtraMounts []Mount
}

// Mount is a volume, and where one of Latchkey's containers has it.
type Mount struct {
	Volume, Dir string
	Source      corev1.VolumeSource
	SubPath     string
	Writable    bool
	// Declared is set for a volume of the app's, which has no Source here.
	Declared bool
}

// At is where the pod's types were named.
func (q *Request) At() problem.Place { return problem.In(q.Source) }
