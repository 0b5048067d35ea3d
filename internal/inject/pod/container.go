package pod

import (
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/internal/contract"
)

// Container is a container or an init container.
type Container struct {
	Name          string                      `json:"name"`
	Image         string                      `json:"image"`
	PullPolicy    corev1.PullPolicy           `json:"imagePullPolicy"`
	RestartPolicy string                      `json:"restartPolicy"`
	Command       []string                    `json:"command"`
	Args          []string                    `json:"args"`
	RawEnv        jsontext.Value              `json:"env"` // the bulk of a large pod, so only Env decodes it
	EnvFrom       []corev1.EnvFromSource      `json:"envFrom"`
	Mounts        []corev1.VolumeMount        `json:"volumeMounts"`
	Resources     corev1.ResourceRequirements `json:"resources"`
	Security      struct {
		User         *int64              `json:"runAsUser"`
		Group        *int64              `json:"runAsGroup"`
		NonRoot      *bool               `json:"runAsNonRoot"`
		Capabilities corev1.Capabilities `json:"capabilities"`
	} `json:"securityContext"`

	Liveness  Action `json:"livenessProbe"`
	Readiness Action `json:"readinessProbe"`
	Startup   Action `json:"startupProbe"`
	Lifecycle struct {
		PostStart *Action `json:"postStart"`
		PreStop   *Action `json:"preStop"`
	} `json:"lifecycle"`

	// Index is the place in spec.initContainers if IsInit is set, and otherwise in spec.containers.
	Index  int  `json:"-"`
	IsInit bool `json:"-"`

	env func() ([]corev1.EnvVar, error)
}

// Action is a probe or a hook.
type Action struct {
	Exec corev1.ExecAction `json:"exec"`
}

// Exec is the command of a probe or a hook.
type Exec struct {
	Field   string // such as "lifecycle/preStop"
	IsProbe bool
	Command []string
}

// Execs lists the probes and hooks that run a command.
func (c *Container) Execs() (execs []Exec) {
	add := func(field string, a *Action) {
		if a != nil && len(a.Exec.Command) > 0 {
			execs = append(execs, Exec{field, strings.HasSuffix(field, "Probe"), a.Exec.Command})
		}
	}
	add("livenessProbe", &c.Liveness)
	add("readinessProbe", &c.Readiness)
	add("startupProbe", &c.Startup)
	add("lifecycle/postStart", c.Lifecycle.PostStart)
	add("lifecycle/preStop", c.Lifecycle.PreStop)
	return execs
}

// InitContainer keeps the JSON of a container that may be Latchkey's, so that it can move with every field.
type InitContainer struct {
	Container
	JSON jsontext.Value `json:"-"`
}

func (c *InitContainer) UnmarshalJSON(data []byte) error {
	err := json.Unmarshal(data, &c.Container, Lenient)
	if strings.HasPrefix(c.Name, contract.Prefix) {
		c.JSON = jsontext.Value(data).Clone()
	}
	return err
}

func decodeOnce(raw jsontext.Value) func() ([]corev1.EnvVar, error) {
	return sync.OnceValues(func() (env []corev1.EnvVar, err error) {
		if len(raw) > 0 {
			err = json.Unmarshal(raw, &env, Lenient)
		}
		return env, err
	})
}

// Env returns the container's variables, as far as they can be read.
func (c *Container) Env() []corev1.EnvVar {
	env, _ := c.env()
	return env
}

// HasValidEnv is false for an env that the API server would refuse.
func (c *Container) HasValidEnv() bool {
	_, err := c.env()
	return err == nil
}

// ValueOf returns the value of the first variable of that name.
func ValueOf(env []corev1.EnvVar, name string) (value string, found bool) {
	if i := slices.IndexFunc(env, func(v corev1.EnvVar) bool { return v.Name == name }); i >= 0 {
		return env[i].Value, true
	}
	return "", false
}

// MountsVolume reports whether the container mounts a volume anywhere.
func (c *Container) MountsVolume(name string) bool {
	return slices.ContainsFunc(c.Mounts, func(m corev1.VolumeMount) bool { return m.Name == name })
}

// SameMount reports whether two mounts show the same files at the same path.
func SameMount(a, b corev1.VolumeMount) bool {
	return a.Name == b.Name && a.SubPath == b.SubPath && a.SubPathExpr == b.SubPathExpr && SamePath(a.MountPath, b.MountPath)
}

// IsPartial reports whether a mount shows only a part of its volume.
func IsPartial(m corev1.VolumeMount) bool { return m.SubPath != "" || m.SubPathExpr != "" }

// PartOf returns the field by which a mount shows a part of its volume, or would.
func PartOf(m *corev1.VolumeMount) *string {
	if m.SubPathExpr != "" {
		return &m.SubPathExpr
	}
	return &m.SubPath
}

// CleanPath reads a path as the kubelet does, for which a relative one starts at the root.
func CleanPath(p string) string { return path.Join("/", p) }

// SamePath compares two spellings of a path.
func SamePath(a, b string) bool { return CleanPath(a) == CleanPath(b) }

// ThroughLink returns a path's other spelling in an image that links /var/run to /run, as Debian and Alpine do.
func ThroughLink(p string) string {
	switch p = CleanPath(p); {
	case contract.Within(p, "/var/run"):
		return strings.TrimPrefix(p, "/var")
	case contract.Within(p, "/run"):
		return "/var" + p
	}
	return p
}
