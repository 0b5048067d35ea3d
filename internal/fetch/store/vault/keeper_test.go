package vault

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/keeper/api"
	"github.com/latchkey-k8s/latchkey/internal/test/kit"
	"github.com/latchkey-k8s/latchkey/internal/test/teststores"
)

// keeper records a sidecar's reports, and can be down. The real one needs a node, where the tests of the cluster run it.
type keeper struct {
	Dir string

	mu      sync.Mutex
	reports []api.Report
	down    bool
	every   bool
	started map[string]time.Time
}

func (k *keeper) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	k.mu.Lock()
	defer k.mu.Unlock()
	var report api.Report
	if k.down || r.Header.Get("Authorization") != "Bearer "+canary || json.NewDecoder(r.Body).Decode(&report) != nil {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	k.reports = append(k.reports, report)
	_ = json.NewEncoder(w).Encode(api.Answer{Outcome: api.Left, Started: k.started, EveryChange: k.every})
}

func (k *keeper) with(edit func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	edit()
}

// keptPod is a pod of a cluster that has a keeper, after its init container.
func (w *workload) keptPod(env vars) *pod {
	p := w.pod(env)
	p.keeper = &keeper{Dir: w.t.TempDir()}
	front := httptest.NewTLSServer(p.keeper)
	w.t.Cleanup(front.Close)
	p.env[contract.EnvKeeper] = front.Listener.Addr().String()
	p.check(os.WriteFile(filepath.Join(p.keeper.Dir, contract.KeeperToken), []byte(canary), 0o600))
	p.check(os.WriteFile(filepath.Join(p.keeper.Dir, contract.KeeperKey), []byte(api.Fingerprint(front.Certificate())), 0o600))
	return p.init()
}

func summary(r api.Report) string {
	var parts []string
	for _, s := range r.Stale {
		text := s.Source
		for _, flag := range []struct {
			word string
			set  bool
		}{{"fixed", s.Fixed}, {"ends", !s.Ends.IsZero()}, {"unsettled", s.Unsettled}, {"broken", s.Broken}} {
			if flag.set {
				text += " " + flag.word
			}
		}
		parts = append(parts, text)
	}
	if r.Rotated.ID != "" {
		parts = append(parts, "rotated "+r.Rotated.ID)
	}
	return strings.Join(parts, "; ")
}

// wantReport waits until the keeper's last report is want.
func (p *pod) wantReport(want string) (last api.Report) {
	p.t.Helper()
	kit.Eventually(p.t, "the report", func() (err error) {
		p.keeper.with(func() {
			if n := len(p.keeper.reports); n == 0 {
				err = fmt.Errorf("none\n%s", p.logs())
			} else if last = p.keeper.reports[n-1]; summary(last) != p.expand(want) {
				err = fmt.Errorf("it is %q, want %q\n%s", summary(last), p.expand(want), p.logs())
			}
		})
		return err
	})
	return last
}

// neverReported fails for any report so far that is unwanted.
func (p *pod) neverReported(unwanted func(api.Report) bool) {
	p.t.Helper()
	p.keeper.with(func() {
		for _, r := range p.keeper.reports {
			if unwanted(r) {
				p.t.Errorf("the keeper was told %q", summary(r))
			}
		}
	})
}

func mayRestart(r api.Report) bool { return len(r.Stale) > 0 && !r.Stale[0].Unsettled }

func (p *pod) rotate(id, source string) {
	text := kit.Must(json.Marshal(api.Rotation{ID: id, Source: p.expand(source)}))
	p.check(os.WriteFile(filepath.Join(p.keeper.Dir, contract.KeeperRotate), text, 0o600))
}

func (p *pod) awaitLog(text string, n int) {
	p.t.Helper()
	kit.Eventually(p.t, text, func() error { return differ(true, strings.Count(p.logs(), text) >= n) })
}

// wantLoginAfterRenewals waits for n more renewals of any lease, and then logs in with files.
func (w *workload) wantLoginAfterRenewals(files vars, n int) {
	w.t.Helper()
	want := w.proxy.Count("sys/leases/renew") + n
	kit.Eventually(w.t, "renewals", func() error { return differ(true, w.proxy.Count("sys/leases/renew") >= want) })
	w.check(postgres.Login(files["username"], files["password"]))
}

