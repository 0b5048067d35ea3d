package reinject

import (
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
	"github.com/latchkey-k8s/latchkey/internal/inject/want"
)

// launchedAs names the container whose variables for the launcher c mounts, or is "".
func launchedAs(c *pod.Container) string {
	for _, m := range c.Mounts {
		if m.Name == pod.LaunchVolume && m.MountPath == contract.LauncherEnv {
			return path.Base(m.SubPath)
		}
	}
	return ""
}

// startsLauncher looks at every word, since a later webhook may have wrapped the command again.
func startsLauncher(c *pod.Container) bool {
	return slices.ContainsFunc(slices.Concat(c.Command, c.Args), func(word string) bool { return strings.Contains(word, contract.Launcher) })
}

func readsEnvFile(v corev1.EnvVar) bool {
	return v.ValueFrom != nil && v.ValueFrom.FileKeyRef != nil && v.ValueFrom.FileKeyRef.VolumeName == pod.EnvVolume
}

// lostItsSource is true after a webhook that was built before Kubernetes had fileKeyRef, and so dropped the field.
func lostItsSource(v corev1.EnvVar) bool {
	return v.Value == "" && v.ValueFrom != nil && *v.ValueFrom == corev1.EnvVarSource{}
}

func entriesOf(list []contract.Variables, container string) []contract.Variable {
	if i := slices.IndexFunc(list, func(v contract.Variables) bool { return v.Container == container }); i >= 0 {
		return list[i].Entries
	}
	return nil
}

func (d delivered) fromEnvFile(container string) []contract.Variable {
	if d.delivery.EnvFile == nil {
		return nil
	}
	return entriesOf(d.delivery.EnvFile.Variables, container)
}

func (d delivered) keepLauncherVariables(app *want.App) {
	var kept []want.Variable
	for _, v := range entriesOf(d.delivery.Variables, app.Name) {
		kept = append(kept, want.Variable{Variable: v, Reference: -1})
	}
	app.Variables = merged(kept, app.Variables)
}

// keepEnvFileVariables makes each entry of env that reads the env file a reference to its secret, as a secretKeyRef is.
func (d delivered) keepEnvFileVariables(app *want.App) {
	if app.EnvBy != want.ByKubelet {
		return
	}
	entries := map[string][]int{}
	for i, own := range app.Env() {
		if readsEnvFile(own) || lostItsSource(own) {
			entries[own.Name] = append(entries[own.Name], i)
		}
	}
	var kept []want.Variable
	keep := func(v contract.Variable) {
		if indexes := entries[v.Name]; len(indexes) > 0 {
			v.By = fmt.Sprintf("variable %s of container %q", v.Name, app.Name)
			kept, entries[v.Name] = append(kept, want.Variable{Variable: v, Reference: indexes[0]}), indexes[1:]
		}
	}
	for _, v := range d.fromEnvFile(app.Name) {
		keep(v)
	}
	// The delivery has no record of a container that was renamed, or that copies another's env.
	for i, own := range app.Env() {
		if slices.Contains(entries[own.Name], i) && d.fileBehind(own) != "" {
			keep(contract.Variable{Name: own.Name, File: d.fileBehind(own)})
		}
	}
	// The entries that are left read an env file that no delivery writes. They stay as they are.
	app.Variables = merged(kept, slices.DeleteFunc(app.Variables, func(v want.Variable) bool {
		return v.FromAnnotation && slices.ContainsFunc(entries[v.Name], func(i int) bool { return readsEnvFile(app.Env()[i]) })
	}))
}

// fileBehind returns the secret that an entry of env reads through the delivery's env file, or "".
func (d delivered) fileBehind(v corev1.EnvVar) string {
	if d.delivery.EnvFile != nil && readsEnvFile(v) {
		for n, file := range d.delivery.EnvFile.Files {
			if v.ValueFrom.FileKeyRef.Key == contract.ValueKey(n) {
				return file
			}
		}
	}
	return ""
}

// merged adds the variables that the pod asks for now to those that it has. An entry of latchkey/env takes the place of its namesake.
func merged(kept, asked []want.Variable) []want.Variable {
	indexes := map[contract.Variable]int{}
	for i, v := range kept {
		indexes[v.Key()] = i
	}
	for _, v := range asked {
		if i, found := indexes[v.Key()]; found && v.FromAnnotation {
			v.Reference = kept[i].Reference
			kept[i] = v
		} else {
			kept = append(kept, v)
		}
	}
	return kept
}
