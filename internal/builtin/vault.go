package builtin

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/latchkey-k8s/latchkey/internal/builtin/agent"
)

// Vault is the built-in for Vault and OpenBao.
const Vault = "vault"

// VaultTokenFile is the file that TOKEN asks for.
const VaultTokenFile = "vault-token"

var vault = Definition{
	Name:    Vault,
	Summary: "Vault or OpenBao: VAULT_ADDR, SECRETS",
	Own: []Parameter{
		{Name: "VAULT_ADDR", Check: checkAddress, Required: "Vault's address, such as https://vault.example.com:8200. " +
			"The operator sets it for every app in the registry, with the chart's value " +
			"registry.secret-init-containers.vault.parameters.VAULT_ADDR"},
		{Name: "VAULT_ROLE", Check: checkRole},
		{Name: "VAULT_AUTH_PATH", Check: checkMount},
		{Name: "VAULT_NAMESPACE", Check: checkMount},
		{Name: "VAULT_CACERT"},
		{Name: "VAULT_TLS_SERVER_NAME", LockedWith: "VAULT_ADDR"},
		{Name: "VAULT_KV_VERSION", Check: oneOf("1", "2")},
		{Name: "VAULT_TOKEN"},
		{Name: "TOKEN", Check: oneOf("plain", "wrapped")},
		{Name: "TOKEN_TTL", Check: checkSeconds},
		{Name: "WRAP_TTL", Check: checkSeconds},
		{Name: "SHARE", Check: checkMount},
		{Name: "GRACE", Check: checkSeconds},
		{Name: agent.Parameter, Verbatim: true, LockedWith: "SECRETS"},
	},
	Grammar: &Grammar{
		Source:    parseVaultSource,
		Outputs:   func(e Entry) []Output { return []Output{{Name: e.Name, Dir: true}} },
		Arguments: true,
		Naming:    Naming{Separator: "/"},
	},
	Validate: validateVault,
	Warn:     vaultWarnings,
	Outputs:  vaultTokenFile,
	Audience: func(map[string]string) string { return "vault" },
}

func parseVaultSource(e *Entry) error {
	// Anything but digits after "@" belongs to the path, as in an e-mail address.
	at := strings.LastIndexByte(e.Source, '@')
	if version := e.Source[at+1:]; at >= 0 && version != "" && strings.Trim(version, "0123456789") == "" {
		if n, err := strconv.ParseInt(version, 10, 32); err != nil || n == 0 {
			return errors.New("a version counts from 1; leave it out for the latest")
		}
		e.Source, e.Version = e.Source[:at], strings.TrimLeft(version, "0")
	}
	e.Source = strings.TrimPrefix(e.Source, "/")
	if !isPath(e.Source) {
		return errors.New(`a Vault path names one secret, with no empty, "." or ".." part and no final "/"`)
	}
	if e.Write && e.Version != "" {
		return errors.New("a source with (key=value ...) has no versions")
	}
	return nil
}

func checkMount(value string) string {
	if !isPath(strings.Trim(value, "/")) {
		return `must be a path with no empty, "." or ".." part`
	}
	return checkPrintable(value)
}

func checkRole(value string) string {
	if !isPath(value) || strings.Contains(value, "/") {
		return `must be the name of a role, with no "/"`
	}
	return checkPrintable(value)
}

// checkPrintable names a character that cannot be seen, which Vault refuses in a path without saying why.
func checkPrintable(path string) string {
	for i, r := range []rune(path) {
		if checkVisible(string(r)) != nil {
			return fmt.Sprintf("holds the invisible character %U at position %d; type it again", r, i+1)
		}
	}
	return ""
}

func validateVault(r Request) []Problem {
	if r.Admission && r.Values["VAULT_TOKEN"] != "" {
		return []Problem{{"VAULT_TOKEN", "would put a token in the pod's spec; remove it, and the pod logs in as itself with VAULT_ROLE"}}
	}
	return validateAgentFiles(r)
}

func vaultTokenFile(values map[string]string, locked bool) []Output {
	token, set := values["TOKEN"]
	if token == "" && (set || locked) {
		return nil
	}
	return []Output{{Name: VaultTokenFile, Optional: token == "" || strings.Contains(token, "$("), By: "TOKEN"}}
}

func vaultWarnings(r Request) (found []string) {
	values, entries, token := r.Values, r.Entries, r.Values["TOKEN"]
	if (token == "" || token == "plain") && values["WRAP_TTL"] != "" {
		found = append(found, "WRAP_TTL has no effect without TOKEN=wrapped")
	}
	if r.Refresh {
		return found
	}
	if i := slices.IndexFunc(entries, looksLeased); i >= 0 {
		found = append(found, fmt.Sprintf("SECRETS entry %d looks like a lease or a certificate, and nothing will renew it; "+
			"remove `refresh: never`, unless the pod ends first", i+1))
	} else if values["SHARE"] != "" {
		found = append(found, "nothing will renew the lease in SHARE; remove `refresh: never`")
	}
	if token == "plain" {
		found = append(found, "nothing will renew the token of TOKEN=plain; remove `refresh: never`, unless the app renews it")
	}
	return append(found, r.needRefresh("TOKEN_TTL", "GRACE")...)
}

// looksLeased goes by the endpoints of Vault's engines, since admission cannot
// ask Vault. latchkey-fetch warns again, from the reply.
func looksLeased(e Entry) bool {
	mount, _, _ := strings.Cut(e.Source, "/")
	return mount != "secret" && mount != "kv" && hasLeasingEndpoint(e)
}

func hasLeasingEndpoint(e Entry) bool {
	parts := strings.Split(e.Source, "/")
	if len(parts) < 3 || e.Version != "" {
		return false
	}
	switch parts[len(parts)-2] {
	case "creds", "sts", "static-creds", "static-cred":
		return true
	case "issue", "sign":
		return e.Write && parts[0] != "transit"
	}
	return slices.Contains([]string{"key", "token"}, parts[len(parts)-1]) &&
		slices.Contains([]string{"roleset", "static-account", "impersonated-account"}, parts[len(parts)-3])
}
