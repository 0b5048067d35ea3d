package want

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject/finding"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
)

// maxVariables bounds the patch, which grows with variables times containers.
const maxVariables = 4096

// assignVariables gives each container its entries of latchkey/env.
func assignVariables(r *finding.Report, p *pod.Pod, q *Request) {
	if len(q.Env) == 0 {
		return
	}
	var readers []*App
	byName := map[string][]*App{}
	for i := range q.Apps {
		app := &q.Apps[i]
		if byName[app.Name] = []*App{app}; app.IsReader {
			readers = append(readers, app)
		}
	}
	byName[""] = readers

	at, count := finding.Annotation(contract.AnnotationEnv), 0
	for _, v := range q.Env {
		count += len(byName[v.Container])
	}
	if count > maxVariables {
		r.Deny(finding.Env, at, "this sets more than %d variables over all containers; name the containers that need each", maxVariables)
		return
	}
	for _, v := range q.Env {
		named := v.Container != ""
		if named && !exists(r, p, contract.AnnotationEnv, v.Container) {
			continue
		}
		for _, app := range byName[v.Container] {
			app.Bystander = app.Bystander && !named
			if named || !app.Early { // where "*" chose an early container, there is no file for it yet
				app.assign(r, v.Variable)
			}
		}
	}
}

func (a *App) assign(r *finding.Report, v contract.Variable) {
	i := slices.IndexFunc(a.Variables, func(other Variable) bool { return other.FromAnnotation && other.Key() == v.Key() })
	if i < 0 {
		a.Variables = append(a.Variables, Variable{Variable: v, Reference: -1, FromAnnotation: true})
	} else if a.Variables[i].File != v.File {
		r.Deny(finding.Env, finding.Annotation(contract.AnnotationEnv), "%s gets two files in container %q; keep only one", v.Name, a.Name)
	}
}

// NativeSource is where the kubelet finds a variable in the app's native Secret.
func (q *Request) NativeSource(v contract.Variable) *corev1.EnvVarSource {
	ref := &corev1.SecretKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: q.App}, Key: v.File}
	if v.Optional {
		ref.Optional = new(true)
	}
	return &corev1.EnvVarSource{SecretKeyRef: ref}
}
