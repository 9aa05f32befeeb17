//go:build clients

package monitoring

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

func promtool(t *testing.T, stdin string, args ...string) (string, error) {
	cmd := exec.CommandContext(t.Context(), "promtool", args...)
	cmd.Stdin = strings.NewReader(stdin)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func TestPromtoolParsesTheDashboardsQueries(t *testing.T) {
	var rules []map[string]string
	for i, q := range dashboardQueries(t) {
		rules = append(rules, map[string]string{"record": fmt.Sprint("query_", i), "expr": q.expr})
	}
	text, err := yaml.Marshal(map[string]any{"groups": []any{map[string]any{"name": "dashboard", "rules": rules}}})
	must(t, err)
	path := filepath.Join(t.TempDir(), "dashboard.yml")
	must(t, os.WriteFile(path, text, 0o600))
	if out, err := promtool(t, "", "check", "rules", path); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestPromtoolFaultsOnlyNamesThatArePulsarsOrBookKeepers(t *testing.T) {
	const lintStatus = 3
	inherited := regexp.MustCompile(`^(pulsar|bookie|bookkeeper|brk)_\w+ .*(suffix|snake_case|abbreviated units)`)
	out, err := promtool(t, startBusyNode(t).MustDo(t, "GET", "/metrics", ""), "check", "metrics")
	if err != nil && err.Error() != fmt.Sprint("exit status ", lintStatus) {
		t.Fatalf("%v\n%s", err, out)
	}
	for line := range strings.Lines(strings.TrimSpace(out)) {
		if !inherited.MatchString(line) {
			t.Error(line)
		}
	}
}
