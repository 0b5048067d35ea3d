package reinject

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	jsonv1 "github.com/go-json-experiment/json/v1"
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
	if i := slices.IndexFunc(q.Providers, e.lacks); i >= 0 && len(e.carriers) > 0 {
		r.Deny(Code, finding.Container(e.carriers[0]), "this was made before the pod asked for the type %q, and could miss its files; %s",
			q.Providers[i].Type, startAgain)
	}
	q.Users = map[string]want.RunAs{}
	for _, c := range e.inits {
		q.Users[c.Name] = want.RunAs{User: c.Security.User, Group: c.Security.Group}
	}
}

func (e *Earlier) lacks(p want.Provider) bool { return e.Own(pod.InitName(p.Type)) == nil }

// compareProviders names those of the pod's containers that the request would make the same. For the others, it changes
// the request to say what they really do.
func (e *Earlier) compareProviders(r *finding.Report, q *want.Request, ownSpec bool) (fitting []string) {
	fitting = []string{pod.DeliverContainer, pod.DeliverSidecar, pod.EnvChecker}
	for i := range q.Providers {
		p := &q.Providers[i]
		held, sidecar := e.Own(pod.InitName(p.Type)), e.Own(pod.SidecarName(p.Type))
		if held == nil {
			continue
		}
		// Its image may be too old to make a delivery, so it gets none that it does not make already.
		p.CanDeliver = p.CanDeliver && slices.Contains(e.carriers, held.Name)
		if wasMadeFor(held, e.Status.Parameters[p.Type], p.Provider) && (sidecar == nil || reflect.DeepEqual(actionOf(sidecar), p.OnChange)) {
			fitting = append(fitting, held.Name, pod.SidecarName(p.Type))
			continue
		}
		// A new sidecar could not continue from that container's state, so there is the pod's own or none.
		if p.Refresh = 0; sidecar != nil {
			p.Refresh, p.OnChange = refreshOf(sidecar), actionOf(sidecar)
		}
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

// wasMadeFor reports whether a container has the parameters and the refresh of p. Other webhooks may have added variables.
func wasMadeFor(c *pod.Container, recorded []string, p registry.Provider) bool {
	env := c.Env()
	if names, found := pod.ValueOf(env, contract.EnvParameters); found {
		recorded = strings.FieldsFunc(names, func(r rune) bool { return r == ',' })
	}
	return refreshOf(c) == p.Refresh && len(recorded) <= len(p.ParameterNames()) &&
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

func isSidecar(c *pod.Container) bool {
	value, _ := pod.ValueOf(c.Env(), contract.EnvSidecar)
	return value == "true"
}

func refreshOf(c *pod.Container) time.Duration {
	value, _ := pod.ValueOf(c.Env(), contract.EnvRefresh)
	refresh, _ := time.ParseDuration(value)
	return refresh
}

// actionOf returns a sidecar's on-change, or nil.
func actionOf(sidecar *pod.Container) (action *contract.OnChange) {
	value, _ := pod.ValueOf(sidecar.Env(), contract.EnvOnChange)
	_ = json.Unmarshal([]byte(varref.Unescape(value)), &action, jsonv1.DefaultOptionsV1())
	return action
}
