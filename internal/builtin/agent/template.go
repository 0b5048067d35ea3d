package agent

import (
	"strings"

	"github.com/latchkey-k8s/latchkey/internal/builtin/syntax"
)

// PlanFunc is what a Template's Plan calls for each call of Vault. Its arguments are
// that function's name, whether the call is conditional, and the call's own arguments.
const PlanFunc = "plan"

// Template is a template that Latchkey can render as Vault Agent would.
type Template struct {
	Trees syntax.Trees
	// Plan is the text of a template that makes the same calls, and depends on no reply. It lets
	// Latchkey fetch everything first, even from paths that are built of variables and loops.
	Plan string
	// Conditional is the line of a call that a secret's value decides on, or 0. It is always fetched.
	Conditional int
	// Volatile means that it reads the clock or draws random numbers.
	Volatile bool
	// Lists means that it calls FuncSecrets. Plan calls that too, so its calls depend on what is listed.
	Lists bool
	// Paths has the path of each call for a secret, which may hold printf's verbs. It is "" for a write, or if it is not written out.
	Paths []string
	// Reads lists the files that it reads with `file`.
	Reads []string
}

// maxPasses bounds the analysis. Each pass follows a secret through at least one more assignment.
const maxPasses = 8

// Parse parses a file's template, and finds what Latchkey cannot render. Its errors are of type
// *syntax.Error, and quote none of the text.
func Parse(f File) (*Template, error) {
	trees, err := syntax.ParseTrees(f.Text, f.Left, f.Right)
	if err != nil {
		return nil, err
	}
	reassigned := map[position]bool{}
	for range maxPasses {
		known := len(reassigned)
		p := &planner{text: f.Text, result: Template{Trees: trees}, reassigned: reassigned, defined: map[string]bool{}}
		root := p.tree(syntax.Root, fixed, false)
		if len(reassigned) > known {
			continue
		}
		if p.fault != nil {
			return nil, p.fault
		}
		p.result.Plan = strings.Join(append(p.definitions, root), "")
		return &p.result, nil
	}
	return nil, &syntax.Error{Message: "its variables pass a secret through too many assignments; declare them with := instead"}
}
