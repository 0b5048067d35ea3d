package injector_test

import (
	"encoding/json"
	"io/fs"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/injector"
	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/test/kit"
)

const (
	fromVault      = "vault: {parameters: {SECRETS: db=secret/db}}"
	refreshedVault = "vault: {refresh: 1m, parameters: {SECRETS: db=secret/db}}"
	withCommand    = "spec: {containers: [{name: app, command: [serve]}]}"
	launcher       = "/latchkey/bin/latchkey-exec"
)

// with returns a spec's annotation and others, given as names under latchkey/ and their values.
func with(spec string, others ...string) pairs {
	annotations := wants(spec)
	for i := 0; i < len(others); i += 2 {
		annotations["latchkey/"+others[i]] = others[i+1]
	}
	return annotations
}

// delivery returns what the carriers are to do, and their names.
func (o outcome) delivery() (d contract.Delivery, carriers string) {
	for _, c := range o.all() {
		if text, found := o.env(c.Name)[contract.EnvDelivery]; found && c.Name != "latchkey-env-check" {
			kit.Must(0, json.Unmarshal([]byte(text), &d))
			carriers += " " + c.Name
		}
	}
	return d, strings.TrimSpace(carriers)
}

func (o outcome) names() (names []string) {
	for _, c := range o.pod.Spec.Containers {
		names = append(names, c.Name)
	}
	return names
}

func TestTheLauncherSetsVariablesWhereTheCommandIsKnown(t *testing.T) {
	for name, c := range map[string]struct {
		annotations pairs
		format      injector.EnvFormat
		order       string
	}{
		"by default":      {with(fromVault, "env", "A=db/a"), "", "latchkey-vault"},
		"by the kubelet":  {with(fromVault, "env", "A=db/a", "env-by", "kubelet"), "", "latchkey-vault latchkey-env-check"},
		"asked for":       {with(fromVault, "env", "A=db/a", "env-by", "exec"), "", "latchkey-vault"},
		"an old cluster":  {with(fromVault, "env", "A=db/a"), injector.EnvNone, "latchkey-vault"},
		"every file":      {with(fromVault, "env", "DB_*=db/*"), "", "latchkey-vault"},
		"an optional one": {with(fromVault, "env", "A=absent?"), "", "latchkey-vault"},
		"a third party":   {with("alpha", "env", "*=*"), "", "latchkey-alpha latchkey-deliver"},
	} {
		o := scene{annotations: c.annotations, pod: withCommand, request: injector.Request{EnvFormat: c.format}}.admit(t)
		want := []string{launcher, "--", "serve"}
		if name == "by the kubelet" {
			want = want[2:]
		}
		equal(t, name, []any{o.initNames(), o.container("app").Command, o.Readers[0].Launcher}, []any{c.order, want, len(want) > 1})
	}
}

func TestTheLauncherExpandsWhatRefersToItsVariables(t *testing.T) {
	o := scene{annotations: with(fromVault, "env", "PW=db/pw", "env-by", "exec", "command", `["/entry $$", "x"]`), pod: `
spec:
  containers:
  - name: app
    args: [--url=$(URL), $$(PW)]
    env: [{name: HOST, value: h}, {name: AUTH, value: "u:$(PW)"}, {name: URL, value: $(AUTH)@$(HOST)}, {name: TEXT, value: $$(PW) $(HOST)}]
    readinessProbe: {exec: {command: [check, $(PW)]}}
    livenessProbe: {httpGet: {port: 80}}
    lifecycle: {preStop: {exec: {command: [sh, -c, "stop $(PW)"]}}}`}.admit(t)
	app := o.container("app")
	equal(t, "command", app.Command, []string{launcher, "--expand-args", "--", "/entry $$$$", "x"})
	equal(t, "args", app.Args, []string{"--url=$$(URL)", "$$$$(PW)"})
	equal(t, "env", o.env("app"), pairs{"HOST": "h", "LATCHKEY_EXPAND_1_AUTH": "u:$$(PW)", "LATCHKEY_EXPAND_2_URL": "$$(AUTH)@$$(HOST)", "TEXT": "$$(PW) $(HOST)"})
	equal(t, "probe", app.ReadinessProbe.Exec.Command, []string{launcher, "--", "check", ""})
	equal(t, "hook", app.Lifecycle.PreStop.Exec.Command, []string{launcher, "--", "sh", "-c", "stop $(PW)"})
	equal(t, "an HTTP probe", app.LivenessProbe.Exec, nil)
}

