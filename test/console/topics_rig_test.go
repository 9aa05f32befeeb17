//go:build clients

package console_test

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/chromedp/chromedp"

	"geminga/test/harness"
)

// oddTopic has markup, and all that an address or a path gives a meaning to, but a slash.
const oddTopic = `<img src=x onerror=alert(1)> "a+b" #?%41&é`

// space is a namespace of one test, with a stock client.
type space struct {
	t      *testing.T
	server *harness.Server
	client pulsar.Client
	name   string
}

func newSpace(t *testing.T, s *harness.Server, name string) space {
	t.Helper()
	options := pulsar.ClientOptions{URL: s.PulsarURL}
	if s.Token != "" {
		options.Authentication = pulsar.NewAuthenticationToken(s.Token)
	}
	ns := space{t, s, harness.NewClient(t, options), "public/" + name}
	s.MustDo(t, http.MethodPut, "/admin/v2/namespaces/"+ns.name, `{"retention_policies": {"retentionTimeInMinutes": -1, "retentionSizeInMB": -1}}`)
	return ns
}

func (ns space) topic(local string) string { return "persistent://" + ns.name + "/" + local }

// route is a topic's path in the admin API.
func (ns space) route(local string) string {
	return "/admin/v2/persistent/" + ns.name + "/" + url.QueryEscape(local)
}

func (ns space) put(local, below, body string) {
	ns.t.Helper()
	ns.server.MustDo(ns.t, http.MethodPut, ns.route(local)+below, body)
}

// page is the console's address of a topic, or of something below it.
func (ns space) page(local, below string) string {
	return "#/topic/" + ns.name + "/" + url.PathEscape(local) + below
}

func (ns space) open(local, below string) *tab {
	ns.t.Helper()
	return open(ns.t, ns.server.HTTPURL, ns.page(local, below))
}

func (ns space) producer(local string, options pulsar.ProducerOptions) pulsar.Producer {
	ns.t.Helper()
	options.Topic, options.DisableBatching = ns.topic(local), options.BatchingMaxMessages == 0
	producer, err := ns.client.CreateProducer(options)
	if err != nil {
		ns.t.Fatal(err)
	}
	return producer
}

func (ns space) send(producer pulsar.Producer, message pulsar.ProducerMessage) pulsar.MessageID {
	ns.t.Helper()
	id, err := producer.Send(ns.t.Context(), &message)
	if err != nil {
		ns.t.Fatal(err)
	}
	return id
}

// fill sends "m0", "m1" and so on, and returns their ids as the console shows them.
func (ns space) fill(local string, n int) (ids []string) {
	ns.t.Helper()
	producer := ns.producer(local, pulsar.ProducerOptions{})
	defer producer.Close()
	for i := range n {
		id := ns.send(producer, pulsar.ProducerMessage{Payload: fmt.Append(nil, "m", i)})
		ids = append(ids, fmt.Sprintf("%d:%d", id.LedgerID(), id.EntryID()))
	}
	return ids
}

func (ns space) subscribe(local, subscription string, options pulsar.ConsumerOptions) pulsar.Consumer {
	ns.t.Helper()
	options.Topic, options.SubscriptionName = ns.topic(local), subscription
	options.SubscriptionInitialPosition, options.AckWithResponse = pulsar.SubscriptionPositionEarliest, true
	consumer, err := ns.client.Subscribe(options)
	if err != nil {
		ns.t.Fatal(err)
	}
	return consumer
}

func (ns space) receive(consumer pulsar.Consumer) pulsar.Message {
	ns.t.Helper()
	ctx, cancel := context.WithTimeout(ns.t.Context(), harness.Patience)
	defer cancel()
	message, err := consumer.Receive(ctx)
	if err != nil {
		ns.t.Fatal(err)
	}
	return message
}

// expectNext checks what a consumer that connects now gets first, and acknowledges nothing.
func (ns space) expectNext(local, subscription, want string) {
	ns.t.Helper()
	consumer := ns.subscribe(local, subscription, pulsar.ConsumerOptions{})
	defer consumer.Close()
	if got := string(ns.receive(consumer).Payload()); got != want {
		ns.t.Fatalf("%s goes on with %q, want %q", subscription, got, want)
	}
}

// seeRow waits for a row of a table that has a cell with each text.
func (p *tab) seeRow(table string, cells ...string) {
	p.t.Helper()
	wanted := make([]string, len(cells))
	for i, cell := range cells {
		wanted[i] = quoted(cell)
	}
	p.until(fmt.Sprintf("a row of %s with %q", table, cells), fmt.Sprintf(`[...document.querySelectorAll('table[aria-label="%s"] tbody tr')]
		.some((row) => [%s].every((text) => [...row.cells].some((cell) => cell.textContent.trim() === text)))`, table, strings.Join(wanted, ",")))
}

// seeFigure waits for a large figure, or a fact, to have a value.
func (p *tab) seeFigure(label, value string) {
	p.t.Helper()
	p.until(label+" to be "+value, fmt.Sprintf(`[...document.querySelectorAll("main dt")]
		.some((term) => term.textContent === %s && term.checkVisibility() && term.nextSibling.textContent === %s)`, quoted(label), quoted(value)))
}

// confirm presses a dialog's button, and waits for the dialog to close.
func (p *tab) confirm(verb string) {
	p.t.Helper()
	p.until("a dialog", `document.querySelector("dialog[open]")`)
	p.click(verb)
	p.until("the dialog to close", `!document.querySelector("dialog")`)
}

func (p *tab) check(name string) {
	p.t.Helper()
	p.eval(fmt.Sprintf(`document.querySelector('dialog input[name="%s"]').click()`, name), nil)
}

// inspect checks what must hold for every page and dialog, and takes its screenshots.
func (p *tab) inspect(name string) {
	p.t.Helper()
	p.shot(name)
	p.do(chromedp.EmulateViewport(380, 800))
	p.shot("narrow-" + name)
	var faults []string
	p.eval(`[
		...[...document.querySelectorAll(":is(main, dialog, .toasts) :is(img, script)")].map((e) => "a user's text made " + e.outerHTML),
		...[...document.querySelectorAll("input, select, textarea")].filter((e) => !e.ariaLabel && !e.labels.length).map((e) => "no label on " + e.outerHTML),
		...(document.documentElement.scrollWidth > document.documentElement.clientWidth ? ["a narrow window scrolls sideways"] : []),
	]`, &faults)
	if len(faults) > 0 {
		p.t.Errorf("%s: %q", name, faults)
	}
	p.do(chromedp.EmulateViewport(1280, 860))
}
