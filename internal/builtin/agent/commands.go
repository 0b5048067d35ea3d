package agent

import (
	"path"
	"slices"
	"strconv"
	"strings"
	"text/template/parse"

	"github.com/latchkey-k8s/latchkey/internal/builtin/syntax"
	"github.com/latchkey-k8s/latchkey/internal/contract"
)

// command checks the last of a pipeline's commands. piped is what the ones before it give.
func (s *scope) command(commands []*parse.CommandNode, piped origin) origin {
	words := commands[len(commands)-1].Args
	inputs := min(piped, derived)
	for _, argument := range words[1:] {
		inputs = max(inputs, min(s.operand(argument), derived))
	}
	function, isCall := words[0].(*parse.IdentifierNode)
	if !isCall {
		return max(inputs, s.operand(words[0]))
	}
	// The first argument, whether it is typed after the function or piped into it.
	var first parse.Node
	if len(words) > 1 {
		first = words[1]
	} else if len(commands) == 2 {
		first = commands[0].Args[0]
	}
	literal, isLiteral := first.(*parse.StringNode)

	switch name := function.Ident; {
	case name == FuncSecret || name == FuncPKICert || name == FuncSecrets:
		return s.call(function, commands, inputs)
	case readsEnv[name] && (!isLiteral || !slices.Contains(Variables, literal.Text)):
		s.failf(function, "%s reads only %s, named in quotes; write any other value into the template", name, strings.Join(Variables, ", "))
	case name == "file" && !isLiteral:
		s.failf(function, "file needs a path in quotes")
	case name == "file":
		return s.file(literal)
	case volatile[name]:
		s.result.Volatile = true
		return derived
	case mutating[name]:
		s.mutate(first)
		return derived
	case !goFunctions[name] && !Has(name):
		s.failf(function, "%s", whyLacking(name))
	}
	return inputs
}

// call adds a call of Vault to the plan.
func (s *scope) call(function *parse.IdentifierNode, commands []*parse.CommandNode, inputs origin) origin {
	// The names of a list are no secrets, and the plan is run again with them.
	result := map[string]origin{FuncSecret: reply, FuncPKICert: certificate, FuncSecrets: fixed}[function.Ident]
	s.result.Lists = s.result.Lists || function.Ident == FuncSecrets
	if inputs != fixed {
		s.failf(function, "the path or an argument of %s is computed from a secret, the clock or chance, "+
			"and Latchkey fetches before it renders; write it out, or build it from env", function.Ident)
		return max(result, derived)
	}
	if s.conditional && s.result.Conditional == 0 {
		s.result.Conditional = s.line(function)
	}
	last := len(commands) - 1
	var words, literals []string
	for _, command := range commands[:last] {
		words = append(words, command.String(), "|")
	}
	arguments := commands[last].Args[1:]
	for _, argument := range arguments {
		if literal, ok := argument.(*parse.StringNode); ok {
			literals = append(literals, literal.Text)
		}
	}
	if last == 0 && len(literals) == len(arguments) {
		if _, err := ParseCall(function.Ident, literals); err != nil {
			s.failf(function, "%v", err)
		}
	}
	if function.Ident != FuncSecrets {
		s.result.Paths = append(s.result.Paths, readPath(function.Ident, commands))
	}
	words = append(words, PlanFunc, strconv.Quote(function.Ident), strconv.FormatBool(s.conditional))
	s.emit(append(words, (&parse.CommandNode{Args: arguments}).String())...)
	return result
}

// readPath returns the path that a call reads, as it is written in quotes or as printf's format. Any other call gives "".
func readPath(function string, commands []*parse.CommandNode) string {
	if function != FuncSecret || len(commands) != 1 || len(commands[0].Args) != 2 {
		return ""
	}
	argument := commands[0].Args[1]
	if pipe, ok := argument.(*parse.PipeNode); ok && len(pipe.Cmds) == 1 {
		if inner := pipe.Cmds[0]; syntax.Callee(inner).Ident == "printf" && len(inner.Args) > 1 {
			argument = inner.Args[1]
		}
	}
	if literal, ok := argument.(*parse.StringNode); ok {
		return strings.TrimPrefix(literal.Text, "/")
	}
	return ""
}

// NamespaceFile is the one file whose content is no secret, and so may be part of a path.
const NamespaceFile = contract.APIToken + "/namespace"

// PodFile returns a file of Vault Agent's container that Latchkey's has at the same path, or else "".
func PodFile(name string) string {
	if name = Absolute(name); slices.Contains([]string{TLSDir, CustomDir, contract.APIToken}, path.Dir(name)) {
		return name
	}
	return ""
}

func (s *scope) file(name *parse.StringNode) origin {
	if Absolute(name.Text) == NamespaceFile {
		return fixed
	}
	s.result.Reads = append(s.result.Reads, Absolute(name.Text))
	return derived
}

// mutate notes that the map in a variable may come to hold a secret.
func (s *scope) mutate(target parse.Node) {
	if v, ok := target.(*parse.VariableNode); ok && s.lookUp(v.Ident[0]).origin == fixed {
		s.reassigned[s.lookUp(v.Ident[0]).declared] = true
	}
}

func (s *scope) operand(node parse.Node) origin {
	switch node := node.(type) {
	case *parse.DotNode:
		return s.dot
	case *parse.FieldNode:
		return s.field(node, s.dot, node.Ident)
	case *parse.VariableNode:
		return s.field(node, s.lookUp(node.Ident[0]).origin, node.Ident[1:])
	case *parse.ChainNode:
		return s.field(node, s.operand(node.Node), node.Field)
	case *parse.PipeNode:
		if len(node.Decl) > 0 {
			s.failf(node, "this sets a variable inside parentheses; set it in an action of its own")
		}
		return s.pipeline(node)
	case *parse.IdentifierNode:
		return s.command([]*parse.CommandNode{{Args: []parse.Node{node}}}, fixed)
	}
	return fixed
}

var fields = map[origin][]string{
	reply:       {"Data", "RequestID", "LeaseID", "LeaseDuration", "Renewable", "Warnings"},
	certificate: {"Cert", "Key", "CA", "CAChain", "Data"},
}

func (s *scope) field(node parse.Node, of origin, names []string) origin {
	switch known := fields[of]; {
	case len(names) == 0:
		return of
	case of == reply && (names[0] == "Auth" || names[0] == "WrapInfo"):
		s.failf(node, "Latchkey keeps no token that a template makes; use agent-inject-token, or TOKEN: wrapped in %s",
			contract.AnnotationSecrets)
	case known != nil && !slices.Contains(known, names[0]):
		s.failf(node, "a reply has only the fields .%s", strings.Join(known, ", ."))
	}
	return min(of, derived)
}
