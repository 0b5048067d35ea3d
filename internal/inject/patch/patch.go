// Package patch is the last stage of admission. It writes the operations that give a pod what a Layout has and the pod
// lacks. It goes by name, and touches single fields, so that fields which Latchkey does not know survive.
package patch

import (
	"slices"

	"gomodules.xyz/jsonpatch/v2"
	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/internal/inject/layout"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
)

const (
	initList      = "/spec/initContainers"
	containerList = "/spec/containers"
)

// Make returns the patch for a layout that has passed every rule.
func Make(p *pod.Pod, l *layout.Layout) []jsonpatch.Operation {
	var out operations
	var newVolumes []corev1.Volume
	for _, v := range l.Volumes {
		if i := p.VolumeIndex(v.Name); i < 0 {
			newVolumes = append(newVolumes, v.Volume)
		} else if v.Replaces {
			out.put("replace", item("/spec/volumes", i), v.Volume)
		}
	}
	for _, m := range l.Moves {
		out.put("remove", item(initList, m.From), nil)
		out.put("add", item(initList, m.To), m.Container)
	}
	// Edits come before insertions, which change the indexes of init containers.
	for _, app := range l.Apps {
		out.editApp(app)
	}
	out.addContainers(p, l)
	appendTo(&out, "/spec/volumes", len(p.Volumes) > 0, newVolumes)
	out.setPodSettings(p, l)
	out.setMetadata(p, l.Annotations, l.Labels)
	for _, key := range l.DroppedAnnotations {
		out.put("remove", "/metadata/annotations/"+pointerEscaper.Replace(key), nil)
	}
	return out
}

// Annotate returns the patch that sets one annotation.
func Annotate(p *pod.Pod, key, value string) []jsonpatch.Operation {
	var out operations
	out.setMetadata(p, []layout.Entry{{Key: key, Value: value}}, nil)
	return out
}

func (out *operations) addContainers(p *pod.Pod, l *layout.Layout) {
	for n, c := range l.Inits() {
		insert(out, initList, len(p.InitContainers)+n > 0, c.Index, c.Container)
	}
	for _, c := range l.Ordinary() {
		out.put("add", containerList+"/-", c.Container)
	}
}

func (out *operations) setPodSettings(p *pod.Pod, l *layout.Layout) {
	if l.ShareProcesses && !pod.IsTrue(p.SharePID) {
		out.put("add", "/spec/shareProcessNamespace", true)
	}
	if l.ServiceAccount != "" && l.ServiceAccount != p.ServiceAccount {
		out.put("add", "/spec/serviceAccountName", l.ServiceAccount)
		out.put("add", "/spec/serviceAccount", l.ServiceAccount) // the deprecated name of the same field
	}
	has := func(s corev1.LocalObjectReference) bool { return slices.Contains(p.ImagePullSecrets, s) }
	missing := slices.DeleteFunc(slices.Clone(l.PullSecrets), has)
	appendTo(out, "/spec/imagePullSecrets", len(p.ImagePullSecrets) > 0, missing)
}

func (out *operations) setMetadata(p *pod.Pod, annotations, labels []layout.Entry) {
	if !p.HasMetadata {
		out.put("add", "/metadata", struct{}{})
	}
	out.setKeys("/metadata/labels", p.Labels, labels)
	out.setKeys("/metadata/annotations", p.Annotations, annotations)
}

// setKeys adds the keys that a map lacks, or has with another value.
func (out *operations) setKeys(path string, current map[string]string, entries []layout.Entry) {
	if len(current) == 0 && len(entries) > 0 {
		out.put("add", path, struct{}{})
	}
	done := map[string]bool{}
	for _, e := range entries {
		if value, found := current[e.Key]; !done[e.Key] && (!found || value != e.Value) {
			out.put("add", path+"/"+pointerEscaper.Replace(e.Key), e.Value)
		}
		done[e.Key] = true
	}
}
