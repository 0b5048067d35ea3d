package patch

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/internal/inject/layout"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
)

func pathOf(c *pod.Container, field string) string {
	if c.IsInit {
		return item(initList, c.Index) + "/" + field
	}
	return item(containerList, c.Index) + "/" + field
}

func (out *operations) editApp(app layout.App) {
	c := app.Want.Container
	if app.Command != nil {
		out.put("add", pathOf(c, "command"), app.Command)
	}
	if app.Args != nil {
		out.put("add", pathOf(c, "args"), app.Args)
	}
	if app.RestartPolicy != "" {
		out.put("add", pathOf(c, "restartPolicy"), app.RestartPolicy)
	}
	for _, exec := range app.Execs {
		out.put("add", pathOf(c, exec.Field+"/exec/command"), exec.Command)
	}
	for _, i := range slices.Sorted(maps.Keys(app.ChangedMounts)) {
		m, at := app.ChangedMounts[i], item(pathOf(c, "volumeMounts"), i)
		if m.SubPathExpr != "" {
			out.put("add", at+"/subPathExpr", m.SubPathExpr)
		} else {
			out.put("add", at+"/subPath", m.SubPath)
		}
		out.put("add", at+"/readOnly", m.ReadOnly)
	}
	out.addMounts(c, app.Mounts)
	editList(out, pathOf(c, "envFrom"), len(c.EnvFrom), app.EnvFrom)
	out.editEnv(c, app.Env)
}

// addMounts adds those that the container lacks.
func (out *operations) addMounts(c *pod.Container, wanted []corev1.VolumeMount) {
	var missing []corev1.VolumeMount
	for _, m := range wanted {
		same := func(other corev1.VolumeMount) bool { return pod.SameMount(other, m) }
		if !slices.ContainsFunc(c.Mounts, same) && !slices.ContainsFunc(missing, same) {
			missing = append(missing, m)
		}
	}
	appendTo(out, pathOf(c, "volumeMounts"), len(c.Mounts) > 0, missing)
}

func (out *operations) editEnv(c *pod.Container, edits layout.Edits[corev1.EnvVar]) {
	if len(edits.Prepend)+len(edits.Append)+len(edits.Change)+len(edits.Remove) == 0 {
		return
	}
	list := pathOf(c, "env")
	for _, i := range slices.Sorted(maps.Keys(edits.Change)) {
		before, after := c.Env()[i], edits.Change[i]
		if after.Name != before.Name {
			out.put("add", item(list, i)+"/name", after.Name)
		}
		if after.Value != before.Value {
			out.put("add", item(list, i)+"/value", after.Value)
		}
		if after.ValueFrom != before.ValueFrom && after.ValueFrom != nil {
			out.put("add", item(list, i)+"/valueFrom", after.ValueFrom)
		}
	}
	editList(out, list, len(c.Env()), edits)
}