func TestTheLauncherNeedsACommand(t *testing.T) {
	const two = "spec: {initContainers: [{name: migrate}], containers: [{name: app}, {name: linkerd-proxy}]}"
	scene{annotations: with("alpha", "env", "*=*")}.deny(t, `container "app"`, "no `command`", "crane config")
	scene{annotations: with("alpha", "env", "*=*", "containers", "*", "command", "[a]"), pod: two}.deny(t, `{"migrate": ["/its/entrypoint"]}`)
	scene{annotations: with("alpha", "env", "migrate:*=*", "command", "[a]"), pod: two}.deny(t, `container "migrate"`)
	o := scene{annotations: with("alpha", "env", "*=*", "containers", "*", "command", "{app: [a], migrate: [m]}"), pod: two}.admit(t)
	equal(t, "commands", [][]string{o.container("app").Command, o.container("migrate").Command, o.container("linkerd-proxy").Command}, [][]string{{launcher, "--", "a"}, {launcher, "--", "m"}, nil})
	mentions(t, o.Warnings, `container "linkerd-proxy": this gets no variables`)
}

func TestAContainerThatALaterWebhookAddsGetsItsVariables(t *testing.T) {
	s := scene{annotations: with(refreshedVault, "env", "*=db/*", "containers", "*"), pod: withCommand}
	o := s.admitJSON(t, s.admit(t).edited(`[{op: add, path: /spec/containers/0, value: {name: newcomer, command: [new]}}, {op: add, path: /spec/initContainers/-, value: {name: iptables}}]`))
	mentions(t, o.Warnings, `container "iptables": this gets no variables`)
	d, carriers := o.delivery()
	equal(t, "delivery", []string{carriers, d.Variables[0].Container, d.Variables[1].Container}, []string{"latchkey-vault latchkey-vault-refresh", "newcomer", "app"})
	equal(t, "both carriers", o.env("latchkey-vault")[contract.EnvDelivery], o.env("latchkey-vault-refresh")[contract.EnvDelivery])
}

func TestCopiesFollowARefresh(t *testing.T) {
	const registry = defaultRegistry + "  apart: {use: vault, securityContext: {runAsUser: 5}}\n"
	for spec, want := range (pairs{
		refreshedVault:         "latchkey-vault latchkey-vault-refresh",
		"fresh: {refresh: 1m}": "latchkey-deliver latchkey-deliver-refresh",
		refreshedVault + "\ntemplate: {parameters: {TEMPLATES: t}}":                                       "latchkey-template latchkey-vault-refresh latchkey-template-refresh",
		strings.Replace(refreshedVault, "vault", "apart", 1) + "\ntemplate: {parameters: {TEMPLATES: t}}": "latchkey-template latchkey-deliver-refresh",
	}) {
		_, carriers := scene{annotations: with(spec, "env", "*=db/*"), pod: withCommand, registry: registry}.admit(t).delivery()
		equal(t, spec, carriers, want)
	}
}

const chart = `
spec:
  volumes:
  - {name: tls, secret: {secretName: tls, defaultMode: 0400, items: [{key: key, path: a/key}, {key: crt, path: crt, mode: 0444}]}}
  - {name: real, secret: {secretName: real}}
  containers:
  - name: app
    command: [serve]
    envFrom: [{prefix: A_, secretRef: {name: auth}}, {prefix: B_, secretRef: {name: real}}]
    env: [{name: A_OWN, value: x}, {name: PW, valueFrom: {secretKeyRef: {name: auth, key: pw}}}]
    volumeMounts: [{name: tls, mountPath: /tls}, {name: real, mountPath: /tls/more}]
  - name: metrics
    env: [{name: OWN, value: x}, {name: PW, valueFrom: {secretKeyRef: {name: auth, key: pw}}}]
    volumeMounts: [{name: tls, mountPath: /crt, subPath: crt}]`

