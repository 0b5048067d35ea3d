// Package benchmarks measures the released latchkey-fetch binary, as processes,
// against real servers. A benchmark fails if it misses its target. Memory is
// read from /proc, so they need Linux.
package benchmarks

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/latchkey-k8s/latchkey/internal/pack"
	"github.com/latchkey-k8s/latchkey/internal/test/kit"
	"github.com/latchkey-k8s/latchkey/internal/test/teststores"
)

type rig struct {
	vault    *teststores.Vault
	binary   string
	imageEnv []string
	token    string // a file with the pod's token
}

func newRig(b *testing.B) *rig {
	dir := b.TempDir()
	r := &rig{binary: dir + "/latchkey-fetch", imageEnv: imageEnv(), token: dir + "/token"}
	build := exec.Command("go", "build", "-trimpath", "-ldflags", "-s -w", "-o", r.binary, "../../../cmd/latchkey-fetch")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		b.Fatalf("%v\n%s", err, output)
	}
	var err error
	r.vault, err = teststores.StartVault()
	kit.Check(b, err)
	b.Cleanup(r.vault.Stop)
	r.vault.EnableJWT(b, "jwt")
	r.vault.JWTRole(b, "jwt", "shop", []string{"app"}, nil)
	r.vault.Policy(b, "shop", r.vault.SharePolicy(b, "leases", "jwt", "shop")+`
path "secret/data/*" { capabilities = ["read"] }
path "database/creds/*" { capabilities = ["read"] }`)
	kit.Check(b, os.WriteFile(r.token, []byte(r.vault.SignToken("shop", "app")), 0o600))
	return r
}

// imageEnv is what the fetcher's image sets. Where that is silent, Go starts as on a node with 64 cores.
func imageEnv() []string { return append([]string{"GOMAXPROCS=64"}, pack.Fetch.Env...) }

func (r *rig) database(b *testing.B, life time.Duration) *teststores.Postgres {
	pg, err := teststores.StartPostgres()
	kit.Check(b, err)
	b.Cleanup(pg.Stop)
	r.vault.MountDatabase(b, "database", pg, "orders", life, life)
	return pg
}

// memoryDir is in memory, as a pod's volume is.
func memoryDir(b *testing.B) string {
	dir, err := os.MkdirTemp("/dev/shm", "latchkey-")
	kit.Check(b, err)
	b.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// fetcher writes to dir/secrets.
func (r *rig) fetcher(address, dir string, env ...string) *exec.Cmd {
	cmd := exec.Command(r.binary, "vault")
	cmd.Env = slices.Concat(r.imageEnv, []string{
		"AWS_EC2_METADATA_DISABLED=true", "VAULT_ADDR=" + address, "VAULT_AUTH_PATH=jwt", "K8S_DEPLOYMENT=shop", "LATCHKEY_TOKEN_FILE=" + r.token,
		"SECRETS_DIR=" + dir + "/secrets", "LATCHKEY_STATE_DIR=" + dir + "/state", "LATCHKEY_TERMINATION_LOG=" + dir + "/none",
	}, env)
	teststores.EndWithTest(cmd)
	return cmd
}

// startSidecar starts the sidecar that follows the init container first.
func startSidecar(b *testing.B, first *exec.Cmd) *exec.Cmd {
	cmd := exec.Command(first.Path, first.Args[1:]...)
	cmd.Env = append(first.Environ(), "LATCHKEY_SIDECAR=true")
	teststores.EndWithTest(cmd)
	kit.Check(b, cmd.Start())
	b.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		if err := cmd.Wait(); err != nil {
			b.Errorf("a sidecar ended with %v", err)
		}
	})
	return cmd
}

func run(cmd *exec.Cmd) error {
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", filepath.Base(cmd.Path), err, output)
	}
	return nil
}

// mebibytes returns a field of /proc/PID/status, or 0 once the process has ended.
func mebibytes(pid int, field string) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), field+":")
	number, _, _ := strings.Cut(rest, "kB")
	kibibytes, _ := strconv.ParseFloat(strings.TrimSpace(number), 64)
	return kibibytes / 1024
}

// report also logs the figures on a failure, when the testing package prints none.
func report(b *testing.B, figures map[string]float64) {
	b.ReportMetric(0, "ns/op")
	for unit, figure := range figures {
		b.ReportMetric(figure, unit)
	}
	b.Cleanup(func() {
		if b.Failed() {
			b.Log(figures)
		}
	})
}
