package check

import (
	"testing"

	"k8s.io/utils/dump"
	"sigs.k8s.io/yaml"

	"github.com/latchkey-k8s/latchkey/internal/inject/finding"
	"github.com/latchkey-k8s/latchkey/internal/inject/layout"
	"github.com/latchkey-k8s/latchkey/internal/inject/pod"
	"github.com/latchkey-k8s/latchkey/internal/inject/want"
	"github.com/latchkey-k8s/latchkey/internal/registry"
	"github.com/latchkey-k8s/latchkey/internal/test/kit"
)

// busy gives most rules something to find. The package injector tests what each of them finds.
const busy = `
apiVersion: v1
kind: Pod
metadata:
  name: web
  annotations:
    latchkey/containers: "*"
    latchkey/after: proxy
    latchkey/env: A=a, OWN=own
    latchkey/mount: /a=a, /a/b
    latchkey/replace-secret: s=db/, auht
    latchkey/run-as: "7"
    latchkey/secrets: `

const busySpec = `
spec:
  os: {name: windows}
  imagePullSecrets: [{name: s}, {name: auth}]
  volumes: [{name: v, secret: {secretName: s, defaultMode: 0400}}, {name: latchkey-launch}]
  initContainers: [{name: proxy, volumeMounts: [{name: v, mountPath: /v}]}]
  containers:
  - {name: latchkey-vault, securityContext: {runAsUser: 8}, volumeMounts: [{name: v, mountPath: /run/secrets/fiaas, subPath: key}]}
  - {name: web, command: [a], envFrom: [{secretRef: {name: s}}], env: [{name: OWN, value: "vault:a/b#c"}]}`

func TestNoStageChangesWhatItReads(t *testing.T) {
	entries := kit.Must(registry.Parse("registry", []byte("secret-init-containers: {vault: {parameters: {VAULT_ADDR: 'https://v'}}}"),
		registry.Options{FetchImage: "fetch"}))
	for _, secrets := range []string{`"{}"`, `"vault: {refresh: 1m, on-change: {signal: HUP, process: a}, parameters: {SECRETS: db=a/b}}"`} {
		p := kit.Must(pod.Of(kit.Must(yaml.YAMLToJSON([]byte(busy + secrets + busySpec)))))
		written, r, in := dump.ForHash(p), new(finding.Report), want.Input{Pod: p, Registry: entries}
		q := want.Resolve(r, in, want.Read(r, in))
		want.Assign(r, in, q)
		requested := dump.ForHash(q)
		l := layout.Build(p, q)
		if dump.ForHash(p) != written || dump.ForHash(q) != requested {
			t.Fatalf("with %s, want or layout changed its input", secrets)
		}
		built, spoke := dump.ForHash(l), 0
		for i, check := range rules[q.From] {
			if found := check(p, l); len(found.Problems)+len(found.Warnings) > 0 {
				spoke++
			}
			if dump.ForHash(p) != written || dump.ForHash(l) != built {
				t.Fatalf("with %s, rule %d changed its input", secrets, i)
			}
		}
		if spoke < len(rules[q.From])/2 {
			t.Errorf("with %s, only %d of %d rules found anything", secrets, spoke, len(rules[q.From]))
		}
	}
}
