package integration

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/latchkey-k8s/latchkey/internal/test/kit"
	"github.com/latchkey-k8s/latchkey/internal/test/testwebhook"
	"github.com/latchkey-k8s/latchkey/webhook"
)

const (
	agentAnnotations = `vault.hashicorp.com/agent-inject: "true", vault.hashicorp.com/role: web, vault.hashicorp.com/agent-inject-secret-db: secret/db`
	agentRegistry    = `secret-init-containers: {vault: {parameters: {VAULT_ADDR: "https://vault:8200"}}}`
)

// standInInjector decides and marks as the Vault Agent injector does, and adds only its init container.
func standInInjector(w http.ResponseWriter, r *http.Request) {
	var review admissionv1.AdmissionReview
	var pod corev1.Pod
	if json.NewDecoder(r.Body).Decode(&review) != nil || json.Unmarshal(review.Request.Object.Raw, &pod) != nil {
		http.Error(w, "not a review of a pod", http.StatusBadRequest)
		return
	}
	review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
	if pod.Annotations["vault.hashicorp.com/agent-inject"] == "true" && pod.Annotations["vault.hashicorp.com/agent-inject-status"] != "injected" {
		mounts := []corev1.VolumeMount{{Name: "vault-secrets", MountPath: "/vault/secrets"}}
		pod.Spec.Containers[0].VolumeMounts = append(pod.Spec.Containers[0].VolumeMounts, mounts...)
		pod.Spec.InitContainers = append(pod.Spec.InitContainers, corev1.Container{Name: "vault-agent-init", Image: "vault", VolumeMounts: mounts})
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "vault-secrets", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: "Memory"}}})
		review.Response.PatchType = new(admissionv1.PatchTypeJSONPatch)
		review.Response.Patch = fmt.Appendf(nil, `[{"op": "replace", "path": "/spec", "value": %s},
			{"op": "add", "path": "/metadata/annotations/vault.hashicorp.com~1agent-inject-status", "value": "injected"}]`, kit.Must(json.Marshal(pod.Spec)))
	}
	_ = json.NewEncoder(w).Encode(review)
}

// Webhooks are called in the order of their names, and Latchkey's is zz-latchkey.
func (w *world) besideTheVaultAgentInjector(t *testing.T) {
	other := httptest.NewTLSServer(http.HandlerFunc(standInInjector))
	defer other.Close()
	const ours, theirs = "latchkey-vault", "vault-agent-init"
	for i, c := range []struct{ name, inBoth string }{{"vault-agent-injector-cfg", theirs}, {"zzz-vault-agent", ours}} {
		space := func(name, annotations, labels string) *space {
			s := w.namespace(t, fmt.Sprint("agent-", name, i), fmt.Sprintf("annotations: {latchkey/registry: registry, %s}, labels: {%s}", annotations, labels))
			s.apply(fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: registry, labels: {latchkey/config: 'true'}}, data: {cluster_config.yaml: %q}}", agentRegistry))
			return s
		}
		label := fmt.Sprintf("injector: '%d'", i)
		both, held, moved := space("both", "", label), space("held", "latchkey/inject: disabled", label), space("moved", "", "")
		kit.Check(t, both.client.Create(t.Context(), &registrationv1.MutatingWebhookConfiguration{
			ObjectMeta: metav1.ObjectMeta{Name: c.name},
			Webhooks: []registrationv1.MutatingWebhook{{
				Name: "vault.hashicorp.com", SideEffects: new(registrationv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
				ClientConfig:      registrationv1.WebhookClientConfig{URL: &other.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: other.Certificate().Raw})},
				NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"injector": fmt.Sprint(i)}},
				Rules: []registrationv1.RuleWithOperations{{
					Operations: []registrationv1.OperationType{registrationv1.Create},
					Rule:       registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
				}},
			}},
		}))
		pod := podWith(agentAnnotations, plainSpec)
		kit.Eventually(t, "the other injector", func() error {
			if len(held.pod(pod).Spec.InitContainers) == 0 {
				return fmt.Errorf("%s is not called", c.name)
			}
			return nil
		})
		wantInits(t, held.pod(pod), theirs)
		wantInits(t, both.pod(pod), c.inBoth)
		served := moved.pod(pod)
		wantInits(t, served, ours)
		if containers := served.Spec.Containers; len(containers) != 2 || containers[1].Name != "latchkey-vault-refresh" {
			t.Errorf("with %s the containers are %v", c.name, containers)
		}
		if warnings := both.warnings + moved.warnings + held.warnings; warnings != "" {
			t.Errorf("with %s: %s", c.name, warnings)
		}
	}
}

