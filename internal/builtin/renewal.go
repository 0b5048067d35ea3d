package builtin

import (
	"slices"
	"strings"

	"github.com/latchkey-k8s/latchkey/internal/builtin/agent"
)

// Renews reports whether the built-in may give the app something that ends unless its sidecar runs: a lease, a
// certificate or a token. Admission cannot ask Vault, so this is true whenever that is unsure.
func (d *Definition) Renews(values map[string]string) bool {
	if d.Name != Vault {
		return false
	}
	if token := values["TOKEN"]; token != "" && token != "wrapped" {
		return true
	}
	entries, _ := d.Grammar.Parse(FillReferences(values["SECRETS"])) // Check reports a malformed value
	var files agent.Files
	if d.hasAgentFiles(values) {
		files, _ = agent.Decode(values[agent.Parameter])
	}
	return slices.ContainsFunc(entries, mayEnd) || slices.ContainsFunc(files, fileMayEnd)
}

// mayEnd is true unless the path says that it is KV. LooksLikeKV is too trusting, since a plugin may issue leases at any path.
func mayEnd(e Entry) bool {
	mount, rest, _ := strings.Cut(e.Source, "/")
	named := strings.Contains(mount, "secret") || strings.Contains(mount, "kv") || strings.HasPrefix(rest, "data/")
	return e.Version == "" && (!named || e.Write || hasLeasingEndpoint(e))
}

func fileMayEnd(f agent.File) bool {
	if f.Token || f.Config || f.Source != "" {
		return true // only the pod reads a configuration or a template file
	}
	parsed, err := agent.Parse(f)
	return err != nil || slices.ContainsFunc(parsed.Paths, func(path string) bool { return mayEnd(Entry{Source: path}) })
}
