package layout

import (
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
	"github.com/latchkey-k8s/latchkey/internal/inject/want"
	"github.com/latchkey-k8s/latchkey/internal/varref"
)

// environment makes the variables of all of Latchkey's containers.
type environment struct {
	*builder
	hasFixed bool
	fixed    string // the list for the keeper's callers, or ""
}

func (b *builder) newEnvironment() environment {
	e := environment{builder: b, hasFixed: b.hasFixedCopies()}
	if copies := b.fixedCopies(); len(copies) > 0 {
		e.fixed = encodeFixed(copies)
	}
	return e
}

// hasFixedCopies reports whether a running container may hold a value that no refresh reaches.
func (b *builder) hasFixedCopies() bool {
	return b.Delivery.Launcher || b.Delivery.EnvFile != nil || slices.ContainsFunc(b.q.Providers, want.Provider.Restarts) ||
		len(b.q.FileMounts()) > 0
}

// variables is a container's env.
type variables []corev1.EnvVar

// set adds a variable whose value the kubelet must not expand.
func (v *variables) set(name, value string) {
	*v = append(*v, corev1.EnvVar{Name: name, Value: varref.Escape(value)})
}

func (v *variables) setIf(condition bool, name, value string) {
	if condition {
		v.set(name, value)
	}
}

// FromField is a variable that holds a field of the pod.
func FromField(name, field string) corev1.EnvVar {
	ref := &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: field}
	return corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{FieldRef: ref}}
}

// ofRole returns the variables that say what a container is to do.
func (e environment) ofRole(r role) []corev1.EnvVar {
	var env variables
	p := r.provider
	if p == nil {
		env.setIf(r.command == deliverCommand, contract.EnvSecretsDir, contract.Secrets)
		env.setIf(r.sidecar, contract.EnvSidecar, "true")
		return env
	}
	env.set(contract.EnvApp, e.q.App)
	env = append(env, FromField(contract.EnvNamespace, "metadata.namespace"), FromField(contract.EnvPodName, "metadata.name"))
	if p.Context {
		env.set(contract.EnvSecretsDir, e.q.Settings.MountPath)
		env.set(contract.EnvType, p.Type)
		env.set(contract.EnvParameters, strings.Join(p.ParameterNames(), ","))
		env.set(contract.EnvAppParameters, strings.Join(p.AppParameters, ","))
	}
	env = append(env, p.ExtraEnv...)
	if p.Token != nil {
		env.set(contract.EnvTokenFile, path.Join(contract.Token, p.Token.Path))
	}
	env.setIf(p.CA != "", contract.EnvCADir, contract.CA)
	env.setIf(p.CAPEM != "", contract.EnvCAPEM, p.CAPEM)
	env.setIf(p.ClientCertificate != "", contract.EnvClientCertDir, contract.ClientCert)
	env.setIf(len(p.Mounts) > 0, contract.EnvMountsDir, contract.Mounts)
	if p.Refresh > 0 {
		env.set(contract.EnvRefresh, p.Refresh.String())
		env.setIf(p.RefreshIsDefault, contract.EnvRefreshIsDefault, "true")
		env.set(contract.EnvStateDir, contract.State)
	}
	env.setIf(r.sidecar, contract.EnvSidecar, "true")
	if r.sidecar && p.OnChange != nil {
		env.set(contract.EnvOnChange, pod.Encode(p.OnChange))
	}
	if e.callsKeeper(r) {
		env.set(contract.EnvKeeper, e.q.Keeper)
		env.setIf(p.StartInOutage > 0, contract.EnvStartInOutage, p.StartInOutage.String())
		env = append(env, FromField(contract.EnvPodUID, "metadata.uid"))
	}
	// The parameters come last, since they may refer to any of the above.
	return append(env, p.Env...)
}

// ofPod returns the variables that tell a container of the app's containers.
func (e environment) ofPod(r role) []corev1.EnvVar {
	var env variables
	env.setIf(e.hasFixed && r.provider != nil && r.provider.Refresh > 0, contract.EnvFixedCopies, "true")
	env.setIf(e.fixed != "" && r.sidecar && e.callsKeeper(r), contract.EnvFixed, e.fixed)
	if slices.Contains(e.Carriers, r.name) {
		env = append(env, e.CarrierEnv...)
	}
	if f := e.Delivery.EnvFile; r.command == checkCommand {
		env = append(env, deliveryParts(contract.Delivery{EnvFile: &contract.EnvFile{Format: f.Format, Files: f.Files}})...)
		env = append(env, corev1.EnvVar{Name: contract.CanaryKey, ValueFrom: fromEnvFile(contract.CanaryKey)})
		for n := range f.Files {
			env = append(env, corev1.EnvVar{Name: contract.ValueKey(n), ValueFrom: fromEnvFile(contract.ValueKey(n))})
		}
	}
	return env
}

// namespaceEnv is the ConfigMap with which FIAAS lets a namespace configure every provider.
func namespaceEnv(p *want.Provider) []corev1.EnvFromSource {
	if p.Locked {
		return nil
	}
	ref := &corev1.ConfigMapEnvSource{LocalObjectReference: named(contract.FIAASContainer), Optional: new(true)}
	return []corev1.EnvFromSource{{ConfigMapRef: ref}}
}

// maxPart is within Linux's limit of 128 KiB on one variable.
const maxPart = 120 << 10

func deliveryParts(d contract.Delivery) (env variables) {
	for text := pod.Encode(d); text != ""; {
		end := min(len(text), maxPart)
		for end < len(text) && !utf8.RuneStart(text[end]) {
			end--
		}
		env.set(contract.DeliveryPart(len(env)), text[:end])
		text = text[end:]
	}
	return env
}
