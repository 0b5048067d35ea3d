package injector

import (
	"github.com/go-json-experiment/json"
	"gomodules.xyz/jsonpatch/v2"

	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/inject/patch"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
	"github.com/latchkey-k8s/latchkey/internal/inject/want"
	"github.com/latchkey-k8s/latchkey/providers"
)

// Result is what becomes of a pod.
type Result string

// The results.
const (
	Skipped  Result = want.Skipped  // it has not opted in
	Injected Result = want.Injected // providers fetch its secrets
	Native   Result = want.Native   // it mounts its own Secret
	Kept     Result = want.Kept     // it came with other providers than the rules would give
	Denied   Result = want.Denied
)

// Status is the value of the annotation latchkey/status.
type Status struct {
	Result Result `json:"result"`
	// Rule is app-spec, strongbox, namespace, default, native, fiaas, secret-name or vault-agent.
	Rule string `json:"rule,omitempty"`
	// Source is where the spec came from.
	Source string   `json:"source,omitempty"`
	App    string   `json:"app,omitempty"`
	Note   string   `json:"note,omitempty"`
	Types  []string `json:"types,omitempty"`
	// VaultAgent is set if Latchkey stands in for the Vault Agent injector.
	VaultAgent bool `json:"vaultAgent,omitzero"`
	// Parameters has the names of those that each third-party type was given.
	Parameters map[string][]string `json:"parameters,omitempty"`
	// Names are the pod's Secrets named latchkey--..., each with a final "?" if the pod can start without it.
	Names []string `json:"names,omitempty"`
	// Main is the main container, where it gets variables or mounts but not the secrets directory.
	Main string `json:"main,omitempty"`
}

// Plan is a decision, with its reasons. No text in it holds a parameter's value, but Patch and Providers do.
type Plan struct {
	Status
	// Reason says in a sentence why the result is what it is.
	Reason string `json:"reason"`
	// Containers are Latchkey's own, in the order in which they start.
	Containers []Container `json:"containers,omitempty"`
	// Readers are the app's containers that see its secrets.
	Readers  []Reader `json:"readers,omitempty"`
	Problems []string `json:"problems,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
	// NoEffect lists the annotations that only tune Vault Agent itself.
	NoEffect []string `json:"noEffect,omitempty"`
	// Diagnostics are the problems and warnings again, each with its code and place.
	Diagnostics []Diagnostic `json:"diagnostics,omitempty"`
	// Patch is empty for a pod that is skipped, denied or already complete.
	Patch []jsonpatch.Operation `json:"-"`

	// Providers are those that the pod runs, with their parameters' values.
	Providers []providers.Provider `json:"-"`

	pod *pod.Pod
}

// Container is an init container or sidecar of Latchkey's.
type Container struct {
	Name    string `json:"name"`
	Image   string `json:"image"`
	Sidecar bool   `json:"sidecar,omitzero"`
}

// Reader is what one container sees.
type Reader struct {
	Container string `json:"container"`
	// Path is empty for a container that gets only variables.
	Path string `json:"path,omitempty"`
	// Mounts are the further paths of latchkey/mount.
	Mounts []string `json:"mounts,omitempty"`
	// Variables may end in "*", for a variable from each file of a directory.
	Variables []string `json:"variables,omitempty"`
	// Launcher is set if the container starts through the launcher, which sets its variables.
	Launcher bool `json:"launcher,omitzero"`
	// Volumes are the Secret volumes that latchkey/replace-secret serves.
	Volumes []string `json:"volumes,omitempty"`
	// EnvFrom is set if every key of the native Secret becomes a variable.
	EnvFrom bool `json:"envFrom,omitzero"`
}

// AuditPatch is the patch of audit mode: only an annotation that says what would have happened.
func (p *Plan) AuditPatch() []jsonpatch.Operation {
	if p.Result == Skipped {
		return nil
	}
	const mostProblems = 5 // the annotation must not be what makes a pod too large
	return patch.Annotate(p.pod, contract.AnnotationAudit, pod.Encode(struct {
		Status
		Problems []string `json:"problems,omitempty"`
	}{p.Status, p.Problems[:min(len(p.Problems), mostProblems)]}))
}

// AppendPatch appends the operations to out, as JSON.
func AppendPatch(out []byte, patch []jsonpatch.Operation) ([]byte, error) {
	text, err := json.Marshal(patch, pod.Lenient)
	return append(out, text...), err
}
