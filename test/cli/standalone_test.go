package cli

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"geminga/test/harness"
)

func TestSignalStopsCleanly(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			server := harness.Start(t)
			u := user{t, server.PulsarURL, "topic"}
			u.run("produce", "a", "b")
			u.run("consume", "-s", "s", "-n", "1").prints("a\n")
			// Open connections must not hold the stop up.
			server.Raw(t)
			harness.Dial(t, strings.TrimPrefix(server.HTTPURL, "http://"))

			server.StopWith(t, signal)
			_, log, _ := strings.Cut(server.Logs(), " stopping")
			if !strings.HasSuffix(log, " stopped\n") || strings.Contains(log, " WARN ") || strings.Contains(log, " ERROR ") {
				t.Errorf("the log of a clean stop is %q", log)
			}
			server.Restart(t)
			u.url = server.PulsarURL
			u.run("consume", "-s", "s", "-n", "1").prints("b\n")
		})
	}
}

func TestStartMessageNamesURLsThatWork(t *testing.T) {
	u, server := newUser(t), shared.Get(t)
	want := fmt.Sprintf("geminga is ready.\n  Pulsar  %s\n  Kafka   %s\n  HTTP    %s\n  Data    %s\n", server.PulsarURL, server.KafkaAddr(), server.HTTPURL, server.DataDir)
	if got := server.Stdout(); !strings.HasPrefix(got, want) {
		t.Errorf("got %q, want it to start with %q", got, want)
	}
	u.run("produce", "hello")
	for path, want := range map[string]string{"/readyz": "ok\n", "/healthz": "ok\n", "/": "/metrics"} {
		if got := server.MustDo(t, http.MethodGet, path, ""); !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", path, got, want)
		}
	}
	if status, _ := server.Do(t, http.MethodGet, "/debug/pprof/", ""); status != http.StatusNotFound {
		t.Errorf("profiles are off by default, but the status is %d", status)
	}
}

func TestSettingsFileTakesEffect(t *testing.T) {
	t.Parallel()
	journal := filepath.Join(t.TempDir(), "journal")
	config := writeFile(t, filepath.Join(t.TempDir(), "standalone.conf"),
		"clusterName=east\r\nmaxMessageSize=2048\r\nnumIOThreads=8\r\njournalSyncData=false\r\njournalDirectory="+journal+"\r\n")
	server := harness.Start(t, harness.Args("--config", config))
	if got := server.MustDo(t, http.MethodGet, "/admin/v2/clusters", ""); got != "[\"east\"]\n" {
		t.Errorf("the clusters are %s", got)
	}
	user{t, server.PulsarURL, "topic"}.start("", "produce", strings.Repeat("x", 4096)).fails("maxMessageSize")
	if files, _ := filepath.Glob(filepath.Join(journal, "*.journal")); len(files) == 0 {
		t.Errorf("no journal in %s", journal)
	}
	server.Stop(t)
	for _, want := range []string{"no use for: numIOThreads", "always syncs the journal"} {
		if n := strings.Count(server.Logs(), want); n != 1 {
			t.Errorf("%q is logged %d times", want, n)
		}
	}
}

// scrape returns the total of each family, and of a histogram its count.
func scrape(t *testing.T, server *harness.Server) map[string]float64 {
	t.Helper()
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(server.MustDo(t, http.MethodGet, "/metrics", "")))
	must(t, err)
	totals := map[string]float64{}
	for name, family := range families {
		for _, m := range family.GetMetric() {
			totals[name] += m.GetCounter().GetValue() + m.GetGauge().GetValue() + float64(m.GetHistogram().GetSampleCount())
		}
	}
	return totals
}

func TestMetricsCountMessages(t *testing.T) {
	t.Parallel()
	server := harness.Start(t)
	reaches := func(want map[string]float64) {
		t.Helper()
		harness.Eventually(t, func() error {
			got := scrape(t, server)
			for name, value := range want {
				if total, ok := got[name]; !ok || total != value {
					return fmt.Errorf("%s is %v (present: %t), want %v", name, total, ok, value)
				}
			}
			return nil
		})
	}
	reaches(map[string]float64{"pulsar_in_messages_total": 0, "pulsar_out_messages_total": 0})
	before := scrape(t, server)

	u := user{t, server.PulsarURL, "topic"}
	u.run("produce", "a", "b", "c")
	u.run("consume", "-s", "s", "-n", "3")
	u.run("produce", "d")
	reaches(map[string]float64{
		"pulsar_in_messages_total": 4, "pulsar_out_messages_total": 3, "pulsar_broker_msg_backlog": 1,
		"pulsar_broker_topics_count": 1, "pulsar_broker_subscriptions_count": 1,
		"pulsar_broker_producers_count": 0, "pulsar_broker_consumers_count": 0, "pulsar_active_connections": 0,
	})
	after := scrape(t, server)
	for _, name := range []string{"pulsar_broker_in_bytes_total", "pulsar_broker_out_bytes_total", "bookie_WRITE_BYTES", "geminga_journal_sync_seconds"} {
		if after[name] <= before[name] {
			t.Errorf("%s went from %v to %v", name, before[name], after[name])
		}
	}

	// A counter that fell would look like a restart.
	server.MustDo(t, http.MethodDelete, "/admin/v2/persistent/public/default/topic", "")
	reaches(map[string]float64{"pulsar_in_messages_total": 4, "pulsar_out_messages_total": 3, "pulsar_broker_topics_count": 0})
}