func TestReferencesToAReplacedSecretAreServed(t *testing.T) {
	o := scene{annotations: with(fromVault, "replace-secret", "auth=db/, tls = db/tls", "run-as", "999:998"), pod: chart}.admit(t)
	d, _ := o.delivery()
	equal(t, "variables", []string{o.sources("app"), o.sources("metrics")}, []string{"A_OWN", "OWN PW<VALUE_0"})
	equal(t, "env file", d.EnvFile.Files, []string{"db/pw"})
	equal(t, "envFrom", o.container("app").EnvFrom[0].SecretRef.Name, "real")
	equal(t, "the launcher's", d.Variables, []contract.Variables{{Container: "app", Except: []string{"A_OWN"}, Entries: []contract.Variable{
		{Name: "A_", File: "db", All: true, EnvFrom: true, By: `envFrom of container "app", from Secret "auth"`},
		{Name: "PW", File: "db/pw", By: `variable PW of container "app", from Secret "auth"`},
	}}})
	equal(t, "volume", d.Volumes, []contract.Volume{{Name: "tls", MountPoints: []string{"more"}, Sources: []contract.VolumeSource{{
		Dir: "db/tls", By: `volume "tls", from Secret "tls"`, Items: []contract.Item{{Key: "key", Path: "a/key", Mode: 0o400}, {Key: "crt", Path: "crt", Mode: 0o444}},
	}}}})
	equal(t, "mounts", []corev1.VolumeMount{o.container("app").VolumeMounts[0], o.container("metrics").VolumeMounts[0]}, []corev1.VolumeMount{
		{Name: "tls", MountPath: "/tls", SubPath: "data", ReadOnly: true}, {Name: "tls", MountPath: "/crt", SubPath: "data/crt", ReadOnly: true},
	})
	owner := o.container("latchkey-vault").SecurityContext
	equal(t, "owner, readers and warnings", []any{*owner.RunAsUser, *owner.RunAsGroup, o.readers(), len(o.Warnings)}, []any{int64(999), int64(998), "app", 0})
}

func TestTheFSGroupReadsAServedKeyOnlyIfItMust(t *testing.T) {
	for security, want := range map[string]fs.FileMode{"{fsGroup: 5}": 0o440, "{fsGroup: 5, runAsUser: 5}": 0o400, "{}": 0o400} {
		o := scene{annotations: with("alpha", "replace-secret", "tls"), pod: chart + "\n  securityContext: " + security}.admit(t)
		d, _ := o.delivery()
		equal(t, security, []any{d.Volumes[0].Sources[0].Items[0].Mode, len(o.Warnings) > 0}, []any{want, security == "{}"})
	}
}

func TestAReferenceThatCannotBeServedIsDenied(t *testing.T) {
	ref := func(key, rest string) string {
		return "containers: [{name: app, env: [{name: A, valueFrom: {secretKeyRef: {name: s, key: " + key + "}}}" + rest + "]}]"
	}
	for pod, want := range (pairs{
		"imagePullSecrets: [{name: s}]":                                `spec.imagePullSecrets: the kubelet reads the Secret "s" itself`,
		"volumes: [{name: v, csi: {nodePublishSecretRef: {name: s}}}]": `volume v: the kubelet reads the Secret "s" itself`,
		ref("pww", ""):  `variable A of container "app", from Secret "s": no provider writes "pww"`,
		ref("../x", ""): "cannot be a key of a Secret",
	}) {
		scene{annotations: with(onePassword, "replace-secret", "s"), pod: "spec: {" + pod + "}"}.deny(t, want)
	}
	scene{annotations: with("{}", "replace-secret", "s")}.deny(t, "this needs a provider")
	scene{annotations: with("alpha", "replace-secret", "s", "after", "app"), pod: "spec: {" + strings.Replace(ref("a", ""), "containers", "containers: [{name: c}], initContainers", 1) + "}"}.deny(t, `"app" starts before`)
}

