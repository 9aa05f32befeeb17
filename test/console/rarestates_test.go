//go:build clients

package console_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"testing"

	"geminga/internal/cluster/balance"
	"geminga/internal/cluster/repair"
	"geminga/internal/front/ops"
	"geminga/internal/topics/dispatch"
)

// pretend makes a route answer with a value, for a state that a
// real cluster leaves within moments or reaches only by losing data.
func (p *tab) pretend(route string, value any) {
	p.t.Helper()
	answer, err := json.Marshal(value)
	p.must(err)
	p.eval(fmt.Sprintf(`{
		const real = fetch;
		window.fetch = async (url, options) => (url.startsWith(%s) ? new Response(%s) : real(url, options));
	}`, quoted(route+"?"), quoted(string(answer))), nil)
}

func TestAPlannedStepLeadsToItsBundleInALargeRing(t *testing.T) {
	s := standalone.Get(t)
	s.MustDo(t, http.MethodPut, "/admin/v2/namespaces/public/wide", `{"bundles": {"numBundles": 1024}}`)
	const moved = "public/wide/0x80000000_0x80400000"
	var id balance.BundleID
	p := open(t, s.HTTPURL, "#/doctor")
	p.must(id.UnmarshalText([]byte(moved)))
	p.see("Doctor")
	p.pretend(ops.Prefix+"balance/plan", balance.Plan{
		Moves:  []balance.Move{{Bundle: id, From: "a", To: "b", Reason: "a has twice its share"}},
		Splits: []balance.Split{{Bundle: id, Reason: "it has too many topics"}},
		Advice: balance.Advice{Current: 2, Needed: 3, Reason: "Usage is high."},
	})
	p.visit("#/brokers")
	p.see("Move from a to b", "a has twice its share", "it has too many topics", "3 brokers")
	p.shot("plan")
	p.click(moved)
	p.see("513–528 of 1,024")
	p.until("the bundle's row to be marked", `document.querySelector("tr[aria-current]")?.textContent.startsWith("0x80000000_")`)
	p.shot("ring-large")
	p.click("Next")
	p.see("529–544 of 1,024")
}

func TestLostLedgersAreListedWithTheirExactIDs(t *testing.T) {
	p := open(t, standalone.Get(t).HTTPURL, "#/doctor")
	p.see("Doctor")
	p.pretend(ops.Prefix+"repair", repair.Status{
		Current: true, UnderReplicatedLedgers: 4, WaitingForBookies: 3,
		LostLedgerCount: 1, LostLedgers: []repair.LostLedger{{ID: 1<<53 + 1, Topic: markupName}},
	})
	p.visit("#/bookies")
	p.see("entries are lost", "nowhere to copy 3 ledgers", "9007199254740993", markupName)
	p.shot("bookies-lost")
}

func TestABookieThatDoesNotAnswerIsNotCalledWritable(t *testing.T) {
	p := open(t, standalone.Get(t).HTTPURL, "#/doctor")
	p.see("Doctor")
	p.pretend(ops.Prefix+"bookies", []ops.Bookie{{Name: "mute", ID: "1", State: "writable", Live: true}})
	p.pretend(ops.Prefix+"repair", repair.Status{Current: true, UnreachableBookies: []string{"mute"}})
	p.visit("#/bookies")
	p.seeRow("Bookies", "silent")
	p.seeFigure("Writable", "0")
	p.gone("every ledger has its copies")
	p.shot("bookies-silent")
}

func TestEveryReasonForAStallHasWords(t *testing.T) {
	ns := newSpace(t, standalone.Get(t), "reasons")
	ns.put("orders", "", "")
	reasons := []dispatch.Reason{
		dispatch.NoConsumer, dispatch.NoPermits, dispatch.ConsumerLimit, dispatch.SubscriptionLimit, dispatch.ConnectionFull, dispatch.KeyHeld, dispatch.KeysUncovered,
		dispatch.Delayed, dispatch.TooManyDelayed, dispatch.FailoverSettling, dispatch.Unreadable, dispatch.RateLimited, dispatch.AwaitingAcks,
	}
	subscriptions := map[dispatch.Reason]any{}
	for _, reason := range reasons {
		subscriptions[reason] = map[string]any{
			"isDurable": true, "msgBacklog": 1, "backlogMessages": 1, "msgRateOut": 0, "consumers": []any{},
			"stallReasons": []any{map[string]any{"reason": reason, "consumer": markupName, "until": 1, "detail": markupName}},
		}
	}
	p := open(t, ns.server.HTTPURL, "#/doctor")
	p.see("Doctor")
	p.pretend(ns.route("orders")+"/stats", map[string]any{"subscriptions": subscriptions})
	p.visit(ns.page("orders", "/subscriptions"))
	for _, reason := range reasons {
		state := "Stuck"
		if reason == dispatch.Delayed || reason == dispatch.FailoverSettling {
			state = "Waiting"
		}
		p.seeRow("Subscriptions", string(reason), state)
	}
	p.gone("The broker's reason is")
	p.inspect("stalls")
}
