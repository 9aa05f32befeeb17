//go:build clients

package console_test

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"
)

// markupName would run a script, or leave an element behind, if it were taken for HTML.
const markupName = `<img src=x onerror=alert(1)>"'&amp; #?%41+`

func TestTrashRestoresAndPurgesOnlyOnceConfirmed(t *testing.T) {
	s := standalone.Get(t)
	const topics, names = "/admin/v2/persistent/public/bin/", "persistent://public/bin/"
	s.MustDo(t, http.MethodPut, "/admin/v2/namespaces/public/bin", "")
	for _, name := range []string{markupName, "taken", "old-1", "old-2", "spared"} {
		s.MustDo(t, http.MethodPut, topics+url.QueryEscape(name), "")
		s.MustDo(t, http.MethodDelete, topics+url.QueryEscape(name), "")
	}
	s.MustDo(t, http.MethodPut, topics+"taken", "")
	exists := func(name string) bool {
		status, _ := s.Do(t, http.MethodGet, topics+url.QueryEscape(name)+"/subscriptions", "")
		return status == http.StatusOK
	}
	inTrash := func(name string) bool {
		return strings.Contains(s.MustDo(t, http.MethodGet, "/admin/v2/geminga/trash", ""), names+name)
	}

	p := open(t, s.HTTPURL, "#/trash?search=public/bin")
	p.see(names+markupName, "5 items")
	p.shot("trash")
	p.click("Purge " + names + "spared")
	p.see("This cannot be undone")
	p.shot("trash-purge")
	p.press(kb.Enter) // The focus is on Cancel.
	p.gone("This cannot be undone")
	p.click("Restore " + names + "spared")
	p.click("Cancel")

	p.click("Restore " + names + markupName)
	p.see(markupName + " comes back")
	p.until("no element from a name", `!document.querySelector("main img, dialog img")`)
	p.click("Restore")
	p.see(markupName + " is restored")

	p.click("Restore " + names + "taken")
	p.see("never overwrites")
	p.click("Restore")
	p.until("the refusal, in the dialog", `document.querySelector("dialog .notice.bad")`)
	p.shot("trash-restore")
	p.fill("Restore as", "taken-before")
	p.press(kb.Enter)
	p.see("taken-before is restored")

	p.fill("Search", "bin/OLD-")
	p.see("2 items")
	p.click("Purge these")
	p.click("Purge")
	p.see("Nothing in the trash has such a name")

	if !exists(markupName) || !exists("taken-before") || exists("spared") {
		t.Errorf("the topics are %s", s.MustDo(t, http.MethodGet, strings.TrimSuffix(topics, "/"), ""))
	}
	if !inTrash("spared") || inTrash("old-1") || inTrash("old-2") {
		t.Errorf("the trash has %s", s.MustDo(t, http.MethodGet, "/admin/v2/geminga/trash", ""))
	}
}

func TestAuditTrailIsFilteredAndPaged(t *testing.T) {
	s := standalone.Get(t)
	const topics = "/admin/v2/persistent/public/trail/"
	s.MustDo(t, http.MethodPut, "/admin/v2/namespaces/public/trail", "")
	for i := range 55 {
		s.MustDo(t, http.MethodPut, fmt.Sprintf("%st-%02d", topics, i), "")
	}
	s.MustDo(t, http.MethodPut, topics+url.QueryEscape(markupName), "")
	s.MustDo(t, http.MethodDelete, topics+url.QueryEscape(markupName), "")

	p := open(t, s.HTTPURL, "#/audit")
	p.fill("Name starts with", "public/trail/")
	p.press(kb.Enter)
	p.see("trail/t-54", markupName)
	p.until("no element from a name", `!document.querySelector("main img")`)
	p.gone("trail/t-00")
	p.shot("audit")
	p.click("Older")
	p.see("trail/t-00", "Page 2")
	p.gone("trail/t-54")
	p.click("Newer")
	p.see("trail/t-54")

	p.fill("When", "Last hour")
	p.fill("Cause", "request")
	p.gone("trail/t-54")
	p.see(markupName)
	p.until("the filters in the address", `location.hash.includes("cause=request")`)
	p.fill("Who", "nobody")
	p.click("Search")
	p.see("No event matches")
}

func TestDoctorShowsFindingsWithRemedies(t *testing.T) {
	s := standalone.Get(t)
	p := open(t, s.HTTPURL, "#/doctor")
	p.click("Run doctor")
	p.see("No damage was found", "Topics checked")

	const topic = "/admin/v2/persistent/public/default/gapped"
	s.MustDo(t, http.MethodPut, topic+"/partitions", "2")
	s.MustDo(t, http.MethodDelete, topic+"-partition-1", "")
	p.click("Run doctor")
	p.see("persistent://public/default/gapped", "Problem", "Remedy")
	p.shot("doctor")
}
