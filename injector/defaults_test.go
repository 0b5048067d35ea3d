package injector_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/latchkey-k8s/latchkey/injector"
	"github.com/latchkey-k8s/latchkey/internal/contract"
)

func TestWhoChoosesTheInterval(t *testing.T) {
	const (
		vault = "vault: {parameters: {SECRETS: a/b}%s}"
		entry = "secret-init-containers: {vault: {parameters: {VAULT_ADDR: 'https://v'}%s}, fresh: {image: x, refreshable: true%[1]s}}\n"
	)
	for _, c := range []struct{ top, entry, app, want, thirdParty string }{
		{"", "", "", "5m0s true", ""},
		{"refresh: 1h", "", "", "1h0m0s true", ""},
		{"refresh: 1h", ", refresh: 2m", "", "2m0s true", "2m0s"},
		{"refresh: never", "", "", " ", ""},
		{"refresh: never", ", refresh: never", ", refresh: 5m", "5m0s ", ""},
		{"", ", refresh: 2m", ", refresh: never", " ", "2m0s"},
	} {
		o := scene{annotations: wants("fresh:\n" + fmt.Sprintf(vault, c.app)), registry: fmt.Sprintf(entry, c.entry) + c.top}.admit(t)
		env := o.env("latchkey-vault")
		equal(t, fmt.Sprint(c), env[contract.EnvRefresh]+" "+env[contract.EnvRefreshIsDefault], c.want)
		equal(t, "a sidecar", strings.Contains(string(o.json), "latchkey-vault-refresh"), c.want != " ")
		equal(t, "another image", o.env("latchkey-fresh")[contract.EnvRefresh], c.thirdParty)
	}
}

func TestAPodWithNoOptionHasOneInitContainerAndNoWarning(t *testing.T) {
	const spec = `vault: {parameters: {SECRETS: db=secret/db, FILE_A: a, TEMPLATE_A: '{{ file "db/password" }}'}}`
	o := scene{annotations: with(spec, "env", "PW=db/password"), pod: withCommand, request: injector.Request{EnvFormat: injector.EnvPlain}}.admit(t)
	equal(t, "containers", []string{o.initNames(), strings.Join(o.names(), " ")}, []string{"latchkey-vault", "app latchkey-vault-refresh"})
	equal(t, "warnings", o.Warnings, nil)
}

func TestEverySidecarLearnsOfFixedCopies(t *testing.T) {
	const spec = fromVault + "\ntemplate: {parameters: {FILE_A: a, TEMPLATE_A: x}%s}"
	plain := fmt.Sprintf(spec, "")
	for name, s := range map[string]scene{
		"":                          {annotations: with(plain, "mount", "/a, /db=db/")},
		"a variable":                {annotations: with(plain, "env", "A=a"), pod: withCommand},
		"a variable by the kubelet": {annotations: with(plain, "env", "A=a")},
		"a mounted file":            {annotations: with(plain, "mount", "/a=a")},
		"a subPath":                 {annotations: wants(plain), pod: withSubPath("a")},
		"another type's restart":    {annotations: wants(fmt.Sprintf(spec, ", on-change: restart")), pod: replica},
		"a replaced volume's key": {annotations: with(plain, "replace-secret", "s=db/"),
			pod: "spec: {volumes: [{name: v, secret: {secretName: s}}], containers: [{name: app, volumeMounts: [{name: v, mountPath: /u, subPath: u}]}]}"},
		"a file of Vault Agent's": agentScene("spec: {containers: [{name: app, volumeMounts: [{name: vault-secrets, mountPath: /db, subPath: db}]}]}", nil),
	} {
		o := s.admit(t)
		for _, c := range []string{"latchkey-vault", "latchkey-vault-refresh"} {
			equal(t, name+", "+c, o.env(c)[contract.EnvFixedCopies] == "true", name != "")
		}
	}
}

func TestAnAppCannotChangeTheRegistrysAddress(t *testing.T) {
	const registry = `secret-init-containers:
  vault: {ca: corp, parameters: {VAULT_ADDR: "https://v", HTTPS_PROXY: "http://p", VAULT_ROLE: r}}
  open: {use: vault, unlocked: [VAULT_ADDR, VAULT_CACERT]}
  aws-secrets-manager: {parameters: {AWS_ENDPOINT_URL: "https://a"}}
  azure-key-vault: {parameters: {AZURE_AUTHORITY_HOST: "https://login.microsoftonline.com"}}`
	asking := func(secretsType, parameters string) scene {
		return scene{registry: registry, annotations: wants(secretsType + ": {parameters: {SECRETS: db, " + parameters + "}}")}
	}
	for parameter, secretsType := range (pairs{
		"VAULT_ADDR": "vault", "VAULT_CACERT": "vault", "HTTPS_PROXY": "open", "AWS_ENDPOINT_URL": "aws-secrets-manager", "AZURE_AUTHORITY_HOST": "azure-key-vault",
	}) {
		asking(secretsType, parameter+": 'https://mine'").deny(t, "parameter "+parameter, "`unlocked: ["+parameter+"]`")
	}
	asking("azure-key-vault", "AZURE_KEYVAULT_URL: 'https://mine.vault.azure.net'").admit(t)
	equal(t, "unlocked", asking("open", "VAULT_ADDR: 'https://mine', VAULT_CACERT: /ca").admit(t).env("latchkey-open")["VAULT_ADDR"], "https://mine")
	o := asking("vault", "VAULT_ADDR: 'https://v/', VAULT_ROLE: own").admit(t)
	equal(t, "other parameters, and the namespace's", []any{o.env("latchkey-vault")["VAULT_ROLE"], len(o.container("latchkey-vault").EnvFrom)}, []any{"own", 1})
}

func TestParametersThatCannotRunAreDenied(t *testing.T) {
	scene{annotations: wants("vault: {parameters: {SECRETS: " + strings.Repeat("a", 146_000) + "}}")}.deny(t, "parameter SECRETS is too long", "128 KiB")
	doubling := "P0: aaaaaaaa"
	for i := range 60 {
		doubling += fmt.Sprintf(", P%d: $(P%d)$(P%[2]d)", i+1, i)
	}
	scene{annotations: wants("alpha: {parameters: {" + doubling + "}}")}.deny(t, "parameter P14 is too long")
	scene{annotations: wants("alpha: {parameters: {A: $(K8S_NAMESPCE)}}")}.deny(t, "did you mean $(K8S_NAMESPACE)?")
	scene{annotations: wants("vault: {parameters: {SECRETS: 'secret/$(TEAM)/db?'}}"),
		registry: "secret-init-containers: {vault: {parameters: {VAULT_ADDR: 'https://v'}, locked: [VAULT_ADDR]}}"}.deny(t, "$(TEAM) that nothing defines")
}

func TestASlipThatLeavesASpecWithNoTypeIsDenied(t *testing.T) {
	for _, text := range []string{"extensions: {secret: {alpha: }}", "extenions: {secrets: {alpha: }}", "secrets: {alpha: }"} {
		file := &injector.File{Name: "paas.yml", Data: []byte("version: 3\nreplicas: {minimum: 1}\n" + text)}
		scene{request: injector.Request{AppSpec: file}}.deny(t, `"alpha" counts as a type only under extensions.secrets`)
	}
}
