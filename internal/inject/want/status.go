package want

// The results.
const (
	Skipped  = "skipped"
	Injected = "injected"
	Native   = "native"
	Kept     = "kept"
	Denied   = "denied"
)

// Status is the value of the annotation latchkey/status. injector.Status explains its fields.
type Status struct {
	Result     string              `json:"result"`
	Rule       string              `json:"rule,omitempty"`
	Source     string              `json:"source,omitempty"`
	App        string              `json:"app,omitempty"`
	Note       string              `json:"note,omitempty"`
	Types      []string            `json:"types,omitempty"`
	VaultAgent bool                `json:"vaultAgent,omitzero"`
	Parameters map[string][]string `json:"parameters,omitempty"`
	Names      []string            `json:"names,omitempty"`
	Main       string              `json:"main,omitempty"`
}
