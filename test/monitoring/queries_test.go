package monitoring

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"geminga/test/harness"
)

const repository = "../../"

// query is an expression of the dashboard or of an alert, and the template that shows its labels.
type query struct{ title, expr, template string }

func read(t *testing.T, path string) []byte {
	t.Helper()
	text, err := os.ReadFile(repository + path)
	must(t, err)
	return text
}

func alertQueries(t *testing.T) (queries []query) {
	var file struct {
		Groups []struct {
			Rules []struct {
				Alert, Expr string
				Annotations struct{ Summary string }
			}
		}
	}
	must(t, yaml.Unmarshal(read(t, "deploy/prometheus/alerts.yml"), &file))
	for _, group := range file.Groups {
		for _, rule := range group.Rules {
			queries = append(queries, query{rule.Alert, rule.Expr, rule.Annotations.Summary})
		}
	}
	if len(queries) == 0 {
		t.Fatal("found no alert")
	}
	return queries
}

// dashboardQueries does what Grafana would with variables.
func dashboardQueries(t *testing.T) (queries []query) {
	var dashboard struct {
		Templating struct {
			List []struct{ Name, Type, Query string }
		}
		Panels []struct {
			Type, Title string
			Targets     []struct{ Expr, LegendFormat string }
		}
	}
	must(t, json.Unmarshal(read(t, "deploy/grafana/geminga.json"), &dashboard))
	expand := strings.NewReplacer("$cluster", "geminga", "$namespace", ".+", "$__rate_interval", "1m").Replace
	labelValues := regexp.MustCompile(`^label_values\((.*), (\w+)\)$`)
	for _, v := range dashboard.Templating.List {
		if v.Type == "query" {
			queries = append(queries, query{title: v.Name, expr: expand(labelValues.ReplaceAllString(v.Query, "group by ($2) ($1)"))})
		}
	}
	for _, panel := range dashboard.Panels {
		if panel.Type != "row" && len(panel.Targets) == 0 {
			t.Errorf("%s has no query", panel.Title)
		}
		for _, target := range panel.Targets {
			queries = append(queries, query{panel.Title, expand(target.Expr), target.LegendFormat})
		}
	}
	if len(queries) == 0 {
		t.Fatal("found no panel")
	}
	return queries
}

var (
	grouping = regexp.MustCompile(`\b(?:by|on) \(([\w, ]+)\)`)
	shown    = regexp.MustCompile(`\{\{ ?(?:\$labels\.)?(\w+) ?\}\}`)
	// A word with an underscore is a series' name, unless a parenthesis makes it a function's.
	selector = regexp.MustCompile(`([A-Za-z]+_\w+)(\(|\{.*?\})?`)
	matcher  = regexp.MustCompile(`(\w+)(=~|!=|=)"(.*?)"`)
)

// check wants, for each selector and each of its alternatives, a series with every label that the query uses.
func (q query) check(p page) (err error) {
	var used []string
	for _, list := range slices.Concat(grouping.FindAllStringSubmatch(q.expr, -1), shown.FindAllStringSubmatch(q.template, -1)) {
		used = append(used, strings.Split(list[1], ", ")...)
	}
	used = slices.DeleteFunc(used, func(label string) bool { return label == "job" || label == "instance" }) // Prometheus adds these.
	selectors := slices.DeleteFunc(selector.FindAllStringSubmatch(q.expr, -1), func(s []string) bool { return s[2] == "(" })
	if len(selectors) == 0 {
		return fmt.Errorf("%s: found no series in %s", q.title, q.expr)
	}
	for _, s := range selectors {
		found := slices.DeleteFunc(slices.Clone(p[s[1]]), func(one series) bool {
			return slices.ContainsFunc(used, func(label string) bool { return one.labels[label] == "" })
		})
		if len(found) == 0 {
			err = errors.Join(err, fmt.Errorf("%s: no %s has the labels %v", q.title, s[1], used))
		}
		for _, m := range matcher.FindAllStringSubmatch(s[2], -1) {
			for value := range strings.SplitSeq(m[3], "|") {
				pattern := regexp.MustCompile("^" + value + "$")
				if !slices.ContainsFunc(found, func(one series) bool { return pattern.MatchString(one.labels[m[1]]) != (m[2] == "!=") }) {
					err = errors.Join(err, fmt.Errorf("%s: no %s has %s%s%q", q.title, s[1], m[1], m[2], value))
				}
			}
		}
	}
	return err
}

func TestANodeExportsEverySeriesAndLabelOfTheDashboardAndTheAlerts(t *testing.T) {
	t.Parallel()
	queries, node := slices.Concat(alertQueries(t), dashboardQueries(t)), startBusyNode(t)
	var live page
	harness.Eventually(t, func() (err error) {
		live = scrape(t, node)
		for _, q := range queries {
			err = errors.Join(err, q.check(live))
		}
		return err
	})
	for _, wrong := range []query{
		{expr: "pulsar_rate_inn"},
		{expr: `geminga_deletions_total{kind=~"topic|topik"}`},
		{expr: "sum by (namespace) (rate(pulsar_in_messages_total[1m]))"},
		{expr: "geminga_broker_bundles", template: "{{ $labels.topic }}"},
	} {
		if wrong.check(live) == nil {
			t.Errorf("the check passes %v", wrong)
		}
	}
	if copies := live.sum("pulsar_storage_size") / live.sum("pulsar_storage_logical_size"); copies != 2 {
		t.Errorf("the sizes make %v copies, want 2", copies)
	}
}

func TestEachAlertHasATestAndARunbook(t *testing.T) {
	tests, runbooks := string(read(t, "deploy/prometheus/alerts_test.yml")), string(read(t, "docs/operations.md"))
	for _, alert := range alertQueries(t) {
		if !strings.Contains(runbooks, "# "+alert.title+"\n") || !strings.Contains(tests, alert.title) {
			t.Errorf("%s needs a heading in docs/operations.md, and a test", alert.title)
		}
	}
}
