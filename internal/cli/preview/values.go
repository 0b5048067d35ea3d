package preview

import (
	"cmp"
	"net"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/latchkey-k8s/latchkey/injector"
	"github.com/latchkey-k8s/latchkey/internal/builtin"
	"github.com/latchkey-k8s/latchkey/internal/cli/manifest"
	"github.com/latchkey-k8s/latchkey/internal/cluster"
	"github.com/latchkey-k8s/latchkey/internal/cluster/settings"
	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/entrypoint"
	"github.com/latchkey-k8s/latchkey/internal/problem"
	"github.com/latchkey-k8s/latchkey/internal/version"
	"github.com/latchkey-k8s/latchkey/internal/yamlx"
)

type image struct {
	Registry   string `json:"registry"`
	Repository string `json:"repository"`
	Tag        string `json:"tag"`
	Digest     string `json:"digest"`
}

// chartValues are the values that change what a pod gets.
type chartValues struct {
	Image        image                     `json:"image"`
	FetchImage   image                     `json:"fetchImage"`
	Registry     map[string]jsontext.Value `json:"registry"`
	RegistryText string                    `json:"registryText"`
	Audit        bool                      `json:"audit"`
	FIAAS        bool                      `json:"fiaas"`
	VaultAgent   bool                      `json:"vaultAgent"`
	EnvFormat    string                    `json:"envFormat"`
	Scope        scopeValues               `json:"scope"`
	Keeper       keeperValues              `json:"keeper"`
	entrypoint.Values
}

type keeperValues struct {
	Enabled   *bool  `json:"enabled"`
	ClusterIP string `json:"clusterIP"`
}

func (k keeperValues) address() string {
	if k.Enabled != nil && !*k.Enabled {
		return ""
	}
	return net.JoinHostPort(cmp.Or(k.ClusterIP, contract.KeeperName+"."+cluster.AppName+".svc"), "443")
}

type scopeValues struct {
	Excluded   []string             `json:"excludedNamespaces"`
	Namespaces metav1.LabelSelector `json:"namespaceSelector"`
	Pods       metav1.LabelSelector `json:"objectSelector"`
}

var valueKeys = []string{
	"entrypoints", "imageRegistries", "imageMirrors", "imageRegistryCA",
	"image", "fetchImage", "registry", "registryText", "audit", "fiaas", "vaultAgent", "envFormat", "scope", "keeper",
}

const typesKey = "secret-init-containers"

// FromValues returns the webhook that the chart would install with a values file, in the namespace
// latchkey. A test holds it to `helm template`.
func FromValues(file injector.File) (w Webhook, err error) {
	root, err := yamlx.Parse(file.Name, file.Data, manifest.MaxSize)
	if err != nil {
		return w, err
	}
	if own := yamlx.Child(root, cluster.AppName); own != nil {
		root = own // the values of a parent chart
	}
	v := chartValues{
		Image:      image{Registry: cmp.Or(version.Registry, "localhost")},
		FetchImage: image{Repository: "latchkey-fetch", Digest: version.FetchDigest},
		EnvFormat:  "auto",
	}
	v.Registry = map[string]jsontext.Value{typesKey: jsontext.Value("{}")}
	v.Scope.Excluded = []string{metav1.NamespaceSystem}

	r := yamlx.Reader{Source: file.Name}
	for _, pair := range r.Pairs(root, "the chart's values") {
		switch meant := problem.Nearest(pair.Name, valueKeys); {
		case pair.Name == typesKey:
			r.Fail(pair.Key, "this is a registry, not the chart's values; pass it with --config, or indent it under `registry`")
		case pair.Name == "apiVersion":
			r.Fail(pair.Key, "this is a Kubernetes object or a Chart.yaml; --values takes the chart's values alone")
		case pair.Name == "scope":
			r.Decode(pair.Value, "scope", new(scopeValues)) // for its unknown keys
		case meant != "" && meant != pair.Name:
			r.Unknown(pair, "the chart's values", valueKeys)
		}
	}
	if root != nil && len(r.Problems) == 0 {
		if err := json.Unmarshal(r.JSON(root), &v); err != nil {
			r.Misfit(root, "values", err)
		}
	}
	if err := settings.NewChoice(&w.Settings.EnvFormat, settings.EnvFormats...).Set(v.EnvFormat); err != nil {
		r.Problems.Add(problem.In(file.Name+", key envFormat"), "%v", err)
	}
	if len(r.Problems) > 0 {
		return w, r.Problems
	}

	w.Settings.FetchImage, w.Settings.FIAAS, w.Audit, w.Scope = v.fetchImage(), v.FIAAS, v.Audit, v.scope()
	w.Settings.VaultAgent, w.Settings.Keeper = v.VaultAgent, v.Keeper.address()
	w.Entrypoints.Name = file.Name
	if w.Entrypoints.Data, err = json.Marshal(v.Values, json.FormatNilSliceAsNull(true)); err != nil {
		return w, err
	}
	w.Registry = injector.File{Name: file.Name + ", value registryText", Data: []byte(v.RegistryText)}
	if v.RegistryText == "" {
		w.Registry.Name = file.Name + ", value registry as the chart renders it"
		if w.Registry.Data, err = v.registry(); err != nil {
			return w, err
		}
	}
	// The webhook also reads settings from this file, and does not start with a misspelt one.
	sources := settings.Sources{ReadFile: func(string) ([]byte, error) { return w.Registry.Data, nil }}
	_, err = settings.OfCommand([]string{"--config", w.Registry.Name}, sources)
	return w, err
}

func (v *chartValues) fetchImage() string {
	name := v.FetchImage.Repository
	if registry := cmp.Or(v.FetchImage.Registry, v.Image.Registry); registry != "" {
		name = strings.TrimSuffix(registry, "/") + "/" + name
	}
	if v.FetchImage.Digest != "" {
		return name + "@" + v.FetchImage.Digest
	}
	return name + ":" + cmp.Or(v.FetchImage.Tag, v.Image.Tag, strings.ReplaceAll(version.String(), "+", "-"))
}

func (v *chartValues) scope() *cluster.Scope {
	namespaces, excluded := &v.Scope.Namespaces, append(slices.Clone(v.Scope.Excluded), cluster.AppName)
	namespaces.MatchExpressions = slices.Insert(namespaces.MatchExpressions, 0,
		metav1.LabelSelectorRequirement{Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpNotIn, Values: excluded},
		metav1.LabelSelectorRequirement{Key: contract.LabelBypass, Operator: metav1.LabelSelectorOpNotIn, Values: []string{"true"}},
	)
	return &cluster.Scope{Namespaces: namespaces, Pods: &v.Scope.Pods}
}

// registry merges the types as Helm does: every built-in is listed by default, and null removes one.
func (v *chartValues) registry() ([]byte, error) {
	top := v.Registry
	if top[typesKey].Kind() == '{' {
		types := map[string]jsontext.Value{}
		err := json.Unmarshal(top[typesKey], &types)
		for _, name := range builtin.Names() {
			if given, found := types[name]; !found {
				types[name] = jsontext.Value("{}")
			} else if given.Kind() == 'n' {
				delete(types, name)
			}
		}
		if err == nil {
			top[typesKey], err = json.Marshal(types)
		}
		if err != nil {
			return nil, err
		}
	}
	text, err := json.Marshal(top)
	if err != nil {
		return nil, err
	}
	return yaml.JSONToYAML(text)
}
