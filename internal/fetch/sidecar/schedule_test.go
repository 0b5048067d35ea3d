package sidecar_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/latchkey-k8s/latchkey/internal/builtin"
	"github.com/latchkey-k8s/latchkey/internal/fetch"
	"github.com/latchkey-k8s/latchkey/internal/fetch/secretdir"
	"github.com/latchkey-k8s/latchkey/internal/fetch/sidecar"
	"github.com/latchkey-k8s/latchkey/internal/fetch/statedir"
	"github.com/latchkey-k8s/latchkey/internal/fetch/store"
	"github.com/latchkey-k8s/latchkey/internal/test/kit"
)

// shelf is a store of several sources, each one file. A value "hang" gets no answer, "down" fails at once, and "" is missing.
type shelf struct {
	mu     sync.Mutex
	values map[string]string
	reads  map[string][]time.Time
	delays map[string][]time.Duration // of a source's next replies

	hanging atomic.Int32
}

func newShelf(names ...string) *shelf {
	s := &shelf{values: map[string]string{}, reads: map[string][]time.Time{}}
	for _, name := range names {
		s.values[name] = "1"
	}
	return s
}

func (s *shelf) set(value string, names ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range names {
		s.values[name] = value
	}
}

func (s *shelf) open(_ context.Context, cfg store.Config) (store.Store, error) {
	return s.openWith(cfg, s.read)
}

func (s *shelf) openWith(cfg store.Config, read func(context.Context, *store.Item) error) (store.Store, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	cfg.Entries = nil
	for _, name := range slices.Sorted(maps.Keys(s.values)) {
		cfg.Entries = append(cfg.Entries, builtin.Entry{Source: name})
	}
	return store.Collect(cfg, store.Reader{Width: 8, Read: read})
}

func (s *shelf) read(ctx context.Context, item *store.Item) error {
	s.mu.Lock()
	value := s.values[item.Source]
	s.reads[item.Source] = append(s.reads[item.Source], time.Now())
	var delay time.Duration
	if next := s.delays[item.Source]; len(next) > 0 {
		delay, s.delays[item.Source] = next[0], next[1:]
	}
	s.mu.Unlock()
	if delay > 0 && !store.Sleep(ctx, delay) {
		return store.NetworkError(item.Source, "ADDR", ctx.Err())
	}
	switch value {
	case "hang":
		s.hanging.Add(1)
		<-ctx.Done()
		return store.NetworkError(item.Source, "ADDR", ctx.Err())
	case "down":
		return &store.Error{Path: item.Source, Cause: "sealed", Transient: true, Down: true}
	case "":
		return item.Missing("not found", "")
	case "clock":
		value = time.Now().String()
	}
	return item.Value(item.Source, []byte(value))
}

func content(cfg fetch.Provider, name string) string {
	data, _ := os.ReadFile(cfg.Env["SECRETS_DIR"] + "/" + name)
	return string(data)
}

func TestASickSourceHarmsNoOtherAcrossARestart(t *testing.T) {
	for _, sickness := range []string{"hang", ""} {
		synctest.Test(t, func(t *testing.T) {
			sick := strings.Fields("s0 s1 s2 s3 s4 s5 s6 s7 s8 s9") // more than pollsAtOnce
			source, logs := newShelf(append(sick, "well")...), &script{}
			cfg := logs.config(t, map[string]string{"LATCHKEY_REFRESH": "20s"})
			kit.Check(t, fetch.Run(t.Context(), cfg, source.open))
			source.set(sickness, sick...)
			for _, value := range []string{"2", "3"} {
				stop := startSidecar(t, cfg, source.open)
				time.Sleep(90 * time.Second)
				source.set(value, "well")
				time.Sleep(40 * time.Second)
				if content(cfg, "well") != value || content(cfg, "s3") != "1" {
					t.Errorf("two polls after %q the files hold %q and %q", value, content(cfg, "well"), content(cfg, "s3"))
				}
				stop()
			}
			if text := logs.log.String(); !strings.Contains(text, "failing=s3") || strings.Contains(text, "failing=well") {
				t.Errorf("the log is\n%s", text)
			}
		})
	}
}

func TestSourcesThatAreEditedTogetherChangeTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, logs := newShelf("certificate", "key", "other"), &script{}
		cfg := logs.config(t, nil)
		stop := startPod(t, cfg, source.open)
		for i := range 5 {
			time.Sleep(11*time.Minute + time.Second)
			source.set(fmt.Sprint("pair ", i), "certificate", "key")
		}
		time.Sleep(5 * time.Minute)
		stop()
		if n := strings.Count(logs.log.String(), "files changed"); n != 5 || content(cfg, "key") != "pair 4" || content(cfg, "certificate") != "pair 4" {
			t.Errorf("5 edits made %d changes, ending in %q and %q", n, content(cfg, "key"), content(cfg, "certificate"))
		}
	})
}

