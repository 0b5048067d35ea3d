package layout

import (
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
	"github.com/latchkey-k8s/latchkey/internal/inject/want"
)

// dropNativeEnvFrom removes the secretRef that came with a native Secret which the app no longer gets.
func (b *builder) dropNativeEnvFrom(native *pod.Volume) {
	for i := range b.Apps {
		app := &b.Apps[i]
		if from := app.Want.NativeEnvFrom(native.Secret.SecretName); from >= 0 && app.Want.MountsAsSecrets(native.Name, b.q.Settings.MountPath) {
			app.EnvFrom.Remove = append(app.EnvFrom.Remove, from)
		}
	}
}

// setNativeVariables has the kubelet take variables from the Secret that is named as the app.
func (b *builder) setNativeVariables() {
	for i := range b.Apps {
		app := &b.Apps[i]
		if b.q.InEnvironment && app.Want.IsReader {
			app.takeWholeSecret(b.q.App, "", true)
		}
		for _, v := range app.Want.Variables {
			app.Route = want.ByKubelet
			if v.All {
				app.takeWholeSecret(b.q.App, v.Name, v.Optional)
				continue
			}
			app.setByKubelet(v, b.q.NativeSource(v.Variable))
		}
	}
}

// takeWholeSecret adds an envFrom, unless the container has it.
func (a *App) takeWholeSecret(secret, prefix string, optional bool) {
	if slices.ContainsFunc(slices.Concat(a.Want.EnvFrom, a.EnvFrom.Append), func(from corev1.EnvFromSource) bool {
		return from.Prefix == prefix && from.SecretRef != nil && from.SecretRef.Name == secret && pod.IsTrue(from.SecretRef.Optional) == optional
	}) {
		return
	}
	ref := &corev1.SecretEnvSource{LocalObjectReference: named(secret)}
	if optional {
		ref.Optional = new(true)
	}
	a.EnvFrom.Append = append(a.EnvFrom.Append, corev1.EnvFromSource{Prefix: prefix, SecretRef: ref})
}

// sameSource ignores an `optional` of false, which the API server fills in.
func sameSource(own, wanted *corev1.EnvVarSource) bool {
	if own = own.DeepCopy(); own == nil {
		return false
	}
	if ref := own.FileKeyRef; ref != nil {
		ref.Optional = nil
	}
	if ref := own.SecretKeyRef; ref != nil && !pod.IsTrue(ref.Optional) {
		ref.Optional = nil
	}
	return reflect.DeepEqual(own, wanted)
}
