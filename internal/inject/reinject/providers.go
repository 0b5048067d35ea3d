package reinject

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject/finding"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
	"github.com/latchkey-k8s/latchkey/internal/inject/want"
	"github.com/latchkey-k8s/latchkey/internal/registry"
	"github.com/latchkey-k8s/latchkey/internal/varref"
)

// keepProviders compares the providers that the rules chose with those that the pod came with. A pod with other
// providers keeps them, and gets no default on top. It still gets every type that its own spec names.
func (e *Earlier) keepProviders(r *finding.Report, d *want.Draft, q *want.Request) {
	e.keepParameterNames(q)
	fitting := e.compareProviders(r, q, d.OwnSpec)
	other := slices.IndexFunc(e.inits, func(c *pod.Container) bool { return !slices.Contains(fitting, c.Name) })
	if other >= 0 || len(q.Providers) == 0 || !d.OwnSpec && slices.ContainsFunc(q.Providers, e.lacks) {
		q.Result, q.Reason = want.Kept, "the pod already holds Latchkey's containers, made for other types or parameters than this rule gives"
		q.Types, q.OtherWriters = nil, true
		if !d.OwnSpec {
			q.Providers = nil
		} else if len(q.Providers) > 0 {
			r.Warn(Code, finding.Container(e.inits[other].Name), "this was made for another spec or registry, and stays as it is; %s", startAgain)
		}
	}
	e.checkNames(r, d.Names)
	e.checkLastProvider(r, q)
}

func (e *Earlier) lacks(p want.Provider) bool { return e.Own(pod.InitName(p.Type)) == nil }

// compareProviders names the containers that the request would make too, and limits what it asks of those that the pod has.
func (e *Earlier) compareProviders(r *finding.Report, q *want.Request, ownSpec bool) (fitting []string) {
	fitting = []string{pod.DeliverContainer, pod.DeliverSidecar, pod.EnvChecker}
	for i := range q.Providers {
		p := &q.Providers[i]
		held := e.Own(pod.InitName(p.Type))
		if held == nil {
			continue
		}
		// It may be of a release that knows no delivery.
		p.CanDeliver = p.CanDeliver && slices.Contains(e.carriers, held.Name)
		if wasMadeFor(held, e.Status.Parameters[p.Type], p.Provider) && hasSameAction(e.Own(pod.SidecarName(p.Type)), p.Provider) {
			fitting = append(fitting, held.Name, pod.SidecarName(p.Type))
			continue
		}
		p.Refresh = 0 // a new sidecar could not continue from that container's state
		if name := otherParameter(held, p.Provider); name != "" && ownSpec {
			r.Deny(Code, finding.Container(held.Name), "this was made for another %s than the pod now asks for; %s", name, startAgain)
		}
	}
	return fitting
}

// keepParameterNames has the status go on naming what each third-party image was given. Without that record, a
// parameter that was removed from the spec would look like a variable of another webhook.
func (e *Earlier) keepParameterNames(q *want.Request) {
	isHeld := func(secretsType string, _ []string) bool { return e.Own(pod.InitName(secretsType)) != nil }
	maps.DeleteFunc(q.Parameters, isHeld)
	for secretsType, names := range e.Status.Parameters {
		if isHeld(secretsType, names) {
			q.Parameters[secretsType] = names
		}
	}
}

// checkNames denies a Secret's name that has come since the container of its type was made, which would never fetch it.
func (e *Earlier) checkNames(r *finding.Report, names []pod.Reference) {
	for _, ref := range names {
		secretsType, _, _ := contract.SplitName(ref.Secret)
		isRecorded := func(name string) bool { return pod.ParseReference(name).Secret == ref.Secret }
		if own := e.Own(pod.InitName(secretsType)); own != nil && !slices.ContainsFunc(e.Status.Names, isRecorded) {
			r.Deny(Code, finding.Container(own.Name), "this was made before the pod referred to the Secret %q; %s", ref.Secret, startAgain)
		}
	}
}

// checkLastProvider denies a new provider that would run after the delivery, which would then miss its files.
func (e *Earlier) checkLastProvider(r *finding.Report, q *want.Request) {
	carrier := slices.IndexFunc(q.Providers, func(p want.Provider) bool { return slices.Contains(e.carriers, pod.InitName(p.Type)) })
	if carrier < 0 {
		return
	}
	if later := q.Providers[carrier:]; slices.ContainsFunc(later, e.lacks) {
		r.Deny(Code, finding.Container(e.carriers[0]), "this was made as the last provider, and the type %q would now follow it; %s",
			later[slices.IndexFunc(later, e.lacks)].Type, startAgain)
	}
}

// wasMadeFor reports whether a container has the parameters and the refresh of p. Other webhooks may have added variables.
func wasMadeFor(c *pod.Container, recorded []string, p registry.Provider) bool {
	env := c.Env()
	if names, found := pod.ValueOf(env, contract.EnvParameters); found {
		recorded = strings.FieldsFunc(names, func(r rune) bool { return r == ',' })
	}
	refresh, _ := pod.ValueOf(env, contract.EnvRefresh)
	return cmp.Or(refresh, "0s") == p.Refresh.String() && len(recorded) <= len(p.ParameterNames()) &&
		!slices.ContainsFunc(p.Env, func(v corev1.EnvVar) bool { return v.ValueFrom == nil && !slices.Contains(env, v) })
}

// otherParameter names a parameter of the app's that a container lacks, or has with another value.
func otherParameter(c *pod.Container, p registry.Provider) string {
	for _, v := range p.Env {
		if slices.Contains(p.AppParameters, v.Name) && !slices.Contains(c.Env(), v) {
			return v.Name
		}
	}
	return ""
}

// hasSameAction reports whether a sidecar, if there is one, has the on-change of p.
func hasSameAction(sidecar *pod.Container, p registry.Provider) bool {
	if sidecar == nil {
		return true
	}
	action, found := pod.ValueOf(sidecar.Env(), contract.EnvOnChange)
	return found == (p.OnChange != nil) && (!found || varref.Unescape(action) == pod.Encode(p.OnChange))
}
