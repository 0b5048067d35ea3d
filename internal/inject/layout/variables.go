package layout

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/internal/inject/want"
)

// setVariables gives a container its variables from the providers' files.
func (b *builder) setVariables(app *App) {
	w := app.Want
	app.Env.Remove = slices.Clone(w.Shadowed)
	if w.Early || len(w.Variables) == 0 {
		return
	}
	order := orderFor(w)
	if app.Route = b.route(w, order); app.Route == want.ByKubelet {
		b.setByEnvFile(app)
	} else if w.HasEntrypoint {
		b.launch(app, order)
	}
}

// route prefers the launcher, which takes any value and needs no further container, wherever it can do the work.
func (b *builder) route(w *want.App, order *order) string {
	switch {
	case b.q.NeedsLauncher(w):
		return want.ByLauncher
	case w.EnvBy != "":
		return w.EnvBy
	case !w.HasEntrypoint, order.blockedMount() != "":
		return want.ByKubelet
	}
	return want.ByLauncher
}

// setByKubelet gives a variable a source. A new one goes first, so that the container's own can use $(NAME).
func (a *App) setByKubelet(v want.Variable, source *corev1.EnvVarSource) {
	env, wanted := a.Want.Env(), corev1.EnvVar{Name: v.Name, ValueFrom: source}
	isNamesake := func(own corev1.EnvVar) bool { return own.Name == v.Name }
	switch {
	case v.Reference >= 0:
		if !sameSource(env[v.Reference].ValueFrom, source) {
			a.Env.change(v.Reference, wanted)
		}
	case !slices.ContainsFunc(env, isNamesake):
		a.Env.Prepend = append(a.Env.Prepend, wanted)
	case slices.ContainsFunc(env, func(own corev1.EnvVar) bool { return isNamesake(own) && !sameSource(own.ValueFrom, source) }):
		a.Clashes = append(a.Clashes, v.Name)
	}
}
