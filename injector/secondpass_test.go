package injector_test

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/latchkey-k8s/latchkey/injector"
	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/test/kit"
)

const withKeyRef = "spec: {restartPolicy: Never, containers: [{name: app, env: [{name: OWN}, {name: PW, valueFrom: {secretKeyRef: {name: s, key: pw}}}]}]}"

func TestWhatAWebhookWithOlderTypesDropsIsRestored(t *testing.T) {
	s := scene{annotations: with(fromVault, "env", "A=db/a", "replace-secret", "s=db/"), pod: withKeyRef}
	first := s.admit(t)
	equal(t, "variables", first.sources("app"), "A<VALUE_1 OWN PW<VALUE_0")

	var pod corev1.Pod
	kit.Check(t, json.Unmarshal(regexp.MustCompile(`"fileKeyRef":\{.*?\}`).ReplaceAll(first.json, nil), &pod))
	for i := range pod.Spec.InitContainers {
		pod.Spec.InitContainers[i].RestartPolicy = nil
	}
	equal(t, "the pod", s.admitJSON(t, kit.Must(json.Marshal(pod))).pod.Spec, first.pod.Spec)
}

func TestTheEnvFileFollowsALaterChange(t *testing.T) {
	s := scene{annotations: with(fromVault, "env", "A=db/a", "containers", "*")}
	o := s.admitJSON(t, s.admit(t).edited(`
- {op: add, path: /metadata/annotations/latchkey~1env, value: A=db/b}
- {op: add, path: /spec/containers/0, value: {name: newcomer}}`))
	d, _ := o.delivery()
	equal(t, "variables", []string{o.sources("app"), o.sources("newcomer"), d.EnvFile.Files[1]}, []string{"A<VALUE_1", "A<VALUE_1", "db/b"})
	mentions(t, []string{o.sources("latchkey-env-check")}, "LATCHKEY_VALUE_1<VALUE_1")
}

func TestContainersMadeForOtherParametersAreDenied(t *testing.T) {
	injected := scene{annotations: wants(fromVault)}.admit(t)
	plan, _ := scene{}.decide(t, injected.edited(`[{op: add, path: /metadata/annotations/latchkey~1secrets, value: "vault: {parameters: {SECRETS: a/b}}"}]`))
	mentions(t, plan.Problems, `container "latchkey-vault": this was made for another SECRETS`)

	t.Log("a change of the registry is none of the app's")
	o := scene{registry: "secret-init-containers: {vault: {parameters: {VAULT_ADDR: 'https://new'}}}"}.admitJSON(t, injected.json)
	equal(t, "result", o.Result, injector.Kept)
}

func TestTheMainContainerStaysWhateverALaterWebhookDoes(t *testing.T) {
	const meddle = `
- {op: add, path: /spec/containers/0, value: {name: newcomer, command: [a]}}
- {op: add, path: /metadata/annotations/kubectl.kubernetes.io~1default-container, value: newcomer}`
	for _, s := range []scene{
		{annotations: with(fromVault, "env", "A=db/a"), pod: withCommand},
		{annotations: pairs{"latchkey/inject": "enabled", "latchkey/env": "A=a"}},
		{annotations: pairs{"latchkey/env": "A=a"}, registry: namingRegistry,
			pod: "spec: {containers: [{name: vector, command: [a], envFrom: [{secretRef: {name: latchkey--vault}}]}]}"},
	} {
		newcomer := s.admitJSON(t, s.admit(t).edited(meddle)).container("newcomer")
		equal(t, "what the newcomer gets", len(newcomer.VolumeMounts)+len(newcomer.Env), 0)
	}
}

func TestAContainerThatMovesKeepsItsEdits(t *testing.T) {
	s := scene{annotations: with(fromVault, "after", "proxy", "containers", "*", "env", "A=db/a"), pod: "spec: {restartPolicy: Never, containers: [{name: app, command: [a]}]}"}
	o := s.admitJSON(t, s.admit(t).edited(`
- {op: remove, path: /spec/initContainers/1/restartPolicy}
- {op: add, path: /spec/initContainers/-, value: {name: proxy}}
- {op: add, path: /spec/containers/-, value: {name: newcomer, command: [a]}}`))
	equal(t, "order", o.initNames(), "proxy latchkey-vault latchkey-vault-refresh")
	mentions(t, []string{o.env("latchkey-vault")["LATCHKEY_DELIVERY"]}, `"container":"newcomer"`)
	equal(t, "the sidecar", o.container("latchkey-vault-refresh").RestartPolicy, new(corev1.ContainerRestartPolicyAlways))
}

func TestANameThatComesLaterIsDenied(t *testing.T) {
	s := naming("latchkey--vault--a")
	plan, _ := s.decide(t, s.admit(t).edited(`[{op: add, path: /spec/containers/0/envFrom/-, value: {secretRef: {name: latchkey--vault--b, optional: true}}}]`))
	mentions(t, plan.Problems, `made before the pod referred to the Secret "latchkey--vault--b"`)
}

func TestALaterMountInAReplacedVolumeGetsItsMountPoint(t *testing.T) {
	s := scene{annotations: with(fromVault, "replace-secret", "s=db/"),
		pod: "spec: {volumes: [{name: v, secret: {secretName: s}}], containers: [{name: app, volumeMounts: [{name: v, mountPath: /etc/app}]}]}"}
	d, _ := s.admitJSON(t, s.admit(t).edited(`[{op: add, path: /spec/containers/0/volumeMounts/-, value: {name: theirs, mountPath: /etc/app/certs}}]`)).delivery()
	equal(t, "mount points", d.Volumes[0].MountPoints, []string{"certs"})
}

