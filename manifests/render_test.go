// Package manifests tests the chart and the plain YAML, with the real helm and kustomize.
package manifests

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"testing"

	certmanager "github.com/cert-manager/cert-manager/pkg/apis/certmanager/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/latchkey-k8s/latchkey/internal/test/kit"
)

// variants are values that between them take every branch of the templates.
var variants = map[string]string{
	"default":      ``,
	"audit":        `{audit: true, fiaas: true, hostNetwork: true, ports: {webhook: 10260}, podDisruptionBudget: {enabled: false}}`,
	"no keeper":    `keeper: {enabled: false}`,
	"repeated":     `{fiaas: true, registry: {fiaas: true, audit: false}, flowControl: {enabled: false}}`,
	"own defaults": `registry: {refresh: never, sidecars: native, secret-init-containers: {vault: {refresh: 1m30s, unlocked: VAULT_ADDR}}}`,
	"cert-manager": `tls: {mode: certManager}`,
	"own issuer":   `tls: {mode: certManager, certManager: {issuerRef: {name: corp, kind: ClusterIssuer}}}`,
	"own secret":   `tls: {mode: secret, secret: {name: "123", caBundle: "-----BEGIN CERTIFICATE-----"}, clientCA: {configMap: "true"}}`,
	"nulls":        `{registry: null, resources: null, nodeSelector: null, podLabels: null, dashboard: null, pinnedVersion: null, scope: {excludedNamespaces: null}}`,
	"everything": `
image: {registry: registry.example.com/platform/, tag: "1.10", pullPolicy: Always}
fetchImage: {digest: "sha256:` + strings.Repeat("0", 64) + `"}
imagePullSecrets: [{name: pull}]
registryText: "secret-init-containers: {}"
scope:
  excludedNamespaces: [kube-system, "123"]
  namespaceSelector: {matchLabels: {team: "true"}, matchExpressions: [{key: tier, operator: Exists}]}
  objectSelector: {matchLabels: {secrets: "yes"}}
networkPolicy: {enabled: true, webhookFrom: [{ipBlock: {cidr: 192.0.2.0/28}}], metricsFrom: [{namespaceSelector: {}}]}
podDisruptionBudget: {maxUnavailable: 50%}
priorityClass: {create: false, name: system-cluster-critical}
topologySpreadConstraints: [{topologyKey: rack, maxSkew: 1, whenUnsatisfiable: DoNotSchedule}]
restarts: {namespaces: [default, default, "123"]}
keeper: {replicas: 3, clusterIP: 10.0.0.9, from: [{namespaceSelector: {}}]}
tolerations: [{operator: Exists}]
affinity: {podAntiAffinity: {}}
podLabels: {team: "1"}
podAnnotations: {note: "a: b"}
serviceMonitor: {enabled: true, labels: {release: monitoring}}
prometheusRule: {enabled: true, labels: {release: monitoring}}
dashboard: {enabled: true, annotations: {grafana_folder: Platform}}
`,
}

func run(stdin, program string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", program, err, &stderr)
	}
	return string(out), nil
}

func template(values string, flags ...string) (string, error) {
	return run(values, "helm", append([]string{"template", "latchkey", "chart", "--namespace", "latchkey", "--values", "-"}, flags...)...)
}

// objects holds manifests by KIND/NAME.
type objects map[string]*unstructured.Unstructured

func render(t *testing.T, values string) objects {
	t.Helper()
	text, err := template(values)
	kit.Check(t, err)
	return parse(t, text)
}

func parse(t *testing.T, text string) objects {
	t.Helper()
	all := objects{}
	for documents := yaml.NewYAMLReader(bufio.NewReader(strings.NewReader(text))); ; {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return all
		}
		kit.Check(t, err)
		object := &unstructured.Unstructured{}
		kit.Check(t, yaml.UnmarshalStrict(document, &object.Object))
		if len(object.Object) > 0 {
			all[object.GetKind()+"/"+object.GetName()] = object
		}
	}
}

var strict = func() runtime.Decoder {
	types := runtime.NewScheme()
	if err := errors.Join(scheme.AddToScheme(types), certmanager.AddToScheme(types)); err != nil {
		panic(err)
	}
	return serializer.NewCodecFactory(types, serializer.EnableStrict).UniversalDeserializer()
}()

// typed decodes an object into its Go type, and fails on a field that the type lacks.
func typed[T runtime.Object](t *testing.T, all objects, id string) T {
	t.Helper()
	if all[id] == nil {
		t.Fatalf("there is no %s", id)
	}
	data, err := all[id].MarshalJSON()
	kit.Check(t, err)
	object, _, err := strict.Decode(data, nil, nil)
	if err != nil {
		t.Fatalf("%s: %v", id, err)
	}
	return object.(T)
}

// The Prometheus operator's types and CRDs are not among our dependencies.
func isMonitoring(object *unstructured.Unstructured) bool {
	return object.GroupVersionKind().Group == "monitoring.coreos.com"
}
