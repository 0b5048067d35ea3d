package check

import (
	"path"
	"slices"
	"strings"

	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject/finding"
	"github.com/latchkey-k8s/latchkey/internal/inject/layout"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
	"github.com/latchkey-k8s/latchkey/internal/inject/want"
	"github.com/latchkey-k8s/latchkey/internal/problem"
)

// fileNames denies a name that the built-ins' parameters rule out, and one that two providers write.
// A name that they leave open is checked inside the pod.
func fileNames(_ *pod.Pod, l *layout.Layout) (r finding.Report) {
	q := l.Request
	checkWriters(&r, q)
	if !q.KnowsWriters() {
		return r
	}
	var required []contract.Required
	reported := map[string]bool{}
	for _, app := range q.Apps {
		for _, v := range app.Variables {
			switch {
			case v.Optional || v.File == "":
			case !v.FromAnnotation:
				required = append(required, contract.Required{Name: v.File, By: v.By})
			case !reported[v.By] && !r.Problems.Full() && !q.Providers.MayWrite(v.File):
				// The name is not shown, since the likeliest mistake is to write the value in its place.
				reported[v.By] = true
				r.Deny(finding.FileName, problem.In(v.By), "no provider writes the file that this names; %s", hint(q.Providers, v.File))
			}
		}
	}
	seen := map[contract.Required]bool{}
	for _, file := range slices.Concat(required, keysOfVolumes(q), q.MountedParts()) {
		if !seen[file] && !r.Problems.Full() && !q.Providers.MayWrite(file.Name) {
			r.Deny(finding.FileName, problem.In(file.By), "no provider writes %q; %s", file.Name, hint(q.Providers, file.Name))
		}
		seen[file] = true
	}
	return r
}

// checkWriters finds two providers that want one name, and templates that read what nothing writes.
func checkWriters(r *finding.Report, q *want.Request) {
	owners := map[string]string{}
	for i, p := range q.Providers {
		if p.Apart {
			continue
		}
		for _, name := range p.Files.Certain() {
			top, _, _ := strings.Cut(name, "/")
			if other := owners[top]; other != "" && other != p.Type {
				r.Deny(finding.FileName, q.At(), "types %q and %q both write %q; give one of them another name", other, p.Type, top)
			}
			owners[top] = p.Type
		}
		for _, name := range p.Files.Reads() {
			if !r.Problems.Full() && !q.Providers[:i+1].MayWrite(name) && q.KnowsWriters() {
				r.Deny(finding.FileName, q.At(), "a template of type %q reads the file %q, which no earlier provider writes; %s",
					p.Type, name, hint(q.Providers[:i], name))
			}
		}
	}
}

// keysOfVolumes lists the files and directories without which a replaced volume cannot be filled.
func keysOfVolumes(q *want.Request) (required []contract.Required) {
	for _, v := range q.SecretVolumes {
		for _, source := range v.Sources {
			if source.Optional || source.Others != nil {
				continue
			}
			if source.Dir != "" && len(source.Items) == 0 {
				required = append(required, contract.Required{Name: source.Dir, By: source.By})
			}
			for _, item := range source.Items {
				required = append(required, contract.Required{Name: path.Join(source.Dir, item.Key), By: source.By})
			}
		}
	}
	return required
}

// hint ends a message about a file that nothing writes.
func hint(w want.Providers, name string) string {
	if names := w.Certain(); len(names) > 0 {
		return problem.Suggest(name, names)
	}
	return "compare it with the providers' parameters"
}
