package cli

import (
	"net/http"
	"strings"
	"testing"

	"geminga/internal/app/perf"
)

func TestPerfAccountsForEveryMessageAndLeavesNoSubscription(t *testing.T) {
	u := newUser(t)
	result := decode[perf.Result](t, u.run("perf", "--json", "--rate", "200", "--duration", "1s", "--warmup", "0",
		"--topics", "2", "--producers", "2", "--batch-bytes", "4096",
		"--subscriptions", "3", "--consumers", "2", "--type", "key_shared", "--keys", "10"))
	if result.Receipt.Samples != 200 || result.EndToEnd.Samples != 600 || result.Interrupted {
		t.Errorf("got %+v, want 200 receipts and 600 deliveries", result)
	}
	left := shared.Get(t).MustDo(t, http.MethodGet, "/admin/v2/persistent/public/default/"+u.topic+"-1/subscriptions", "")
	if strings.TrimSpace(left) != "[]" {
		t.Errorf("subscriptions left behind: %s", left)
	}
}

func TestPerfPrintsItsSummaryWhenInterrupted(t *testing.T) {
	u := newUser(t)
	c := u.start("", "perf", "--rate", "100", "--duration", "0", "--warmup", "0").notes("consumed").interrupt().succeeds()
	if got := c.stdout.String(); !strings.Contains(got, "stopped early") || !strings.Contains(got, "p99.9") {
		t.Errorf("got summary %q", got)
	}
}
