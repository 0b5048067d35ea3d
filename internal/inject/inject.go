// Package inject decides on one pod. It runs the stages of admission, each a package below this one, in order:
//
//	pod     the pod as it came
//	want    what it is to get
//	layout  the containers, volumes, mounts and variables that give it that
//	check   the rules that a layout must pass
//	patch   the operations that add what the pod lacks
//
// No stage imports a later one, and none does I/O. Two packages stand between the stages, and no stage knows of
// either: reinject, for a pod that has been here before, and vaultagent, for the Vault Agent injector's annotations.
package inject

import (
	"gomodules.xyz/jsonpatch/v2"

	"github.com/latchkey-k8s/latchkey/internal/inject/check"
	"github.com/latchkey-k8s/latchkey/internal/inject/finding"
	"github.com/latchkey-k8s/latchkey/internal/inject/layout"
	"github.com/latchkey-k8s/latchkey/internal/inject/patch"
	"github.com/latchkey-k8s/latchkey/internal/inject/reinject"
	"github.com/latchkey-k8s/latchkey/internal/inject/want"
	"github.com/latchkey-k8s/latchkey/internal/vaultagent"
)

// Input is all that a decision depends on.
type Input struct {
	want.Input
	// VaultAgent opts in every pod that asks for the Vault Agent injector, and honours its annotations.
	VaultAgent bool
}

// Decision is what becomes of a pod, and why.
type Decision struct {
	want.Status
	Reason string
	finding.Report
	// NoEffect lists the annotations that only tune Vault Agent itself.
	NoEffect []string

	// These are set only for a pod that has opted in and is admitted. Containers are Latchkey's, as the patched pod has them.
	Layout     *layout.Layout
	Containers []layout.Container
	Patch      []jsonpatch.Operation
}

// Decide makes the decision for a pod, or for a workload's template.
func Decide(in Input) Decision {
	d := Decision{Status: want.Status{Result: want.Skipped}, Reason: want.WhyExempt(in.Pod), Report: want.Misplaced(in.Pod)}
	if d.Reason != "" {
		return d
	}
	earlier := reinject.Read(in.Pod)
	in.Pod = earlier.App
	d.Add(want.OnPod.Check(&in.Pod.Metadata))
	if in.VaultAgent {
		vaultagent.CheckStatus(&d.Report, in.Input, earlier)
	}
	if d.Reason = vaultagent.WhySkipped(in.Input, earlier, in.VaultAgent); d.Reason == "" {
		d.serve(in, earlier)
	} else if !earlier.HasStatus() {
		want.CheckSkipped(&d.Report, in.Input)
	}
	if len(d.Problems) > 0 {
		d.Result, d.Reason = want.Denied, "the pod would start without its secrets, or with the wrong ones"
	}
	return d
}

func (d *Decision) serve(in Input, earlier *reinject.Earlier) {
	draft := want.Read(&d.Report, in.Input)
	if draft == nil {
		return
	}
	var request *want.Request
	if in.VaultAgent && vaultagent.Applies(earlier) {
		request, d.NoEffect = vaultagent.Resolve(&d.Report, in.Input, earlier, draft)
	} else {
		request = earlier.Resolve(&d.Report, in.Input, draft)
	}
	d.Status, d.Reason = request.Status, request.Reason

	l := layout.Build(in.Pod, request)
	if check.All(&d.Report, in.Pod, l); len(d.Problems) == 0 {
		remaining, containers := earlier.Remaining(l)
		d.Layout, d.Containers, d.Patch = l, containers, patch.Make(earlier.Whole, remaining)
	}
}
