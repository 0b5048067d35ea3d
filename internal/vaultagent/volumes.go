package vaultagent

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/latchkey-k8s/latchkey/internal/builtin/agent"
	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject/finding"
	"github.com/latchkey-k8s/latchkey/internal/inject/layout"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
	"github.com/latchkey-k8s/latchkey/internal/inject/want"
)

// The injector also adds volumes that only Vault Agent's containers mount. An app can mount those by name without
// declaring them, and its pod is invalid unless Latchkey adds them too.

const (
	extraVolume = "extra-secrets"
	initHome    = "home-init"
	sidecarHome = "home-sidecar"
)

func (d Dialect) tlsVolume() string    { return d.Product + "-tls-secrets" }
func (d Dialect) configVolume() string { return d.Product + "-config" }
func (d Dialect) home() string         { return "/home/" + d.Product }

func isPrivateVolume(name string) bool {
	return slices.ContainsFunc(dialects, func(d Dialect) bool {
		return slices.Contains([]string{extraVolume, initHome, sidecarHome, d.tlsVolume(), d.configVolume(), d.Product + "-agent-cache"}, name)
	})
}

// expects reports whether the app mounts a volume that it leaves to the injector to add.
func (a *admission) expects(volume string) bool {
	return len(a.pod.Mounters(volume)) > 0 && a.pod.Volume(volume) == nil
}

// homes returns those of Vault Agent's home directories that the app mounts, for the token in them.
func (a *admission) homes() []string {
	return slices.DeleteFunc([]string{initHome, sidecarHome}, func(name string) bool { return !a.expects(name) })
}

// readPrivateVolumes adds what the app expects in those volumes to the request.
func (a *admission) readPrivateVolumes() {
	for _, s := range []SecretMount{{a.TLSSecret, agent.TLSDir}, {a.ExtraSecret, agent.CustomDir}} {
		if pod.IsObjectName(s.Name) && isPrivateVolume(a.secretVolume(s)) && !slices.Contains(a.Secrets, s) {
			a.Secrets = append(a.Secrets, s)
		}
	}
	if a.ConfigMap != "" {
		return // its sinks say what is written
	}
	for _, volume := range a.homes() {
		if !slices.ContainsFunc(a.Files, func(f agent.File) bool { return f.Token }) {
			a.Parameters = append(a.Parameters, a.parameter("TOKEN", "plain", keyInject))
		}
		name := "." + a.Product + "-token"
		a.Files = append(a.Files, agent.File{Key: keyInject, Name: volume + "/" + name, Volume: volume, Path: name, Mode: 0o640, Token: true})
	}
}

// secretVolume names the volume of tls-secret or agent-extra-secret.
func (a *admission) secretVolume(s SecretMount) string {
	if name := map[string]string{agent.TLSDir: a.tlsVolume(), agent.CustomDir: extraVolume}[s.Dir]; a.expects(name) {
		return name
	}
	return pod.VolumeName("secret", s.Name)
}

func (r *Request) sharedMounts() (mounts []agent.Mount) {
	for _, v := range r.Volumes {
		mounts = append(mounts, agent.Mount{Name: v.Name, Dir: v.Dir, Writable: true})
	}
	return mounts
}

// mount gives Latchkey's containers a volume that Vault Agent would have at dir.
func (a *admission) mount(p *want.Provider, name, dir string, m want.Mount) {
	m.Dir = path.Join(contract.Agent, name)
	p.ExtraMounts = append(p.ExtraMounts, m)
	a.setup.Mounts = append(a.setup.Mounts, agent.Mount{Name: name, Dir: dir, Writable: m.Writable})
}

func (a *admission) mountHomes(p *want.Provider) {
	for _, name := range a.homes() {
		a.mount(p, name, a.home(), want.Mount{Volume: name, Source: layout.InMemory, Writable: true})
	}
}

// copyMounts serves agent-copy-volume-mounts. Annotations name each file that is read, so the containers get only those
// volumes, read-only. A configuration or a template file may use any.
func (a *admission) copyMounts(q *want.Request, p *want.Provider) {
	from := a.pod.App(a.CopyFrom)
	if from == nil {
		if a.CopyFrom != "" {
			a.report.Warn(Code, a.At(keyCopyMounts), "the pod has no container of that name, so this does nothing")
		}
		return
	}
	all := a.ConfigMap != "" || slices.ContainsFunc(a.Files, func(f agent.File) bool { return f.Source != "" })
	for i, m := range from.Mounts {
		// Latchkey's own volumes are not the app's, and a subPathExpr needs the app's variables.
		if isAgentMount(m) || m.Name == q.Volume || strings.HasPrefix(m.Name, contract.Prefix) || m.SubPathExpr != "" ||
			strings.Contains(strings.ToLower(m.MountPath), "serviceaccount") {
			continue
		}
		if all || a.needsBelow(m.MountPath) {
			v := a.pod.Volume(m.Name)
			writable := a.ConfigMap != "" && !m.ReadOnly && v != nil && !v.KubeletWrites()
			a.mount(p, fmt.Sprint(path.Base(contract.Borrowed), i), pod.CleanPath(m.MountPath),
				want.Mount{Volume: m.Name, SubPath: m.SubPath, Declared: true, Writable: writable})
		}
	}
}

func (a *admission) needsBelow(dir string) bool {
	for _, need := range a.Needs {
		if contract.Within(need.Text, agent.Absolute(dir)) {
			return true
		}
	}
	return false
}

// checkVolumes denies a mount of one of the injector's volumes that the pod would lack.
func (a *admission) checkVolumes(p *want.Provider) {
	for _, c := range a.pod.Apps {
		for _, m := range c.Mounts {
			if !IsVolume(m.Name) && !isPrivateVolume(m.Name) || a.pod.Volume(m.Name) != nil ||
				slices.ContainsFunc(p.ExtraMounts, func(added want.Mount) bool { return added.Volume == m.Name && !added.Declared }) {
				continue
			}
			a.report.Deny(Code, finding.Container(c.Name),
				"it mounts the injector's volume %q, which Latchkey does not add for these annotations; "+
					"declare the volume, or remove the mount", m.Name)
		}
	}
}