func TestAnAuditJudgesPodsThatTheVaultAgentInjectorServed(t *testing.T) {
	t.Parallel()
	h := startWith(t, kit.Must(testwebhook.NewFiles(t.TempDir(), agentRegistry)), webhook.Options{Audit: true, VaultAgent: true})
	for more, want := range map[string]string{"": `\"result\":\"injected\"`, `vault.hashicorp.com/agent-json-patch: "[]"`: "take no patch"} {
		answer := h.review("/mutate", reviewOf("CREATE", "Pod", `{metadata: {name: web, annotations: {vault.hashicorp.com/agent-inject-status: injected, `+agentAnnotations+`, `+more+`}},
			spec: {containers: [{name: app}, {name: vault-agent, volumeMounts: [{name: vault-secrets, mountPath: /vault/secrets}]}]}}`))
		if patch := string(answer.Patch); !answer.Allowed || strings.Count(patch, `"op"`) != 1 || !strings.Contains(patch, "latchkey~1audit") || !strings.Contains(patch, want) {
			t.Errorf("with %q the patch is %s", more, patch)
		}
	}
}

// The installation has vaultAgent off, as before a move.
func (i *installed) vaultAgentMoves(t *testing.T) {
	s := i.anyNamespace(t, "moving")
	for name, more := range map[string]string{
		"ready": `vault.hashicorp.com/agent-inject-template-own: '{{ secret (print "kv/" (env "NAMESPACE")) }}'`,
		"patch": `vault.hashicorp.com/agent-json-patch: "[]"`,
	} {
		s.apply(fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s}, spec: {selector: {matchLabels: {app: a}},
			template: {metadata: {labels: {app: a}, annotations: {%s, %s}}, spec: {%s}}}}`, name, agentAnnotations, more, plainSpec))
	}
	out, status := i.latchkey(t, "", "explain", "-A", "--vault-agent")
	kit.Mentions(t, strings.Join(strings.Fields(out), " "),
		"moving deployment/ready injected as-it-is vault web kv/moving,secret/db", "moving deployment/patch denied needs-changes", "take no patch")
	if !strings.HasSuffix(out, ": 2. Move as they are: 1. Move with warnings: 0. Need changes: 1. Stay: 0.\n") || status != 1 {
		t.Errorf("the status is %d after:\n%s", status, out)
	}
}

// The API server validates a pod after the webhook has changed it, so a volume that Latchkey left out shows here.
func (w *world) vaultAgentPodsAreValid(t *testing.T) {
	s := w.namespace(t, "agent-valid", "annotations: {latchkey/registry: registry}")
	const labelled = "{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, labels: {latchkey/config: 'true'}}, data: {%s: %q}}"
	s.apply(fmt.Sprintf(labelled, "registry", "cluster_config.yaml", agentRegistry))
	s.apply(fmt.Sprintf(labelled, "good", "config.hcl", `auto_auth { method "kubernetes" { config { role = "web" } } }`))
	s.apply(fmt.Sprintf(labelled, "bad", "config.hcl", `auto_auth { method "approle" {} }`))
	s.apply(`{apiVersion: v1, kind: ConfigMap, metadata: {name: private}, data: {config.hcl: 'private_word = 1'}}`)
	pod := func(domain, keys, volume string) string {
		keys = strings.ReplaceAll(agentAnnotations+", "+keys, "V/", "vault.hashicorp.com/")
		return podWith(strings.ReplaceAll(keys, "vault.hashicorp.com/", domain), `volumes: [{name: own, configMap: {name: good}}],
			containers: [{name: app, image: app, volumeMounts: [{name: `+volume+`, mountPath: /mine}]}]`)
	}
	const ordinary, native = "latchkey-vault", "latchkey-vault latchkey-vault-refresh"
	for domain, product := range map[string]string{"vault.hashicorp.com/": "vault", "openbao.org/": "openbao"} {
		for _, c := range []struct{ keys, volume, inits string }{
			{"V/secret-volume-path-db: /db", product + "-secrets-custom-0", ordinary},
			{"V/tls-secret: tls", product + "-tls-secrets", ordinary},
			{"V/tls-secret: tls, V/ca-cert: /vault/tls/ca.crt, V/agent-extra-secret: tls", "extra-secrets", ordinary},
			{"V/agent-init-first: 'true'", "home-init", native},
			{"V/agent-cache-enable: 'true', V/agent-enable-quit: 'true', V/agent-inject-token: 'true'", "home-sidecar", native},
			{"V/agent-configmap: good, V/agent-copy-volume-mounts: app", product + "-config", native},
			{"V/agent-configmap: good, V/agent-copy-volume-mounts: app", "home-sidecar", native},
			{"V/agent-inject-template-file-db: /mine/config.hcl, V/agent-copy-volume-mounts: app", "own", native},
		} {
			if wantInits(t, s.pod(pod(domain, c.keys, c.volume)), c.inits); s.warnings != "" {
				t.Errorf("%s: %s", c.keys, s.warnings)
			}
		}
		s.refuses(pod(domain, "V/agent-configmap: bad", "own"), "Latchkey logs in only")
	}
	// A ConfigMap without the label gets the answer of one that does not exist.
	s.pod(pod("vault.hashicorp.com/", "V/agent-configmap: private", "own"))
	private := strings.ReplaceAll(s.warnings, "private", "absent")
	if s.pod(pod("vault.hashicorp.com/", "V/agent-configmap: absent", "own")); private != s.warnings || private == "" {
		t.Errorf("the warnings are %q and %q", private, s.warnings)
	}
}