func TestOnlyAnEditThatAFixedCopyDependsOnAsksForARestart(t *testing.T) {
	w := newWorkload(t)
	w.put("db", data{"password": canary, "comment": "1"})
	w.put("other", data{"key": "1"})
	p := w.keptPod(vars{
		"SECRETS": "db=secret/NAME/db, other=secret/NAME/other", "LATCHKEY_REFRESH": "3s",
		"FILE_URL": "url", "TEMPLATE_URL": `pg://{{ file "db/password" }}`, contract.EnvFixed: `[{"container":"app","file":"url"}]`,
	})
	stop := p.runSidecar()
	w.put("other", data{"key": "2"})
	w.put("db", data{"password": canary, "comment": "2"})
	p.wantReport("secret/NAME/db; secret/NAME/other")
	kit.Must(os.ReadFile(p.env["SECRETS_DIR"] + "/other/key"))
	p.wantReport("secret/NAME/db")
	p.neverReported(func(r api.Report) bool { return strings.Contains(summary(r), "fixed") })

	w.put("db", data{"password": canary + "2", "comment": "2"})
	first := p.wantReport("secret/NAME/db fixed")
	stop()
	p.keeper.with(func() { p.keeper.reports = nil })
	p.runSidecar()
	p.check(differ(first, p.wantReport("secret/NAME/db fixed")))

	w.put("db", data{"password": canary, "comment": "1"})
	p.wantReport("")
}

func TestAContainerThatRestartedSinceIsNeverReported(t *testing.T) {
	w := newWorkload(t)
	w.put("db", data{"password": canary})
	p := w.keptPod(vars{"SECRETS": "secret/NAME/db", "LATCHKEY_REFRESH": "1h", contract.EnvFixed: `[{"container":"app","all":true}]`})
	p.keeper.down = true
	p.runSidecar()
	w.put("db", data{"password": canary + "2"})
	p.rotate("1", "")
	p.awaitLog("failing=keeper", 1)
	p.keeper.with(func() {
		p.keeper.down, p.keeper.started = false, map[string]time.Time{"app": time.Now().Add(3 * time.Second), "latchkey-vault-refresh": {}}
	})
	p.wantReport("rotated 1")
	p.neverReported(mayRestart)
}

func TestAWorkloadThatAsksForItHearsOfAChangeThatTheAppHasRead(t *testing.T) {
	w := newWorkload(t)
	w.put("db", data{"password": "1"})
	p := w.keptPod(vars{"SECRETS": "secret/NAME/db", "LATCHKEY_REFRESH": "2s"})
	p.keeper.every = true
	p.runSidecar()
	w.put("db", data{"password": "2"})
	kit.Eventually(t, "the new value", func() error { return differ(vars{"password": "2"}, p.files()) })
	p.wantReport("secret/NAME/db fixed")
}

func TestAStaticRolesPasswordEndsWithItsRotation(t *testing.T) {
	w := newWorkload(t)
	w.database(time.Hour, time.Hour)
	w.policy(staticPolicy)
	w.staticRole(time.Hour)
	p := w.keptPod(vars{"SECRETS": "NAMEdb/static-creds/app#password", "LATCHKEY_REFRESH": "2s"})
	p.runSidecar()
	w.write("NAMEdb/rotate-role/app", nil)
	if ends := p.wantReport("NAMEdb/static-creds/app ends").Stale[0].Ends; ends.After(time.Now()) {
		t.Errorf("the old password is said to work until %v", ends)
	}
}

func TestALeaseThatNobodyReadsAgainIsKeptThoughTheKeeperIsDown(t *testing.T) {
	w := newWorkload(t)
	w.database(6*time.Second, time.Hour)
	port := kit.Must(teststores.FreePort())
	p := w.keptPod(vars{"SECRETS": "NAMEdb/creds/orders", "LATCHKEY_REFRESH": "1h", "GRACE": "1s", "METRICS_PORT": port})
	old := p.files()
	p.keeper.down = true
	p.runSidecar()
	p.rotate("1", "NAMEdb/creds/orders")
	p.awaitLog("failing=keeper", 1)
	// Each lease is renewed every 2 seconds, so the old one has then outlived its own TTL and GRACE.
	w.wantLoginAfterRenewals(old, 8)
	reply := kit.Must(http.Get("http://127.0.0.1:" + port + "/metrics"))
	defer reply.Body.Close()
	var metrics strings.Builder
	p.check(reply.Write(&metrics))
	kit.Mentions(t, metrics.String(), `keeper_healthy{type="vault"} 0`, `stale_sources{type="vault"} 1`)

	p.keeper.with(func() { p.keeper.down = false })
	p.wantReport("NAMEdb/creds/orders; rotated 1")
	p.awaitLog("recovered=keeper", 1)
	p.login()
	p.wantReport("rotated 1")
	w.wantUsers(2, 1)
}

