package injector_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/injector"
	"github.com/latchkey-k8s/latchkey/internal/test/kit"
)

const agentStatus = "vault.hashicorp.com/agent-inject-status"

// agentScene is a pod with the one secret "db". Keys without a domain are Vault Agent's.
func agentScene(pod string, keys pairs) scene {
	all := pairs{"agent-inject": "true", "role": "web", "agent-inject-secret-db": "secret/db"}
	maps.Copy(all, keys)
	s := scene{pod: pod, annotations: pairs{}, request: injector.Request{VaultAgent: true}}
	for key, value := range all {
		if !strings.Contains(key, "/") {
			key = "vault.hashicorp.com/" + key
		}
		s.annotations[key] = value
	}
	return s
}

func (s scene) withVault(entry string) scene {
	s.registry = "secret-init-containers:\n  alpha: example.com/alpha:1\n  vault: " + entry
	return s
}

// appMounts lists all that the app's containers mount.
func (o outcome) appMounts() string {
	var words []string
	for _, c := range o.all() {
		for _, m := range c.VolumeMounts {
			if !strings.HasPrefix(c.Name, "latchkey-") {
				words = append(words, c.Name+":"+m.MountPath+map[bool]string{true: "(ro)"}[m.ReadOnly])
			}
		}
	}
	return strings.Join(words, " ")
}

func (o outcome) owner() string {
	s := o.container("latchkey-vault").SecurityContext
	return string(kit.Must(json.Marshal([]*int64{s.RunAsUser, s.RunAsGroup})))
}

func (o outcome) loginToken() *corev1.ServiceAccountTokenProjection {
	source, _ := o.at("latchkey-vault", "/var/run/latchkey/token")
	return source.Projected.Sources[0].ServiceAccountToken
}

const severalContainers = `spec: {initContainers: [{name: setup, image: i}], containers: [{name: app, image: app}, {name: other, image: i}]}`

func TestVaultAgentPodsKeepTheirPathsAndContainers(t *testing.T) {
	const last, first = "setup latchkey-vault", "latchkey-vault latchkey-vault-refresh setup"
	for _, c := range []struct {
		keys          pairs
		inits, mounts string
	}{
		{nil, last, "setup:/vault/secrets app:/vault/secrets other:/vault/secrets"},
		{pairs{"agent-init-first": "true", "agent-inject-containers": "other"}, first, "setup:/vault/secrets other:/vault/secrets"},
		{pairs{"agent-pre-populate-only": "true", "agent-inject-containers": "app", "secret-volume-path-db": "/vault/secrets/db.d"}, "setup latchkey-vault",
			"setup:/vault/secrets setup:/vault/secrets/db.d app:/vault/secrets app:/vault/secrets/db.d"},
		{pairs{"agent-inject-containers": "app", "latchkey/mount": "/copy"}, last, "setup:/vault/secrets app:/vault/secrets app:/copy(ro)"},
	} {
		o := agentScene(severalContainers, c.keys).admit(t)
		equal(t, "init containers", o.initNames(), c.inits)
		equal(t, "mounts", o.appMounts(), c.mounts)
		equal(t, "warnings", o.Warnings, nil)
		equal(t, "status", []string{o.Rule, o.pod.Annotations[agentStatus]}, []string{"vault-agent", "injected"})
		source, _ := o.at("setup", "/vault/secrets")
		written, readOnly := o.at("latchkey-vault", "/var/run/latchkey/agent/vault-secrets")
		equal(t, "the volume", []any{source.EmptyDir.Medium, written, readOnly}, []any{corev1.StorageMediumMemory, source, false})
	}
	o := agentScene(severalContainers, pairs{"agent-pre-populate": "false"}).admit(t)
	equal(t, "mounts without pre-populate", o.appMounts(), "app:/vault/secrets other:/vault/secrets")

	// Charts mount the injector's volume by name, without declaring it.
	agentScene(`spec: {containers: [{name: app, volumeMounts: [{name: vault-secrets, mountPath: /etc/db, subPath: db}]}]}`, nil).admit(t)
	agentScene(`spec: {containers: [{name: app, volumeMounts: [{name: x, mountPath: /vault/secrets/}]}]}`, nil).deny(t, "where the secrets go")
	agentScene(`spec: {volumes: [{name: vault-secrets, emptyDir: {}}]}`, nil).deny(t, "medium: Memory")
	mentions(t, agentScene(`spec: {containers: [{name: app, volumeMounts: [{name: x, mountPath: /vault/secrets/db}]}]}`, nil).admit(t).Warnings, "hides /vault/secrets/db")
	mentions(t, agentScene("", pairs{"latchkey/containers": "app"}).admit(t).Warnings, "use vault.hashicorp.com/agent-inject-containers")
	mentions(t, agentScene("", pairs{"agent-inject-containers": "ap"}).admit(t).Warnings, `did you mean "app"`)
}

