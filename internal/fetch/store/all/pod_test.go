package all

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/latchkey-k8s/latchkey/internal/fetch"
	"github.com/latchkey-k8s/latchkey/internal/test/kit"
	"github.com/latchkey-k8s/latchkey/internal/test/testclouds"
	"github.com/latchkey-k8s/latchkey/internal/test/teststores"
)

// canary is in every value and credential, and must be in no output.
const canary = testclouds.Canary

type set = map[string]string

// TestMain also serves as the provider. Each run is a process of its own, since SDKs read the
// environment, and may write to stderr by themselves.
func TestMain(m *testing.M) {
	testclouds.LoopbackOnly()
	store := os.Getenv("TEST_STORE")
	if store == "" {
		_ = flag.Set("test.parallel", "8") // the tests mostly wait
		m.Run()
		return
	}
	env := set{}
	for _, pair := range os.Environ() {
		name, value, _ := strings.Cut(pair, "=")
		env[name] = value
	}
	cfg, err := fetch.Load(store, env, slog.New(slog.NewTextHandler(os.Stderr, nil)))
	if cfg.Keeper != nil {
		cfg.Keeper.Dir = env["TEST_KEEPER_DIR"]
	}
	if err == nil {
		err = fetch.Run(context.Background(), cfg, Open)
	}
	if err != nil {
		fetch.Report(store, err, env, os.Stderr)
		os.Exit(1)
	}
}

// pod is one provider's containers, behind a proxy of their own.
type pod struct {
	*teststores.Proxy
	backend
	t      *testing.T
	env    set
	output kit.Buffer
}

func newPod(t *testing.T, store string, b backend) *pod {
	// Go sends whatever is not for loopback to the proxy that the environment names.
	fence := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t.Errorf("a request was aimed at %s", r.Host)
		w.WriteHeader(http.StatusForbidden)
	}))
	t.Cleanup(fence.Close)
	message := filepath.Join(t.TempDir(), "termination-log")
	kit.Check(t, os.WriteFile(message, nil, 0o600))
	p := &pod{backend: b, t: t}
	p.Proxy, p.env = b.connect(t)
	p.set(set{
		"TEST_STORE": store, "SECRETS_DIR": t.TempDir(), "LATCHKEY_TERMINATION_LOG": message, "HOME": t.TempDir(),
		"HTTP_PROXY": fence.URL, "HTTPS_PROXY": fence.URL, "AWS_EC2_METADATA_DISABLED": "true", "GORACE": "atexit_sleep_ms=0",
		"GCE_METADATA_HOST": fence.Listener.Addr().String(), "AZURE_POD_IDENTITY_AUTHORITY_HOST": fence.URL,
	})
	t.Cleanup(func() {
		if all := p.output.String() + string(kit.Must(os.ReadFile(message))); strings.Contains(all, canary) || strings.Contains(all, "goroutine ") {
			t.Errorf("the output holds a secret or a panic:\n%s", all)
		}
	})
	return p
}

func (p *pod) set(variables set) *pod {
	maps.Copy(p.env, variables)
	return p
}

var secrets atomic.Int64

// secret stores keys under a new name, and returns the name and its source.
func (p *pod) secret(keys set) (name, source string) {
	name = fmt.Sprint("s", secrets.Add(1))
	p.put(p.t, name, keys)
	return name, p.source(name)
}

func (p *pod) command(more ...string) *exec.Cmd {
	cmd := exec.CommandContext(p.t.Context(), kit.Must(os.Executable()))
	for name, value := range p.env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	cmd.Env, cmd.Stdout, cmd.Stderr = append(cmd.Env, more...), &p.output, &p.output
	return cmd
}

// sidecar runs one until the test ends.
func (p *pod) sidecar() {
	cmd := p.command("LATCHKEY_SIDECAR=true")
	kit.Check(p.t, cmd.Start())
	p.t.Cleanup(func() { _ = cmd.Wait() })
}

func (p *pod) files() set { return kit.VisibleFiles(p.env["SECRETS_DIR"]) }

func (p *pod) wantFiles(entries string, want set) {
	p.t.Helper()
	if err := p.set(set{"SECRETS": entries}).command().Run(); err != nil {
		p.t.Errorf("%s: %v\n%s", entries, err, &p.output)
	} else if diff := cmp.Diff(want, p.files()); diff != "" {
		p.t.Errorf("%s (-want +got):\n%s", entries, diff)
	}
}

// wantFailure also checks that the files stay as they were.
func (p *pod) wantFailure(entries string, want ...string) {
	p.t.Helper()
	before, seen := p.files(), len(p.output.String())
	if err := p.set(set{"SECRETS": entries}).command().Run(); err == nil {
		p.t.Errorf("%s: it succeeded", entries)
	}
	kit.Mentions(p.t, p.output.String()[seen:], append(want, "latchkey-fetch: "+p.env["TEST_STORE"]+": ")...)
	if diff := cmp.Diff(before, p.files()); diff != "" {
		p.t.Errorf("%s: a failure changed the files:\n%s", entries, diff)
	}
}

func (p *pod) await(what string, done func() bool) {
	p.t.Helper()
	kit.Eventually(p.t, what, func() error {
		if done() {
			return nil
		}
		return errors.New(p.output.String())
	})
}
