package vaultagent

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/internal/builtin/agent"
	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
)

// token is one like Vault Agent's own, which existing roles accept. That is for the API server's
// audience, so Vault can also use it for its TokenReview, unless the pod projects another.
// file is where Vault Agent would find it.
func (a *admission) token() (token *corev1.ServiceAccountTokenProjection, file string) {
	token = &corev1.ServiceAccountTokenProjection{ExpirationSeconds: new(int64(3600)), Path: "token"}
	volume, dir, file := a.TokenVolume, contract.APIToken, contract.APIToken+"/token"
	if m := a.tokenMount(); m != nil {
		volume, dir = m.Name, m.MountPath
	}
	if own := projectedToken(a.pod.Volume(volume)); own != nil {
		token.Audience, file = own.Audience, pod.CleanPath(dir+"/"+own.Path)
	} else if a.TokenVolume != "" {
		a.deny(keyTokenVolume, "the pod has no projected volume of that name with a serviceAccountToken; add it, or remove this")
	}
	if named := a.TokenPath.Text; named != "" && !pod.SamePath(named, file) && !pod.SamePath(pod.ThroughLink(named), file) {
		a.report.Deny(Code, a.TokenPath.At, "%s", agent.TokenRule)
	}
	return token, file
}

// tokenMount finds the token as the injector does: by its volume's name, or else by its path. The login may also be told to
// read one from a copied volume.
func (a *admission) tokenMount() *corev1.VolumeMount {
	if c := a.pod.App(a.CopyFrom); c != nil && a.TokenPath.Text != "" {
		for i, m := range c.Mounts {
			if projectedToken(a.pod.Volume(m.Name)) != nil && contract.Within(agent.Absolute(a.TokenPath.Text), agent.Absolute(m.MountPath)) {
				return &c.Mounts[i]
			}
		}
	}
	for _, c := range a.pod.Apps {
		i := slices.IndexFunc(c.Mounts, func(m corev1.VolumeMount) bool {
			return m.Name == a.TokenVolume || a.TokenVolume == "" && strings.Contains(m.MountPath, "serviceaccount")
		})
		if i >= 0 && !c.IsInit {
			return &c.Mounts[i]
		}
	}
	return nil
}

func projectedToken(v *pod.Volume) *corev1.ServiceAccountTokenProjection {
	if v == nil || v.Projected == nil {
		return nil
	}
	for _, source := range v.Projected.Sources {
		if source.ServiceAccountToken != nil {
			return source.ServiceAccountToken
		}
	}
	return nil
}
