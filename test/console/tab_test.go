//go:build clients

package console_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"

	"geminga/test/harness"
)

const lookEvery = 40 * time.Millisecond

// tab is a page of the browser. It fails its test on an error in the browser's
// console, which a violation of the content policy is, and on a request to another origin.
type tab struct {
	t      *testing.T
	ctx    context.Context
	origin string
	// tolerated is in the faults that a test expects, of a page that is not the console.
	tolerated string

	mu       sync.Mutex
	faults   []string
	requests []string
}

// open shows the console of the server at origin, at an address such as "#/trash".
func open(t *testing.T, origin, address string) *tab {
	t.Helper()
	p := newTab(t, origin)
	p.do(chromedp.Navigate(origin + "/console/" + address))
	return p
}

func newTab(t *testing.T, origin string) *tab {
	t.Helper()
	ctx, closeTab := chromedp.NewContext(browser)
	p := &tab{t: t, ctx: ctx, origin: origin}
	t.Cleanup(func() {
		closeTab()
		p.mu.Lock()
		defer p.mu.Unlock()
		for _, fault := range p.faults {
			if p.tolerated == "" || !strings.Contains(fault, p.tolerated) {
				t.Error("in the browser:", fault)
			}
		}
	})
	p.must(chromedp.Listen(ctx, p.note))
	_, err := chromedp.Call(ctx, emulation.SetFocusEmulationEnabled, emulation.SetFocusEmulationEnabledParams{Enabled: true})
	p.must(err)
	p.do(chromedp.EmulateViewport(1280, 860))
	p.serveWorkingFiles()
	return p
}

func (p *tab) note(event any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch e := event.(type) {
	case *runtime.EventExceptionThrown:
		what := e.ExceptionDetails.Text
		if thrown := e.ExceptionDetails.Exception; thrown != nil {
			what += " " + thrown.Description
		}
		p.faults = append(p.faults, what)
	case *runtime.EventConsoleAPICalled:
		p.faults = append(p.faults, "a call of console."+string(e.Type))
	case *log.EventEntryAdded:
		// The browser logs the API's refusals, which pages expect, and headers that it ignores over plain HTTP.
		expected := e.Entry.Source == "network" && strings.Contains(e.Entry.URL, "authoritative=true") || strings.Contains(e.Entry.Text, "origin was untrustworthy")
		if e.Entry.Level == "error" && !expected {
			p.faults = append(p.faults, e.Entry.Text+" "+e.Entry.URL)
		}
	case *network.EventRequestWillBeSent:
		p.requests = append(p.requests, e.Request.Method+" "+strings.TrimPrefix(e.Request.URL, p.origin))
		// The browser's own controls have data: images.
		if url := e.Request.URL; !strings.HasPrefix(url, p.origin+"/") && !strings.HasPrefix(url, "data:") && !strings.HasPrefix(url, "blob:") {
			p.faults = append(p.faults, "a request to "+url)
		}
	}
}

// asked counts the requests so far that start with a method and perhaps a path.
func (p *tab) asked(prefix string) (n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, request := range p.requests {
		if strings.HasPrefix(request, prefix) {
			n++
		}
	}
	return n
}

func (p *tab) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

func (p *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.ctx, harness.Patience)
	defer cancel()
	p.must(chromedp.Do(ctx, steps...))
}

func (p *tab) tryEval(expression string, out any) error {
	ctx, cancel := context.WithTimeout(p.ctx, harness.Patience)
	defer cancel()
	script := fmt.Sprintf("Promise.resolve((0, eval)(%s)).then((value) => JSON.stringify(value) ?? 'null')", quoted(expression))
	text, err := chromedp.Run(ctx, chromedp.Evaluate[string](script, chromedp.EvalAwaitPromise))
	if err != nil || out == nil {
		return err
	}
	return json.Unmarshal([]byte(text), out)
}

