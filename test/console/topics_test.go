//go:build clients

package console_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/chromedp/chromedp/kb"

	"geminga/test/harness"
)

func init() { clusterCases["a topic is shown by any broker"] = topicAcrossBrokers }

func TestTopicsAreSearchedAndPagedByTheServer(t *testing.T) {
	ns := newSpace(t, standalone.Get(t), "listed")
	for i := range 22 {
		ns.put(fmt.Sprintf("sensor-%02d", i), "", "")
	}
	ns.put("orders", "/partitions", "1234")
	ns.server.MustDo(t, http.MethodPut, "/admin/v2/non-persistent/public/listed/ticks", "")
	ns.fill(oddTopic, 1)

	p := open(t, ns.server.HTTPURL, "#/topics/public/listed")
	p.see("1–20 of 25", oddTopic)
	p.seeRow("Topics", "orders", "1,234")
	p.inspect("topics")

	p.click("Next")
	p.see("21–25 of 25", "sensor-21")
	p.awaitFocus("Next")
	p.click("ticks")
	p.seeFigure("Name", "non-persistent://public/listed/ticks")
	p.gone("Ledgers")
	p.eval("history.back()", nil)
	p.see("21–25 of 25")
	p.click("First")
	p.see("1–20 of 25")

	p.fill("Search topics", "no such")
	p.see("No topic matches")
	p.visit("#/topics")
	p.fill("Search topics", `LISTED/<img src=x onerror=alert(1)> "a+b`)
	p.see("1–1 of 1")
	p.press(kb.Tab, kb.Tab, kb.Tab)
	p.awaitFocus(oddTopic)
	p.press(kb.Enter)
	p.seeFigure("Name", ns.topic(oddTopic))
	p.inspect("topic-odd")
}

func TestAWideTopicIsPagedAndNotLoadedWholeUnasked(t *testing.T) {
	ns := newSpace(t, standalone.Get(t), "partitioned")
	ns.put("clicks", "/partitions", "10000")
	ns.fill("clicks-partition-9999", 2)

	p := ns.open("clicks", "")
	p.see("1–25 of 10,000", "Add them up")
	p.inspect("topic-wide")
	p.fill("Partition", "9990")
	p.press(kb.Enter)
	p.see("9,976–10,000 of 10,000")
	p.click("Partition 9999")
	p.see("A partition of clicks")
	p.click("Ledgers")
	p.seeFigure("Entries", "2")
	if n := p.asked("GET " + ns.route("clicks") + "/partitioned-stats"); n > 0 {
		t.Errorf("all partitions were asked %d times", n)
	}

	ns.put("views", "/partitions", "129")
	ns.put("views-partition-128", "/subscription/billing", "")
	p.visit(ns.page("views", "/subscriptions"))
	p.click("Add them up")
	p.seeRow("Subscriptions", "billing")
}

func TestATopicIsDeletedOnlyOnceConfirmed(t *testing.T) {
	ns := newSpace(t, standalone.Get(t), "deleted")
	ns.put(oddTopic, "/partitions", "2")
	producer := ns.producer(oddTopic, pulsar.ProducerOptions{Name: markupName})
	ns.server.MustDo(t, http.MethodPost, "/admin/v2/namespaces/public/deleted/autoTopicCreation", `{"allowAutoTopicCreation": false}`)
	defer producer.Close()

	p := ns.open(oddTopic, "")
	p.seeRow("Producers", markupName)
	p.click("Delete topic")
	p.awaitFocus("Cancel")
	p.press(kb.Enter)
	p.awaitFocus("Delete topic")
	if n := p.asked("DELETE"); n > 0 {
		t.Fatalf("cancelling sent %d deletions", n)
	}

	p.click("Delete topic")
	p.click("Delete")
	p.until("the refusal, since a producer is attached", `document.querySelector("dialog .notice.bad")`)
	p.inspect("topic-delete")
	p.check("force")
	p.confirm("Delete")
	p.see("No topics")
	p.visit(ns.page(oddTopic, ""))
	p.see("Not found")
}

func TestALateAnswerDoesNotTakeTheUserFromAnotherPage(t *testing.T) {
	ns := newSpace(t, standalone.Get(t), "late")
	ns.put("orders", "", "")
	p := ns.open("orders", "")
	p.click("Delete topic")
	p.eval(`{
		const real = fetch, held = new Promise((resolve) => (window.release = resolve));
		window.fetch = (url, options) => (options.method === "DELETE" ? held.then(() => real(url, options)) : real(url, options));
	}`, nil)
	p.click("Delete")
	p.visit("#/doctor")
	p.eval("release()", nil)
	p.see("Deleted orders")
	var address string
	if p.eval("location.hash", &address); address != "#/doctor" {
		t.Errorf("the tab went to %s", address)
	}
}