func TestAVaultAgentSidecarIsOrdinaryOnlyIfThePodNeverEnds(t *testing.T) {
	for policy, want := range map[string]string{"Always": "setup latchkey-vault", "Never": "setup latchkey-vault latchkey-vault-refresh"} {
		s := agentScene(`spec: {restartPolicy: `+policy+`, initContainers: [{name: setup}]}`, nil)
		equal(t, policy, s.admit(t).initNames(), want)
	}
}

func TestAVaultAgentSidecarIsNativeIfItKeepsACredentialAlive(t *testing.T) {
	for key, value := range (pairs{"agent-inject-secret-db": "database/creds/web", "agent-inject-token": "true", "agent-cache-enable": "true"}) {
		equal(t, key, agentScene("", pairs{key: value}).admit(t).initNames(), "latchkey-vault latchkey-vault-refresh")
	}
}

func TestWhoOwnsVaultAgentsFiles(t *testing.T) {
	const asUser = `spec: {shareProcessNamespace: true, containers: [{name: app, securityContext: {runAsUser: 7}}]}`
	for want, s := range map[string]scene{
		"[100,1000]":  agentScene(asUser, nil),
		"[1,2]":       agentScene(asUser, pairs{"agent-run-as-user": "1", "agent-run-as-group": "2"}),
		"[7,3]":       agentScene(asUser, pairs{"agent-run-as-same-user": "true", "agent-run-as-group": "3"}),
		"[7,1000]":    agentScene(asUser, pairs{"agent-inject-command-db": "pkill -HUP app"}),
		"[8,9]":       agentScene(asUser, pairs{"agent-run-as-user": "1", "latchkey/run-as": "8:9"}),
		"[5,1000]":    agentScene(asUser, nil).withVault(`{parameters: {VAULT_ADDR: "https://v"}, securityContext: {runAsUser: 5}}`),
		"[7,null]":    agentScene(asUser, pairs{"openshift.io/scc": "restricted-v2"}),
		"[null,null]": agentScene("", pairs{"agent-set-security-context": "false", "agent-run-as-user": "1"}),
	} {
		o := s.admit(t)
		equal(t, fmt.Sprint(s.annotations), o.owner(), want)
		equal(t, "warnings", o.Warnings, nil)
	}
	agentScene("", pairs{"agent-run-as-same-user": "true"}).deny(t, "states no runAsUser")
}

func TestAKillCommandBecomesASignal(t *testing.T) {
	keys := pairs{"agent-inject-command-db": "kill -HUP $(pidof nginx)", "agent-run-as-user": "101"}
	o := agentScene("", keys).admit(t)
	equal(t, "action", o.env("latchkey-vault-refresh")["LATCHKEY_ON_CHANGE"], `{"signal":"HUP","process":"nginx"}`)
	equal(t, "shared", o.pod.Spec.ShareProcessNamespace, new(true))
	mentions(t, o.Warnings, "no longer process 1")

	agentScene("", pairs{"agent-inject-command-db": "pkill -HUP nginx"}).deny(t, "agent-inject-command-db: the sidecar can signal")
	equal(t, "shared", agentScene("", pairs{"agent-share-process-namespace": "true"}).admit(t).pod.Spec.ShareProcessNamespace, new(true))
	agentScene("spec: {shareProcessNamespace: false}", pairs{"agent-share-process-namespace": "true"}).deny(t, "remove one of the two")
}

func TestExistingRolesSeeTheTokenThatVaultAgentSent(t *testing.T) {
	entry := `{parameters: {VAULT_ADDR: "https://v"}, token: {audience: vault}}`
	equal(t, "audience", agentScene("", nil).withVault(entry).admit(t).loginToken().Audience, "")

	projecting := func(mounts string) string {
		return `spec: {volumes: [{name: jwt, projected: {sources: [{serviceAccountToken: {audience: corp, path: token}}]}}], containers: [{name: app, volumeMounts: [` + mounts + `]}]}`
	}
	for _, s := range []scene{
		agentScene(projecting(""), pairs{"agent-service-account-token-volume-name": "jwt"}),
		agentScene(projecting("{name: jwt, mountPath: /var/run/secrets/kubernetes.io/serviceaccount}"), nil),
		agentScene(projecting("{name: jwt, mountPath: /jwt}"), pairs{"agent-service-account-token-volume-name": "jwt", "auth-type": "jwt", "auth-config-path": "/jwt/token"}),
	} {
		equal(t, "audience", s.admit(t).loginToken().Audience, "corp")
	}
	agentScene("", pairs{"auth-type": "jwt", "auth-config-path": "/run/secrets/kubernetes.io/serviceaccount/token"}).admit(t)
	agentScene("", pairs{"agent-service-account-token-volume-name": "jwt"}).deny(t, "no projected volume")
	agentScene("", pairs{"auth-config-token-path": "/vault/custom/token"}).deny(t, "auth-config-token-path: Latchkey logs in only")
}