// eval runs JavaScript in the page, and decodes its value into out, unless that is nil.
func (p *tab) eval(expression string, out any) {
	p.t.Helper()
	p.must(p.tryEval(expression, out))
}

func quoted(text string) string {
	encoded, _ := json.Marshal(text) // A string always can be.
	return string(encoded)
}

// until waits for an expression to be true.
func (p *tab) until(what, expression string) {
	p.t.Helper()
	harness.EventuallyEvery(p.t, lookEvery, func() error {
		var holds bool
		if err := p.tryEval("!!("+expression+")", &holds); err != nil || holds {
			return err
		}
		var text string
		err := p.tryEval("document.body.innerText", &text)
		return errors.Join(fmt.Errorf("waited for %s, and the page says:\n%.3000s", what, text), err)
	})
}

// visit goes to another address, and returns once the page before has gone.
func (p *tab) visit(address string) {
	p.t.Helper()
	p.eval(fmt.Sprintf(`new Promise((shown) => {
		const before = location.href;
		addEventListener("hashchange", () => shown(), {once: true});
		location.hash = %s;
		if (location.href === before) dispatchEvent(new Event("hashchange"));
	})`, quoted(address)), nil)
}

func (p *tab) see(texts ...string) {
	p.t.Helper()
	for _, text := range texts {
		p.until(quoted(text), "document.body.innerText.includes("+quoted(text)+")")
	}
}

// gone waits for a text to be nowhere but in a toast.
func (p *tab) gone(text string) {
	p.t.Helper()
	p.until("the end of "+quoted(text), `[...document.querySelectorAll("main, dialog")].every((e) => !e.innerText.includes(`+quoted(text)+"))")
}

// usable is an expression for the elements that a user can reach: those of the open dialog, if there is one.
func usable(selector string) string {
	return `[...(document.querySelector("dialog[open]") ?? document).querySelectorAll("` + selector + `")].filter((e) => e.checkVisibility() && !e.disabled && !e.ariaBusy)`
}

// click presses the button, link or summary that has a text or a label.
func (p *tab) click(name string) {
	p.t.Helper()
	p.until("something to click named "+quoted(name), fmt.Sprintf(`%s.filter((e) => [e.ariaLabel, e.textContent.trim()].includes(%s))
		.some((e) => (e.focus(), e.click(), true))`, usable("button, a, summary"), quoted(name)))
}

// fill gives a value to the field that has a label. That of a select may be an option's text.
func (p *tab) fill(label, value string) {
	p.t.Helper()
	p.until("a field labelled "+quoted(label), fmt.Sprintf(`%s.filter((e) => [e.ariaLabel, e.labels[0]?.firstChild.textContent, e.labels[0]?.textContent.trim()].includes(%s))
		.some((e) => {
			const value = %s;
			e.focus();
			e.value = [...(e.options ?? [])].find((option) => option.text === value)?.value ?? value;
			e.dispatchEvent(new InputEvent("input", {bubbles: true}));
			return e.dispatchEvent(new Event("change", {bubbles: true}));
		})`, usable("input, textarea, select"), quoted(label), quoted(value)))
}

func (p *tab) press(keys ...string) {
	p.t.Helper()
	for _, key := range keys {
		p.do(chromedp.KeyEvent(key))
	}
}

const focusedName = `((e) => e.ariaLabel ?? e.labels?.[0]?.firstChild.textContent ?? e.textContent.trim())(document.activeElement)`

// focused returns the label or text of what has the focus.
func (p *tab) focused() (name string) {
	p.t.Helper()
	p.eval(focusedName, &name)
	return name
}

func (p *tab) awaitFocus(name string) {
	p.t.Helper()
	p.until("the focus on "+quoted(name), focusedName+" === "+quoted(name))
}

func (p *tab) signIn(token string) {
	p.t.Helper()
	p.fill("Token", token)
	p.click("Sign in with the token")
	p.see("Signed in as")
}
