package registry

import (
	"strings"
	"testing"
)

func TestAnAppCannotGetRoundTheRegistrysAddress(t *testing.T) {
	registry := mustParse(t, `secret-init-containers:
  vault: {parameters: {VAULT_ADDR: "https://vault"}}
  any-vault: {use: vault, unlocked: [VAULT_ADDR]}
  any-ca: {use: vault, unlocked: [VAULT_CACERT]}
  aws-parameter-store: {}
  vpc: {use: aws-parameter-store, parameters: {AWS_ENDPOINT_URL_SSM: "https://vpc"}}
  agent: {use: aws-parameter-store, parameters: {AWS_CONTAINER_CREDENTIALS_FULL_URI: "http://169.254.170.23"}}
  azure-key-vault: {parameters: {AZURE_KEYVAULT_URL: "https://shop.vault.azure.net"}}
  pod-identity: {use: azure-key-vault, parameters: {AZURE_POD_IDENTITY_AUTHORITY_HOST: "http://127.0.0.1:2579"}}`)
	for _, c := range []struct {
		name, parameter, value string
		denied                 bool
	}{
		// The login goes to these.
		{"azure-key-vault", "AZURE_AUTHORITY_HOST", "https://mine", true},
		{"pod-identity", "AZURE_POD_IDENTITY_AUTHORITY_HOST", "https://mine", true},
		{"vpc", "AWS_ENDPOINT_URL", "https://mine", true},
		{"agent", "AWS_CONTAINER_CREDENTIALS_FULL_URI", "https://mine", true},
		// With these, the pod's hostAliases or a router that goes by the TLS name could put another server in Vault's place.
		{"vault", "VAULT_TLS_SERVER_NAME", "mine", true},
		{"vault", "VAULT_CACERT", "/mine", true},
		{"any-ca", "VAULT_TLS_SERVER_NAME", "mine", true},

		{"vault", "VAULT_CACERT", "", false},
		{"any-ca", "VAULT_CACERT", "/mine", false},
		{"any-vault", "VAULT_TLS_SERVER_NAME", "mine", false},
		{"aws-parameter-store", "AWS_ENDPOINT_URL", "https://mine", false},
	} {
		_, report := bindTo(t, registry, c.name, "SECRETS: db, "+c.parameter+": '"+c.value+"'")
		if got := report.Problems.Error(); len(report.Problems) > 0 != c.denied || c.denied && !strings.Contains(got, "`unlocked: ["+c.parameter+"]`") {
			t.Errorf("%s with %s: got %q, want a denial: %t", c.name, c.parameter, got, c.denied)
		}
	}
}