func TestLedgersShowWhichAreOffloaded(t *testing.T) {
	s := harness.Start(t, harness.Set("managedLedgerOffloadDriver", "filesystem"), harness.Set("fileSystemURI", "file://"+t.TempDir()))
	ns := newSpace(t, s, "cold")
	closed, _, _ := strings.Cut(ns.fill("log", 3)[0], ":")
	ns.put("log", "/unload", "")
	current, _, _ := strings.Cut(ns.fill("log", 1)[0], ":")
	ns.put("log", "/offload", `{"ledgerId": `+current+`, "entryId": 0}`)
	harness.Eventually(t, func() error {
		if status := s.MustDo(t, http.MethodGet, ns.route("log")+"/offload", ""); !strings.Contains(status, "SUCCESS") {
			return fmt.Errorf("offloading is at %s", status)
		}
		return nil
	})

	p := ns.open("log", "/ledgers")
	p.seeRow("Ledgers", closed, "closed offloaded", "3")
	p.seeRow("Ledgers", current, "open", "1")
	p.inspect("ledgers-offloaded")
}

func topicAcrossBrokers(t *testing.T, nodes []*harness.Node) {
	ns := newSpace(t, &nodes[0].Server, "spread")
	ns.server.MustDo(t, http.MethodPost, "/admin/v2/namespaces/public/spread/persistence", `{"bookkeeperEnsemble": 4, "bookkeeperWriteQuorum": 3, "bookkeeperAckQuorum": 2}`)
	ns.put("orders", "/partitions", "4")
	ns.put("orders", "/subscription/billing", "")
	ledger, _, _ := strings.Cut(ns.fill("orders-partition-2", 3)[0], ":")

	// At least one of the two does not own the partition, and a tab fails on a redirect.
	for i, n := range nodes[:2] {
		p := open(t, n.HTTPURL, ns.page("orders", "/ledgers?partition=2"))
		p.seeRow("Ledgers", ledger, "3 on 4 bookies, 2 to confirm")
		p.see("n1", "n2", "n3", "n4")
		p.inspect("ledgers")
		p.visit(ns.page("orders", "/messages?partition=2"))
		p.seeValues("m0", "m2", 3)
		p.visit(ns.page("orders-partition-2", "/subscriptions/billing"))
		p.click("Skip")
		p.confirm("Skip")
		p.seeFigure("Backlog", fmt.Sprint(2-i))
	}
}

func TestTopicPagesShowRefusalsInPlace(t *testing.T) {
	ns := newSpace(t, guarded(t), "refusals")
	ns.fill("hidden", 1)
	ns.put("inbox", "", "")
	ns.put("inbox", "/subscription/billing", "")
	ns.fill("inbox", 1)
	ns.server.MustDo(t, http.MethodPost, ns.route("inbox")+"/permissions/inbox-writer", `["produce"]`)
	ns.server.MustDo(t, http.MethodPost, ns.route("inbox")+"/permissions/inbox-reader", `["consume"]`)

	p := open(t, ns.server.HTTPURL, "#/topics")
	p.signIn(token(t, "inbox-writer"))
	p.see("1–1 of 1")
	p.click("inbox")
	p.seeFigure("Name", ns.topic("inbox"))
	p.click("Messages")
	p.see("Not allowed")
	p.inspect("messages-refused")
	p.click("Send")
	p.fill("Value", "granted")
	p.click("Send message")
	p.see("Stored as")
	p.click("Subscriptions")
	p.click("billing")
	p.click("Clear backlog")
	p.click("Clear")
	p.until("the refusal", `document.querySelector("dialog .notice.bad")?.textContent.includes("inbox-writer")`)
	p.click("Cancel")
	p.seeFigure("Backlog", "2")
	p.visit(ns.page("hidden", ""))
	p.see("Not allowed")

	p = ns.open("inbox", "/messages")
	p.signIn(token(t, "inbox-reader"))
	p.seeValues("m0", "granted", 2)
	p.click("Send")
	p.fill("Value", "refused")
	p.click("Send message")
	p.until("the refusal", `document.querySelector("form .notice.bad")?.textContent.includes("inbox-reader")`)
}
