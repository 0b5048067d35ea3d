package layout

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject/want"
	"github.com/latchkey-k8s/latchkey/internal/varref"
)

// goRuntime are the variables that Go's runtime reads. The launcher is a Go program, so it must not get the app's.
var goRuntime = []string{"GOMEMLIMIT", "GOGC", "GODEBUG", "GOMAXPROCS", "GOTRACEBACK"}

// order works out which entries of a container's env the launcher must set, because they depend on a secret or must
// follow one. The kubelet sets the others. Together they give what the kubelet alone would give with a real Secret.
type order struct {
	app *want.App
	// steps has the entries that the launcher sets in order, by their index in env.
	steps map[int]contract.StepKind
	// late says for each name whether, so far, only the launcher has its value.
	late map[string]bool
	// prefixes are those of the entries that make a variable of each file in a directory.
	prefixes []string
}

func orderFor(app *want.App) *order {
	o := &order{app: app, steps: map[int]contract.StepKind{}, late: map[string]bool{}}
	references := map[int]bool{}
	var unplaced []string // variables that no entry of env stands for count as its last entries
	for _, v := range app.Variables {
		switch {
		case v.All:
			o.prefixes = append(o.prefixes, v.Name)
		case v.Reference >= 0:
			references[v.Reference] = true
		case v.FromAnnotation:
			o.late[v.Name] = true
		default:
			unplaced = append(unplaced, v.Name)
		}
	}
	// read has the names that a step has read so far. A later entry of that name must not come before that step.
	read := map[string]bool{}
	for i, v := range app.Env() {
		if _, shadowed := slices.BinarySearch(app.Shadowed, i); shadowed {
			continue
		}
		isStep := read[v.Name] || o.late[v.Name] || !references[i] && (o.needsLauncher(v.Value) || affectsLauncher(v))
		if isStep && v.ValueFrom != nil {
			o.steps[i] = contract.StepSet
		} else if isStep {
			o.steps[i] = contract.StepExpand
			for _, name := range varref.Names(v.Value) {
				read[name] = true
			}
		}
		o.late[v.Name] = isStep || references[i]
	}
	for _, name := range unplaced {
		o.late[name] = true
	}
	return o
}

// affectsLauncher leaves out a resourceFieldRef, which is always a valid number.
func affectsLauncher(v corev1.EnvVar) bool {
	return slices.Contains(goRuntime, v.Name) && (v.ValueFrom == nil || v.ValueFrom.ResourceFieldRef == nil)
}

// needsLauncher reports whether a text refers to a variable that the kubelet would not know, or know wrongly.
func (o *order) needsLauncher(texts ...string) bool {
	return slices.ContainsFunc(texts, func(text string) bool {
		return slices.ContainsFunc(varref.Names(text), func(name string) bool {
			if late, set := o.late[name]; set {
				return late
			}
			return slices.ContainsFunc(o.prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
		})
	})
}

// blockedMount returns the path of a mount for which the kubelet needs such a variable, or "".
func (o *order) blockedMount() string {
	for _, m := range o.app.Mounts {
		if o.needsLauncher(m.SubPathExpr) {
			return m.MountPath
		}
	}
	return ""
}

// name returns the name under which the ith entry of env is delivered, or stands in the pod.
func (o *order) name(i int) string {
	name := o.app.Env()[i].Name
	if kind, isStep := o.steps[i]; isStep {
		return contract.Step{Kind: kind, N: i, Name: name}.Variable()
	}
	return name
}

// overriders returns the indexes of the plain entries of envFrom that follow a replaced one, and may have the same keys.
func (o *order) overriders() (indexes []int) {
	replaced := map[int]bool{}
	for _, v := range o.app.Variables {
		replaced[v.Reference] = replaced[v.Reference] || v.EnvFrom
	}
	var earlier []string
	for i, from := range o.app.EnvFrom {
		overlaps := func(prefix string) bool {
			return strings.HasPrefix(prefix, from.Prefix) || strings.HasPrefix(from.Prefix, prefix)
		}
		if replaced[i] {
			earlier = append(earlier, from.Prefix)
		} else if slices.ContainsFunc(earlier, overlaps) {
			indexes = append(indexes, i)
		}
	}
	return indexes
}