func TestTheRegistryBindsVaultAgentPods(t *testing.T) {
	keys := pairs{
		"service": "https://mine", "auth-path": "auth/k8s", "tls-server-name": "n",
		"tls-secret": "tls", "ca-cert": "/vault/tls/ca.pem", "client-cert": "/vault/tls/c.pem", "client-key": "/vault/tls/k.pem",
	}
	o := agentScene("", keys).admit(t)
	env := o.env("latchkey-vault")
	equal(t, "parameters", []string{env["VAULT_ADDR"], env["VAULT_ROLE"], env["VAULT_CACERT"]}, []string{"https://mine", "web", "/vault/tls/ca.pem"})
	ca, _ := o.at("latchkey-vault-refresh", "/vault/tls")
	client, _ := o.at("latchkey-vault", env["LATCHKEY_CLIENT_CERT_DIR"])
	equal(t, "TLS", []any{ca.Secret.SecretName, client.Projected.Sources[1].Secret.Items}, []any{"tls", []corev1.KeyToPath{{Key: "k.pem", Path: "tls.key"}}})

	const locked = `{parameters: {VAULT_ADDR: "https://v", VAULT_AUTH_PATH: k8s, SECRETS: secret/default}, required: [SECRETS], locked: [VAULT_ADDR, VAULT_AUTH_PATH]}`
	o = agentScene("", keys).withVault(locked).admit(t)
	env = o.env("latchkey-vault")
	equal(t, "parameters", []string{env["VAULT_ADDR"], env["VAULT_TLS_SERVER_NAME"], env["LATCHKEY_CLIENT_CERT_DIR"], env["SECRETS"]}, []string{"https://v", "", "", ""})
	mentions(t, o.Warnings, "/service: this is ignored, since the registry locks VAULT_ADDR", "/tls-server-name: ", "/client-cert: ")
	equal(t, "warnings", agentScene("", pairs{"service": "https://v/"}).withVault(locked).admit(t).Warnings, nil)

	agentScene("", pairs{"auth-path": "auth/other"}).withVault(locked).deny(t, "/auth-path: parameter VAULT_AUTH_PATH", "locked")
	agentScene("", nil).withVault(`{parameters: {VAULT_ADDR: "https://v", SECRETS: a/b}, locked: [SECRETS]}`).deny(t, "the registry locks SECRETS")
	agentScene("", nil).withVault(`{parameters: {VAULT_ADDR: "https://v", FILE_MODE: "0440"}, locked: [FILE_MODE]}`).deny(t, "agent-inject-perms-NAME")
	agentScene("", nil).withVault("example.com/vault:1").deny(t, "another image")
	agentScene("", pairs{"proxy-address": "http://proxy"}).deny(t, "HTTPS_PROXY")
	s := agentScene("", nil)
	s.registry = "secret-init-containers: {alpha: example.com/alpha:1}"
	s.deny(t, "the registry has no type vault")
}

func TestLatchkeysAnnotationsWorkBesideVaultAgents(t *testing.T) {
	o := agentScene(severalContainers, pairs{"latchkey/env": "setup:DB=db", "agent-pre-populate-only": "true"}).admit(t)
	equal(t, "order", o.initNames(), "latchkey-vault latchkey-env-check setup")
	agentScene("", pairs{"latchkey/env": "DB=bd"}).withVault(`{parameters: {VAULT_ADDR: "https://v"}, locked: [VAULT_ADDR]}`).deny(t, `did you mean "db"`)

	t.Log("one request for the type vault, and so one sidecar")
	o = agentScene("", pairs{"latchkey/secrets": "{alpha: {}, vault: {refresh: 1m, parameters: {SECRETS: secret/more, VAULT_ROLE: web}}}"}).admit(t)
	equal(t, "order", o.initNames(), "latchkey-alpha latchkey-vault")
	equal(t, "mounts", o.appMounts(), "app:/vault/secrets app:"+secretsDir+"(ro)")
	env := o.env("latchkey-vault-refresh")
	equal(t, "parameters", []string{env["SECRETS"], env["LATCHKEY_REFRESH"]}, []string{"secret/more", "1m0s"})
	kit.Mentions(t, env["AGENT_FILES"], "secret/db")
	agentScene("", pairs{"latchkey/secrets": "vault: {parameters: {VAULT_ROLE: other}}"}).deny(t, "/role: annotation latchkey/secrets gives the type vault another VAULT_ROLE")

	t.Log("what the pod had from its namespace or from FIAAS stays")
	s := agentScene("", nil)
	s.namespace = wants("alpha")
	equal(t, "types", s.admit(t).Types, []string{"alpha", "vault"})
	s.namespace = pairs{"latchkey/inject": "enabled"}
	mentions(t, s.admit(t).Warnings, "does not mount the Secret named as the app")
	o = agentScene(`spec: {initContainers: [{name: fiaas-secrets-init-container}], volumes: [{name: web-secret, secret: {secretName: web}}],
		containers: [{name: app, volumeMounts: [{name: web-secret, mountPath: `+secretsDir+`}]}]}`, nil).admit(t)
	native, _ := o.at("app", secretsDir)
	equal(t, "beside FIAAS", []string{o.initNames(), native.Secret.SecretName}, []string{"fiaas-secrets-init-container latchkey-vault", "web"})
}

