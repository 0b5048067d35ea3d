package manifests

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	certmanager "github.com/cert-manager/cert-manager/pkg/apis/certmanager/v1"
	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/pod-security-admission/api"
	"k8s.io/pod-security-admission/policy"

	"github.com/latchkey-k8s/latchkey/internal/test/kit"
	"github.com/latchkey-k8s/latchkey/providers"
)

func read(t *testing.T, file string) string {
	t.Helper()
	data, err := os.ReadFile(file)
	kit.Check(t, err)
	return string(data)
}

func TestPlainYAMLHasNotDrifted(t *testing.T) {
	want, err := run("", "../hack/render-plain")
	kit.Check(t, err)
	if diff := cmp.Diff(want, read(t, "plain/latchkey.yaml")); diff != "" {
		t.Errorf("run `make manifests`:\n%s", diff)
	}
	built, err := run("", "kustomize", "build", "plain")
	kit.Check(t, err)
	if diff := cmp.Diff(parse(t, want), parse(t, built)); diff != "" {
		t.Errorf("kustomize changes the objects:\n%s", diff)
	}
}

func TestLint(t *testing.T) {
	_, err := run("", "helm", "lint", "--strict", "--namespace", "latchkey", "chart")
	kit.Check(t, err)
}

func TestVariantsAreDeterministicAndWellTyped(t *testing.T) {
	evaluator, err := policy.NewEvaluator(policy.DefaultChecks(), nil)
	kit.Check(t, err)
	for name, values := range variants {
		t.Run(name, func(t *testing.T) {
			first, err := template(values)
			kit.Check(t, err)
			second, err := template(values, "--is-upgrade")
			kit.Check(t, err)
			if diff := cmp.Diff(first, second); diff != "" {
				t.Error(diff)
			}
			if strings.Contains(first, "caBundle: ") != (name == "own secret") {
				t.Error("caBundle must be rendered if, and only if, the user gives one")
			}
			all := parse(t, first)
			for id, object := range all {
				if !isMonitoring(object) {
					typed[runtime.Object](t, all, id)
				}
			}
			for id, object := range all {
				if object.GetKind() != "Deployment" {
					continue
				}
				pod := typed[*appsv1.Deployment](t, all, id).Spec.Template
				pod.Spec.HostNetwork = false // no profile allows it
				results := evaluator.EvaluatePod(api.LevelVersion{Level: api.LevelRestricted, Version: api.LatestVersion()}, &pod.ObjectMeta, &pod.Spec)
				if result := policy.AggregateCheckResults(results); !result.Allowed {
					t.Errorf("not restricted: %s", result.ForbiddenDetail())
				}
			}
		})
	}
}

func TestBadValuesFailTheRender(t *testing.T) {
	for values, want := range map[string]string{
		`scope: null`:                                                 "missing property 'scope'",
		`registry: {fiaas: true}`:                                     "registry sets fiaas, which would change the webhook but not its registration; remove it there, and use --set fiaas=true",
		`registry: {audit: "true"}`:                                   "use --set audit=true",
		`{fiaas: true, registryText: "audit: yes"}`:                   "registryText sets audit",
		`registry: {no-cluster: true}`:                                "would not see which namespaces opt in",
		`flowControl: null`:                                           "missing property 'flowControl'",
		`registry: {refresh: 300}`:                                    "/registry/refresh",
		`registry: {sidecars: ordinary}`:                              "/registry/sidecars",
		`registry: {secret-init-containers: {vault: {refresh: off}}}`: "/vault/refresh",
		`replica: 3`:                                                  "replica",
		`tls: {mode: certmanager}`:                                    "/tls/mode",
		`tls: {clientCa: {}}`:                                         "clientCa",
		`image: {tag: 1.10}`:                                          "/image/tag",
		`restarts: {namespaces: ["*"]}`:                               "/restarts/namespaces/0",
		`timeoutSeconds: 31`:                                          "/timeoutSeconds",
		`hostNetwork: true`:                                           "set ports.webhook to a free port",
		`ports: {webhook: 8080}`:                                      "must differ",
		`networkPolicy: {enabled: true}`:                              "networkPolicy.webhookFrom must list",
		`tls: {mode: secret}`:                                         "set tls.secret.name",
		`tls: {secret: {name: mine}}`:                                 "set tls.mode to secret",
		`tls: {certManager: {issuerRef: {name: corp}}}`:               "set tls.mode to certManager",
		`tls: {mode: secret, secret: {name: a, caBundle: LS0t}}`:      "PEM, not base64",
		`priorityClass: {name: system-cluster-critical}`:              "set priorityClass.create to false",
		`podLabels: {app.kubernetes.io/name: other}`:                  "which the Service selects by",
		`{hostNetwork: true, ports: {webhook: 10260}, networkPolicy: {enabled: true}}`:                "use tls.clientCA instead",
		`registry: {secret-init-containers: {vault: {parameters: {FILE_MODE: 0440}}}}`:                "FILE_MODE",
		`tls: {mode: secret, secret: {name: a, caBundle: "-----BEGIN CERTIFICATE----- PRIVATE KEY"}}`: "holds a private key",
	} {
		if _, err := template(values); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", values, err, want)
		}
	}
	if _, err := template("", "--namespace", "default"); err == nil || !strings.Contains(err.Error(), "add --namespace latchkey") {
		t.Errorf("in the namespace default: got %v", err)
	}
}