// editDuringAPoll edits both sources just after the certificate's slow poll has got the old value.
func editDuringAPoll(t *testing.T, delays ...time.Duration) (fetch.Provider, *script) {
	source, logs := newShelf("certificate", "key"), &script{}
	cfg := logs.config(t, map[string]string{"LATCHKEY_REFRESH": "8s"})
	startPod(t, cfg, source.open)
	time.Sleep(time.Minute)
	source.mu.Lock()
	defer source.mu.Unlock()
	source.delays = map[string][]time.Duration{"certificate": delays}
	for len(source.delays["certificate"]) == len(delays) {
		source.mu.Unlock()
		time.Sleep(10 * time.Millisecond)
		source.mu.Lock()
	}
	source.values["certificate"], source.values["key"] = "2", "2"
	return cfg, logs
}

func TestAPairThatIsEditedDuringASlowPollChangesTogether(t *testing.T) {
	for _, slowness := range []time.Duration{5 * time.Second, 7 * time.Second, 30 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			cfg, logs := editDuringAPoll(t, slowness)
			for range 100 {
				time.Sleep(100 * time.Millisecond)
				if synctest.Wait(); content(cfg, "key") != content(cfg, "certificate") && logs.changes() > 0 {
					t.Fatalf("with a poll of %v, key %s is beside certificate %s", slowness, content(cfg, "key"), content(cfg, "certificate"))
				}
			}
			if content(cfg, "key") != "2" || logs.changes() != 1 || strings.Contains(logs.log.String(), "failing=") {
				t.Errorf("with a poll of %v, the key is %s, and the log:\n%s", slowness, content(cfg, "key"), &logs.log)
			}
		})
	}
}

func TestARecheckThatIsTooSlowToWaitForStillArrives(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg, _ := editDuringAPoll(t, time.Minute, 6*time.Second, time.Minute)
		// The key's poll comes after 4 s, and the recheck takes 6 more.
		if time.Sleep(11 * time.Second); content(cfg, "certificate") != "2" {
			t.Errorf("the certificate is %s", content(cfg, "certificate"))
		}
	})
}

func TestASidecarThatCannotSaveItsStateNeverGoesBackToOlderFiles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, logs := newShelf("a"), &script{}
		cfg := logs.config(t, nil)
		stop := startPod(t, cfg, source.open)
		// This stands in for a full volume: the new state cannot be written, and the old one can be read.
		kit.Check(t, os.MkdirAll(string(cfg.State)+"/sources.json.new/in-the-way", 0o700))
		source.set("2", "a")
		time.Sleep(6 * time.Minute)
		stop()
		kit.Mentions(t, logs.log.String(), "failing=", "LATCHKEY_STATE_DIR must have room")
		source.set("hang", "a")
		startSidecar(t, cfg, source.open)
		if time.Sleep(time.Hour); content(cfg, "a") != "2" {
			t.Errorf("the file holds %q", content(cfg, "a"))
		}
	})
}

func TestASourceThatAlwaysChangesCostsTheOthersNoReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := newShelf("code", "other")
		source.set("clock", "code")
		stop := startPod(t, (&script{}).config(t, nil), source.open)
		time.Sleep(100 * time.Minute)
		stop()
		if n := len(source.reads["other"]); n > 1+20+sidecar.MaxEdits {
			t.Errorf("%d reads in 20 intervals", n)
		}
	})
}

func TestReadsAreSpreadAndReplicasStayClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const replicas = 10
		source := newShelf(strings.Fields("a b c d e f g h i j")...)
		var stops []func()
		for i := range replicas {
			stops = append(stops, startPod(t, (&script{}).config(t, map[string]string{"K8S_POD_NAME": fmt.Sprint("shop-", i)}), source.open))
		}
		time.Sleep(15 * time.Minute)
		for _, stop := range stops {
			stop()
		}
		var firsts []time.Time
		for name, reads := range source.reads {
			reads = reads[len(reads)-2*replicas:]
			// One round of the replicas lies whole among the last two.
			start := 0
			for start < replicas && reads[start+replicas-1].Sub(reads[start]) > sidecar.MaxReplicaSpread {
				start++
			}
			if reads[start+replicas-1].Sub(reads[start]) > sidecar.MaxReplicaSpread || reads[start].Equal(reads[start+1]) {
				t.Errorf("%s was read at %v", name, reads)
			}
			firsts = append(firsts, reads[start])
		}
		slices.SortFunc(firsts, time.Time.Compare)
		for i := 1; i < len(firsts); i++ {
			if gap := firsts[i].Sub(firsts[i-1]); gap < 30*time.Second {
				t.Errorf("two of ten sources are read %v apart, in an interval of 5 minutes", gap)
			}
		}
	})
}

