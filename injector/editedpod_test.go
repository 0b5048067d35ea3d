package injector_test

import (
	"io/fs"
	"testing"

	"github.com/latchkey-k8s/latchkey/injector"
	"github.com/latchkey-k8s/latchkey/internal/contract"
)

// These pods are changed after their injection, by a person or by a later webhook, in ways that could cost the app its secrets.

const (
	addVariable    = `[{op: add, path: /metadata/annotations/latchkey~1env, value: A=db/a}]`
	addVolume      = `[{op: add, path: /spec/volumes/-, value: {name: v, secret: {secretName: s}}}, {op: add, path: /spec/containers/0/volumeMounts/-, value: {name: v, mountPath: /v}}]`
	mountingSecret = "spec: {volumes: [{name: v, secret: {secretName: s, defaultMode: 256}}], containers: [{name: app, volumeMounts: [{name: v, mountPath: /v}]}]}"
)

func (s scene) denyJSON(t *testing.T, pod []byte, want ...string) {
	t.Helper()
	plan, _ := s.decide(t, pod)
	mentions(t, plan.Problems, want...)
}

func TestNewContainersFollowProvidersOfAnotherSpec(t *testing.T) {
	s := scene{namespace: wants("alpha"), annotations: pairs{"a": "b"}}
	first := s.admit(t)
	s.namespace = wants("beta")
	equal(t, "a delivery", s.admitJSON(t, first.edited(addVariable)).initNames(), "latchkey-alpha latchkey-deliver latchkey-env-check")
	template := first.edited(`[{op: add, path: /metadata/annotations/latchkey~1secrets, value: "template: {refresh: never, parameters: {FILE_A: a, TEMPLATE_A: b}}"}]`)
	equal(t, "a template", s.admitJSON(t, template).initNames(), "latchkey-alpha latchkey-template")
}

func TestNewCopiesFollowTheSidecarOfAnOlderRegistry(t *testing.T) {
	s := scene{annotations: with(refreshedVault, "replace-secret", "s=db/"), pod: withCommand}
	first := s.admit(t)
	s.registry = "secret-init-containers: {vault: {parameters: {VAULT_ADDR: 'https://new'}}}"
	for edit, fixed := range (pairs{addVariable: "true", addVolume: ""}) {
		o := s.admitJSON(t, first.edited(edit))
		_, carriers := o.delivery()
		equal(t, edit, []any{o.Result, carriers, o.env("latchkey-vault-refresh")[contract.EnvFixedCopies]},
			[]any{injector.Kept, "latchkey-deliver latchkey-deliver-refresh", fixed})
	}
}

func TestNewCopiesBesideASidecarOfAnotherSpecAreDenied(t *testing.T) {
	s := scene{namespace: wants(refreshedVault), annotations: pairs{"latchkey/replace-secret": "s=db/"}, pod: withCommand}
	first := s.admit(t)
	s.namespace = wants("alpha")
	for _, edit := range []string{addVariable, addVolume} {
		s.denyJSON(t, first.edited(edit), `container "latchkey-vault-refresh": this was made for another spec, and would not refresh`)
	}
}

func TestFileModesAreJudgedByTheUserWhoReallyWrites(t *testing.T) {
	s := scene{annotations: wants("vault: {parameters: {SECRETS: db=a/b, FILE_MODE: '0400'}}"), pod: "spec: {containers: [{name: app, securityContext: {runAsUser: 1000}}]}"}
	const newUser = `{op: add, path: /spec/containers/0/securityContext, value: {runAsUser: 2000}}`
	s.denyJSON(t, s.admit(t).edited("["+newUser+"]"), "files of mode 0400, which this container cannot read")
	both := s.admitJSON(t, s.admit(t).edited("["+newUser+`, {op: add, path: /spec/initContainers/0/securityContext/runAsUser, value: 2000}]`))
	equal(t, "warnings once the provider has that user too", both.Warnings, nil)

	s = scene{annotations: with(fromVault, "replace-secret", "s=db/"), pod: mountingSecret}
	d, _ := s.admitJSON(t, s.admit(t).edited("["+newUser+`, {op: add, path: /spec/securityContext, value: {fsGroup: 5}}]`)).delivery()
	equal(t, "the mode with an fsGroup", d.Volumes[0].Sources[0].Mode, fs.FileMode(0o440))
}

