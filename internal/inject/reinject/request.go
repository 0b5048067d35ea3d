package reinject

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject/finding"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
	"github.com/latchkey-k8s/latchkey/internal/inject/want"
)

// Resolve turns a draft into a whole Request, which keeps the choices of the earlier pass.
func (e *Earlier) Resolve(r *finding.Report, in want.Input, d *want.Draft) *want.Request {
	if e.Status.Result != "" && in.Registry != nil {
		d.MainAmong = e.mayBeMain(d.App, in.Registry.Settings().MountPath)
	}
	if e.HasProviders() {
		e.amendDraft(r, d)
	}
	q := want.Resolve(r, in, d)
	served := e.HasProviders() && q.From == want.FromProviders
	if served {
		e.keepProviders(r, d, q)
		e.keepApps(r, q)
	}
	want.Assign(r, in, q)
	if served {
		e.keepDelivery(r, q)
	}
	return q
}

// mayBeMain names the containers that the earlier pass served. A later webhook may have put its own container first,
// named it as kubectl's default, or given it a copy of the app's mounts.
func (e *Earlier) mayBeMain(app, dir string) (names []string) {
	var withVariables []string
	for _, c := range e.App.Apps {
		if c.HasSecrets(app, dir) || c.Name == e.Status.Main && e.HasProviders() {
			names = append(names, c.Name)
			if !c.IsInit && len(entriesOf(e.delivery.Variables, c.Name))+len(e.fromEnvFile(c.Name)) > 0 {
				withVariables = append(withVariables, c.Name)
			}
		}
	}
	if len(withVariables) > 0 {
		return withVariables
	}
	return names
}

func (e *Earlier) amendDraft(r *finding.Report, d *want.Draft) {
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
func (e *Earlier) keepApps(r *finding.Report, q *want.Request) {
	lastProvider := e.inits[len(e.inits)-1].Index
	for i := range q.Apps {
		app := &q.Apps[i]
		app.Early = app.Early || app.IsInit && e.Whole.InitIndex(app.Name) < lastProvider
		// Any container that the pod does not name may be another webhook's.
		app.Bystander = app.Container != q.Main && !slices.Contains(q.Containers, app.Name)
		switch madeFor := launchedAs(app.Container); {
		case madeFor == app.Name:
			app.EnvBy, app.StartsLauncher = want.ByLauncher, startsLauncher(app.Container)
		case madeFor != "" && e.App.App(madeFor) == nil:
			r.Deny(Code, finding.Container(app.Name), "this mounts the variables of container %q, which the pod no longer has; %s",
				madeFor, startAgain)
		case madeFor != "" && app.Early:
			r.Deny(finding.Order, finding.Container(app.Name), "this mounts the launcher, but starts before it is there; remove the mounts of %s",
				pod.LaunchVolume)
		case len(e.fromEnvFile(app.Name)) > 0 || slices.ContainsFunc(app.Env(), readsEnvFile):
			app.EnvBy = want.ByKubelet
		}
		if app.Early {
			checkEarlyMounts(r, q, app)
		}
	}
}

// checkEarlyMounts denies a subPath of latchkey/mount in a container that now starts before the providers. The kubelet
// would make a directory of that name, and so keep them from writing the file.
func checkEarlyMounts(r *finding.Report, q *want.Request, app *want.App) {
	for _, part := range q.Mounts {
		added := corev1.VolumeMount{Name: q.Volume, MountPath: part.Path, SubPath: part.SubPath}
		if pod.IsPartial(added) && slices.ContainsFunc(app.Mounts, func(m corev1.VolumeMount) bool { return pod.SameMount(m, added) }) {
			r.Deny(finding.Order, finding.Container(app.Name), "this mounts %s, but now starts before the secrets are fetched; leave it out of %s",
				part.Path, contract.AnnotationContainers)
		}
	}
}