func TestASidecarWithoutSavedSourcesReadsThemAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := newShelf("a", "b")
		cfg := (&script{}).config(t, nil)
		kit.Check(t, fetch.Run(t.Context(), cfg, source.open))
		kit.Check(t, os.Remove(string(cfg.State)+"/sources.json"))
		source.set("2", "a")
		startSidecar(t, cfg, source.open)
		time.Sleep(time.Second)
		if content(cfg, "a") != "2" || content(cfg, "b") != "1" {
			t.Errorf("the files hold %q and %q", content(cfg, "a"), content(cfg, "b"))
		}
	})
}

// jobs is a store of one file, with jobs that a test writes.
type jobs struct {
	script
	list     []store.Job
	released chan string
}

func (j *jobs) Jobs() []store.Job { return j.list }

func (j *jobs) Snapshot() (store.Snapshot, error) {
	files, err := j.Fetch(context.Background())
	return store.Snapshot{Files: files, Release: func() { j.released <- string(files.All()["value"].Data) }}, err
}

func (j *jobs) open(context.Context, store.Config) (store.Store, error) { return j, nil }

func TestARenewalIsTriedAgainJustBeforeItsExpiry(t *testing.T) {
	for range 20 {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			status := store.Status{Next: start.Add(20 * time.Second), Expires: start.Add(time.Minute)}
			var mu sync.Mutex
			var renewed time.Duration
			source := &jobs{released: make(chan string, 9), list: []store.Job{{
				Source: "lease",
				Status: func() store.Status { mu.Lock(); defer mu.Unlock(); return status },
				Run: func(context.Context, bool) (store.Outcome, error) {
					mu.Lock()
					defer mu.Unlock()
					if time.Since(start) < 59*time.Second {
						return store.Unchanged, &store.Error{Cause: "down", Transient: true}
					}
					renewed, status = time.Since(start), store.Status{}
					return store.Unchanged, nil
				},
			}}}
			stop := startPod(t, source.config(t, nil), source.open)
			time.Sleep(2 * time.Minute)
			if stop(); renewed == 0 || renewed >= time.Minute {
				t.Errorf("an outage until 59s was noticed to be over at %v", renewed)
			}
		})
	}
}

type notifierFunc func(context.Context, sidecar.Change) error

func (f notifierFunc) Notify(ctx context.Context, change sidecar.Change) error { return f(ctx, change) }

func TestAPendingChangeOutlastsTheSidecarAndHoldsTheOldLeases(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := &jobs{script: script{value: "first"}, released: make(chan string, 99)}
		source.list = []store.Job{{Source: "value", Polls: true, Run: func(context.Context, bool) (store.Outcome, error) { return store.Replaced, nil }}}
		var mu sync.Mutex
		var calls []sidecar.Change
		failure := errors.New("no such process")
		cfg := source.config(t, nil)
		cfg.Notifications = []sidecar.Notification{{Name: "action", Notifier: notifierFunc(func(_ context.Context, change sidecar.Change) error {
			mu.Lock()
			defer mu.Unlock()
			calls = append(calls, change)
			return failure
		})}}
		released := func() (last string) {
			for len(source.released) > 0 {
				last = <-source.released
			}
			return last
		}
		stop := startPod(t, cfg, source.open)
		for _, value := range []string{"first", "second", "third"} {
			source.set(value, nil)
			time.Sleep(6 * time.Minute)
		}
		stop()
		last := calls[len(calls)-1]
		if got := released(); got != "first" || len(calls) < 10 || !last.First.Equal(calls[0].First) || !last.Latest.After(last.First) {
			t.Fatalf("%q was released, after %d calls from %v to %v", got, len(calls), calls[0], last)
		}
		kit.Mentions(t, source.log.String(), "failing=action", "no such process")

		calls, failure = nil, nil
		stop = startSidecar(t, cfg, source.open)
		time.Sleep(time.Hour)
		stop()
		if got := released(); len(calls) != 1 || !calls[0].First.Equal(last.First) || got != "third" {
			t.Errorf("%q was released, after the calls %v", got, calls)
		}
	})
}

// withTemplate is a store of the test's with one template, as a container would load it.
func withTemplate(t *testing.T, dirs fetch.Provider, text string, notifications ...sidecar.Notification) fetch.Provider {
	cfg := kit.Must(fetch.Load(builtin.ParameterStore, map[string]string{
		"SECRETS": "/a", "FILE_OUT": "out", "TEMPLATE_OUT": text, "SECRETS_DIR": dirs.Env["SECRETS_DIR"], "LATCHKEY_STATE_DIR": string(dirs.State),
		"LATCHKEY_REFRESH": "5m", "LATCHKEY_TERMINATION_LOG": string(dirs.State) + "/none",
	}, quiet))
	cfg.Notifications = notifications
	return cfg
}

