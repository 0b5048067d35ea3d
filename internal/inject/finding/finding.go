// Package finding gathers the problems and warnings of one decision. Each stage notes what it finds
// and goes on, so that a denial lists everything.
package finding

import (
	"fmt"
	"strconv"

	"github.com/latchkey-k8s/latchkey/internal/problem"
)

// The codes. The package injector publishes and explains them.
const (
	OptIn         = "opt-in"
	UnknownKey    = "unknown-key"
	AppName       = "app-name"
	Lookup        = "lookup"
	Registry      = "registry"
	Spec          = "spec"
	Type          = "type"
	Ignored       = "ignored"
	Containers    = "containers"
	Order         = "order"
	Mount         = "mount"
	FileName      = "file-name"
	FileMode      = "file-mode"
	Env           = "env"
	Launcher      = "launcher"
	ReplaceSecret = "replace-secret"
	RunAs         = "run-as"
	OnChange      = "on-change"
	Stale         = "stale"
	NameTaken     = "name-taken"
	Conflict      = "conflict"
	Windows       = "windows"
	FIAAS         = "fiaas"
)

// Report holds what has been found so far.
type Report struct{ Problems, Warnings problem.List }

// Deny notes a reason to refuse the pod.
func (r *Report) Deny(code string, at problem.Place, format string, args ...any) {
	r.Problems.Append(problem.Problem{Place: at, Code: code, Message: fmt.Sprintf(format, args...)})
}

// Warn notes something that is harmless, but probably not meant.
func (r *Report) Warn(code string, at problem.Place, format string, args ...any) {
	r.Warnings.Append(problem.Problem{Place: at, Code: code, Message: fmt.Sprintf(format, args...)})
}

// DenyAll takes the problems that another package found.
func (r *Report) DenyAll(code string, err error) { r.Problems.Merge(WithCode(code, err)) }

// WarnAll is DenyAll for warnings.
func (r *Report) WarnAll(code string, err error) { r.Warnings.Merge(WithCode(code, err)) }

// Add takes all that another report holds.
func (r *Report) Add(other Report) {
	r.Problems.Merge(other.Problems.Err())
	r.Warnings.Merge(other.Warnings.Err())
}

// WithCode gives every problem in err the code.
func WithCode(code string, err error) error {
	var list problem.List
	list.Merge(err)
	for i := range list {
		list[i].Code = code
	}
	return list.Err()
}

// Annotation is the place of an annotation of the pod.
func Annotation(name string) problem.Place { return problem.In("annotation " + name) }

// Container is the place of a container.
func Container(name string) problem.Place { return problem.In("container " + strconv.Quote(name)) }

// Volume is the place of a volume.
func Volume(name string) problem.Place { return problem.In("volume " + name) }
