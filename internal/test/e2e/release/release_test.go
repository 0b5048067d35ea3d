//go:build e2e

// Package release tests what is shipped, from a fresh clone of HEAD. Run it with `make e2e-release`.
package release

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/latchkey-k8s/latchkey/internal/test/kit"
)

var commands = []string{"latchkey", "latchkey-at-rest", "latchkey-exec", "latchkey-fetch"}

func run(t *testing.T, dir string, env []string, program string, args ...string) string {
	t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", program, strings.Join(args, " "), err, out)
	}
	return string(out)
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	kit.Check(t, err)
	return string(data)
}

func clone(t *testing.T) string {
	dir := t.TempDir()
	run(t, kit.Path("."), nil, "git", "clone", "--quiet", ".", dir)
	return dir
}

// expectWorking gives each command in bin a real job, in an empty folder.
func expectWorking(t *testing.T, bin string) {
	t.Helper()
	dir := t.TempDir()
	for name, text := range map[string]string{
		"registry.yaml": "secret-init-containers: {vault: {parameters: {VAULT_ADDR: 'https://vault.example.com', SECRETS: secret/app}}}",
		"pod.yaml":      "{apiVersion: v1, kind: Pod, metadata: {name: app, annotations: {latchkey/secrets: vault}}, spec: {containers: [{name: app, image: app}]}}",
	} {
		kit.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	if out := run(t, dir, nil, filepath.Join(bin, "latchkey"), "inject", "-f", "pod.yaml", "--config", "registry.yaml", "--fetch-image", "fetch:1"); !strings.Contains(out, "latchkey-vault") {
		t.Errorf("latchkey inject printed:\n%s", out)
	}

	secrets := t.TempDir()
	run(t, dir, []string{"SECRETS_DIR=" + secrets, "FILE_A=answer", `TEMPLATE_A={{ len "four" }}`}, filepath.Join(bin, "latchkey-fetch"), "template")
	if got := read(t, secrets, "answer"); got != "4" {
		t.Errorf("latchkey-fetch wrote %q", got)
	}

	run(t, dir, []string{"KUBECONFIG=" + os.DevNull}, filepath.Join(bin, "latchkey-at-rest"), "init", "--offline", "--file", "enc.yaml")
	if !strings.Contains(read(t, dir, "enc.yaml"), "kind: EncryptionConfiguration") {
		t.Error("latchkey-at-rest wrote no configuration")
	}
}

func TestGoInstall(t *testing.T) {
	source, bin := clone(t), t.TempDir()
	run(t, source, []string{"GOBIN=" + bin}, "go", "install", "./cmd/...")
	kit.Check(t, os.RemoveAll(source))
	expectWorking(t, bin)
}

func TestAlerts(t *testing.T) {
	run(t, kit.Path("manifests"), nil, "promtool", "check", "rules", "chart/files/alerts.yaml", "chart/files/keeper-alerts.yaml")
	run(t, kit.Path("manifests"), nil, "promtool", "test", "rules", "testdata/alerts_test.yaml")
}

func TestMissingToolsAreNamed(t *testing.T) {
	bare := t.TempDir()
	for _, program := range []string{"bash", "dirname"} {
		path, err := exec.LookPath(program)
		kit.Check(t, err)
		kit.Check(t, os.Symlink(path, filepath.Join(bare, program)))
	}
	cmd := exec.Command(kit.Path("hack/tools"), "helm", "promtool")
	cmd.Env = []string{"PATH=" + bare, "TOOLS_DIR=" + t.TempDir()}
	if out, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(out), "on PATH: helm promtool") || !strings.Contains(string(out), "install micromamba") {
		t.Errorf("got %v:\n%s", err, out)
	}
}