func counted(name string, calls *atomic.Int32) sidecar.Notification {
	return sidecar.Notification{Name: name, Notifier: notifierFunc(func(context.Context, sidecar.Change) error { calls.Add(1); return nil })}
}

func TestAStoresTemplateNeverSeesALaterProvider(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const text = `{{ file "early" }} {{ file "late" | default "none" }} {{ files "dir" | default dict | len }}`
		source, dirs := newShelf("a"), (&script{}).config(t, nil)
		publish := func(owner, value string, names ...string) {
			set := secretdir.Set{}
			for _, name := range names {
				set[name] = secretdir.File{Data: []byte(value), Mode: 0o444}
			}
			kit.Must(secretdir.Publish(dirs.Env["SECRETS_DIR"], owner, set))
		}
		publish("first", "1", "early")
		kit.Check(t, fetch.Run(t.Context(), withTemplate(t, dirs, text), source.open))
		publish("last", "1", "late", "dir/late")

		var signals atomic.Int32
		startSidecar(t, withTemplate(t, dirs, text, counted("signal", &signals)), source.open)
		if time.Sleep(time.Hour); content(dirs, "out") != "1 none 0" || signals.Load() != 0 {
			t.Errorf("the file holds %q, after %d signals", content(dirs, "out"), signals.Load())
		}
		publish("first", "2", "early")
		if time.Sleep(time.Hour); content(dirs, "out") != "2 none 0" {
			t.Errorf("after the earlier provider's change the file holds %q", content(dirs, "out"))
		}
	})
}

func TestAChangeThatACrashCutShortIsAnnounced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, calls := newShelf("a"), make(chan sidecar.Change, 9)
		cfg := (&script{}).config(t, nil)
		cfg.Notifications = []sidecar.Notification{{Name: "action", Notifier: notifierFunc(func(_ context.Context, change sidecar.Change) error { calls <- change; return nil })}}
		kit.Check(t, fetch.Run(t.Context(), cfg, source.open))
		kit.Check(t, cfg.State.Save(sidecar.ProgressFile, sidecar.Progress{Version: statedir.Version, Polled: time.Now(), Changing: true}))
		startSidecar(t, cfg, source.open)
		if time.Sleep(time.Hour); len(calls) != 1 {
			t.Errorf("%d calls", len(calls))
		}
	})
}

// The real test is in internal/test/e2e/rotation. This one covers intervals that would take too long there.
func TestThirtySidecarsKeepUpUnderTwiceTheirAverageRate(t *testing.T) {
	for _, refresh := range []time.Duration{30 * time.Second, 5 * time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			const sidecars, sources = 30, 25
			source := newShelf()
			for i := range sources {
				source.set("1", fmt.Sprint("s", i))
			}
			var mu sync.Mutex
			var second, used int64 // Vault's quota is a count for each second
			quota := int64(2 * sidecars * sources / refresh.Seconds())
			open := func(_ context.Context, cfg store.Config) (store.Store, error) {
				return source.openWith(cfg, func(ctx context.Context, item *store.Item) error {
					return cfg.Retry(ctx, func(ctx context.Context) error {
						mu.Lock()
						defer mu.Unlock()
						if now := time.Now().Unix(); now != second {
							second, used = now, 0
						}
						if used++; used > quota {
							return &store.Error{Cause: "429", Transient: true, Throttled: true}
						}
						return source.read(ctx, item)
					})
				})
			}
			var logs kit.Buffer
			var pods []fetch.Provider
			for i := range sidecars {
				cfg := (&script{}).config(t, map[string]string{"K8S_POD_NAME": fmt.Sprint("shop-", i), "LATCHKEY_REFRESH": refresh.String()})
				cfg.Log = slog.New(slog.NewTextHandler(&logs, nil))
				kit.Check(t, fetch.Run(t.Context(), cfg, source.open))
				startSidecar(t, cfg, open)
				pods = append(pods, cfg)
			}
			time.Sleep(refresh)
			source.set("2", "s7")
			time.Sleep(2 * refresh)
			if i := slices.IndexFunc(pods, func(cfg fetch.Provider) bool { return content(cfg, "s7") != "2" }); i >= 0 || strings.Contains(logs.String(), "failing=") {
				t.Errorf("every %v: pod %d lacks the edit after two polls, or a source failed %d times", refresh, i, strings.Count(logs.String(), "failing="))
			}
		})
	}
}
