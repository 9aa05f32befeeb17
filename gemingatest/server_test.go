package gemingatest_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"geminga/gemingatest"
)

func get(url string) (string, error) {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	resp, err := client.Get(url)
	if err != nil {
		return "", err
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}

func TestParallelServersShareNothing(t *testing.T) {
	t.Parallel()
	for i := range 3 {
		name := fmt.Sprint("cluster-", i)
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := gemingatest.Start(t, gemingatest.WithSetting("clusterName", name))
			if got := must(get(server.AdminURL() + "/admin/v2/clusters")); strings.TrimSpace(got) != `["`+name+`"]` {
				t.Errorf("got %s", got)
			}
		})
	}
}

// spy is a test whose end and outcome another test decides.
type spy struct {
	testing.TB
	failed   bool
	cleanups []func()
	shown    strings.Builder
}

func (s *spy) Failed() bool                    { return s.failed }
func (s *spy) Cleanup(f func())                { s.cleanups = append(s.cleanups, f) }
func (s *spy) Logf(format string, args ...any) { fmt.Fprintf(&s.shown, format, args...) }

func TestATestLeavesNothingAndShowsTheLogOnlyIfItFailed(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	t.Setenv("GEMINGA_maxMessageSize", "not read")
	for _, failed := range []bool{false, true} {
		test := &spy{TB: t, failed: failed}
		// The setting is one that is warned of in the log.
		server := gemingatest.Start(test, gemingatest.WithSetting("brokerDeleteInactiveTopicsEnabled", "true"))
		for _, cleanup := range slices.Backward(test.cleanups) {
			cleanup()
		}
		if shown := test.shown.String(); strings.Contains(shown, "will be deleted") != failed {
			t.Errorf("failed is %t, and it showed %q", failed, shown)
		}
		if left := must(os.ReadDir(dir)); len(left) > 0 {
			t.Errorf("it left %v", left)
		}
		check(server.Close())
	}
}

func TestMistakesAreRefusedByName(t *testing.T) {
	t.Parallel()
	server := func(key, value string) error {
		_, err := gemingatest.NewServer(gemingatest.WithSetting(key, value))
		return err
	}
	cluster := func(nodes int, key, value string) error {
		_, err := gemingatest.NewCluster(nodes, gemingatest.WithSetting(key, value))
		return err
	}
	for want, err := range map[string]error{
		"maxMesageSize":                server("maxMesageSize", "1000"),
		"maxMessageSize (WithSetting)": server("maxMessageSize", "large"),
		"from 1 to 16":                 cluster(0, "logLevel", "info"),
		"its own addresses":            cluster(1, "webServicePort", "1"),
		"as many nodes":                cluster(1, "managedLedgerDefaultEnsembleSize", "2"),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func BenchmarkStart(b *testing.B) {
	for b.Loop() {
		server := must(gemingatest.NewServer())
		b.StopTimer()
		check(server.Close())
		b.StartTimer()
	}
}

func BenchmarkStartCluster(b *testing.B) {
	for b.Loop() {
		cluster := must(gemingatest.NewCluster(3))
		b.StopTimer()
		check(cluster.Close())
		b.StartTimer()
	}
}
