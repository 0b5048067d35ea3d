package manifests

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/latchkey-k8s/latchkey/internal/test/kit"
	"github.com/latchkey-k8s/latchkey/providers"
)

func TestDocumentedValuesRender(t *testing.T) {
	blocks := regexp.MustCompile("(?s)```yaml\n# values.yaml\n(.*?)```").FindAllStringSubmatch(read(t, "../docs/install.md")+read(t, "../docs/entrypoints.md")+read(t, "../docs/keeper.md")+read(t, "../docs/operations.md"), -1)
	if len(blocks) == 0 {
		t.Fatal("found no examples")
	}
	for _, block := range blocks {
		var flags []string
		if strings.Contains(block[1], "mode: secret") {
			flags = []string{"--set", "tls.secret.caBundle=-----BEGIN CERTIFICATE-----"}
		}
		text, err := template(block[1], flags...)
		kit.Check(t, err)
		registry := typed[*corev1.ConfigMap](t, parse(t, text), "ConfigMap/latchkey").Data["cluster_config.yaml"]
		_, err = providers.Parse("registry", []byte(registry), providers.Options{FetchImage: "fetch:1"})
		kit.Check(t, err)
	}
}

func TestDocumentedKustomizationChangesBothImages(t *testing.T) {
	dir := t.TempDir()
	kit.Check(t, os.CopyFS(filepath.Join(dir, "manifests/plain"), os.DirFS("plain")))
	block := regexp.MustCompile("(?s)# kustomization.yaml\n(.*?)```").FindStringSubmatch(read(t, "../docs/install.md"))
	kit.Check(t, os.WriteFile(filepath.Join(dir, "kustomization.yaml"), []byte(block[1]), 0o600))
	built, err := run("", "kustomize", "build", dir)
	kit.Check(t, err)
	container := typed[*appsv1.Deployment](t, parse(t, built), "Deployment/latchkey").Spec.Template.Spec.Containers[0]
	if !strings.HasPrefix(container.Image, "registry.example.com/platform/latchkey:") ||
		!strings.HasPrefix(container.Env[0].Value, "registry.example.com/platform/latchkey-fetch:") {
		t.Errorf("image %s, environment %v", container.Image, container.Env)
	}
}

func TestEveryValueHasADefaultAndIsDocumented(t *testing.T) {
	var schema struct{ Properties map[string]any }
	kit.Check(t, json.Unmarshal([]byte(read(t, "chart/values.schema.json")), &schema))
	delete(schema.Properties, "global") // Helm's own, when this is a subchart
	var defaults map[string]any
	kit.Check(t, yaml.Unmarshal([]byte(read(t, "chart/values.yaml")), &defaults))
	page := read(t, "../docs/install.md")
	for key := range schema.Properties {
		if _, found := defaults[key]; !found {
			t.Errorf("values.yaml lacks %s", key)
		}
		if !regexp.MustCompile("`" + key + "[`.]").MatchString(page) {
			t.Errorf("docs/install.md lacks %s", key)
		}
	}
}

func TestEveryAlertIsDocumented(t *testing.T) {
	for rules, page := range map[string]string{"alerts.yaml": "operations.md", "keeper-alerts.yaml": "keeper.md"} {
		for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(read(t, "chart/files/"+rules), -1) {
			if !strings.Contains(read(t, "../docs/"+page), "| `"+alert[1]+"` |") {
				t.Errorf("docs/%s lacks %s", page, alert[1])
			}
		}
	}
}
