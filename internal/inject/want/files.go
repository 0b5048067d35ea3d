package want

import (
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
)

// Providers are those of a pod, in the order in which they run.
type Providers []Provider

// MayWrite reports whether a provider could write a file or directory. It is true whenever that is unsure.
func (w Providers) MayWrite(name string) bool {
	return slices.ContainsFunc(w, func(p Provider) bool { return p.mayWrite(name) })
}

func (p Provider) mayWrite(name string) bool {
	top, rest, _ := strings.Cut(name, "/")
	secretsType, own, isAddress := contract.SplitName(top)
	switch {
	case !isAddress:
		return !p.Apart && p.Files.MayWrite(name)
	case own == "":
		return secretsType == p.Type && (rest == "" || p.Files.MayWrite(rest))
	}
	return p.Files.MayWrite(name)
}

// Certain lists the files and directories that exist once the providers have succeeded.
func (w Providers) Certain() (names []string) {
	for _, p := range w {
		if !p.Apart {
			names = append(names, p.Files.Certain()...)
		}
	}
	return names
}

// Written maps the Certain names to false, and the directories above them to true.
func (w Providers) Written() map[string]bool {
	written := map[string]bool{}
	for _, name := range w.Certain() {
		if _, found := written[name]; !found {
			written[name] = false
		}
		for dir := path.Dir(name); dir != "." && dir != "/"; dir = path.Dir(dir) {
			written[dir] = true
		}
	}
	return written
}

// KnowsWriters reports whether Providers are all that write to the secrets volume.
func (q *Request) KnowsWriters() bool {
	writes := func(m corev1.VolumeMount) bool { return m.Name == q.Volume && !m.ReadOnly && !pod.IsPartial(m) }
	return len(q.Providers) > 0 && !q.OtherWriters &&
		!slices.ContainsFunc(q.Apps, func(app App) bool { return app.IsInit && slices.ContainsFunc(app.Mounts, writes) })
}

// MountedParts lists the files and directories that containers mount by subPath. For one that does not exist, the
// kubelet would start the app with an empty directory.
func (q *Request) MountedParts() (parts []contract.Required) {
	for _, app := range q.Apps {
		for _, m := range app.Mounts {
			name := m.SubPath
			if name == "" && !strings.Contains(m.SubPathExpr, "$") {
				name = m.SubPathExpr
			}
			if m.Name == q.Volume && contract.CheckFileName(path.Clean(name)) == nil {
				parts = append(parts, contract.Required{Name: path.Clean(name), By: fmt.Sprintf("the subPath of container %q", app.Name)})
			}
		}
	}
	for _, v := range q.SecretVolumes {
		for _, key := range q.mountedKeys(v) {
			parts = append(parts, contract.Required{Name: path.Join(v.Sources[0].Dir, key), By: v.Sources[0].By})
		}
	}
	for _, part := range q.Mounts {
		if part.SubPath != "" {
			parts = append(parts, contract.Required{Name: part.SubPath, By: "annotation " + contract.AnnotationMount})
		}
	}
	return parts
}

// FileMount is a subPath mount that may be of a single file, which no refresh reaches.
type FileMount struct{ Container, Volume, Path string }

// FileMounts lists them. Container is "" for an entry of latchkey/mount.
func (q *Request) FileMounts() (found []FileMount) {
	directories := q.Providers.Written()
	for _, part := range q.Mounts {
		directories[part.SubPath] = directories[part.SubPath] || part.IsDirectory
	}
	for _, part := range q.Mounts {
		if part.SubPath != "" && !directories[part.SubPath] {
			found = append(found, FileMount{"", q.Volume, part.Path})
		}
	}
	copies := slices.Clone(q.SharedVolumes)
	for _, v := range q.SecretVolumes {
		copies = append(copies, v.Name)
	}
	for _, app := range q.Apps {
		for _, m := range app.Mounts {
			if pod.IsPartial(m) && (m.Name == q.Volume && !directories[path.Clean(m.SubPath)] || slices.Contains(copies, m.Name)) {
				found = append(found, FileMount{app.Name, m.Name, m.MountPath})
			}
		}
	}
	return found
}
