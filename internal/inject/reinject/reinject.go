// Package reinject is the only place that knows that a pod may have been through admission before. The API server
// calls the webhook again after a later one changes the pod, and restored pods and the output of `latchkey inject`
// arrive with Latchkey's containers in them.
//
// The stages see every pod as a new one. This package stands before, between and after them:
//
//	Read       hides what an earlier pass added
//	Resolve    adds to the Request what that pass settled, and what only its delivery still records
//	Remaining  takes out of the Layout what the pod has already
//
// Nothing is stripped from the pod itself, so whatever other webhooks did to Latchkey's containers stays.
package reinject

import (
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
	"github.com/latchkey-k8s/latchkey/internal/inject/want"
)

// Code marks a problem that comes of an earlier pass.
const Code = "reinjection"

const startAgain = "start again from the manifest as it was before injection"

// Earlier is what an earlier pass left in a pod. For most pods that is nothing.
type Earlier struct {
	// Whole is the pod as it came, and App is the pod as the stages see it.
	Whole, App *pod.Pod
	// Status is the one that the pod came with. Anyone can write one, so it proves nothing.
	Status want.Status

	// inits are Latchkey's init containers, native sidecars included, and ordinary its other sidecars.
	inits, ordinary []*pod.Container
	delivered
	// copied are the annotations that belong to the running pod of which this one is a copy.
	copied []string
}

// Read finds what an earlier pass left.
func Read(p *pod.Pod) *Earlier {
	e := &Earlier{Whole: p, App: p}
	for _, c := range p.Apps {
		switch {
		case !isOwn(c):
		case c.IsInit:
			e.inits = append(e.inits, c)
		default:
			e.ordinary = append(e.ordinary, c)
		}
	}
	if e.HasStatus() {
		_ = json.Unmarshal([]byte(p.Annotations[contract.AnnotationStatus]), &e.Status, pod.Lenient) // of a malformed one, nothing is known
	}
	for key := range p.Annotations {
		if key == contract.AnnotationKeeperKey || key == contract.AnnotationRotate || strings.HasPrefix(key, contract.AnnotationReportPrefix) {
			e.copied = append(e.copied, key)
		}
	}
	slices.Sort(e.copied)
	if len(e.own())+len(e.copied) > 0 {
		e.delivered = readDelivery(e.own())
		e.App = e.hidden()
	}
	return e
}

// HasStatus reports whether the pod says that it has been served.
func (e *Earlier) HasStatus() bool { return e.Whole.Has(contract.AnnotationStatus) }

// HasProviders reports whether the pod came with init containers of Latchkey's.
func (e *Earlier) HasProviders() bool { return len(e.inits) > 0 }

// Own returns Latchkey's container of this name, or nil.
func (e *Earlier) Own(name string) *pod.Container {
	if c := e.Whole.App(name); c != nil && isOwn(c) {
		return c
	}
	return nil
}

func (e *Earlier) own() []*pod.Container { return slices.Concat(e.inits, e.ordinary) }

// isOwn goes by the container's mounts, since anyone can copy a status.
func isOwn(c *pod.Container) bool {
	return secretsVolumeOf(c) != "" || c.Name == pod.EnvChecker && c.MountsVolume(pod.EnvVolume)
}

// secretsVolumeOf is "" for a container of the app's.
func secretsVolumeOf(c *pod.Container) string {
	if !strings.HasPrefix(c.Name, contract.Prefix) || !c.MountsVolume(pod.InitConfigVolume) && !c.MountsVolume(pod.NoTokenVolume) {
		return ""
	}
	if i := slices.IndexFunc(c.Mounts, func(m corev1.VolumeMount) bool { return m.MountPath == contract.Secrets }); i >= 0 {
		return c.Mounts[i].Name
	}
	return ""
}

// isOwnVolume is false for one of Latchkey's volumes that someone has since changed, as by moving it to a disk.
// The stages then see it, and deny the pod or replace the volume again.
func (e *Earlier) isOwnVolume(v pod.Volume) bool {
	if e.fills(v.Name) {
		return v.InMemory()
	}
	mounts := func(c *pod.Container) bool {
		return slices.ContainsFunc(c.Mounts, func(m corev1.VolumeMount) bool { return m.Name == v.Name && isOwnMount(m) })
	}
	return (v.InMemory() || v.KubeletWrites()) && slices.ContainsFunc(e.own(), mounts)
}

// isOwnMount tells Latchkey's volumes from those that it borrows from the app, or that a webhook mounts in every container.
func isOwnMount(m corev1.VolumeMount) bool {
	return strings.HasPrefix(m.Name, contract.Prefix) || m.MountPath == contract.Secrets ||
		contract.Within(m.MountPath, contract.Agent) && !strings.HasPrefix(m.MountPath, contract.Borrowed)
}

// hidden returns the pod without Latchkey's containers and volumes. Each of the app's own lists keeps its indexes.
func (e *Earlier) hidden() *pod.Pod {
	meta, spec := e.Whole.Metadata, e.Whole.Spec
	meta.Annotations = maps.Clone(meta.Annotations)
	for _, key := range e.copied {
		delete(meta.Annotations, key)
	}
	spec.InitContainers = slices.DeleteFunc(slices.Clone(spec.InitContainers), func(c pod.InitContainer) bool { return isOwn(&c.Container) })
	spec.Containers = slices.DeleteFunc(slices.Clone(spec.Containers), func(c pod.Container) bool { return isOwn(&c) })
	spec.Volumes = slices.DeleteFunc(slices.Clone(spec.Volumes), e.isOwnVolume)

	app := pod.New(&meta, spec)
	app.Template = e.Whole.Template
	for _, c := range app.Apps {
		c.Mounts = e.mountsAsWritten(c)
	}
	// The earlier pass rewrote the references to latchkey--... Secrets, and listed their names in the status.
	if e.HasProviders() {
		for _, name := range e.Status.Names {
			app.Names = append(app.Names, pod.ParseReference(name))
		}
		app.Names = pod.Distinct(app.Names)
	}
	return app
}
