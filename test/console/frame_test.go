//go:build clients

package console_test

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"geminga/test/harness"
)

var clusterPages = map[string]string{
	"#/": "Publish latency", "#/brokers": "Loaded topics", "#/bookies": "Ledgers short of copies", "#/ring": "Owner",
	"#/trash": "until they are purged", "#/audit": "Name starts with", "#/doctor": "Doctor has not run yet",
}

func TestABrowserIsSentToTheConsoleAndOtherClientsAreNot(t *testing.T) {
	s := standalone.Get(t)
	if index := s.MustDo(t, http.MethodGet, "/", ""); !strings.HasPrefix(index, "geminga ") {
		t.Errorf("the index is %q", index)
	}
	p := newTab(t, s.HTTPURL)
	p.do(chromedp.Navigate(s.HTTPURL + "/"))
	p.see("Overview", "Healthy")

	for _, address := range []string{"#/nowhere", "#/ring/%zz/x"} {
		p.visit(address)
		p.see("No such page")
	}
	p.visit("#/ring/../..")
	p.see("A browser cannot ask for the name")
	p.visit("#/ring/public/missing")
	p.see("Not found")
}

func TestTheConsoleCanBeTurnedOff(t *testing.T) {
	s := harness.Start(t, harness.Set("consoleEnabled", "false"))
	if status, answer := s.Do(t, http.MethodGet, "/console/", ""); status != http.StatusNotFound || !strings.Contains(answer, "consoleEnabled") {
		t.Errorf("got %d %s", status, answer)
	}
	p := newTab(t, s.HTTPURL)
	p.tolerated = "favicon.ico"
	p.do(chromedp.Navigate(s.HTTPURL + "/"))
	p.see("Pulsar's admin API")
}

func TestALinkFromAnotherSiteOpensTheConsole(t *testing.T) {
	s := standalone.Get(t)
	// Under such a name, unlike on loopback, a browser vouches for a request only by its Referer.
	origin := strings.Replace(s.HTTPURL, "127.0.0.1", "console.example", 1)
	wiki := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `<!doctype html><a href="`+origin+`/console/#/bookies">our cluster</a>`)
	}))
	t.Cleanup(wiki.Close)
	p := newTab(t, origin)
	p.tolerated = wiki.URL
	p.do(chromedp.Navigate(wiki.URL))
	p.click("our cluster")
	p.see("writable")

	open(t, strings.Replace(s.HTTPURL, "127.0.0.1", "rebound.example", 1), "#/bookies").see("Not allowed", "httpAllowedHosts")
}

func TestSigningInWithAToken(t *testing.T) {
	s := guarded(t)
	p := open(t, s.HTTPURL, "#/bookies")
	p.awaitFocus("Token")
	p.shot("sign-in")
	p.fill("Token", "ünusable")
	p.press(kb.Enter)
	p.see("That is not a token")
	p.fill("Token", s.Token[:len(s.Token)-8]+"AAAAAAAA")
	p.press(kb.Enter)
	p.see("not signed with the expected key")

	p.signIn(" Bearer " + s.Token + "\n")
	p.see("Signed in as admin", "writable")
	p.do(chromedp.Reload())
	p.see("Signed in as admin", "writable")
	var lasting string
	p.eval("JSON.stringify(localStorage) + document.cookie + location.href", &lasting)
	if strings.Contains(lasting, s.Token) {
		t.Errorf("the token outlasts the tab, in %s", lasting)
	}

	// As when a token expires. Doctor's report is kept from page to page, and must not outlast it.
	p.visit("#/doctor")
	p.click("Run doctor")
	p.see("Topics checked")
	p.eval(`sessionStorage.setItem("geminga.authorization", "Bearer spoilt")`, nil)
	p.visit("#/brokers")
	p.see("You were signed out")
	p.eval("history.back()", nil)
	p.gone("You were signed out")
	p.until("the form again", `document.querySelector(".sign-in")`)
	p.signIn(s.Token)
	p.see("Doctor has not run yet")

	p.click("Sign out")
	p.until("the form, with nothing stored", `document.querySelector(".sign-in") && sessionStorage.length === 0`)
}

