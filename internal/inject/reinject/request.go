package reinject

import (
	"slices"

	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject/finding"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
	"github.com/latchkey-k8s/latchkey/internal/inject/want"
)

// Resolve turns a draft into a whole Request, which keeps the choices of the earlier pass.
func (e *Earlier) Resolve(r *finding.Report, in want.Input, d *want.Draft) *want.Request {
	e.amendDraft(r, in, d)
	q := want.Resolve(r, in, d)
	served := e.HasProviders() && q.From == want.FromProviders
	if served {
		e.keepProviders(r, d, q)
		e.keepApps(q)
	}
	want.Assign(r, in, q)
	if served {
		e.keepDelivery(r, q)
	}
	return q
}

func (e *Earlier) amendDraft(r *finding.Report, in want.Input, d *want.Draft) {
	// A later webhook may have put its container first, or named it as kubectl's default.
	for _, c := range e.App.Apps {
		if e.Status.Result != "" && in.Registry != nil &&
			(c.HasSecrets(d.App, in.Registry.Settings().MountPath) || c.Name == e.Status.Main && e.HasProviders()) {
			d.MainAmong = append(d.MainAmong, c.Name)
		}
	}
	if !e.HasProviders() {
		return
	}
	d.Volume = pod.SharedVolume
	for _, c := range slices.Backward(e.inits) {
		if volume := secretsVolumeOf(c); volume != "" && !pod.IsTypeVolumeName(volume) {
			d.Volume = volume
		}
	}
	if e.Own(d.After) != nil {
		r.Deny(finding.Order, finding.Annotation(contract.AnnotationAfter),
			"%q is Latchkey's own; name one of the pod's init containers", d.After)
		d.After = ""
	}
}

// keepApps has each container take its variables as it does already.
func (e *Earlier) keepApps(q *want.Request) {
	lastProvider := e.inits[len(e.inits)-1].Index
	for i := range q.Apps {
		app := &q.Apps[i]
		app.Early = app.Early || app.IsInit && e.Whole.InitIndex(app.Name) < lastProvider
		// Any container that the pod does not name may be another webhook's.
		app.Bystander = app.Container != q.Main && !slices.Contains(q.Containers, app.Name)
		if isLaunched(app.Container) {
			app.EnvBy, app.Verbatim = want.ByLauncher, true
		} else if len(e.fromEnvFile(app.Name)) > 0 || slices.ContainsFunc(app.Env(), readsEnvFile) {
			app.EnvBy = want.ByKubelet
		}
	}
}
