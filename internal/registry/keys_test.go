package registry

import (
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"strings"
	"testing"
)

func certificate() string {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
}

func TestCertificatesAndLabels(t *testing.T) {
	ca := certificate()
	registry := mustParse(t, fmt.Sprintf(`sidecars: auto
secret-init-containers:
  a: {image: x, ca: {pem: %q}, client-certificate: me, labels: {example.com/use: true, team: a}}
  b: {use: a, ca: roots, labels: {team: $(K8S_DEPLOYMENT)}}
`, strings.ReplaceAll("# $(A)\n"+ca+"\n"+ca, "\n", "\r\n")))
	for name, want := range map[string]string{"a": ca + ca + "  me example.com/use=true team=a", "b": " roots me example.com/use=true team=$(K8S_DEPLOYMENT)"} {
		p, _ := bindTo(t, registry, name, "")
		got := p.CAPEM + " " + p.CA + " " + p.ClientCertificate
		for _, label := range p.Labels {
			got += " " + label.Name + "=" + label.Text
		}
		if got != want || !registry.Settings().AutoSidecars {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}

	for field, want := range map[string]string{
		fmt.Sprintf("ca: %q", ca): "under the key pem",
		"ca: {}":                  "needs the key pem",
		"ca: {pme: x}":            `did you mean "pem"`,
		"ca: {pem: }":             "whole PEM certificates",
		fmt.Sprintf("ca: {pem: %q}", strings.ReplaceAll(ca, "\n", " ")):                       "with their line breaks",
		fmt.Sprintf("ca: {pem: %q}", ca+ca[:200]):                                             "whole PEM certificates",
		fmt.Sprintf("ca: {pem: %q}", ca+strings.ReplaceAll(ca, "CERTIFICATE", "PRIVATE KEY")): "block 2 of pem is not a certificate",
		fmt.Sprintf("ca: {pem: %q}", strings.Repeat(ca, 100)):                                 "larger than 64 KiB",
		"client-certificate: A_B":                                                             "an object's name",
		"labels: {a b: c}":                                                                    "a label's name",
		"labels: {a: b c}":                                                                    "the value of label",
		"labels: {a: $(K8S_POD_NAME)}":                                                        "the value of label",
		"labels: {latchkey/bypass: x}":                                                        "cannot set",
	} {
		_, err := Parse("f", []byte("secret-init-containers: {a: {image: x, "+field+"}}"), options)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60s: got %v, want %s", field, err, want)
		}
	}
}

func TestALockCoversWhatCouldUndoIt(t *testing.T) {
	cluster := mustParse(t, everyKind)
	if _, report := bindTo(t, cluster, "vault", "SECRETS: a/b, VAULT_TLS_SERVER_NAME: other"); !strings.Contains(report.Problems.Error(), "is locked") {
		t.Errorf("a locked address: got %v", report.Problems)
	}
	if _, report := bindTo(t, cluster, "open-vault", "SECRETS: a/b, VAULT_TLS_SERVER_NAME: other"); !strings.Contains(report.Problems.Error(), "`unlocked: ") {
		t.Errorf("an address with no lock: got %v", report.Problems)
	}
	for _, field := range []string{"parameters: {VAULT_TLS_SERVER_NAME: other}", "client-certificate: mine", "labels: {a: b}"} {
		if _, err := cluster.ForNamespace("own", []byte("secret-init-containers: {a: {use: vault, "+field+"}}")); err == nil || !strings.Contains(err.Error(), "locked") {
			t.Errorf("%s: got %v", field, err)
		}
	}
}
