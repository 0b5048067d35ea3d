package injector_test

import (
	"testing"

	"github.com/latchkey-k8s/latchkey/injector"
)

const crowded = `
metadata: {labels: {app: first}}
spec:
  initContainers: [{name: proxy, image: x, restartPolicy: Always}, {name: migrate, image: x}]
  containers: [{name: first, image: x}, {name: second, image: x}]`

func TestWhoSeesTheSecrets(t *testing.T) {
	for _, c := range []struct{ key, value, order, readers string }{
		{"other", "", "latchkey-alpha proxy migrate", "first"},
		{"latchkey/app", "second", "latchkey-alpha proxy migrate", "second"},
		{"kubectl.kubernetes.io/default-container", "second", "latchkey-alpha proxy migrate", "second"},
		{"kubectl.kubernetes.io/default-container", "gone", "latchkey-alpha proxy migrate", "first"},
		{"latchkey/containers", " second ,migrate\n", "latchkey-alpha proxy migrate", "migrate second"},
		{"latchkey/containers", `["first", "second"]`, "latchkey-alpha proxy migrate", "first second"},
		{"latchkey/containers", "*", "latchkey-alpha proxy migrate", "proxy migrate first second"},
		{"latchkey/after", "proxy", "proxy latchkey-alpha migrate", "first"},
		{"latchkey/after", "migrate", "proxy migrate latchkey-alpha", "first"},
	} {
		o := scene{pod: crowded, annotations: pairs{c.key: c.value}, namespace: wants("alpha")}.admit(t)
		equal(t, c.key+": "+c.value, []string{o.initNames(), o.readers()}, []string{c.order, c.readers})
		equal(t, "warnings", o.Warnings, nil)
	}
	o := scene{pod: crowded, annotations: pairs{"latchkey/after": "absent"}, namespace: wants("alpha")}.admit(t)
	equal(t, "order", o.initNames(), "latchkey-alpha proxy migrate")
	mentions(t, o.Warnings, `no init container "absent"`)
	scene{pod: crowded, annotations: pairs{"latchkey/after": "migrate", "latchkey/containers": "migrate"}, namespace: wants("alpha")}.
		deny(t, `init container "migrate" starts before the secrets are fetched`)
}

func TestAnotherMountAtTheSecretsPathIsDenied(t *testing.T) {
	withMount := func(path string) string {
		return "spec: {volumes: [{name: mine, emptyDir: {}}], containers: [{name: app, volumeMounts: [{name: mine, mountPath: " + path + "}]}]}"
	}
	for _, annotations := range []pairs{wants("alpha"), {"latchkey/inject": "enabled"}} {
		for _, path := range []string{secretsDir, "/var/run/secrets/fiaas", "/var/run//secrets/fiaas/.", "var/run/secrets/fiaas", secretsDir + "key"} {
			scene{annotations: annotations, pod: withMount(path)}.deny(t, `container "app": volume "mine" is mounted at `+path)
		}
		for _, path := range []string{"/var/run/secrets", "/var/run/secrets/fiaas2"} {
			equal(t, path, scene{annotations: annotations, pod: withMount(path)}.admit(t).readers(), "app")
		}
	}
}

func TestWhatALaterWebhookAddsStays(t *testing.T) {
	s := scene{annotations: pairs{"latchkey/secrets": "{alpha: , fresh: {refresh: 1m}}", "latchkey/containers": "*", "latchkey/after": "proxy"}}
	s.registry = defaultRegistry + "sidecars: native"
	o := s.admitJSON(t, s.admit(t).edited(`
- {op: add, path: /spec/initContainers/0/env/-, value: {name: THEIRS, value: x}}
- {op: add, path: /spec/initContainers/0/fromTheFuture, value: 1}
- {op: add, path: /spec/initContainers/1, value: {name: iptables, image: x}}
- {op: add, path: /spec/initContainers/-, value: {name: proxy, image: x, restartPolicy: Always}}
- {op: add, path: /spec/initContainers/-, value: {name: last, image: x}}
- {op: add, path: /spec/containers/0, value: {name: newcomer, image: x}}`))
	equal(t, "order", o.initNames(), "iptables proxy latchkey-alpha latchkey-fresh latchkey-fresh-refresh last")
	equal(t, "readers", o.readers(), "iptables proxy last newcomer app")
	equal(t, "their variable", o.env("latchkey-alpha")["THEIRS"], "x")
	mentions(t, []string{string(o.json)}, `"fromTheFuture":1`)
}

func TestAContainerPutFirstDoesNotBecomeTheMainOne(t *testing.T) {
	for _, s := range []scene{{annotations: wants("alpha")}, {annotations: pairs{"latchkey/inject": "enabled"}}} {
		o := s.admitJSON(t, s.admit(t).edited(`[{op: add, path: /spec/containers/0, value: {name: proxy, image: x}}]`))
		equal(t, "readers", o.readers(), "app")
	}
}

func TestAPodThatHoldsOurContainers(t *testing.T) {
	injected := scene{annotations: wants("beta")}.admit(t)
	withoutSpec := injected.edited(`[{op: remove, path: /metadata/annotations/latchkey~1secrets}]`)
	for _, namespace := range []pairs{wants("alpha"), {"latchkey/inject": "enabled"}} {
		o := scene{namespace: namespace}.admitJSON(t, withoutSpec)
		equal(t, "keeps them", []string{string(o.Result), o.initNames(), o.readers()}, []string{"kept", "latchkey-beta", "app"})
	}

	o := scene{}.admitJSON(t, injected.edited(`[{op: add, path: /metadata/annotations/latchkey~1secrets, value: "alpha, beta, sized"}]`))
	equal(t, "gains what its own spec names", o.initNames(), "latchkey-alpha latchkey-beta latchkey-sized")

	o = scene{registry: "secret-init-containers: {beta: newer}"}.admitJSON(t, injected.json)
	equal(t, "operations after a change of image", len(o.Patch), 0)
}

