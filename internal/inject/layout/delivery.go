package layout

import (
	"path"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
	"github.com/latchkey-k8s/latchkey/internal/inject/want"
)

// planDelivery works out what follows the last provider: checking names, setting variables and filling replaced
// volumes. Containers that run anyway do that work wherever they can.
func (b *builder) planDelivery() {
	b.Delivery.Required = slices.Clone(b.q.Required)
	for _, file := range b.q.EnvFiles {
		b.sourceOf(file)
	}
	b.requireMountedParts()
	b.replaceSecretVolumes()
	for i := range b.Apps {
		b.setVariables(&b.Apps[i])
	}
	if b.Carriers = slices.Clone(b.q.Carriers); b.q.Settings.FetchImage == "" {
		return
	}
	if len(b.Carriers) == 0 && (HasCopies(b.Delivery) || len(b.Delivery.Required) > 0) {
		b.Carriers = []string{firstCarrier(b.q)}
	}
	if len(b.Carriers) == 1 && HasCopies(b.Delivery) {
		b.Carriers = append(b.Carriers, b.refreshCarriers()...)
	}
}

// HasCopies reports whether a delivery copies secrets, and so must follow a refresh.
func HasCopies(d contract.Delivery) bool { return d.Launcher || len(d.Volumes) > 0 || d.EnvFile != nil }

// requireMountedParts has the pod check the subPaths that the providers' parameters do not vouch for.
func (b *builder) requireMountedParts() {
	parts := b.q.MountedParts()
	if len(parts) == 0 || !b.q.KnowsWriters() {
		return
	}
	covered := b.q.Providers.Written()
	for _, required := range b.Delivery.Required {
		covered[required.Name] = true
	}
	for _, part := range parts {
		if _, found := covered[part.Name]; !found {
			covered[part.Name], b.Delivery.Required = true, append(b.Delivery.Required, part)
		}
	}
}

// lastBuiltin returns the last provider if it can make the delivery, or else nil.
func lastBuiltin(q *want.Request) *want.Provider {
	if n := len(q.Providers); n > 0 && q.Providers[n-1].CanDeliver && !anyApart(q) {
		return &q.Providers[n-1]
	}
	return nil
}

// anyApart reports whether some provider does not see the secrets directory that the others share.
func anyApart(q *want.Request) bool {
	return slices.ContainsFunc(q.Providers, func(p want.Provider) bool { return p.Apart })
}

func firstCarrier(q *want.Request) string {
	if len(q.Carriers) > 0 {
		return q.Carriers[0]
	}
	if last := lastBuiltin(q); last != nil {
		return pod.InitName(last.Type)
	}
	return pod.DeliverContainer
}

// refreshCarriers returns the sidecars that keep the delivery's copies fresh: the providers' own if
// all are built-ins that run as the copies' owner, and otherwise one that watches the secrets.
func (b *builder) refreshCarriers() (carriers []string) {
	owner := DeliverySecurity(b.pod, b.q).RunAsUser
	for _, p := range b.q.Providers {
		switch {
		case p.Refresh == 0:
		case !p.CanDeliver || anyApart(b.q) || !reflect.DeepEqual(ProviderSecurity(b.pod, b.q, &p).RunAsUser, owner):
			return []string{pod.DeliverSidecar}
		default:
			carriers = append(carriers, pod.SidecarName(p.Type))
		}
	}
	// The kubelet keeps a ConfigMap or a token fresh, whether or not a provider refreshes.
	if len(carriers) == 0 && slices.ContainsFunc(b.Delivery.Volumes, hasProjection) {
		return []string{pod.DeliverSidecar}
	}
	return carriers
}

func hasProjection(v contract.Volume) bool {
	return slices.ContainsFunc(v.Sources, func(s contract.VolumeSource) bool { return s.Projection != "" })
}

// deliveryMounts returns the volumes that a carrier reads and writes, and gives them to the pod.
func (b *builder) deliveryMounts() []corev1.VolumeMount {
	var mounts []want.Mount
	if b.Delivery.Launcher {
		mounts = append(mounts, want.Mount{Volume: pod.LaunchVolume, Dir: contract.Launch, Source: InMemory, Writable: true})
	}
	if b.Delivery.EnvFile != nil {
		mounts = append(mounts, want.Mount{Volume: pod.EnvVolume, Dir: contract.Env, Source: InMemory, Writable: true})
	}
	for _, v := range b.Delivery.Volumes {
		mounts = append(mounts, want.Mount{Volume: v.Name, Dir: path.Join(contract.Volumes, v.Name), Source: InMemory, Writable: true})
		for _, source := range v.Sources {
			if source.Projection != "" {
				mounts = append(mounts, want.Mount{Volume: source.Projection, Dir: path.Join(contract.Projections, source.Projection)})
			}
		}
	}
	if slices.ContainsFunc(b.q.Providers, func(p want.Provider) bool { return p.HasNames }) {
		mounts = append(mounts, namedMount)
	}
	for _, p := range b.q.Providers {
		if p.Apart {
			dir := path.Join(contract.Types, contract.NamePrefix+p.Type)
			mounts = append(mounts, want.Mount{Volume: pod.TypeVolumeName(p.Type), Dir: dir, Source: InMemory})
		}
	}
	return b.mount(mounts...)
}
