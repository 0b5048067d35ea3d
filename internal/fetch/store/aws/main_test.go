package aws

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/latchkey-k8s/latchkey/internal/builtin"
	"github.com/latchkey-k8s/latchkey/internal/fetch"
	"github.com/latchkey-k8s/latchkey/internal/fetch/store"
	"github.com/latchkey-k8s/latchkey/internal/test/kit"
	"github.com/latchkey-k8s/latchkey/internal/test/teststores"
)

// canary is in every value, key and token, and must be in no output.
const canary = "c4n4ry"

type set = map[string]string

var moto *teststores.Moto

var openers = map[string]store.Opener{builtin.ParameterStore: OpenParameterStore, builtin.SecretsManager: OpenSecretsManager}

func TestMain(m *testing.M) {
	// Nothing of the developer's own AWS account may be in reach.
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			_ = os.Unsetenv(name)
		}
	}
	// Go sends whatever is not for loopback to the proxy, where it ends the tests.
	fence := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(os.Stderr, "a request was aimed at", r.Host)
		os.Exit(1)
	}))
	for name, value := range (set{
		"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
		"HTTP_PROXY": fence.URL, "HTTPS_PROXY": fence.URL, "NO_PROXY": "localhost",
	}) {
		_ = os.Setenv(name, value)
	}
	var err error
	if moto, err = teststores.StartMoto(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer moto.Stop()
	m.Run()
}

// pod runs a provider as latchkey-fetch does, behind a proxy of its own. The
// SDK reads the process's environment, so tests do not run in parallel.
type pod struct {
	*teststores.Proxy
	t      *testing.T
	store  string
	env    set
	output kit.Buffer
}

func newPod(t *testing.T, store string) *pod {
	p := &pod{Proxy: teststores.NewProxy(t, moto.URL), t: t, store: store, env: set{}}
	message := filepath.Join(t.TempDir(), "termination-log")
	kit.Check(t, os.WriteFile(message, nil, 0o600))
	p.set(set{
		"SECRETS_DIR": t.TempDir(), "LATCHKEY_TERMINATION_LOG": message, "AWS_ENDPOINT_URL": p.URL, "AWS_REGION": teststores.MotoRegion,
		"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": canary, "AWS_SESSION_TOKEN": canary,
	})
	t.Cleanup(func() {
		left, err := os.ReadFile(message)
		if all := p.output.String() + string(left); err != nil || strings.Contains(all, canary) {
			t.Errorf("the output holds a secret, or cannot be read (%v):\n%s", err, all)
		}
	})
	return p
}

func (p *pod) set(variables set) *pod {
	for name, value := range variables {
		p.env[name] = value
		p.t.Setenv(name, value)
	}
	return p
}

func (p *pod) withoutKeys() *pod {
	return p.set(set{"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": "", "AWS_SESSION_TOKEN": ""})
}

func (p *pod) config(secrets string) fetch.Provider {
	env := maps.Clone(p.env)
	env["SECRETS"] = secrets
	cfg, err := fetch.Load(p.store, env, slog.New(slog.NewTextHandler(&p.output, nil)))
	kit.Check(p.t, err)
	return cfg
}

func (p *pod) run(secrets string) error {
	err := fetch.Run(p.t.Context(), p.config(secrets), openers[p.store])
	if err != nil {
		fetch.Report(p.store, err, p.env, &p.output)
	}
	return err
}

// sidecar runs one until the test ends.
func (p *pod) sidecar(secrets string) {
	cfg := p.config(secrets)
	cfg.Sidecar = true
	ctx, stop := context.WithCancel(p.t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = fetch.Run(ctx, cfg, openers[p.store]) })
	p.t.Cleanup(func() {
		stop()
		running.Wait()
	})
}

func (p *pod) files() set { return kit.VisibleFiles(p.env["SECRETS_DIR"]) }

func (p *pod) wantFiles(secrets string, want set) {
	p.t.Helper()
	if err := p.run(secrets); err != nil {
		p.t.Errorf("%s: %v", secrets, err)
	} else if diff := cmp.Diff(want, p.files()); diff != "" {
		p.t.Errorf("%s (-want +got):\n%s", secrets, diff)
	}
}

// wantFailure also checks that the files stay as they were.
func (p *pod) wantFailure(secrets string, wants ...string) {
	p.t.Helper()
	before := p.files()
	err := p.run(secrets)
	for _, want := range append(wants, "\nfix: ") {
		if err == nil || !strings.Contains(err.Error(), want) {
			p.t.Errorf("%s: error %v, want %q", secrets, err, want)
		}
	}
	if diff := cmp.Diff(before, p.files()); diff != "" {
		p.t.Errorf("%s: a failure changed the files:\n%s", secrets, diff)
	}
}

func (p *pod) wantRequests(n int) {
	p.t.Helper()
	if got := p.Requests(); len(got) != n {
		p.t.Errorf("%d requests, want %d: %q", len(got), n, got)
	}
}

// refuse answers as the stores do, with a secret in the message.
func refuse(status int, code, message string) teststores.Fault {
	return teststores.Status(status, fmt.Sprintf(`{"__type": %q, "message": %q}`, code, message+" "+canary))
}

// refuseLogin answers as STS does.
func refuseLogin(status int, code, message string) teststores.Fault {
	return teststores.Status(status, fmt.Sprintf(`<ErrorResponse><Error><Code>%s</Code><Message>%s %s</Message></Error></ErrorResponse>`, code, message, canary))
}

var throttle = refuse(http.StatusBadRequest, "ThrottlingException", "Rate exceeded")

// names gives each test, and each run of it, names of its own in moto.
var names int

func unique() string {
	names++
	return fmt.Sprintf("t%d", names)
}

// stored puts the canary in store, and returns its source. Its file is "key".
func stored(t *testing.T, store string) string {
	name := "/" + unique() + "/key"
	if store == builtin.ParameterStore {
		moto.PutParameter(t, name, canary)
	} else {
		moto.CreateSecret(t, name, canary)
	}
	return name
}

func eachStore(t *testing.T, test func(t *testing.T, store, source string)) {
	for store := range openers {
		t.Run(store, func(t *testing.T) { test(t, store, stored(t, store)) })
	}
}