// servedByAgent is a pod as the Vault Agent injector leaves it.
const servedByAgent = `spec:
  initContainers: [{name: vault-agent-init, volumeMounts: [{name: vault-secrets, mountPath: /vault/secrets}]}]
  containers:
  - {name: app, volumeMounts: [{name: vault-secrets, mountPath: /vault/secrets}]}
  - {name: vault-agent, volumeMounts: [{name: vault-secrets, mountPath: /vault/secrets}]}
  volumes: [{name: vault-secrets, emptyDir: {medium: Memory}}]`

func TestNoPodIsServedByBothInjectors(t *testing.T) {
	off, inDisabled := agentScene("", nil), agentScene("", nil)
	off.request.VaultAgent, inDisabled.namespace = false, pairs{"latchkey/inject": "disabled"}
	for reason, s := range map[string]scene{
		"--vault-agent is off":                   off,
		"leaves it to the Vault Agent injector":  inDisabled,
		"the Vault Agent injector has served it": agentScene(servedByAgent, pairs{"agent-inject-status": "injected"}),
		"the pod has latchkey/inject: disabled":  agentScene("", pairs{"latchkey/inject": "disabled"}),
		"neither the pod nor its namespace":      agentScene("", pairs{"agent-inject": "false"}),
	} {
		o := s.admit(t)
		kit.Mentions(t, o.Reason, reason)
		equal(t, reason, []any{o.Result, len(o.Patch), len(o.Warnings)}, []any{injector.Skipped, 0, 0})
		if s.request.VaultAgent && injector.OptedInByVaultAgent(s.annotations, s.namespace) {
			t.Errorf("%s, but it counts as opted in", reason)
		}
	}
	agentScene("", pairs{"agent-inject-status": "injected"}).deny(t, "has no Vault Agent container")
	agentScene(servedByAgent, pairs{"agent-inject-status": "update"}).deny(t, "already has Vault Agent's containers")
	equal(t, "its own spec", agentScene(servedByAgent, pairs{"agent-inject-status": "injected", "latchkey/secrets": "alpha"}).admit(t).Types, []string{"alpha"})

	t.Log("annotations that were copied from a served pod")
	s := agentScene("", nil)
	o := s.admit(t)
	s.annotations = o.pod.Annotations
	equal(t, "containers", s.admit(t).initNames(), o.initNames())

	t.Log("a later webhook's container, and a change of a template")
	later := s.admitJSON(t, o.edited(`[{op: add, path: /spec/containers/-, value: {name: proxy}}]`))
	equal(t, "operations", len(later.Patch), 0)
	plan, _ := s.decide(t, o.edited(`[{op: add, path: /metadata/annotations/vault.hashicorp.com~1agent-inject-secret-new, value: secret/new}]`))
	mentions(t, plan.Problems, "start again from the manifest")
}

func TestAnAuditLooksPastVaultAgentsContainers(t *testing.T) {
	s := agentScene(servedByAgent, pairs{"agent-inject-status": "injected", "agent-json-patch": "[]", "log-level": "info"})
	request := s.surroundings()
	pod, _, err := injector.PodOf(s.json())
	kit.Check(t, err)
	request.Pod = pod.BeforeVaultAgent()
	plan := injector.Decide(request)
	equal(t, "codes", plan.Diagnostics[0].Code, injector.CodeVaultAgent)
	equal(t, "findings", []any{len(plan.Problems), plan.NoEffect}, []any{1, []string{"vault.hashicorp.com/log-level"}})

	request.Pod = pod
	equal(t, "the pod itself", injector.Decide(request).Result, injector.Skipped)
}
