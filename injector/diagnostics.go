package injector

import (
	"github.com/latchkey-k8s/latchkey/internal/inject/finding"
	"github.com/latchkey-k8s/latchkey/internal/inject/reinject"
	"github.com/latchkey-k8s/latchkey/internal/problem"
	"github.com/latchkey-k8s/latchkey/internal/vaultagent"
)

// Diagnostic is a problem or a warning, for programs.
type Diagnostic struct {
	Severity Severity `json:"severity"`
	Code     Code     `json:"code"`
	// Source is the annotation, container or file that is at fault. Line counts from 1 within it, or is 0.
	Source string `json:"source,omitempty"`
	Line   int    `json:"line,omitzero"`
	// Message may be reworded in any release.
	Message string `json:"message"`
}

// Severity is what a Diagnostic leads to.
type Severity string

// The severities.
const (
	SeverityError   Severity = "error"  // the change to the object is rejected
	SeverityDenial  Severity = "denial" // pods are denied
	SeverityWarning Severity = "warning"
)

// Code says which rule found a Diagnostic. A code keeps its meaning in every release.
type Code string

// The codes.
const (
	CodeOptIn         Code = finding.OptIn         // latchkey/inject, or an annotation of a pod that has not opted in
	CodeUnknownKey    Code = finding.UnknownKey    // a misspelt or misplaced annotation or label
	CodeAppName       Code = finding.AppName       // the app has no usable name
	CodeLookup        Code = finding.Lookup        // a ConfigMap or Application is missing or unreadable
	CodeRegistry      Code = finding.Registry      // a registry is malformed
	CodeSpec          Code = finding.Spec          // an app spec is malformed, or has a type in the wrong place
	CodeType          Code = finding.Type          // the registry does not accept a type or its parameters
	CodeIgnored       Code = finding.Ignored       // a setting has no effect here
	CodeContainers    Code = finding.Containers    // which containers get the secrets
	CodeOrder         Code = finding.Order         // a container starts before the secrets are fetched
	CodeMount         Code = finding.Mount         // a volume or a mount stands in the way
	CodeFileName      Code = finding.FileName      // no provider writes a file, or two do
	CodeFileMode      Code = finding.FileMode      // a container may be unable to read a file
	CodeEnv           Code = finding.Env           // variables
	CodeLauncher      Code = finding.Launcher      // the launcher needs a container's command
	CodeReplaceSecret Code = finding.ReplaceSecret // a reference to a replaced Secret
	CodeRunAs         Code = finding.RunAs         // the user of Latchkey's containers
	CodeOnChange      Code = finding.OnChange      // the pod cannot be signalled or restarted
	CodeStale         Code = finding.Stale         // a refresh cannot reach a copy of a secret
	CodeNameTaken     Code = finding.NameTaken     // the pod uses a name that Latchkey needs
	CodeConflict      Code = finding.Conflict      // two types want different values on the pod
	CodeWindows       Code = finding.Windows       // providers need Linux
	CodeReinjection   Code = reinject.Code         // the pod holds containers that were made for another spec
	CodeFIAAS         Code = finding.FIAAS         // FIAAS's own handling of the app
	CodeVaultAgent    Code = vaultagent.Code       // an annotation of the Vault Agent injector
)

func diagnostics(severity Severity, list problem.List) (found []Diagnostic) {
	for _, p := range list {
		found = append(found, Diagnostic{severity, Code(p.Code), p.Source, p.Line, p.Message})
	}
	return found
}

func diagnosticsOf(r finding.Report) []Diagnostic {
	return append(diagnostics(SeverityDenial, r.Problems), diagnostics(SeverityWarning, r.Warnings)...)
}