func TestNativeSecret(t *testing.T) {
	s := scene{annotations: pairs{"latchkey/secrets": "secrets_in_environment: true", "latchkey/containers": "first, migrate"}, pod: crowded}
	o := s.admit(t)
	equal(t, "readers", o.readers(), "migrate first")
	source, _ := o.at("first", secretsDir)
	equal(t, "Secret", []any{source.Secret.SecretName, *source.Secret.Optional}, []any{"first", true})
	equal(t, "envFrom", []string{o.container("first").EnvFrom[0].SecretRef.Name, o.container("migrate").EnvFrom[0].SecretRef.Name}, []string{"first", "first"})

	s.registry = withDefault
	s.request.AppSpec = &injector.File{Name: "paas.yml"}
	o = s.admitJSON(t, o.json)
	source, _ = o.at("first", secretsDir)
	equal(t, "after a default is registered", []any{o.Result, source.EmptyDir != nil, len(o.container("first").EnvFrom)}, []any{injector.Injected, true, 0})
	mentions(t, o.Warnings, "secrets_in_environment is ignored")
}

func TestAVolumeOfTheAppsOwnWithFIAASsNameIsLeftAlone(t *testing.T) {
	const pod = "spec: {volumes: [{name: web-secret, secret: {secretName: web}}], containers: [{name: app, volumeMounts: [{name: web-secret, mountPath: /etc/web}]}]}"
	for _, annotations := range []pairs{wants("alpha"), {"latchkey/inject": "enabled"}} {
		o := scene{pod: pod, annotations: annotations}.admit(t)
		own, _ := o.at("app", "/etc/web")
		equal(t, "its own", []any{own.Secret.SecretName, own.Secret.Optional == nil, o.readers()}, []any{"web", true, "app"})
	}
}

func TestHeldContainersOfAnotherSpecAreCalledOut(t *testing.T) {
	injected := scene{annotations: wants("fresh: {parameters: {A: a}}")}.admit(t)
	for spec, order := range (pairs{
		"fresh: {parameters: {A: a}, refresh: 1m}": "latchkey-fresh",
		"alpha": "latchkey-fresh latchkey-alpha",
		"fresh": "latchkey-fresh",
	}) {
		o := scene{}.admitJSON(t, injected.edited(`[{op: add, path: /metadata/annotations/latchkey~1secrets, value: "`+spec+`"}]`))
		equal(t, spec, []string{string(o.Result), o.initNames()}, []string{"kept", order})
		mentions(t, o.Warnings, `container "latchkey-fresh": this was made for another spec`)
	}
}

func TestWhatIsRemovedFromTheSpecIsCalledOut(t *testing.T) {
	for _, c := range [][2]string{
		{"fresh: {refresh: 1m}", "fresh"},
		{"vault: {parameters: {SECRETS: a/b, VAULT_ROLE: r}}", "vault: {parameters: {SECRETS: a/b}}"},
		{"alpha: {parameters: {A: a, B: b}}", "alpha: {parameters: {A: a}}"},
	} {
		o := scene{}.admitJSON(t, scene{annotations: wants(c[0])}.admit(t).edited(`[{op: add, path: /metadata/annotations/latchkey~1secrets, value: "`+c[1]+`"}]`))
		equal(t, c[1], o.Result, injector.Kept)
		mentions(t, o.Warnings, "this was made for another spec")
	}
}

func TestAnInitContainerAheadOfTheProxyIsCalledOut(t *testing.T) {
	annotations := pairs{"latchkey/secrets": "alpha", "latchkey/containers": "*", "latchkey/after": "proxy", "latchkey/env": "A=a"}
	const tooEarly = `init container "migrate" starts before the secrets are fetched`
	mentions(t, scene{annotations: annotations, pod: "spec: {initContainers: [{name: migrate}, {name: proxy}]}"}.admit(t).Warnings, tooEarly)

	s := scene{annotations: annotations, pod: "spec: {initContainers: [{name: migrate}]}"}
	plan, _ := s.decide(t, s.admit(t).edited(`[{op: add, path: /spec/initContainers/-, value: {name: proxy}}]`))
	mentions(t, plan.Problems, tooEarly)
}

func TestReplacingFIAASsVolume(t *testing.T) {
	const pod = fromFIAAS + `
spec:
  volumes: [{name: web-secret, secret: {secretName: web, optional: true}}]
  containers:
  - name: app
    envFrom: [{secretRef: {name: web, optional: true}}]
    volumeMounts: [{name: web-secret, mountPath: /var/run/secrets/fiaas/, readOnly: true}, {name: web-secret, mountPath: /etc/key, subPath: key}]`
	mentions(t, scene{pod: pod, annotations: wants("alpha")}.admit(t).Warnings, "/etc/key no longer shows the Secret web")

	o := scene{pod: pod, annotations: pairs{"latchkey/secrets": "secrets_in_environment: true", "latchkey/app": "shop"}}.admit(t)
	source, _ := o.at("app", secretsDir)
	envFrom := o.container("app").EnvFrom
	equal(t, "under another name", []any{source.Secret.SecretName, len(envFrom), envFrom[0].SecretRef.Name}, []any{"shop", 1, "shop"})
}