func TestANewCommandOrReferenceGoesThroughTheLauncher(t *testing.T) {
	s := scene{annotations: with(fromVault, "replace-secret", "s=db/", "env", "A=db/a"), pod: withCommand}
	first := s.admit(t)
	app := s.admitJSON(t, first.edited(`[{op: add, path: /spec/containers/0/command, value: [other]}]`)).container("app")
	equal(t, "a new command", app.Command, []string{launcher, "--", "other"})

	o := s.admitJSON(t, first.edited(`[{op: add, path: /spec/containers/0/args, value: [$(T)]}, {op: add, path: /spec/containers/0/env, value: [
		{name: T, valueFrom: {secretKeyRef: {name: s, key: t}}}, {name: H, value: Bearer $(T)}]}]`))
	equal(t, "a new variable", o.env("app"), pairs{"LATCHKEY_EXPAND_1_H": "Bearer $$(T)"})
	equal(t, "a new argument", [][]string{o.container("app").Command, o.container("app").Args},
		[][]string{{launcher, contract.FlagExpandArgs, "--", launcher, "--", "serve"}, {"$$(T)"}})
}

func TestARenamedContainerKeepsItsVariablesOrIsDenied(t *testing.T) {
	const rename = `[{op: add, path: /spec/containers/0/name, value: main}]`
	s := scene{annotations: with(fromVault, "replace-secret", "s=db/"), pod: "spec: {containers: [{name: app, command: [a], envFrom: [{secretRef: {name: s}}]}]}"}
	s.denyJSON(t, s.admit(t).edited(rename), `container "main": this mounts the variables of container "app", which the pod no longer has`)

	s.pod = withKeyRef
	d, _ := s.admitJSON(t, s.admit(t).edited(rename)).delivery()
	equal(t, "by the kubelet", d.EnvFile.Variables, []contract.Variables{{Container: "main", Entries: []contract.Variable{{Name: "PW", File: "db/pw"}}}})
}

func TestAContainerThatCopiesTheAppsMountsIsNotTakenForIt(t *testing.T) {
	for _, pod := range []string{withCommand, ""} {
		s := scene{annotations: with(fromVault, "env", "A=db/a"), pod: pod}
		o := s.admitJSON(t, s.admit(t).edited(`[{op: add, path: /spec/containers/0, value: {name: logs, command: [f]}},
			{op: copy, from: /spec/containers/1/volumeMounts, path: /spec/containers/0/volumeMounts}]`))
		equal(t, "operations", len(o.Patch), 0)
	}
}

func TestAReplacedVolumeThatIsChangedAgain(t *testing.T) {
	s := scene{annotations: with(fromVault, "replace-secret", "s=db/"), pod: mountingSecret}
	first := s.admit(t)
	putBack := s.admitJSON(t, first.edited(`[{op: replace, path: /spec/volumes/0, value: {name: v, secret: {secretName: s, defaultMode: 256}}}]`))
	equal(t, "the pod, once the Secret was put back", putBack.pod, first.pod)
	s.denyJSON(t, first.edited(`[{op: replace, path: /spec/volumes/0, value: {name: v, secret: {secretName: real}}}]`),
		"volume v: this was changed after it had replaced a Secret")
}

func TestASubPathThatAMoveLeavesAheadOfTheProvidersIsDenied(t *testing.T) {
	s := scene{annotations: with(fromVault, "containers", "*", "after", "proxy", "mount", "/k=db/a"), pod: "spec: {initContainers: [{name: migrate}]}"}
	s.denyJSON(t, s.admit(t).edited(`[{op: add, path: /spec/initContainers/-, value: {name: proxy, restartPolicy: Always}}]`),
		`container "migrate": this mounts /k, but now starts before the secrets are fetched`)
}
