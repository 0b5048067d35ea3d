package vaultagent

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/internal/builtin"
	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject/finding"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
	"github.com/latchkey-k8s/latchkey/internal/inject/reinject"
	"github.com/latchkey-k8s/latchkey/internal/inject/want"
)

// Both injectors skip a pod whose agent-inject-status is "injected", and both set it. So while a
// cluster runs the two, whichever is called first serves a pod, and the other leaves it alone.

// OptsIn reports whether --vault-agent opts in a pod that no injector has served yet. The chart's policy says the same in CEL.
func OptsIn(meta, namespace *pod.Metadata) bool {
	return Wanted(meta.Annotations) && !Served(meta.Annotations) && !want.Disabled(meta) && !want.Disabled(namespace)
}

// Applies reports whether Latchkey, if it acts on the pod, is to honour Vault Agent's annotations.
func Applies(e *reinject.Earlier) bool {
	return Wanted(e.App.Annotations) && (!Served(e.App.Annotations) || servedByLatchkey(e))
}

func servedByLatchkey(e *reinject.Earlier) bool {
	own := e.Own(pod.InitName(builtin.Vault))
	writesFiles := func(m corev1.VolumeMount) bool { return contract.Within(m.MountPath, contract.Agent) }
	return !runsAgent(e.App) && (e.Status.VaultAgent || own != nil && slices.ContainsFunc(own.Mounts, writesFiles))
}

func isAgent(c *pod.Container) bool {
	return isAgentName(c.Name) && hasAgentMount(c)
}

func isAgentMount(m corev1.VolumeMount) bool { return IsVolume(m.Name) }

func hasAgentMount(c *pod.Container) bool { return slices.ContainsFunc(c.Mounts, isAgentMount) }

func runsAgent(p *pod.Pod) bool { return slices.ContainsFunc(p.Apps, isAgent) }

// WhySkipped is "" if Latchkey's own annotations or Vault Agent's opt the pod in. on is --vault-agent.
func WhySkipped(in want.Input, e *reinject.Earlier, on bool) string {
	switch reason := in.WhyNotOptedIn(); {
	case reason == "" || !Wanted(in.Pod.Annotations):
		return reason
	case !on:
		return "it has Vault Agent's annotations, but --vault-agent is off, and " + reason
	case !Applies(e):
		return "its agent-inject-status says that the Vault Agent injector has served it"
	case want.Disabled(&in.Namespace.Metadata):
		return "its namespace has latchkey/inject: disabled, which leaves it to the Vault Agent injector"
	}
	return ""
}

// CheckStatus finds an agent-inject-status that was copied into a manifest. A pod that lacks even the Agent's volume
// would start without its secrets.
func CheckStatus(r *finding.Report, in want.Input, e *reinject.Earlier) {
	p := in.Pod
	if !Wanted(p.Annotations) || Applies(e) || runsAgent(p) {
		return
	}
	report := r.Deny
	if slices.ContainsFunc(p.Apps, hasAgentMount) || want.Disabled(&in.Namespace.Metadata) {
		report = r.Warn
	}
	marked := dialects[slices.IndexFunc(dialects, func(d Dialect) bool { return d.hasServed(p.Annotations) })]
	report(Code, marked.At(keyStatus),
		"this makes both injectors pass over Vault Agent's annotations, yet the pod has no Vault Agent container; remove it")
}

// Before returns the pod as it was before the Vault Agent injector served it.
func Before(p *pod.Pod) *pod.Pod {
	if !runsAgent(p) || !Served(p.Annotations) {
		return p
	}
	meta, before := p.Metadata, p.Spec
	meta.Annotations = maps.Clone(meta.Annotations)
	for _, d := range dialects {
		delete(meta.Annotations, d.Domain+keyStatus)
	}
	before.InitContainers = slices.DeleteFunc(slices.Clone(p.InitContainers), func(c pod.InitContainer) bool { return isAgent(&c.Container) })
	before.Containers = slices.DeleteFunc(slices.Clone(p.Containers), func(c pod.Container) bool { return isAgent(&c) })
	// Latchkey adds these itself where the app mounts them.
	before.Volumes = slices.DeleteFunc(slices.Clone(p.Volumes), func(v pod.Volume) bool {
		return isPrivateVolume(v.Name) && slices.ContainsFunc(p.Mounters(v.Name), isAgent)
	})
	stripped := pod.New(&meta, before)
	for _, c := range stripped.Apps {
		c.Mounts = slices.DeleteFunc(slices.Clone(c.Mounts), isAgentMount)
	}
	stripped.Template = p.Template
	return stripped
}
