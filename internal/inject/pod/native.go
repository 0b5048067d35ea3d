package pod

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/internal/contract"
)

// NativeVolume returns the volume of the app's native Secret, if the pod has one already, or nil.
// A volume of that name which is mounted only elsewhere is the app's own. dir is where apps see their secrets.
func (p *Pod) NativeVolume(app, dir string) *Volume {
	apps := []string{app}
	if p.FromFIAAS() {
		apps = append(apps, p.Labels["app"]) // FIAAS knows nothing of latchkey/app
	}
	names := []string{SpareNativeVolume}
	for _, app := range apps {
		names = append(names, NativeVolumeName(app))
	}
	for i := range p.Volumes {
		if v := &p.Volumes[i]; v.Secret != nil && slices.Contains(apps, v.Secret.SecretName) && slices.Contains(names, v.Name) &&
			slices.ContainsFunc(p.Apps, func(c *Container) bool { return c.MountsAsSecrets(v.Name, dir) }) {
			return v
		}
	}
	return nil
}

// IsSecretsPath reports whether a path is FIAAS's for the secrets, or dir.
func IsSecretsPath(path, dir string) bool {
	return SamePath(path, contract.Secrets) || SamePath(path, dir)
}

// MountsAsSecrets reports whether the container has a volume where apps see their secrets.
func (c *Container) MountsAsSecrets(volume, dir string) bool {
	return slices.ContainsFunc(c.Mounts, func(m corev1.VolumeMount) bool { return m.Name == volume && IsSecretsPath(m.MountPath, dir) })
}

// HasSecrets reports whether the container already sees the app's secrets in dir.
func (c *Container) HasSecrets(app, dir string) bool {
	return slices.ContainsFunc(c.Mounts, func(m corev1.VolumeMount) bool {
		return SamePath(m.MountPath, dir) && (m.Name == SharedVolume || m.Name == SpareNativeVolume || m.Name == NativeVolumeName(app))
	})
}

// NativeEnvFrom returns the index of the envFrom entry that secrets_in_environment adds, or -1.
func (c *Container) NativeEnvFrom(secret string) int {
	for i, from := range slices.Backward(c.EnvFrom) {
		if ref := from.SecretRef; ref != nil && ref.Name == secret && IsTrue(ref.Optional) && from.Prefix == "" {
			return i
		}
	}
	return -1
}