func TestSigningInWithAPassword(t *testing.T) {
	const password, hash = "pä:ss", "$apr1$saltsalt$F5yPPOd14zFcpbP8a8Fla."
	s := harness.Start(t, harness.Set("authenticationEnabled", "true"), harness.Set("authenticationProviders", "basic"),
		harness.Set("basicAuthConf", base64.StdEncoding.EncodeToString([]byte("admin:"+hash))))
	p := open(t, s.HTTPURL, "#/bookies")
	p.click("Use a password instead")
	p.fill("User", "admin")
	p.fill("Password", "guess")
	p.press(kb.Enter)
	p.until("a refusal", `document.querySelector(".notice.bad")`)
	p.fill("Password", password)
	p.press(kb.Enter)
	p.see("Signed in as admin", "writable")
}

func TestARoleWithFewGrantsSeesOnlyWhatItMay(t *testing.T) {
	s := guarded(t)
	s.MustDo(t, http.MethodPut, "/admin/v2/namespaces/public/granted", "")
	s.MustDo(t, http.MethodPut, "/admin/v2/namespaces/public/withheld", "")
	s.MustDo(t, http.MethodPost, "/admin/v2/namespaces/public/granted/permissions/reader", `["consume"]`)
	p := open(t, s.HTTPURL, "")
	p.signIn(token(t, "reader"))
	p.see("Signed in as reader", "public/granted")
	p.gone("withheld")
	p.until("no link to a superuser's page", `!document.querySelector('a[href="#/trash"]')`)
	p.shot("few-grants")
	for _, address := range []string{"#/brokers", "#/bookies", "#/ring/public/granted", "#/trash", "#/audit"} {
		p.visit(address)
		p.see("Not allowed", "Signed in as reader")
	}
	p.shot("refused")
	p.visit("#/doctor")
	p.click("Run doctor")
	p.see("Not allowed")
}

func TestTheKeyboardIsEnough(t *testing.T) {
	s := standalone.Get(t)
	s.MustDo(t, http.MethodPut, "/admin/v2/namespaces/public/keys", `{"bundles": {"numBundles": 1}}`)
	p := open(t, s.HTTPURL, "#/ring/public/default")
	p.see("Split")
	tabTo := func(name string) {
		t.Helper()
		for range 40 {
			if p.press(kb.Tab); p.focused() == name {
				return
			}
		}
		t.Fatalf("Tab does not reach %q", name)
	}
	p.press(kb.Tab)
	p.awaitFocus("Skip to content")
	p.press(kb.Enter, kb.Tab)
	p.awaitFocus("Namespace")
	p.press("public/keys", kb.Enter)
	p.awaitFocus("Hash ring")
	p.see("in 1 bundle")

	const split = "Split 0x00000000_0xffffffff"
	tabTo(split)
	p.press(kb.Enter)
	p.awaitFocus("Cancel")
	p.press(kb.Escape)
	p.awaitFocus(split)
	p.until("the button to be ready again", "!document.activeElement.ariaBusy")
	if n := p.asked(http.MethodPut); n != 0 {
		t.Fatalf("Escape sent %d changes", n)
	}
	p.press(kb.Enter)
	p.awaitFocus("Cancel")
	p.press(kb.Tab, kb.Enter)
	p.see("in 2 bundles")
	p.until("the focus to stay in the page, though its button is gone", `document.activeElement.closest("main")`)
}

