package layout

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
	"github.com/latchkey-k8s/latchkey/internal/varref"
)

// launch has the launcher set a container's variables, and start its command, probes and hooks.
func (b *builder) launch(app *App, o *order) {
	w := app.Want
	entries := app.moveToLauncher(o)
	variables := contract.Variables{Container: w.Name, Entries: entries, Except: app.winners(o, entries)}
	b.Delivery.Launcher, b.Delivery.Variables = true, append(b.Delivery.Variables, variables)

	envDir := path.Join(contract.LaunchEnv, w.Name)
	app.Mounts = append(app.Mounts,
		corev1.VolumeMount{Name: pod.LaunchVolume, MountPath: contract.LauncherBin, SubPath: contract.LaunchBin, ReadOnly: true},
		corev1.VolumeMount{Name: pod.LaunchVolume, MountPath: contract.LauncherEnv, SubPath: envDir, ReadOnly: true})
	app.BlockedMount = o.blockedMount()
	if !w.StartsLauncher || o.needsLauncher(slices.Concat(w.Entrypoint, w.Args)...) {
		app.wrapCommand(o)
	}
	for _, exec := range w.Execs() {
		if !slices.Contains(exec.Command, contract.Launcher) {
			if exec.IsProbe {
				exec.Command = fillProbe(o, exec.Command)
			}
			exec.Command = slices.Concat([]string{contract.Launcher, "--"}, exec.Command)
			app.Execs = append(app.Execs, exec)
		}
	}
}

// moveToLauncher takes the references to replaced Secrets out of the container, renames its steps, and returns the
// entries of the launcher's file.
func (a *App) moveToLauncher(o *order) (entries []contract.Variable) {
	w, overriders := a.Want, o.overriders()
	ownNames, moved := map[string]bool{}, map[int]bool{}
	for _, own := range w.Env() {
		ownNames[own.Name] = true
	}
	for _, v := range w.Variables {
		switch {
		case v.Reference < 0:
			if v.FromAnnotation && !v.All && ownNames[v.Name] {
				a.Clashes = append(a.Clashes, v.Name)
			}
		case v.EnvFrom:
			a.EnvFrom.Remove = append(a.EnvFrom.Remove, v.Reference)
			if len(overriders) > 0 && v.Reference < overriders[len(overriders)-1] {
				v.Name = contract.Step{Kind: contract.StepFrom, N: v.Reference, Name: v.Name}.Variable()
			}
		default:
			a.Env.Remove = append(a.Env.Remove, v.Reference)
			v.Name, moved[v.Reference] = o.name(v.Reference), true
		}
		entries = append(entries, v.Variable)
	}
	// A second copy of such an entry, under a prefix, tells the launcher which keys it has.
	for _, i := range overriders {
		from := w.EnvFrom[i]
		from.Prefix = contract.Step{Kind: contract.StepKeep, N: i, Name: from.Prefix}.Variable()
		a.EnvFrom.Append = append(a.EnvFrom.Append, from)
	}
	for i := range o.steps {
		if v := w.Env()[i]; !moved[i] {
			v.Name, v.Value = o.name(i), varref.Escape(v.Value)
			a.Env.change(i, v)
		}
	}
	return entries
}

// winners names the container's own variables that the kubelet sets, which win over a directory's files.
func (a *App) winners(o *order, entries []contract.Variable) (names []string) {
	if !slices.ContainsFunc(entries, func(v contract.Variable) bool { return v.All }) {
		return nil
	}
	var steps []string // the prefixes that moveToLauncher gave to entries of envFrom
	for _, v := range entries {
		if step, isStep := contract.ParseStep(v.Name + "*"); isStep && v.EnvFrom {
			steps = append(steps, strings.TrimSuffix(v.Name+"*", step.Name))
		}
	}
	seen := map[string]bool{}
	for i, v := range a.Want.Env() {
		if _, isStep := contract.ParseStep(o.name(i)); isStep || seen[v.Name] || slices.Contains(a.Env.Remove, i) {
			continue
		}
		seen[v.Name], names = true, append(names, v.Name)
		for _, prefix := range steps {
			names = append(names, prefix+v.Name)
		}
	}
	return names
}

// wrapCommand escapes a command that refers to the launcher's variables, so that the launcher gets it as it was written.
func (a *App) wrapCommand(o *order) {
	w := a.Want
	if !o.needsLauncher(slices.Concat(w.Entrypoint, w.Args)...) {
		a.Command = slices.Concat([]string{contract.Launcher, "--"}, w.Entrypoint)
		return
	}
	a.Command, a.Args = slices.Concat([]string{contract.Launcher, contract.FlagExpandArgs, "--"}, escaped(w.Entrypoint)), escaped(w.Args)
}

func escaped(texts []string) (out []string) {
	for _, text := range texts {
		out = append(out, varref.Escape(text))
	}
	return out
}

// fillProbe does for the launcher's variables what the kubelet does in a probe's command: it puts in the text of the
// entry's `value`, which is empty for a secret.
func fillProbe(o *order, command []string) (filled []string) {
	values := map[string]string{}
	for _, v := range o.app.Env() {
		values[v.Name] = v.Value
	}
	for _, word := range command {
		filled = append(filled, varref.Fill(word, func(name string) (string, bool) { return varref.Escape(values[name]), o.late[name] }))
	}
	return filled
}
