package want

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject/finding"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
	"github.com/latchkey-k8s/latchkey/internal/yamlx"
)

// SecretVolume is a volume with replaced Secrets, which the delivery is to fill.
type SecretVolume struct {
	Name    string
	Sources []SecretSource
	// Mounters are the indexes in Request.Apps of the containers that mount it.
	Mounters []int
}

// SecretSource is one replaced Secret of such a volume, or a run of its other sources. It has the modes that the pod gives it.
type SecretSource struct {
	Dir      string
	Items    []corev1.KeyToPath // if none, each file directly in Dir
	Mode     int32
	Optional bool
	By       string
	// Tree is set for a name that is an address, which stands for the files at any depth.
	Tree bool
	// Others, in place of Dir, are sources that the kubelet goes on projecting. Items then has only those with a mode of their own.
	Others []corev1.VolumeProjection
}

func replaceVolume(r *finding.Report, q *Request, v *pod.Volume) {
	sources, defaultMode := v.Sources()
	isReplaced := func(s corev1.VolumeProjection) bool { return s.Secret != nil && q.Replaces(s.Secret.Name) }
	if !slices.ContainsFunc(sources, isReplaced) || v.Name == q.Volume {
		return
	}
	if field := v.OtherField(); field != "" {
		r.Deny(finding.ReplaceSecret, finding.Volume(v.Name),
			"Latchkey cannot honour the field %s of a replaced Secret; remove it, and choose the files' owner with %s",
			yamlx.Quote(field), contract.AnnotationRunAs)
		return
	}
	served, mode := SecretVolume{Name: v.Name, Mounters: q.Mounters(v.Name)}, *cmp.Or(defaultMode, new(corev1.SecretVolumeSourceDefaultMode))
	// The kubelet does not set up a volume that nothing mounts.
	unused := len(served.Mounters) == 0
	for _, source := range sources {
		if s := source.Secret; isReplaced(source) {
			by := fmt.Sprintf("volume %q, from Secret %q", v.Name, s.Name)
			for _, item := range s.Items {
				checkKey(r, by, item.Key)
			}
			served.Sources = append(served.Sources, SecretSource{
				Dir: q.Replaced[s.Name], Items: s.Items, Mode: mode, Optional: pod.IsTrue(s.Optional) || unused, By: by,
				Tree: len(s.Items) == 0 && strings.HasPrefix(s.Name, contract.NamePrefix),
			})
		} else if !unused {
			served.addOther(*source.DeepCopy(), mode)
		}
	}
	for _, key := range q.mountedKeys(served) {
		checkKey(r, served.Sources[0].By, key)
	}
	q.SecretVolumes = append(q.SecretVolumes, served)
}

// Mounters returns the indexes in Apps of the containers that mount a volume.
func (q *Request) Mounters(volume string) (indexes []int) {
	for i, app := range q.Apps {
		if app.MountsVolume(volume) {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// addOther moves the modes of a source's items to the copy, since Latchkey's containers must be able to read the original.
func (v *SecretVolume) addOther(source corev1.VolumeProjection, mode int32) {
	if n := len(v.Sources); n == 0 || v.Sources[n-1].Others == nil {
		v.Sources = append(v.Sources, SecretSource{Mode: mode, By: fmt.Sprintf("volume %q", v.Name)})
	}
	run := &v.Sources[len(v.Sources)-1]
	move := func(path string, mode **int32) {
		if *mode != nil {
			run.Items, *mode = append(run.Items, corev1.KeyToPath{Key: path, Path: path, Mode: *mode}), nil
		}
	}
	var items []corev1.KeyToPath
	switch {
	case source.Secret != nil:
		items = source.Secret.Items
	case source.ConfigMap != nil:
		items = source.ConfigMap.Items
	case source.DownwardAPI != nil:
		for i := range source.DownwardAPI.Items {
			move(source.DownwardAPI.Items[i].Path, &source.DownwardAPI.Items[i].Mode)
		}
	}
	for i := range items {
		move(items[i].Path, &items[i].Mode)
	}
	run.Others = append(run.Others, source)
}

// mountedKeys lists the keys of a volume's one Secret that containers mount by themselves.
func (q *Request) mountedKeys(v SecretVolume) (keys []string) {
	if len(v.Sources) != 1 || len(v.Sources[0].Items) > 0 || v.Sources[0].Optional {
		return nil
	}
	for _, i := range v.Mounters {
		for _, m := range q.Apps[i].Mounts {
			if m.Name == v.Name && m.SubPath != "" {
				keys = append(keys, m.SubPath)
			}
		}
	}
	return keys
}
