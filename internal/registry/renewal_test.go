package registry

import (
	"strconv"
	"testing"

	"github.com/latchkey-k8s/latchkey/internal/builtin/agent"
	"github.com/latchkey-k8s/latchkey/internal/test/kit"
)

func TestASidecarRenewsUnlessItsSourcesAreKnownToLast(t *testing.T) {
	registry := mustParse(t, `secret-init-containers:
  vault: {parameters: {VAULT_ADDR: "https://vault"}}
  once: {use: vault, refresh: never}
  aws-secrets-manager: {}
  image: {image: example.com/image:1, refreshable: true, refresh: 1m}
  init-only: {image: example.com/image:1}`)
	check := func(name, parameters string, want bool) {
		t.Helper()
		if p, report := bindTo(t, registry, name, parameters); p.Renews != want || len(report.Problems) > 0 {
			t.Errorf("%s {%s}: Renews is %t; %v", name, parameters, p.Renews, report.Problems)
		}
	}
	check("image", "", true)
	check("init-only", "", false)
	check("once", "SECRETS: database/creds/a", false)
	check("aws-secrets-manager", "SECRETS: database/creds/a", false)
	check("vault", "TOKEN: plain", true)
	check("vault", "TOKEN: wrapped", false)
	for secrets, want := range map[string]bool{
		"secret/$(K8S_NAMESPACE)/db, a=team-kv/db, b=shop/data/db, c=shop/db@2": false,
		"secret/db, db=database/creds/a":                                        true,
		"secret/postgres/creds/a":                                               true,
		"kv-pki/issue/a(common_name=a)":                                         true,
		"github/token":                                                          true,
		"$(FROM_A_CONFIGMAP)":                                                   true,
	} {
		check("vault", "SECRETS: "+strconv.Quote(secrets), want)
	}
	for file, want := range map[agent.File]bool{
		{Text: `{{ secret "/secret/data/db" }}{{ range secrets "shop/" }}{{ end }}`}: false,
		{Text: `{{ secret (printf "kv/%s/db" (env "NAMESPACE")) }}`}:                 false,
		{Text: `{{ secret "secret/db" }}{{ secret "database/creds/a" }}`}:            true,
		{Text: `{{ secret (printf "%s/db" (env "NAMESPACE")) }}`}:                    true,
		{Text: `{{ $path := "secret/db" }}{{ secret $path }}`}:                       true,
		{Text: `{{ secret "kv/issue" "a=b" }}`}:                                      true,
		{Text: `{{ "a=b" | secret "kv/issue" }}`}:                                    true,
		{Text: `{{ pkiCert "kv/issue" }}`}:                                           true,
		{Source: "/etc/db.tmpl"}:                                                     true,
		{Token: true}:                                                                true,
		{Config: true}:                                                               true,
	} {
		file.Name, file.Volume, file.Path, file.Mode = "a", "secrets", "a", 0o644
		check("vault", agent.Parameter+": "+strconv.Quote(kit.Must(agent.Files{file}.Encode())), want)
	}
}
