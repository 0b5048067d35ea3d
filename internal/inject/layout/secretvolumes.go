package layout

import (
	"cmp"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
	"github.com/latchkey-k8s/latchkey/internal/inject/want"
)

// replaceSecretVolumes makes each volume of replaced Secrets a memory volume that the delivery fills.
func (b *builder) replaceSecretVolumes() {
	for _, v := range b.q.SecretVolumes {
		b.addVolume(Volume{Volume: corev1.Volume{Name: v.Name, VolumeSource: InMemory}, Replaces: true})
		delivered := b.deliveredVolume(v)
		for _, i := range v.Mounters {
			b.Apps[i].mountData(v.Name)
			for _, point := range b.Apps[i].mountPointsIn(v.Name) {
				if !slices.Contains(delivered.MountPoints, point) {
					delivered.MountPoints = append(delivered.MountPoints, point)
				}
			}
		}
		b.Delivery.Volumes = append(b.Delivery.Volumes, delivered)
	}
}

// mountData points each mount of a volume at its data. That is a directory of its own, in which all files change in one step.
func (a *App) mountData(volume string) {
	a.SecretVolumes = append(a.SecretVolumes, volume)
	if a.ChangedMounts == nil {
		a.ChangedMounts = map[int]corev1.VolumeMount{}
	}
	for i, m := range a.Want.Mounts {
		if m.Name == volume {
			part := pod.PartOf(&m)
			*part, m.ReadOnly = strings.TrimSuffix(contract.VolumeData+"/"+*part, "/"), true
			a.ChangedMounts[i] = m
		}
	}
}

func (b *builder) deliveredVolume(v want.SecretVolume) contract.Volume {
	delivered, modes := contract.Volume{Name: v.Name}, map[int32]fs.FileMode{}
	modeOf := func(written int32) fs.FileMode {
		if _, found := modes[written]; !found {
			modes[written] = b.servedMode(v, fs.FileMode(written).Perm())
		}
		return modes[written]
	}
	for n, s := range v.Sources {
		source := contract.VolumeSource{Dir: s.Dir, Optional: s.Optional, By: s.By, Tree: s.Tree}
		if s.Others != nil {
			source.Projection = pod.VolumeName("rest"+strconv.Itoa(n), v.Name)
			b.addVolume(Volume{Volume: corev1.Volume{Name: source.Projection, VolumeSource: Projected(s.Others...)}})
		}
		for _, item := range s.Items {
			source.Items = append(source.Items, contract.Item{Key: item.Key, Path: path.Clean(item.Path), Mode: modeOf(*cmp.Or(item.Mode, &s.Mode))})
		}
		if len(s.Items) == 0 || s.Others != nil {
			source.Mode = modeOf(s.Mode)
		}
		delivered.Sources = append(delivered.Sources, source)
	}
	return delivered
}

// mountPointsIn lists the directories of a volume at which the container mounts others.
func (a *App) mountPointsIn(volume string) (points []string) {
	var paths []string
	for _, m := range slices.Concat(a.Want.Mounts, a.Mounts) {
		paths = append(paths, pod.CleanPath(m.MountPath))
	}
	for i, m := range a.Want.Mounts {
		if m.Name != volume {
			continue
		}
		for _, inner := range paths {
			if rest, below := strings.CutPrefix(inner, paths[i]+"/"); below {
				points = append(points, path.Join(m.SubPath, rest))
			}
		}
	}
	return points
}

// servedMode lets the fsGroup read, as the kubelet does, but only where a container needs that. The
// files are not root's, and programs such as PostgreSQL refuse their own key if its group can read it.
func (b *builder) servedMode(v want.SecretVolume, mode fs.FileMode) fs.FileMode {
	writer := DeliverySecurity(b.pod, b.q)
	if b.pod.Security.FSGroup != nil &&
		slices.ContainsFunc(v.Mounters, func(i int) bool { return AccessOf(b.pod, b.q, b.q.Apps[i].Container, writer, mode) != CanRead }) {
		mode |= 0o040
	}
	return mode
}
