package vaultagent

import (
	"io/fs"
	"slices"

	"github.com/latchkey-k8s/latchkey/internal/builtin"
	"github.com/latchkey-k8s/latchkey/internal/builtin/agent"
	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject/finding"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
	"github.com/latchkey-k8s/latchkey/internal/inject/reinject"
	"github.com/latchkey-k8s/latchkey/internal/inject/want"
	"github.com/latchkey-k8s/latchkey/internal/registry"
	"github.com/latchkey-k8s/latchkey/internal/spec"
)

// Code marks a problem with one of Vault Agent's annotations.
const Code = "vault-agent"

// Rule is the pod's rule where only Vault Agent's annotations give it a provider.
const Rule = "vault-agent"

// Resolve is Earlier.Resolve for a pod to which these annotations apply. What they ask for comes on top of whatever the
// rules give the pod, since that is what the pod had while both injectors ran. It also returns the annotations that have no effect.
func Resolve(r *finding.Report, in want.Input, e *reinject.Earlier, d *want.Draft) (q *want.Request, noEffect []string) {
	request, found := Translate(in.Pod.Annotations)
	r.DenyAll(Code, found.Problems.Err())
	r.WarnAll(Code, found.Warnings.Err())
	a := &admission{Request: request, report: r, pod: in.Pod, earlier: e, lookup: in.Lookup, alone: len(d.Types) == 0}
	if runsAgent(in.Pod) {
		a.deny(keyInject, "the pod already has Vault Agent's containers; remove them, or set %s: %s",
			a.Domain+keyStatus, contract.AgentInjected)
	}
	if d.Rule == want.RuleFIAAS && len(d.Names) == 0 {
		d.Registry = want.ReadRegistry(r, in)
	}
	if d.Registry != nil {
		a.addTo(d)
	}
	q = e.Resolve(r, in, d)
	a.complete(q)
	return q, request.NoEffect
}

// admission adds the annotations' Request to that of one pod.
type admission struct {
	*Request
	report  *finding.Report
	pod     *pod.Pod
	earlier *reinject.Earlier
	lookup  want.Lookup
	// setup grows while the request is completed.
	setup agent.Setup
	// alone means that the rules gave no provider. The app then sees what it saw with the Vault Agent injector.
	alone bool
}

func (a *admission) deny(key, format string, args ...any) {
	a.report.Deny(Code, a.At(key), format, args...)
}

// addTo joins the annotations with the rules' own request for the type vault, so that the pod has one login and one sidecar.
func (a *admission) addTo(d *want.Draft) {
	d.OwnSpec = true
	if a.alone {
		a.standAlone(d)
	}
	if !d.Registry.Has(builtin.Vault) {
		a.deny(keyInject, "the registry has no type vault to serve this; the operator lists it, with Vault's address as VAULT_ADDR")
		return
	}
	i := slices.IndexFunc(d.Types, func(t spec.Type) bool { return t.Name == builtin.Vault })
	if i < 0 {
		// The role may not be allowed to read the registry's default for SECRETS.
		empty := spec.Type{Name: builtin.Vault, At: a.At(keyInject)}
		if _, locked := d.Registry.Parameter(builtin.Vault, "SECRETS"); !locked {
			empty.Parameters = []spec.Value{{Name: "SECRETS", At: empty.At}}
		}
		i, d.Types = len(d.Types), append(d.Types, empty)
	}
	a.readPrivateVolumes()
	a.applyLocks(d.Registry)
	var err error
	d.Types[i], err = a.Join(d.Types[i])
	a.report.DenyAll(Code, err)
}