func TestAsADependencyWithACondition(t *testing.T) {
	parent := t.TempDir()
	kit.Check(t, os.CopyFS(filepath.Join(parent, "charts/latchkey"), os.DirFS("chart")))
	kit.Check(t, os.WriteFile(filepath.Join(parent, "Chart.yaml"), []byte(
		`{apiVersion: v2, name: platform, version: 1.0.0, dependencies: [{name: latchkey, version: "*", condition: latchkey.enabled}]}`), 0o600))
	for enabled, want := range map[string]int{"true": len(render(t, "")), "false": 0} {
		text, err := run("", "helm", "template", "platform", parent, "--namespace", "latchkey", "--set", "latchkey.enabled="+enabled)
		kit.Check(t, err)
		if got := len(parse(t, text)); got != want {
			t.Errorf("enabled=%s: %d objects, want %d", enabled, got, want)
		}
	}
}

func TestAKSIsToldToLeaveTheRegistrationAlone(t *testing.T) {
	for _, variant := range []string{"default", "cert-manager"} {
		all := render(t, variants[variant])
		for _, kind := range []string{"MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"} {
			if got := all[kind+"/zz-latchkey"].GetAnnotations(); got["admissions.enforcer/disabled"] != "true" {
				t.Errorf("%s: the %s has the annotations %v", variant, kind, got)
			}
		}
	}
}

func TestRegistry(t *testing.T) {
	text := func(values string) string {
		return typed[*corev1.ConfigMap](t, render(t, values), "ConfigMap/latchkey").Data["cluster_config.yaml"]
	}
	for values, want := range map[string]string{
		``:                       "aws-parameter-store aws-secrets-manager azure-key-vault gcp-secret-manager template vault",
		`registry: null`:         "",
		variants["own defaults"]: "aws-parameter-store aws-secrets-manager azure-key-vault gcp-secret-manager template vault",
		`registry: {secret-init-containers: {vault: null, template: null, corp: "corp:1"}}`: "aws-parameter-store aws-secrets-manager azure-key-vault corp gcp-secret-manager",
	} {
		registry, err := providers.Parse("registry", []byte(text(values)), providers.Options{FetchImage: "fetch:1"})
		kit.Check(t, err)
		if got := strings.Join(registry.Types(), " "); got != want {
			t.Errorf("%s: the types are %q, want %q", values, got, want)
		}
	}
	const typedByHand = "  # {{ .Release }} <é>\r\nmode: 0440\n---\n\tend"
	quoted, err := json.Marshal(typedByHand)
	kit.Check(t, err)
	if got := text("registryText: " + string(quoted)); got != typedByHand {
		t.Errorf("registryText arrives as %q", got)
	}
}

