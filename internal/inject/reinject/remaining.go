package reinject

import (
	"maps"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject/layout"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
	"github.com/latchkey-k8s/latchkey/internal/inject/want"
)

// Remaining returns what Whole still lacks of a layout that was made for App. It also lists Latchkey's containers as the
// pod will have them, in the order in which they start.
func (e *Earlier) Remaining(l *layout.Layout) (rest *layout.Layout, own []layout.Container) {
	rest = new(*l)
	rest.DroppedAnnotations = e.copied
	rest.Volumes = slices.DeleteFunc(slices.Clone(l.Volumes), func(v layout.Volume) bool {
		have := e.Whole.Volume(v.Name)
		return have != nil && have.InMemory() && e.isOwnVolume(*have)
	})
	order := e.moveProviders(l.Request, rest)
	rest.Apps = append(e.appEdits(l, order), e.ownEdits(l, order)...)
	own = e.placeMissing(l, rest, order)
	e.dropPodSettings(l.Request, rest)
	return rest, own
}

// appEdits points the edits of the app's containers at those containers in Whole.
func (e *Earlier) appEdits(l *layout.Layout, order initOrder) []layout.App {
	apps := slices.Clone(l.Apps)
	for i, c := range slices.DeleteFunc(slices.Clone(e.Whole.Apps), isOwn)[:len(apps)] {
		app := &apps[i]
		app.Want, app.ChangedMounts = order.find(c), maps.Clone(app.ChangedMounts)
		maps.DeleteFunc(app.ChangedMounts, func(n int, m corev1.VolumeMount) bool { return reflect.DeepEqual(c.Mounts[n], m) })
	}
	return apps
}

// ownEdits updates, in Latchkey's existing containers, the variables and mounts that describe the app.
func (e *Earlier) ownEdits(l *layout.Layout, order initOrder) (edits []layout.App) {
	for _, c := range e.own() {
		edit := layout.App{Want: order.find(c)}
		var env []corev1.EnvVar
		if slices.Contains(l.Carriers, c.Name) {
			env, edit.Mounts = l.CarrierEnv, l.CarrierMounts
		}
		if i := slices.IndexFunc(l.Containers, func(wanted layout.Container) bool { return wanted.Name == c.Name }); i >= 0 {
			env = l.Containers[i].PodEnv
		}
		edit.Env = envEdits(c, env)
		if lostItsRestartPolicy(c) {
			edit.RestartPolicy = corev1.ContainerRestartPolicyAlways
		}
		edits = append(edits, edit)
	}
	return edits
}

// lostItsRestartPolicy is true after a webhook that was built before Kubernetes had native sidecars, and so dropped the
// field. As a plain init container a sidecar would never end.
func lostItsRestartPolicy(c *pod.Container) bool {
	return isSidecar(c) && c.IsInit && c.RestartPolicy == ""
}

// envEdits gives a container some variables, and leaves its others alone.
func envEdits(c *pod.Container, wanted []corev1.EnvVar) layout.Edits[corev1.EnvVar] {
	indexes := map[string]int{}
	for i, v := range c.Env() {
		indexes[v.Name] = i
	}
	edits := layout.Edits[corev1.EnvVar]{Change: map[int]corev1.EnvVar{}}
	for _, v := range wanted {
		if i, found := indexes[v.Name]; !found {
			edits.Append = append(edits.Append, v)
		} else if have := c.Env()[i]; have.Value != v.Value || v.ValueFrom != nil && lostItsSource(have) {
			edits.Change[i] = v
		}
	}
	// A delivery that has become shorter must not end in the rest of the longer one.
	if _, carries := pod.ValueOf(wanted, contract.EnvDelivery); carries {
		for n := range partsOf(c) {
			if _, stays := pod.ValueOf(wanted, contract.DeliveryPart(n)); !stays {
				edits.Remove = append(edits.Remove, indexes[contract.DeliveryPart(n)])
			}
		}
	}
	return edits
}

// dropPodSettings leaves the pod's account and pull secrets alone unless it gets a new provider. A later webhook may have changed them.
func (e *Earlier) dropPodSettings(q *want.Request, rest *layout.Layout) {
	if !slices.ContainsFunc(q.Providers, e.lacks) {
		rest.ServiceAccount, rest.PullSecrets = "", nil
	}
}