// standAlone settles which containers Latchkey's own annotations apply to, and when the fetcher starts.
func (a *admission) standAlone(d *want.Draft) {
	p := a.pod
	if d.Rule == want.RuleNative {
		a.report.Warn(finding.Ignored, a.At(keyInject),
			"the pod has a provider now, so Latchkey does not mount the Secret named as the app; if there is one, mount it as a volume")
	}
	d.Rule, d.Reason, d.Source = Rule, "it has Vault Agent's annotations, and --vault-agent is on", a.At(keyInject).Source
	d.NoSecretsDir = true
	if p.Has(contract.AnnotationContainers) && !d.NeedsReaders() {
		a.report.Warn(finding.Ignored, finding.Annotation(contract.AnnotationContainers),
			"this does not choose who sees Vault Agent's files; use %s%s", a.Domain, keyContainers)
	}
	if len(d.Containers) == 0 {
		d.Containers = slices.DeleteFunc(slices.Clone(a.Containers), func(name string) bool { return p.App(name) == nil || p.App(name).IsInit })
	}
	// Vault Agent's init container comes last, unless it is asked to be first.
	if n := len(p.InitContainers); n > 0 && !a.InitFirst && d.After == "" && !a.earlier.HasProviders() && !initNeedsSecrets(p, d.Options) {
		d.After = p.InitContainers[n-1].Name
	}
}

// initNeedsSecrets reports whether Latchkey's own annotations may give an init container a secret.
func initNeedsSecrets(p *pod.Pod, o want.Options) bool {
	isInit := func(name string) bool { return name == want.EveryContainer || p.InitIndex(name) >= 0 }
	return len(o.Replaced) > 0 || o.NeedsReaders() && slices.ContainsFunc(o.Containers, isInit) ||
		slices.ContainsFunc(o.Env, func(v spec.Variable) bool { return isInit(v.Container) })
}

// applyLocks lets the registry decide how Vault is reached. What decides the app's identity is left
// for the registry to deny, since dropping it would log in as someone else.
func (a *admission) applyLocks(reg *registry.Registry) {
	lockOn := func(name string) (value string, locked bool) { return reg.Parameter(builtin.Vault, name) }
	a.setup.Locked = slices.DeleteFunc(slices.Clone(agent.Lockable), func(name string) bool {
		_, locked := lockOn(name)
		return !locked
	})
	const ignored = "this is ignored, since the registry locks %s"
	for _, v := range a.Connection {
		if value, locked := lockOn(v.Name); !locked {
			a.Parameters = append(a.Parameters, v)
		} else if !agent.SameValue(v.Name, value, v.Text) {
			a.report.Warn(Code, v.At, ignored, v.Name)
		}
	}
	if _, locked := lockOn("VAULT_ADDR"); locked && a.ClientCert != nil {
		a.report.Warn(Code, a.At(keyClientCert), ignored+"; its entry takes `client-certificate`", "VAULT_ADDR")
		a.ClientCert = nil
	}
	a.Parameters = slices.DeleteFunc(a.Parameters, func(v spec.Value) bool {
		value, locked := lockOn(v.Name)
		return locked && agent.SameValue(v.Name, value, v.Text)
	})
	if proxy, _ := lockOn(a.Proxy.Name); a.Proxy.Text != "" && a.Proxy.Text != proxy {
		a.report.Deny(Code, a.Proxy.At,
			"only the registry chooses a proxy; set %s among the parameters of its type vault", a.Proxy.Name)
	}
	if _, locked := lockOn(agent.Parameter); locked {
		a.deny(keyInject, "the registry locks SECRETS or %s of the type vault, so no app chooses what it reads; unlock that", agent.Parameter)
		a.Files = nil
	}
	if value, locked := lockOn("FILE_MODE"); locked && value != "" {
		a.checkModes(builtin.ParseMode(value))
	}
}

func (a *admission) checkModes(widest fs.FileMode) {
	for _, file := range a.Files {
		if !file.Config && file.Mode&^widest&0o044 != 0 {
			a.deny(file.Key, "more users could read its file than the mode %04o allows, which the registry locks; "+
				"set agent-inject-perms-NAME", widest)
		}
	}
}
