package want

import (
	"cmp"
	"slices"

	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject/finding"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
	"github.com/latchkey-k8s/latchkey/internal/problem"
	"github.com/latchkey-k8s/latchkey/internal/registry"
	"github.com/latchkey-k8s/latchkey/internal/spec"
	"github.com/latchkey-k8s/latchkey/internal/yamlx"
)

// Resolve joins a draft with the registry's entries and with the pod's containers.
func Resolve(r *finding.Report, in Input, d *Draft) *Request {
	p, apart := in.Pod, addNames(r, d)
	q := &Request{
		Status: Status{Rule: d.Rule, Source: d.Source, App: d.App, Note: d.Note}, Reason: d.Reason,
		Options: d.Options, Namespace: in.Namespace.Name, EnvFormat: cmp.Or(in.EnvFormat, EnvQuoted), Keeper: in.Keeper, AfterIndex: -1,
	}
	if d.Rule == RuleFIAAS {
		q.Result = Kept
	}
	if d.Rule == RuleFIAAS || in.Registry == nil {
		return q
	}
	q.Settings = in.Registry.Settings()
	chosen := Bind(r, d.Registry, d.Types)
	switch {
	case len(chosen) > 0 || d.Volume != "":
		resolveProviders(r, in, d, q, chosen)
		q.noteNames(d.Names, apart)
	// Where a problem hides what the spec asks for, checking the native Secret would only add false problems.
	case len(r.Problems) == 0 || d.Rule == RuleNative:
		resolveNative(p, d, q)
	}
	findApps(r, p, d, q)
	return q
}

// Assign completes a request with each container's mounts and variables.
func Assign(r *finding.Report, in Input, q *Request) {
	if q.From != FromElsewhere {
		assignMounts(r, q)
		replaceSecrets(r, in.Pod, q)
		assignVariables(r, in.Pod, q)
		findEntrypoints(r, in, q)
	}
}

// Bind joins each type with its entry, and returns the providers in the order in which they run.
func Bind(r *finding.Report, reg *registry.Registry, types []spec.Type) (bound []registry.Provider) {
	var found problem.Report
	for _, request := range types {
		if p, registered := reg.Bind(request, &found); registered {
			bound = append(bound, p)
		}
	}
	r.DenyAll(finding.Type, found.Problems.Err())
	r.WarnAll(finding.Type, found.Warnings.Err())
	slices.SortFunc(bound, func(a, b registry.Provider) int {
		return cmp.Or(cmp.Compare(a.Order, b.Order), cmp.Compare(a.Type, b.Type))
	})
	return bound
}

func resolveProviders(r *finding.Report, in Input, d *Draft, q *Request, chosen []registry.Provider) {
	p := in.Pod
	q.From, q.Result, q.Parameters = FromProviders, Injected, map[string][]string{}
	if d.InEnvironment {
		report := r.Deny
		// FIAAS drops the key too, and apps that it deploys have never had the variables.
		if p.FromFIAAS() || in.AppSpec != nil || len(d.Env) > 0 {
			report = r.Warn
		}
		report(finding.Ignored, q.At(), "secrets_in_environment is ignored, since a provider supplies the secrets; use `%s: \"*=*\"`",
			contract.AnnotationEnv)
	}
	q.AfterIndex = findAfter(r, p, d.After)
	q.Volume = cmp.Or(d.Volume, pod.SharedVolume)
	if native := p.NativeVolume(d.App, q.Settings.MountPath); native != nil && !d.NoSecretsDir && d.Volume == "" {
		q.Volume, q.Native = native.Name, native
	}
	for _, provider := range chosen {
		q.Providers = append(q.Providers, Provider{Provider: provider, CanDeliver: provider.Builtin != "", OnChangeAt: q.At()})
		q.Types = append(q.Types, provider.Type)
		if names := provider.ParameterNames(); !provider.Context && len(names) > 0 {
			q.Parameters[provider.Type] = names
		}
	}
}

func (q *Request) noteNames(names []pod.Reference, apart []string) {
	for _, ref := range names {
		q.Names = append(q.Names, ref.String())
	}
	for i := range q.Providers {
		q.Providers[i].Apart = slices.Contains(apart, q.Providers[i].Type)
	}
}

func resolveNative(p *pod.Pod, d *Draft, q *Request) {
	q.From, q.Result, q.InEnvironment = FromNativeSecret, Native, d.InEnvironment
	q.Volume, q.Native = pod.NativeVolumeName(d.App), p.NativeVolume(d.App, q.Settings.MountPath)
	if q.Native != nil {
		q.Volume = q.Native.Name
	} else if p.Volume(q.Volume) != nil {
		q.Volume = pod.SpareNativeVolume
	}
}

// findAfter returns the index of the init container that latchkey/after names, or -1.
func findAfter(r *finding.Report, p *pod.Pod, name string) int {
	switch at := finding.Annotation(contract.AnnotationAfter); {
	case name == "":
	case p.InitIndex(name) < 0:
		r.Warn(finding.Order, at, "the pod has no init container %s, so providers run first unless a later webhook adds it", yamlx.Quote(name))
	default:
		return p.InitIndex(name)
	}
	return -1
}