func TestAReplacedSecretKeepsKubernetesRules(t *testing.T) {
	const ref = "{name: U, valueFrom: {secretKeyRef: {name: s, key: u}}}"
	replacing := func(container string, others ...string) scene {
		return scene{
			annotations: with(refreshedVault, append(others, "replace-secret", "s=db/")...),
			pod:         "spec: {volumes: [{name: v, secret: {secretName: s}}], containers: [{name: app, command: [a], " + container + "}]}",
		}
	}
	equal(t, "the last of two", replacing("env: ["+ref+", {name: U, value: admin}]").admit(t).container("app").Env, []corev1.EnvVar{{Name: "U", Value: "admin"}})
	replacing("env: ["+ref+"], volumeMounts: [{name: v, mountPath: /u, subPathExpr: $(U)}]", "env-by", "exec").deny(t, "the subPathExpr at /u")
	equal(t, "who sets a variable of a subPathExpr", replacing("env: ["+ref+"], volumeMounts: [{name: v, mountPath: /u, subPathExpr: $(U)}]").admit(t).sources("app"), "U<VALUE_0")
	replacing("volumeMounts: ["+strings.Repeat("{name: v, mountPath: /u},", 600)+"]").deny(t, "512 volumes and mounts")

	d, _ := replacing("env: [{name: OWN}], volumeMounts: [{name: v, mountPath: /var/run/secrets}]", "mount", "/var/run/secrets/more", "env", "*=db/*").admit(t).delivery()
	equal(t, "mount points, and what wins over *", [][]string{d.Volumes[0].MountPoints, d.Variables[0].Except}, [][]string{{"fiaas", "more"}, {"OWN"}})
}

func TestFurtherMounts(t *testing.T) {
	o := scene{annotations: with(refreshedVault, "mount", "/vault/secrets/,\n/etc/tls = db/tls/")}.admit(t)
	equal(t, "mounts", o.container("app").VolumeMounts[1:], []corev1.VolumeMount{
		{Name: "latchkey-secrets", MountPath: "/vault/secrets", ReadOnly: true}, {Name: "latchkey-secrets", MountPath: "/etc/tls", SubPath: "db/tls", ReadOnly: true},
	})
	d, carriers := o.delivery()
	equal(t, "checked", []any{d.Required[0].Name, carriers, len(o.Warnings)}, []any{"db/tls", "latchkey-vault", 0})
	mentions(t, scene{annotations: with(onChange("on-change: none"), "mount", "/etc/pw=db/pw")}.admit(t).Warnings, "if /etc/pw is a file")
	mentions(t, scene{annotations: with("alpha", "mount", "/run/secrets=db/")}.admit(t).Warnings, "overlap if the image links /var/run to /run")
	scene{annotations: with("alpha", "mount", "/a, /a/b=b")}.deny(t, "/a and /a/b overlap")
	scene{annotations: with(onePassword, "mount", "/a=tls/")}.deny(t, `no provider writes "tls"`)
}

func TestTheNativeSecretServesWhatKubernetesCan(t *testing.T) {
	o := scene{annotations: with("{}", "env", "DB_*=*, FLAG=flag?", "mount", "/etc/app")}.admit(t)
	app := o.container("app")
	equal(t, "app", []any{app.EnvFrom[0].Prefix, *app.Env[0].ValueFrom.SecretKeyRef.Optional, app.VolumeMounts[1].MountPath, len(app.Command)}, []any{"DB_", true, "/etc/app", 0})
	scene{annotations: with("{}", "env", "*=db/*", "mount", "/a=a")}.deny(t, "must name a key of the native Secret", "a part of the secrets needs a provider")
}

