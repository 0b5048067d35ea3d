//go:build e2e

package cluster

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/VictoriaMetrics/metricsql"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"sigs.k8s.io/yaml"

	"github.com/latchkey-k8s/latchkey/internal/contract"
	"github.com/latchkey-k8s/latchkey/internal/test/e2e/harness"
	"github.com/latchkey-k8s/latchkey/internal/test/kit"
)

// ofAPIServer begins the metrics that TestFaultsStoreNoBarePod checks, since they exist only once a call to the webhook has failed.
const ofAPIServer = "apiserver_"

// onlyInAFault are matchers for states that the test does not bring about. Their labels must exist all the same.
var onlyInAFault = []string{`code=~"429|5.."`, `ending="true"`}

// A query is PromQL, with the text that shows its labels: a graph's legend, or an alert's summary.
type query struct{ expr, text string }

// monitoringQueries returns those of the dashboard and of all alerts.
func monitoringQueries(t *testing.T) (all []query) {
	for _, path := range kit.Must(filepath.Glob(kit.Path("manifests/chart/files/*"))) {
		var file struct {
			Panels []struct {
				Targets []struct{ Expr, LegendFormat string }
			}
			Groups []struct {
				Rules []struct {
					Expr        string
					Annotations struct{ Summary string }
				}
			}
		}
		kit.Check(t, yaml.Unmarshal(kit.Must(os.ReadFile(path)), &file))
		before := len(all)
		for _, panel := range file.Panels {
			for _, target := range panel.Targets {
				all = append(all, query{strings.ReplaceAll(target.Expr, "$__rate_interval", "2m"), target.LegendFormat})
			}
		}
		for _, group := range file.Groups {
			for _, rule := range group.Rules {
				all = append(all, query{rule.Expr, rule.Annotations.Summary})
			}
		}
		if len(all) == before {
			t.Fatalf("%s has no query", path)
		}
	}
	return all
}

// servedSeries are the names and labels that Prometheus would have stored.
type servedSeries []model.Metric

func (s *servedSeries) add(t *testing.T, exposition string, target model.Metric) {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(exposition))
	kit.Check(t, err)
	samples, err := expfmt.ExtractSamples(&expfmt.DecodeOptions{}, slices.Collect(maps.Values(families))...)
	kit.Check(t, err)
	for _, sample := range append(samples, &model.Sample{Metric: model.Metric{model.MetricNameLabel: "up"}}) {
		maps.Copy(sample.Metric, target)
		*s = append(*s, sample.Metric)
	}
}

// scrape reads some pods' metrics, and labels them as the Prometheus operator does.
func (s *servedSeries) scrape(t *testing.T, namespace, job, selector, port string) {
	for _, pod := range (&harness.Namespace{Name: namespace}).With(t).Pods(selector) {
		text := harness.Run(t, "kubectl", "get", "--raw", "/api/v1/namespaces/"+namespace+"/pods/"+pod.Name+":"+port+"/proxy/metrics")
		s.add(t, text, model.Metric{"job": model.LabelValue(job), "namespace": model.LabelValue(namespace), "pod": model.LabelValue(pod.Name)})
	}
}

var labelInText = regexp.MustCompile(`\{\{ *(?:\$labels\.)?(\w+) *\}\}`)

// check wants a series for each selector of a wanted metric, with every label that the query matches, groups by or shows.
func (s servedSeries) check(t *testing.T, queries []query, wanted func(metric string) bool) (faults error) {
	checked := 0
	for _, q := range queries {
		parsed, err := metricsql.Parse(q.expr)
		kit.Check(t, err)
		var labels []string
		for _, shown := range labelInText.FindAllStringSubmatch(q.text, -1) {
			labels = append(labels, shown[1])
		}
		var selectors [][]metricsql.LabelFilter
		metricsql.VisitAll(parsed, func(e metricsql.Expr) {
			switch e := e.(type) {
			case *metricsql.AggrFuncExpr:
				labels = append(labels, e.Modifier.Args...)
			case *metricsql.MetricExpr:
				selectors = append(selectors, e.LabelFilterss...)
			}
		})
		for _, selector := range selectors {
			// The parser puts the metric's name first.
			if metric := selector[0].Value; wanted(metric) {
				checked++
				if !slices.ContainsFunc(s, func(series model.Metric) bool { return selects(selector, labels, series) }) {
					faults = errors.Join(faults, fmt.Errorf("no series of %s with the labels %v suits %s", metric, labels, q.expr))
				}
			}
		}
	}
	if checked == 0 {
		t.Fatal("no query has a wanted metric")
	}
	return faults
}

func selects(selector []metricsql.LabelFilter, labels []string, series model.Metric) bool {
	for _, matcher := range selector {
		value, found := series[model.LabelName(matcher.Label)]
		matches := string(value) == matcher.Value
		if matcher.IsRegexp {
			matches = kit.Must(metricsql.CompileRegexpAnchored(matcher.Value)).MatchString(string(value))
		}
		if !found || matches == matcher.IsNegative && !slices.Contains(onlyInAFault, string(matcher.AppendString(nil))) {
			return false
		}
	}
	return !slices.ContainsFunc(labels, func(label string) bool {
		_, found := series[model.LabelName(label)]
		return !found
	})
}

func TestTheDashboardAndTheAlertsReadOnlyWhatIsServed(t *testing.T) {
	t.Parallel()
	queries := monitoringQueries(t)
	// metricsql also accepts its own extensions of PromQL, so Prometheus has the last word on the syntax.
	rules := "groups: [{name: all, rules: ["
	for i, q := range queries {
		rules += fmt.Sprintf("{record: query%d, expr: %q},\n", i, q.expr)
	}
	_, err := harness.Try(rules+"]}]", "promtool", "check", "rules", "/dev/stdin")
	kit.Check(t, err)

	// Some series exist only while a workload is stale, as a lone StatefulSet stays after an edit.
	ns, put := vaultNamespace(t, "", nil)
	put("db", withPassword("first"))
	ns.Apply(webApp{name: "lone", kind: "StatefulSet", annotations: fmt.Sprintf(
		`latchkey/secrets: "vault: {%s parameters: {SECRETS: secret/%s/db, METRICS_PORT: '9464'}}", latchkey/env: password=password`, quickly, ns.Name),
	}.manifest(t))
	ns.WaitReady("app=lone")
	put("db", withPassword("second"))
	awaitEvent(t, ns, "lone", "RestartHeldBack")

	var served servedSeries
	served.scrape(t, ns.Name, "latchkey-sidecars", "app=lone", "9464")
	for _, job := range []string{harness.System, contract.KeeperName} {
		served.scrape(t, harness.System, job, "app.kubernetes.io/name="+job, "8080")
	}
	own := func(metric string) bool { return !strings.HasPrefix(metric, ofAPIServer) }
	kit.Check(t, served.check(t, queries, own))

	for _, misspelt := range []query{
		{expr: `sum(rate(latchkey_admission_total[5m]))`},
		{expr: `latchkey_admissions_total{outcome="deny"}`},
		{expr: `latchkey_keeper_reports_total{result!="current"}`},
		{expr: `max by (workloads) (latchkey_keeper_held_back)`},
		{expr: `latchkey_refresh_source_healthy`, text: "{{path}}"},
	} {
		if served.check(t, []query{misspelt}, own) == nil {
			t.Errorf("the check passes %v", misspelt)
		}
	}
}
