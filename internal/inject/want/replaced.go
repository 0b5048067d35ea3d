package want

import (
	"fmt"
	"maps"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject/finding"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
	"github.com/latchkey-k8s/latchkey/internal/problem"
	"github.com/latchkey-k8s/latchkey/internal/varref"
	"github.com/latchkey-k8s/latchkey/internal/yamlx"
)

// replaceSecrets finds the references that latchkey/replace-secret serves from a directory of the secrets.
func replaceSecrets(r *finding.Report, p *pod.Pod, q *Request) {
	if len(q.Replaced) == 0 || q.From != FromProviders {
		return
	}
	variables, mounts := 0, len(p.Volumes)
	for _, c := range p.Apps {
		variables, mounts = variables+len(c.Env())+len(c.EnvFrom), mounts+len(c.Mounts)
	}
	if variables > maxVariables || mounts > maxMounts {
		r.Deny(finding.ReplaceSecret, q.ReplacedAt,
			"this serves pods of at most %d variables, and %d volumes and mounts; use files and directories in place of some",
			maxVariables, maxMounts)
		q.Replaced = nil
		return
	}
	for i := range q.Apps {
		app := &q.Apps[i]
		app.replaceEnvFrom(q.Options)
		app.replaceKeyRefs(r, q.Options)
		app.Bystander = app.Bystander && len(app.Variables) == 0
	}
	for i := range p.Volumes {
		replaceVolume(r, q, &p.Volumes[i])
	}
	used := p.SecretsInUse()
	q.Unreferenced = slices.DeleteFunc(slices.Sorted(maps.Keys(q.Replaced)), func(secret string) bool {
		_, isUsed := slices.BinarySearch(used, secret)
		return isUsed
	})
}

func (a *App) replaceEnvFrom(o Options) {
	for i, from := range a.EnvFrom {
		if ref := from.SecretRef; ref != nil && o.Replaces(ref.Name) {
			a.Variables = append(a.Variables, Variable{Reference: i, Variable: contract.Variable{
				Name: from.Prefix, File: o.Replaced[ref.Name], All: true, EnvFrom: true, Optional: pod.IsTrue(ref.Optional),
				By: fmt.Sprintf("envFrom of container %q, from Secret %q", a.Name, ref.Name),
			}})
		}
	}
}

func (a *App) replaceKeyRefs(r *finding.Report, o Options) {
	env := a.Env()
	shadowed := shadowedIn(env)
	for i, v := range env {
		switch {
		case v.ValueFrom == nil || v.ValueFrom.SecretKeyRef == nil || !o.Replaces(v.ValueFrom.SecretKeyRef.Name):
		case shadowed[i]:
			a.Shadowed = append(a.Shadowed, i)
		default:
			ref := v.ValueFrom.SecretKeyRef
			by := fmt.Sprintf("variable %s of container %q, from Secret %q", v.Name, a.Name, ref.Name)
			checkKey(r, by, ref.Key)
			a.Variables = append(a.Variables, Variable{Reference: i, Variable: contract.Variable{
				Name: v.Name, File: path.Join(o.Replaced[ref.Name], ref.Key), Optional: pod.IsTrue(ref.Optional), By: by,
			}})
		}
	}
}

// shadowedIn marks the entries whose value nothing reads before a later entry of the same name replaces it.
// That is how a chart's extraEnv overrides a value.
func shadowedIn(env []corev1.EnvVar) []bool {
	shadowed, unread := make([]bool, len(env)), map[string]int{}
	for i, v := range env {
		for _, name := range varref.Names(v.Value) {
			delete(unread, name)
		}
		optional := v.ValueFrom != nil && (v.ValueFrom.SecretKeyRef != nil && pod.IsTrue(v.ValueFrom.SecretKeyRef.Optional) ||
			v.ValueFrom.ConfigMapKeyRef != nil && pod.IsTrue(v.ValueFrom.ConfigMapKeyRef.Optional))
		if earlier, found := unread[v.Name]; found && !optional {
			shadowed[earlier] = true
		}
		unread[v.Name] = i
	}
	return shadowed
}

// checkKey keeps a key inside its directory. The API server checks keys only after admission.
func checkKey(r *finding.Report, by, key string) {
	if path.Base(key) != key || contract.CheckFileName(key) != nil {
		r.Deny(finding.ReplaceSecret, problem.In(by), "%s cannot be a key of a Secret; name a file of the Secret's directory", yamlx.Quote(key))
	}
}
