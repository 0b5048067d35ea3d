package layout

import (
	"cmp"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
	"github.com/latchkey-k8s/latchkey/internal/inject/want"
)

// role says what one of Latchkey's containers does.
type role struct {
	name string
	// provider is nil for a container that runs command, a step of latchkey-fetch that calls no store.
	provider *want.Provider
	command  string
	sidecar  bool
}

const (
	deliverCommand = "deliver"
	checkCommand   = "env-check"
)

// roles lists Latchkey's containers in the order in which they start.
func (b *builder) roles() (roles []role) {
	var lastSidecar []role
	for i := range b.q.Providers {
		p := &b.q.Providers[i]
		roles = append(roles, role{name: pod.InitName(p.Type), provider: p})
		switch sidecar := (role{name: pod.SidecarName(p.Type), provider: p, sidecar: true}); {
		case p.Refresh == 0:
		case i < len(b.q.Providers)-1:
			roles = append(roles, sidecar) // at once, since a lease must be renewed while later providers run
		default:
			lastSidecar = append(lastSidecar, sidecar)
		}
	}
	if slices.Contains(b.Carriers, pod.DeliverContainer) {
		roles = append(roles, role{name: pod.DeliverContainer, command: deliverCommand})
	}
	// A kubelet without the feature would start the app with empty variables, so a container proves that they arrive.
	if b.Delivery.EnvFile != nil {
		roles = append(roles, role{name: pod.EnvChecker, command: checkCommand})
	}
	if slices.Contains(b.Carriers, pod.DeliverSidecar) {
		roles = append(roles, role{name: pod.DeliverSidecar, command: deliverCommand, sidecar: true})
	}
	return append(roles, lastSidecar...)
}

func (b *builder) addContainers() {
	if len(b.Carriers) > 0 {
		b.CarrierEnv, b.CarrierMounts = deliveryParts(b.Delivery), b.deliveryMounts()
	}
	env, sizes, next := b.newEnvironment(), b.newSizer(), b.q.AfterIndex+1
	for _, r := range b.roles() {
		c := Container{Container: b.container(r, sizes), PodEnv: env.ofPod(r), Ordinary: r.sidecar && b.canBeOrdinary(r)}
		c.Env = append(env.ofRole(r), c.PodEnv...)
		if slices.Contains(b.Carriers, r.name) {
			c.VolumeMounts = append(c.VolumeMounts, b.CarrierMounts...)
		}
		if r.sidecar && !c.Ordinary {
			c.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
		}
		if !c.Ordinary {
			c.Index, next = next, next+1
		}
		b.Containers = append(b.Containers, c)
	}
}

// container has all but the variables and the delivery's mounts.
func (b *builder) container(r role, sizes sizer) corev1.Container {
	if p := r.provider; p != nil {
		return corev1.Container{
			Name: r.name, Image: p.Image, Command: p.Command, Args: p.Args,
			ImagePullPolicy: cmp.Or(p.ImagePullPolicy, corev1.PullIfNotPresent),
			Resources:       sizes.resources(p.Resources, r.sidecar),
			SecurityContext: ProviderSecurity(b.pod, b.q, p),
			EnvFrom:         namespaceEnv(p),
			VolumeMounts:    b.providerMounts(r),
		}
	}
	c := corev1.Container{
		Name: r.name, Image: b.q.Settings.FetchImage, Args: []string{r.command},
		ImagePullPolicy: corev1.PullIfNotPresent,
		Resources:       sizes.resources(nil, r.sidecar),
		SecurityContext: security(b.pod, b.q, r.name, stepSecurity),
		VolumeMounts:    []corev1.VolumeMount{{Name: b.q.Volume, MountPath: contract.Secrets, ReadOnly: true}},
	}
	if r.sidecar {
		c.SecurityContext = DeliverySecurity(b.pod, b.q)
	}
	if r.command == checkCommand {
		c.VolumeMounts = b.mount(want.Mount{Volume: pod.EnvVolume, Dir: contract.Env, Source: InMemory})
	}
	c.VolumeMounts = append(c.VolumeMounts, b.mount(noAPIToken)...)
	return c
}

// mount gives the pod the volumes, and returns their mounts.
func (b *builder) mount(mounts ...want.Mount) (list []corev1.VolumeMount) {
	for _, m := range mounts {
		if !m.Declared {
			b.addVolume(Volume{Volume: corev1.Volume{Name: m.Volume, VolumeSource: m.Source}})
		}
		list = append(list, corev1.VolumeMount{Name: m.Volume, MountPath: m.Dir, SubPath: m.SubPath, ReadOnly: !m.Writable})
	}
	return list
}

// providerMounts honours FIAAS's contract, so that an image written for FIAAS runs unchanged.
func (b *builder) providerMounts(r role) []corev1.VolumeMount {
	p, q, secrets := r.provider, b.q, b.q.Volume
	if p.Apart {
		secrets = pod.TypeVolumeName(p.Type)
	}
	mounts := []want.Mount{
		{Volume: secrets, Dir: contract.Secrets, Source: InMemory, Writable: true},
		{Volume: pod.InitConfigVolume, Dir: contract.InitConfig, Source: fromConfigMap(contract.FIAASContainer, new(true))},
		{Volume: pod.AppConfigVolume, Dir: contract.AppConfig, Source: fromConfigMap(q.App, new(true))},
		{Volume: pod.VolumeName("tmp", p.Type), Dir: contract.Temp, Source: InMemory, Writable: true},
	}
	if q.Settings.MountPath != contract.Secrets {
		mounts = append(mounts, want.Mount{Volume: secrets, Dir: q.Settings.MountPath, Source: InMemory, Writable: true})
	}
	if p.HasNames && !slices.Contains(b.Carriers, r.name) { // a carrier gets it with the delivery's
		mounts = append(mounts, namedMount)
	}
	mounts = slices.Concat(mounts, p.ExtraMounts, credentialMounts(p, q.Settings.LegacyAPIToken))
	for _, m := range p.Mounts {
		kind, source := "configmap", fromConfigMap(m.Name, nil)
		if m.Secret {
			kind, source = "secret", FromSecret(m.Name, nil)
		}
		dir := path.Join(contract.Mounts, m.Parameter, m.Name)
		mounts = append(mounts, want.Mount{Volume: pod.VolumeName(kind, m.Name), Dir: dir, Source: source})
	}
	if p.Refresh > 0 {
		mounts = append(mounts, want.Mount{Volume: pod.VolumeName("state", p.Type), Dir: contract.State, Source: InMemory, Writable: true})
	}
	if b.callsKeeper(r) {
		mounts = append(mounts, keeperMount)
	}
	return b.mount(mounts...)
}

func credentialMounts(p *want.Provider, legacyAPIToken bool) (mounts []want.Mount) {
	add := func(purpose, dir string, source corev1.VolumeSource) {
		mounts = append(mounts, want.Mount{Volume: pod.VolumeName(purpose, p.Type), Dir: dir, Source: source})
	}
	if p.Token != nil {
		add("token", contract.Token, Projected(corev1.VolumeProjection{ServiceAccountToken: p.Token}))
	}
	if p.CA != "" {
		add("ca", contract.CA, fromConfigMap(p.CA, nil))
	}
	if p.ClientCertificate != "" {
		add("client", contract.ClientCert, FromSecret(p.ClientCertificate, nil))
	}
	if p.NoAPIToken {
		mounts = append(mounts, noAPIToken)
	} else if legacyAPIToken {
		mounts = append(mounts, want.Mount{Volume: pod.APITokenVolume, Dir: contract.APIToken, Source: apiToken})
	}
	return mounts
}
