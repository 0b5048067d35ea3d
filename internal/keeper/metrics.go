package keeper

import (
	"maps"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/latchkey-k8s/latchkey/internal/keeper/api"
	"github.com/latchkey-k8s/latchkey/internal/keeper/restart"
)

const (
	// heldBackFor outlasts two pauses between the reports of a pod whose restart is held back.
	heldBackFor = 5 * time.Minute
	// maxHeldBack bounds the series, for values that are about to end and for the others.
	maxHeldBack = 250
)

type metrics struct {
	registry                    *prometheus.Registry
	requests, reports, restarts *prometheus.CounterVec
	rollouts                    prometheus.Gauge
	heldBack                    *heldBack
}

func newMetrics(fenced func() bool) *metrics {
	registry := prometheus.NewRegistry()
	add := promauto.With(registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return add.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	m := &metrics{
		registry: registry,
		requests: counter("latchkey_keeper_requests_total", "Calls from pods.", "path", "code"),
		reports:  counter("latchkey_keeper_reports_total", "Reports of sidecars, by what came of them.", "outcome"),
		restarts: counter("latchkey_keeper_restarts_total", "Rollouts started and pods evicted.", "method", "cause"),
		rollouts: add.NewGauge(prometheus.GaugeOpts{Name: "latchkey_keeper_rollouts", Help: "Restarts that are running, of all replicas."}),
		heldBack: &heldBack{seen: map[bool]map[held]time.Time{false: {}, true: {}}},
	}
	// A series that first appears at 1 has no increase, so a graph would miss the first restart.
	for _, cause := range []restart.Cause{restart.Change, restart.Ending, restart.Rotation, restart.Upgrade} {
		m.restarts.WithLabelValues("rollout", string(cause))
		m.restarts.WithLabelValues("eviction", string(cause))
	}
	fence := prometheus.GaugeOpts{Name: "latchkey_keeper_fenced", Help: "1 while the admission policy is seen to hold."}
	add.NewGaugeFunc(fence, func() float64 {
		if fenced() {
			return 1
		}
		return 0
	})
	registry.MustRegister(m.heldBack, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

func (m *metrics) Restarted(method string, cause restart.Cause) {
	m.restarts.WithLabelValues(method, string(cause)).Inc()
}

func (m *metrics) Rollouts(running int) { m.rollouts.Set(float64(running)) }

func (m *metrics) HeldBack(ref Ref, outcome api.Outcome, ending bool) {
	h := m.heldBack
	h.mu.Lock()
	defer h.mu.Unlock()
	seen, key := h.seen[ending], held{ref.Namespace, ref.String(), outcome}
	if _, known := seen[key]; known || len(seen) < maxHeldBack {
		seen[key] = time.Now()
	}
}

type held struct {
	namespace, workload string
	outcome             api.Outcome
}

// heldBack is a gauge whose series end when no pod renews them.
type heldBack struct {
	mu   sync.Mutex
	seen map[bool]map[held]time.Time // by whether a value is about to end
}

var heldBackDesc = prometheus.NewDesc("latchkey_keeper_held_back", "1 for a workload whose restart was held back in the last 5 minutes.",
	[]string{"workload_namespace", "workload", "reason", "ending"}, nil)

func (h *heldBack) Describe(out chan<- *prometheus.Desc) { out <- heldBackDesc }

func (h *heldBack) Collect(out chan<- prometheus.Metric) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for ending, seen := range h.seen {
		maps.DeleteFunc(seen, func(_ held, at time.Time) bool { return time.Since(at) > heldBackFor })
		for key := range seen {
			out <- prometheus.MustNewConstMetric(heldBackDesc, prometheus.GaugeValue, 1,
				key.namespace, key.workload, string(key.outcome), strconv.FormatBool(ending))
		}
	}
}