func TestALeaseAtItsMaximumIsReportedWithItsEnd(t *testing.T) {
	w := newWorkload(t)
	w.database(6*time.Second, 9*time.Second)
	start := time.Now()
	p := w.keptPod(vars{"SECRETS": "NAMEdb/creds/orders", "LATCHKEY_REFRESH": "1h", contract.EnvFixed: `[{"file":"password"}]`})
	made := time.Now()
	p.runSidecar()
	if ends := p.wantReport("NAMEdb/creds/orders fixed ends").Stale[0].Ends; ends.Before(start.Add(7*time.Second)) || ends.After(made.Add(10*time.Second)) {
		t.Errorf("a lease of at most 9 seconds, made at %v, is said to end at %v", made, ends)
	}
}

func TestARotatedLeaseIsReportedAgainWhenItsEndIsKnown(t *testing.T) {
	w := newWorkload(t)
	w.database(6*time.Second, 20*time.Second)
	p := w.keptPod(vars{
		"SECRETS": "NAMEdb/creds/orders", "LATCHKEY_REFRESH": "1h", contract.EnvFixed: `[{"file":"password"}]`, contract.EnvFixedCopies: "true",
	})
	p.runSidecar()
	p.rotate("1", "")
	p.wantReport("NAMEdb/creds/orders fixed; rotated 1")
	p.wantReport("NAMEdb/creds/orders fixed ends; rotated 1")
}

func TestRotateReplacesASharedLeaseOnce(t *testing.T) {
	w := newSharingWorkload(t, time.Hour, 24*time.Hour)
	w.put("api", data{"key": "1"})
	env := vars{"SECRETS": "NAMEdb/creds/orders, secret/NAME/api", "SHARE": "NAMEshare", "LATCHKEY_REFRESH": "1h", "GRACE": "1s"}
	pods := []*pod{w.keptPod(env), w.keptPod(env)}
	w.put("api", data{"key": "2"})
	for _, p := range pods {
		p.runSidecar()
		p.rotate("1", "")
	}
	for _, p := range pods {
		p.wantReport("secret/NAME/api; NAMEdb/creds/orders; rotated 1")
	}
	w.wantUsers(2, 2)
}

func TestAStalePodKeepsASharedLeaseThatWasRotated(t *testing.T) {
	w := newSharingWorkload(t, 9*time.Second, time.Hour)
	p := w.keptPod(vars{"SECRETS": "NAMEdb/creds/orders", "SHARE": "NAMEshare", "LATCHKEY_REFRESH": "1h"})
	old := p.files()
	p.runSidecar()
	p.rotate("1", "")
	p.awaitLog("files changed", 1)
	// Each lease is renewed every 3 seconds, so the old one has then outlived its own TTL.
	w.wantLoginAfterRenewals(old, 8)
	p.wantReport("NAMEdb/creds/orders; rotated 1")
}

func TestASourceThatDiffersAtEveryReadRestartsNothing(t *testing.T) {
	w := newWorkload(t)
	w.policy(`path "sys/tools/random" { capabilities = ["update"] }`)
	p := w.keptPod(vars{"SECRETS": "sys/tools/random(bytes=8)", "LATCHKEY_REFRESH": "2s", contract.EnvOnChange: `{"restart":true}`})
	p.runSidecar()
	p.wantReport("sys/tools/random fixed unsettled")
	p.neverReported(mayRestart)
}

func TestARestartWaitsWhileANewPodWouldNotStart(t *testing.T) {
	w := newWorkload(t)
	w.put("db", data{"a": "1"})
	p := w.keptPod(vars{
		"SECRETS": "secret/NAME/db", "LATCHKEY_REFRESH": "3s", contract.EnvOnChange: `{"restart":true}`,
		"FILE_OUT": "out", "TEMPLATE_OUT": `{{ file "a" | fromjson }}`,
	})
	p.runSidecar()
	w.put("db", data{"a": "not JSON"})
	p.wantReport("secret/NAME/db fixed unsettled broken")
	p.neverReported(mayRestart)
	w.put("db", data{"a": "2"})
	p.wantReport("secret/NAME/db fixed")
}
