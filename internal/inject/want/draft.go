package want

import (
	"slices"

	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject/finding"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
	"github.com/latchkey-k8s/latchkey/internal/problem"
	"github.com/latchkey-k8s/latchkey/internal/registry"
	"github.com/latchkey-k8s/latchkey/internal/spec"
)

// Draft is what the pod and its namespace ask for, before it is joined with the registry's entries.
type Draft struct {
	App string
	Options
	// Registry is the cluster's, as the namespace extends it. It is nil if it could not be read, or is not needed.
	Registry *registry.Registry

	// Rule names the rule that gave the Types, and Reason says it in a sentence. Source is where they were named.
	Rule, Reason, Source, Note string
	Types                      []spec.Type
	// Names are the Secrets whose names are addresses. Resolve adds them to the Types.
	Names []pod.Reference
	// OwnSpec is set if the pod itself named the Types, and no default did.
	OwnSpec       bool
	InEnvironment bool
	// NoSecretsDir is set if the app reads only Request.SharedVolumes, and so is not given the secrets directory.
	NoSecretsDir bool

	// Volume, if set, is the volume of the secrets, which providers fill even if there are no Types.
	Volume string
	// MainAmong, if set, names the containers that may be the main one, unless latchkey/containers does.
	MainAmong []string
}

// Read reads the pod's annotations, and goes down the rules if the pod has opted in. It returns nil for a pod without containers.
func Read(r *finding.Report, in Input) *Draft {
	p := in.Pod
	checkOptIn(r, in)
	d := &Draft{App: appName(r, p)}
	if !slices.ContainsFunc(p.Apps, func(c *pod.Container) bool { return !c.IsInit }) {
		r.Deny(finding.Containers, problem.In("spec.containers"), "the pod has no container; add one")
		return nil
	}
	d.Options = parseOptions(r, &p.Metadata)
	readNames(r, p, d)
	switch {
	case p.InitIndex(contract.FIAASContainer) >= 0:
		checkLeftToFIAAS(r, p, d.Options)
		d.follow(RuleFIAAS)
		if len(d.Names) > 0 {
			d.Registry = ReadRegistry(r, in)
		}
	case in.followsRules(d):
		followRules(r, in, d)
	default:
		d.Registry, d.NoSecretsDir = ReadRegistry(r, in), true
	}
	return d
}
