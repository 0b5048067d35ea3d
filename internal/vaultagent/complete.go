package vaultagent

import (
	"cmp"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/internal/builtin"
	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject/finding"
	"github.com/latchkey-k8s/latchkey/internal/inject/layout"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
	"github.com/latchkey-k8s/latchkey/internal/inject/want"
	"github.com/latchkey-k8s/latchkey/internal/problem"
	"github.com/latchkey-k8s/latchkey/internal/spec"
	"github.com/latchkey-k8s/latchkey/internal/yamlx"
)

// complete gives a request what Vault Agent's own containers and volumes would give the pod.
func (a *admission) complete(q *want.Request) {
	q.VaultAgent, q.ShareProcesses = true, a.ShareProcesses
	for _, d := range askedFor(a.pod.Annotations) {
		q.Marks = append(q.Marks, spec.Value{Name: d.Domain + keyStatus, Text: contract.AgentInjected})
	}
	i := slices.IndexFunc(q.Providers, func(p want.Provider) bool { return p.Type == builtin.Vault })
	if i < 0 {
		return // denied
	}
	p := &q.Providers[i]
	if p.Builtin != builtin.Vault {
		a.deny(keyInject, "the registry's type vault runs another image, command or arguments than the built-in's, "+
			"which alone renders these templates; give that entry another name")
	}
	p.Token, a.setup.TokenFile = a.token()
	a.equip(p)
	a.finishSetup(q, p)
	if q.RunAs.User == nil {
		q.RunAs = a.owner(p)
	}
	if a.Signal != nil {
		p.OnChangeAt = a.Signal.At
	}
	switch shared := a.pod.SharePID; {
	case a.ShareProcesses && shared != nil && !*shared:
		a.deny(keyShareProcesses, "the pod has shareProcessNamespace: false; remove one of the two")
	case a.Signal != nil && !a.ShareProcesses && shared == nil:
		a.report.Warn(Code, a.Signal.At, "Vault Agent could not see that process; the pod gets shareProcessNamespace, "+
			"so the signal now arrives, and the app is no longer process 1")
	}
	a.shareVolumes(q, a.earlier.Own(pod.InitName(builtin.Vault)) != nil)
}

// equip gives the fetcher the variables and files that templates and the login may name.
func (a *admission) equip(p *want.Provider) {
	p.ExtraEnv = []corev1.EnvVar{
		layout.FromField("NAMESPACE", "metadata.namespace"),
		layout.FromField("POD_IP", "status.podIP"), layout.FromField("HOST_IP", "status.hostIP"),
	}
	for _, v := range a.Volumes {
		p.ExtraMounts = append(p.ExtraMounts, want.Mount{
			Volume: v.Name, Dir: path.Join(contract.Agent, v.Name), Source: layout.InMemory, Writable: true,
		})
	}
	for _, s := range a.Secrets {
		p.ExtraMounts = append(p.ExtraMounts, want.Mount{Volume: a.secretVolume(s), Dir: s.Dir, Source: layout.FromSecret(s.Name, nil)})
	}
	if a.ClientCert == nil {
		return
	}
	item := func(from *SecretKey, name string) corev1.VolumeProjection {
		secret := &corev1.SecretProjection{Items: []corev1.KeyToPath{{Key: from.Key, Path: name}}}
		secret.Name = from.Name
		return corev1.VolumeProjection{Secret: secret}
	}
	p.ClientCertificate = "" // the pod's own replaces the entry's
	p.ExtraEnv = append(p.ExtraEnv, corev1.EnvVar{Name: contract.EnvClientCertDir, Value: contract.ClientCert})
	p.ExtraMounts = append(p.ExtraMounts, want.Mount{
		Volume: pod.VolumeName("client", builtin.Vault), Dir: contract.ClientCert,
		Source: layout.Projected(item(a.ClientCert, corev1.TLSCertKey), item(a.ClientKey, corev1.TLSPrivateKeyKey)),
	})
}

// owner is who owns the files. The registry's securityContext stands for the injector's own settings.
func (a *admission) owner(p *want.Provider) want.RunAs {
	owner := want.RunAs{User: a.User, Group: a.Group}
	if a.SameUser {
		first := &a.pod.Containers[0]
		if owner.User = a.pod.UserOf(first); owner.User == nil {
			a.deny(keySameUser, "container %q states no runAsUser; set it, or use %s", first.Name, keyRunAsUser)
		}
	}
	// OpenShift assigns the user. Other providers' files must keep their owner.
	if !a.DefaultOwner || !a.alone || a.pod.OnOpenShift() {
		return owner
	}
	entry := cmp.Or(p.SecurityContext, new(corev1.SecurityContext))
	owner.Group = cmp.Or(owner.Group, entry.RunAsGroup, new(int64(defaultGroup)))
	if !p.Signals() { // a signal needs the app's own user
		owner.User = cmp.Or(owner.User, entry.RunAsUser, new(int64(defaultUser)))
	}
	return owner
}

// shareVolumes gives the app Vault Agent's directories, writable. Like that injector, it does not follow up on
// the containers that a later webhook adds to a served pod, unless they are named.
func (a *admission) shareVolumes(q *want.Request, served bool) {
	for _, v := range a.Volumes {
		q.SharedVolumes = append(q.SharedVolumes, v.Name)
	}
	named := map[string]bool{}
	for _, name := range a.Containers {
		if named[name] = true; a.pod.App(name) == nil && !a.report.Warnings.Full() {
			a.report.Warn(finding.Containers, a.At(keyContainers), "the pod has no container %s; %s",
				yamlx.Quote(name), problem.Suggest(name, slices.Sorted(slices.Values(want.Names(a.pod.Apps)))))
		}
	}
	for i := range q.Apps {
		app := &q.Apps[i]
		byDefault := app.IsInit && a.InitMounts || !app.IsInit && a.Containers == nil
		if !app.IsInit && named[app.Name] || byDefault && (!served || hasAgentMount(app.Container)) {
			for _, v := range a.Volumes {
				a.checkMountPoint(app.Container, v)
				app.SharedMounts = append(app.SharedMounts, corev1.VolumeMount{Name: v.Name, MountPath: v.Dir})
			}
		}
	}
}

func (a *admission) checkMountPoint(c *pod.Container, v Volume) {
	for _, m := range c.Mounts {
		switch dir := pod.CleanPath(m.MountPath); {
		case dir == v.Dir && m.Name == v.Name && !pod.IsPartial(m):
		case dir == v.Dir:
			a.report.Deny(finding.Mount, finding.Container(c.Name),
				"volume %q is mounted at %s, where the secrets go; mount it elsewhere, or change %s", m.Name, m.MountPath, keyVolumePath)
		case a.hidden(v, dir) != "" && !isAgentMount(m):
			a.report.Warn(finding.Mount, finding.Container(c.Name), "volume %q is mounted at %s, where it hides %s; mount it elsewhere",
				m.Name, m.MountPath, a.hidden(v, dir))
		}
	}
}