func TestImages(t *testing.T) {
	container := typed[*appsv1.Deployment](t, render(t, variants["everything"]), "Deployment/latchkey").Spec.Template.Spec.Containers[0]
	if container.Image != "registry.example.com/platform/latchkey:1.10" ||
		container.Env[0].Value != "registry.example.com/platform/latchkey-fetch@sha256:"+strings.Repeat("0", 64) {
		t.Errorf("image %s, environment %v", container.Image, container.Env)
	}
}

func TestCertManagerObjectsFormAChain(t *testing.T) {
	all := render(t, variants["cert-manager"])
	serving := typed[*certmanager.Certificate](t, all, "Certificate/latchkey")
	issuer := typed[*certmanager.Issuer](t, all, "Issuer/"+serving.Spec.IssuerRef.Name)
	root := typed[*certmanager.Certificate](t, all, "Certificate/latchkey-root")
	if !root.Spec.IsCA || root.Spec.SecretName != issuer.Spec.CA.SecretName ||
		typed[*certmanager.Issuer](t, all, "Issuer/"+root.Spec.IssuerRef.Name).Spec.SelfSigned == nil {
		t.Error("the serving certificate does not lead to a self-signed root")
	}
	if !slices.Contains(serving.Spec.DNSNames, "latchkey.latchkey.svc") {
		t.Errorf("the certificate is for %v", serving.Spec.DNSNames)
	}
	for _, id := range []string{"MutatingWebhookConfiguration/zz-latchkey", "ValidatingWebhookConfiguration/zz-latchkey"} {
		if got := all[id].GetAnnotations()[certmanager.WantInjectAnnotation]; got != "latchkey/latchkey" {
			t.Errorf("%s takes its CA from %q", id, got)
		}
	}
}

func TestAReleasesPinsDoNotSilentlyWin(t *testing.T) {
	digest := "sha256:" + strings.Repeat("0", 64)
	version := render(t, "")["Deployment/latchkey"].GetLabels()["app.kubernetes.io/version"]
	released := fmt.Sprintf("{pinnedVersion: %s, image: {digest: %q}, fetchImage: {digest: %[2]q}}", version, digest)
	for set, want := range map[string]string{
		"image.registry=mirror.example.com":              "",
		"image.tag=fix,image.digest=,fetchImage.digest=": "",
		"pinnedVersion=0.0.1":                            "use --reset-then-reuse-values",
		"image.tag=fix":                                  "a tag would have no effect",
		"image.tag=fix,image.digest=":                    "a tag would have no effect",
		"fetchImage.tag=fix":                             "a tag would have no effect",
	} {
		if _, err := template(released, "--set", set); (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("--set %s: got %v, want %q", set, err, want)
		}
	}
}

func TestDashboard(t *testing.T) {
	const id = "ConfigMap/latchkey-dashboard"
	if render(t, "")[id] != nil {
		t.Error("it is installed by default")
	}
	got := typed[*corev1.ConfigMap](t, render(t, "dashboard: {enabled: true}"), id)
	if got.Namespace != "latchkey" || got.Labels["grafana_dashboard"] != "1" {
		t.Errorf("it is in %s, with the labels %v", got.Namespace, got.Labels)
	}
	if diff := cmp.Diff(read(t, "chart/files/dashboard.json"), got.Data["latchkey.json"]); diff != "" {
		t.Error(diff)
	}
	got = typed[*corev1.ConfigMap](t, render(t, "dashboard: {enabled: true, namespace: grafana, labels: {boards: platform}}"), id)
	if got.Namespace != "grafana" || got.Labels["boards"] != "platform" || got.Labels["grafana_dashboard"] != "" {
		t.Errorf("it is in %s, with the labels %v", got.Namespace, got.Labels)
	}
}

func TestPrometheusRuleHoldsTheAlerts(t *testing.T) {
	var want any
	kit.Check(t, yaml.Unmarshal([]byte(read(t, "chart/files/alerts.yaml")), &want))
	if diff := cmp.Diff(want, render(t, variants["everything"])["PrometheusRule/latchkey"].Object["spec"]); diff != "" {
		t.Error(diff)
	}
}
