package sidecar_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/latchkey-k8s/latchkey/internal/builtin"
	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/fetch"
	"github.com/latchkey-k8s/latchkey/internal/fetch/outage"
	"github.com/latchkey-k8s/latchkey/internal/fetch/statedir"
	"github.com/latchkey-k8s/latchkey/internal/fetch/store"
	"github.com/latchkey-k8s/latchkey/internal/keeper/api"
	"github.com/latchkey-k8s/latchkey/internal/keeper/copyapi"
	"github.com/latchkey-k8s/latchkey/internal/test/kit"
)

// startFromCopy leaves what an init container does that took the files a and b from the keeper.
func startFromCopy(t *testing.T, cfg fetch.Provider) {
	files := new(store.Files)
	for _, name := range []string{"a", "b"} {
		kit.Check(t, files.Add(name, []byte("old"), name))
	}
	kit.Check(t, cfg.Publisher.First(t.Context(), files))
	kit.Check(t, cfg.State.Save("copy.json", struct {
		Version int `json:"version"`
		copyapi.Copy[map[string]store.File]
	}{statedir.Version, copyapi.Copy[map[string]store.File]{Confirmed: time.Now(), Files: files.All()}}))
}

// startFromStore leaves the same files as an init container does that read them itself.
func startFromStore(t *testing.T, cfg fetch.Provider) {
	source := newShelf()
	source.set("old", "a", "b")
	kit.Check(t, fetch.Run(t.Context(), cfg, source.open))
}

func TestFilesAreCurrentWithinAnIntervalOfTheStoresReturn(t *testing.T) {
	for from, start := range map[string]func(*testing.T, fetch.Provider){"the store": startFromStore, "a copy": startFromCopy} {
		for _, c := range []struct{ fault, interval string }{{"down", "5m"}, {"down", "5s"}, {"hang", "5m"}} {
			for _, lasts := range []time.Duration{time.Second, 47 * time.Second, 5 * time.Minute, 23*time.Minute + time.Second} {
				synctest.Test(t, func(t *testing.T) {
					source, logs := newShelf(), &script{}
					cfg := logs.config(t, map[string]string{contract.EnvRefresh: c.interval, contract.EnvStartInOutage: "24h"})
					cfg.Entries = []builtin.Entry{{Source: "a"}, {Source: "b"}}
					start(t, cfg)
					source.set(c.fault, "a", "b")
					// Without a token the client calls nobody, so the keeper is away too.
					startSidecar(t, cfg, outage.Wrap(source.open, cfg.Config, &api.Client{Dir: t.TempDir()}))
					filesAfter := func(wait time.Duration) string {
						time.Sleep(wait)
						synctest.Wait()
						return content(cfg, "a") + " " + content(cfg, "b")
					}

					during := filesAfter(lasts)
					source.set("new", "a", "b")
					if after := filesAfter(cfg.Refresh); during != "old old" || after != "new new" {
						t.Errorf("from %s, %+v for %v: the files held %q, and then %q; the log:\n%s", from, c, lasts, during, after, &logs.log)
					}
				})
			}
		}
	}
}