func TestASecondPassAdmitsWhatTheFirstOnlyWarnedOf(t *testing.T) {
	o := scene{annotations: with("vault: {parameters: {SECRETS: db=a/b, FILE_MODE: '0400'}}", "replace-secret", "s=db/", "run-as", "999"),
		pod: "spec: {securityContext: {runAsUser: 1000}, containers: [{name: app, env: [{name: PW, valueFrom: {secretKeyRef: {name: s, key: pw}}}]}]}"}.admit(t)
	mentions(t, o.Warnings, "may not be allowed to read")
}

func TestATypeThatComesAfterTheDeliveryIsDenied(t *testing.T) {
	const more = `[{op: add, path: /metadata/annotations/latchkey~1secrets, value: "{` + fromVault + `, template: {parameters: {FILE_A: a, TEMPLATE_A: b}}}"}]`
	s := scene{annotations: with(fromVault, "env", "*=*"), pod: withCommand}
	plan, _ := s.decide(t, s.admit(t).edited(more))
	mentions(t, plan.Problems, `container "latchkey-vault": this was made before the pod asked for the type "template"`)

	t.Log("without a delivery, nothing can miss its files")
	s.annotations = wants(fromVault)
	mentions(t, []string{s.admitJSON(t, s.admit(t).edited(more)).initNames()}, "latchkey-vault latchkey-template")
}

func TestCopiesThatComeLaterFollowARefresh(t *testing.T) {
	s := scene{annotations: with(refreshedVault, "mount", "/etc/a=db/a"), pod: withCommand}
	first := s.admit(t)
	_, before := first.delivery()
	_, after := s.admitJSON(t, first.edited(`[{op: add, path: /metadata/annotations/latchkey~1env, value: A=db/a}]`)).delivery()
	equal(t, "carriers", []string{before, after}, []string{"latchkey-vault", "latchkey-vault latchkey-vault-refresh"})
}

func TestAVolumeOfLatchkeysThatIsMovedToADiskIsDenied(t *testing.T) {
	s := scene{annotations: with(fromVault, "env", "A=db/a"), pod: withCommand}
	first := s.admit(t)
	for i, v := range first.pod.Spec.Volumes {
		if v.EmptyDir != nil {
			plan, _ := s.decide(t, first.edited(fmt.Sprintf(`[{op: add, path: /spec/volumes/%d/emptyDir, value: {}}]`, i)))
			mentions(t, plan.Problems, "volume "+v.Name)
		}
	}
}

func TestADeliveryThatShrinksLeavesNoPartBehind(t *testing.T) {
	var long, short []string
	for i := range 200 {
		long, short = append(long, fmt.Sprintf("V%d=db/%s", i, strings.Repeat("abcdefghi/", 80)+"a")), append(short, fmt.Sprintf("V%d=db/a", i))
	}
	s := scene{annotations: with(fromVault, "env", strings.Join(long, ",")), pod: withCommand}
	first := s.admit(t)
	second := s.admitJSON(t, first.edited(`[{op: add, path: /metadata/annotations/latchkey~1env, value: "`+strings.Join(short, ",")+`"}]`))
	hasSecondPart := func(o outcome) bool { return o.env("latchkey-vault")[contract.DeliveryPart(1)] != "" }
	equal(t, "a second part", []bool{hasSecondPart(first), hasSecondPart(second)}, []bool{true, false})
}

func TestTwoVariablesOfOneNameGetTheirOwnKeysBack(t *testing.T) {
	s := scene{annotations: with(fromVault, "replace-secret", "s=db/"), pod: `spec: {containers: [{name: app, env: [
		{name: A, valueFrom: {secretKeyRef: {name: s, key: one}}}, {name: B, value: $(A)}, {name: A, valueFrom: {secretKeyRef: {name: s, key: two}}}]}]}`}
	first := s.admit(t)
	stripped := regexp.MustCompile(`"fileKeyRef":\{.*?\}`).ReplaceAll(first.json, nil)
	equal(t, "variables", s.admitJSON(t, stripped).sources("app"), "A<VALUE_0 B A<VALUE_1")
}

func TestAContainerThatMountsTheLauncherTooEarlyIsDenied(t *testing.T) {
	s := scene{annotations: with(fromVault, "env", "A=db/a"), pod: withCommand}
	plan, _ := s.decide(t, s.admit(t).edited(`[{op: copy, from: /spec/containers/0, path: /spec/initContainers/0},
		{op: add, path: /spec/initContainers/0/name, value: clone}]`))
	mentions(t, plan.Problems, `container "clone": this mounts the launcher, but starts before it is there`)
}

func TestAVolumeThatAWebhookMountsEverywhereStaysTheApps(t *testing.T) {
	const pod = `spec:
  volumes: [{name: jwt, projected: {sources: [{serviceAccountToken: {audience: corp, path: token}}]}}]
  containers: [{name: app, volumeMounts: [{name: jwt, mountPath: /jwt}]}]`
	s := agentScene(pod, pairs{"agent-service-account-token-volume-name": "jwt"})
	later := s.admitJSON(t, s.admit(t).edited(`[{op: add, path: /spec/initContainers/0/volumeMounts/-, value: {name: jwt, mountPath: /jwt}}]`))
	equal(t, "operations", len(later.Patch), 0)
}
