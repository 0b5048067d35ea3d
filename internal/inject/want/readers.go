package want

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject/finding"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
	"github.com/latchkey-k8s/latchkey/internal/problem"
	"github.com/latchkey-k8s/latchkey/internal/yamlx"
)

// findApps finds the main container, and the containers that see the secrets: those that are named, or else the main one.
func findApps(r *finding.Report, p *pod.Pod, d *Draft, q *Request) {
	named := map[string]bool{}
	for _, name := range d.Containers {
		named[name] = true
	}
	var rivals []string
	q.Main, rivals = mainContainer(p, d, named, q.Settings.MountPath)
	hasReaders := !d.NoSecretsDir || d.NeedsReaders()
	if hasReaders && d.NoSecretsDir {
		q.Status.Main = q.Main.Name
	}
	if hasReaders && len(named) == 0 && len(rivals) > 0 {
		r.Deny(finding.Containers, problem.In("spec.containers"),
			"any of %s could be the app; name the containers that need the secrets in the annotation %s",
			problem.Join(rivals), contract.AnnotationContainers)
	}
	for _, name := range d.Containers {
		if hasReaders && name != EveryContainer {
			exists(r, p, contract.AnnotationContainers, name)
		}
	}
	q.Apps = make([]App, len(p.Apps))
	for i, c := range p.Apps {
		app := App{Container: c, Early: c.IsInit && c.Index <= q.AfterIndex, EnvBy: q.EnvBy}
		app.IsReader = hasReaders && (named[c.Name] || named[EveryContainer] || len(named) == 0 && c == q.Main)
		app.Bystander = c != q.Main && !named[c.Name] && (isHelper(c.Name) || isHelper(imageName(c.Image)))
		if app.IsReader && !d.NoSecretsDir {
			app.Dir = q.Settings.MountPath
		}
		q.Apps[i] = app
	}
}

// exists denies the pod if it lacks a container that an annotation names.
func exists(r *finding.Report, p *pod.Pod, annotation, name string) bool {
	if p.App(name) == nil && !r.Problems.Full() {
		r.Deny(finding.Containers, finding.Annotation(annotation), "the pod has no container %s; %s",
			yamlx.Quote(name), problem.Suggest(name, slices.Sorted(slices.Values(Names(p.Apps)))))
	}
	return p.App(name) != nil
}

// maxMounts bounds the work on mounts, which are compared in pairs.
const maxMounts = 512

// assignMounts gives each reader the mounts of latchkey/mount.
func assignMounts(r *finding.Report, q *Request) {
	if len(q.Mounts) == 0 {
		return
	}
	count := 0
	for _, app := range q.Apps {
		if app.IsReader {
			count += len(q.Mounts)
			count += len(slices.DeleteFunc(slices.Clone(app.Mounts), func(m corev1.VolumeMount) bool { return m.Name == q.Volume }))
		}
	}
	if count > maxMounts {
		r.Deny(finding.Mount, finding.Annotation(contract.AnnotationMount),
			"the containers that see the secrets would have more than %d mounts; name fewer in %s, or mount whole directories",
			maxMounts, contract.AnnotationContainers)
		return
	}
	var mounts []corev1.VolumeMount
	for _, part := range q.Mounts {
		mounts = append(mounts, corev1.VolumeMount{Name: q.Volume, MountPath: part.Path, SubPath: part.SubPath, ReadOnly: true})
	}
	for i := range q.Apps {
		// In an early container the kubelet would make the subPath, and so block the provider.
		if app := &q.Apps[i]; app.IsReader && !app.Early {
			app.ExtraMounts = mounts
		}
	}
}