func TestUpdatesKeepTheFocusAndRestWhileTheTabIsHidden(t *testing.T) {
	p := open(t, standalone.Get(t).HTTPURL, "#/nowhere")
	p.see("No such page")
	// A region of the test's own, since the pages' take seconds to come round.
	p.eval(`Promise.all([import("/console/lib/live.js"), import("/console/lib/dom.js")]).then(([{live}, {h}]) => {
		window.loads = 0;
		window.leaving = new AbortController();
		const row = (name) => h("p", {key: name}, h("input", {"aria-label": name}));
		const view = (n) => (n % 2 ? ["first", "second"] : ["second", "extra", "first"]).map(row);
		document.querySelector("main").append(live({signal: leaving.signal}, async () => ++loads, view, {every: 5}));
	})`, nil)
	loadsPass := func(more int) {
		t.Helper()
		var loads int
		p.eval("loads", &loads)
		p.until("more loads", fmt.Sprint("loads > ", loads+more))
	}
	p.fill("second", "half-typed")
	loadsPass(4)
	p.until("the focus and the text to have stayed", `document.activeElement.value === "half-typed"`)

	// Timers fire in order, so a load that was due would come before the last of these.
	const rests = `(async () => {
		const pause = () => new Promise((done) => setTimeout(done, 20));
		await pause();
		const before = loads;
		await pause();
		return loads === before;
	})()`
	for _, step := range []struct{ why, stop, resume string }{
		{"hidden", `Object.defineProperty(document, "hidden", {value: true, configurable: true}); 0`, `delete document.hidden; document.dispatchEvent(new Event("visibilitychange"))`},
		{"left", "leaving.abort()", ""},
	} {
		var rested bool
		p.eval(step.stop, nil)
		if p.eval(rests, &rested); !rested {
			t.Errorf("a page that is %s goes on loading", step.why)
		}
		if step.resume != "" {
			p.eval(step.resume, nil)
			loadsPass(2)
		}
	}
}

func TestAnUnreachableServerIsShownAndSoIsItsReturn(t *testing.T) {
	address := strings.TrimPrefix(standalone.Get(t).HTTPURL, "http://")
	relay := harness.NewRelay(t, address)
	p := open(t, "http://"+relay.Addr, "")
	p.see("Healthy")
	relay.Retarget("")
	relay.Cut()
	p.see("This is as of", "does not answer", "Publish latency")
	p.seeFigure("Health", "Unknown")
	p.shot("stale")
	p.visit("#/brokers")
	p.see("Cannot reach the server")
	relay.Retarget(address)
	p.see("Loaded topics")

	// A page that loads only once does not come back by itself.
	relay.Retarget("")
	relay.Cut()
	p.visit("#/audit?actor=nobody")
	p.see("Cannot reach the server")
	p.shot("unreachable")
	relay.Retarget(address)
	p.click("Try again")
	p.see("No event matches")
}

func TestEveryPageFitsANarrowWindowAndLabelsItsControls(t *testing.T) {
	p := open(t, standalone.Get(t).HTTPURL, "#/nowhere")
	p.see("No such page")
	p.do(chromedp.EmulateViewport(380, 800))
	for address, text := range clusterPages {
		p.visit(address)
		p.see(text)
		p.until("all to be loaded", `!document.querySelector(".live[aria-busy]")`)
		p.shot("narrow-" + strings.Trim(address, "#/"))
		var faults []string
		p.eval(`[
			...[...document.querySelectorAll("a, button, input, select, svg[role]")]
				.filter((e) => !(e.ariaLabel || e.labels?.length || e.matches("a, button") && e.textContent)).map((e) => "no label on " + e.outerHTML),
			...(document.documentElement.scrollWidth > document.documentElement.clientWidth ? ["it scrolls sideways"] : []),
		]`, &faults)
		if len(faults) > 0 {
			t.Errorf("%s: %q", address, faults)
		}
	}
}

func TestTheThemeFollowsTheSystemUntilOneIsChosen(t *testing.T) {
	p := open(t, standalone.Get(t).HTTPURL, "#/doctor")
	const dark = `parseInt(getComputedStyle(document.body).backgroundColor.slice("rgb(".length)) < 128`
	p.prefer("dark")
	p.until("a dark page", dark)
	p.fill("Theme", "light")
	p.do(chromedp.Reload())
	p.see("Doctor")
	p.until("a light page", "!("+dark+")")
	p.fill("Theme", "system")
	p.until("a dark page", dark)
}