func TestASidecarIsAnOrdinaryContainerWhereThatIsSafe(t *testing.T) {
	const leased = "vault: {parameters: {SECRETS: db=database/creds/web}}"
	for _, c := range []struct{ spec, pod, order, containers string }{
		{refreshedVault, "", "latchkey-vault", "app latchkey-vault-refresh"},
		{refreshedVault + "\ntemplate: {refresh: 1m, parameters: {TEMPLATES: t}}", "", "latchkey-vault latchkey-template", "app latchkey-vault-refresh latchkey-template-refresh"},
		{refreshedVault, "spec: {restartPolicy: Never}", "latchkey-vault latchkey-vault-refresh", "app"},
		{refreshedVault, "spec: {initContainers: [{name: migrate}]}", "latchkey-vault latchkey-vault-refresh migrate", "app"},
		{fromVault, "spec: {containers: [{name: app, restartPolicy: Never}]}", "latchkey-vault latchkey-vault-refresh", "app"},
		{fromVault, "spec: {containers: [{name: app, lifecycle: {postStart: {sleep: {seconds: 9}}}}]}", "latchkey-vault latchkey-vault-refresh", "app"},
		{fromVault, "spec: {terminationGracePeriodSeconds: 3600}", "latchkey-vault latchkey-vault-refresh", "app"},
		{"{fresh: {refresh: 1m}, sized: }", "", "latchkey-fresh latchkey-fresh-refresh latchkey-sized", "app"},
		{"fresh: {refresh: 1m}", "", "latchkey-fresh latchkey-fresh-refresh", "app"},
		{leased, "", "latchkey-vault latchkey-vault-refresh", "app"},
		{leased + "\ntemplate: {parameters: {TEMPLATES: t}}", "", "latchkey-vault latchkey-vault-refresh latchkey-template latchkey-template-refresh", "app"},
	} {
		o := scene{annotations: with(c.spec, "containers", "*"), pod: c.pod}.admit(t)
		equal(t, c.spec+c.pod, []string{o.initNames(), strings.Join(o.names(), " ")}, []string{c.order, c.containers})
	}
}

func TestAnEntrysLabelsAndClientCertificate(t *testing.T) {
	s := scene{annotations: wants("own"), registry: "secret-init-containers: {own: {image: x, client-certificate: client, labels: {example.com/of: $(K8S_DEPLOYMENT)}}}"}
	o := s.admit(t)
	source, _ := o.at("latchkey-own", o.env("latchkey-own")[contract.EnvClientCertDir])
	equal(t, "label and Secret", []string{o.pod.Labels["example.com/of"], source.Secret.SecretName}, []string{"web", "client"})
	s.pod = "metadata: {labels: {example.com/of: other}}"
	s.deny(t, "whose selector uses it")
}

func TestBadDeliveryAnnotationsAreDenied(t *testing.T) {
	for _, c := range [][3]string{
		{"env-by", "file", "write exec or kubelet"},
		{"command", "/entrypoint.sh serve", "must be a list"},
		{"command", "[]", "must be a list"},
		{"command", "{ap: [a]}", `did you mean "app"?`},
		{"mount", "etc/tls", "absolute path"},
		{"mount", "/a /b", "put commas"},
		{"mount", "/a=../b", "inside the secrets directory"},
		{"replace-secret", "A_B", "a Secret's name"},
		{"replace-secret", "a=x/, a=y/", "two directories"},
		{"run-as", "postgres", "in numbers"},
		{"run-as", "1:2:3", "in numbers"},
		{"run-as", "0", "runAsNonRoot"},
	} {
		scene{annotations: with("alpha", c[0], c[1]), pod: "spec: {securityContext: {runAsNonRoot: true}}"}.deny(t, "annotation latchkey/"+c[0], c[2])
	}
}

func FuzzDeliveryAnnotations(f *testing.F) {
	f.Add("auth=db/, tls", "/a=b/", `{metrics: ["$(X)"]}`, "1:2", "*=*")
	f.Add("tls=$", "/tls", "[a]", "", "metrics:A=a?")
	f.Fuzz(func(t *testing.T, replace, mount, command, runAs, env string) {
		s := scene{pod: chart, annotations: with("alpha", "replace-secret", replace, "mount", mount, "command", command, "run-as", runAs, "env", env)}
		if plan, _ := s.decide(t, s.json()); plan.Result != injector.Denied {
			s.admit(t) // the patch applies, and a second pass is empty
		}
	})
}
