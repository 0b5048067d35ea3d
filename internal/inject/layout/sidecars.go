package layout

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/internal/builtin"
	"github.com/latchkey-k8s/latchkey/internal/inject/want"
)

// longGracePeriod, in seconds, is twice Kubernetes' default.
const longGracePeriod = 60

// canBeOrdinary reports whether a sidecar may be an ordinary container, which saves the second that the kubelet spends
// on each init container. It may not if it would keep the pod from ending, let a credential end, or leave files stale for long.
func (b *builder) canBeOrdinary(r role) bool {
	// An ordinary sidecar stops as soon as the pod is deleted, while a native one outlasts the app.
	if !b.q.Settings.AutoSidecars || !b.pod.AlwaysRestarts() || b.pod.GracePeriod > longGracePeriod {
		return false
	}
	// This holds for every sidecar of the pod, since a new credential may reach the app through a template or a delivery.
	if slices.ContainsFunc(b.q.Providers, func(p want.Provider) bool { return p.Renews }) {
		return false
	}
	if slices.ContainsFunc(b.q.Apps, b.needsNativeSidecar) {
		return false
	}
	// A later provider may be slow, unless it is a template.
	for _, p := range slices.Backward(b.q.Providers) {
		if r.provider == nil || p.Type == r.provider.Type {
			break
		}
		if p.Builtin != builtin.Template {
			return false
		}
	}
	return true
}

func (b *builder) needsNativeSidecar(app want.App) bool {
	if app.IsInit {
		return app.Index > b.q.AfterIndex
	}
	// The kubelet starts no further container until a postStart hook has returned.
	return app.RestartPolicy != "" && app.RestartPolicy != string(corev1.ContainerRestartPolicyAlways) || app.Lifecycle.PostStart != nil
}
