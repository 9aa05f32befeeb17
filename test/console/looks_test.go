//go:build clients

package console_test

import (
	"mime"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/fetch"
	"github.com/chromedp/chromedp"
)

// shot saves the page in both themes, if screenshots are wanted.
func (p *tab) shot(name string) {
	p.t.Helper()
	dir := os.Getenv("GEMINGA_CONSOLE_SHOTS")
	if dir == "" {
		return
	}
	p.must(os.MkdirAll(dir, 0o755))
	for _, theme := range []string{"dark", "light"} {
		p.prefer(theme)
		picture, err := chromedp.Run(p.ctx, chromedp.FullScreenshot(100))
		p.must(err)
		p.must(os.WriteFile(filepath.Join(dir, name+"-"+theme+".png"), picture, 0o644))
	}
}

// prefer sets the system's theme.
func (p *tab) prefer(theme string) {
	p.t.Helper()
	_, err := chromedp.Call(p.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: theme}},
	})
	p.must(err)
}

// serveWorkingFiles answers for scripts and styles from a directory, if one is
// named. The page itself still comes from the server, with its content policy.
func (p *tab) serveWorkingFiles() {
	p.t.Helper()
	dir := os.Getenv("GEMINGA_CONSOLE_FILES")
	if dir == "" {
		return
	}
	paused := chromedp.Events(p.ctx, fetch.RequestPaused)
	_, err := chromedp.Call(p.ctx, fetch.Enable, fetch.EnableParams{Patterns: []*fetch.RequestPattern{{URLPattern: "*/console/*.js"}, {URLPattern: "*/console/*.css"}}})
	p.must(err)
	go func() {
		for e, err := range paused {
			if err != nil {
				return
			}
			_, name, _ := strings.Cut(e.Request.URL, "/console/")
			answer := fetch.FulfillRequestParams{
				RequestID: e.RequestID, ResponseCode: http.StatusOK,
				ResponseHeaders: []*fetch.HeaderEntry{{Name: "Content-Type", Value: mime.TypeByExtension(filepath.Ext(name))}},
			}
			if answer.Body, err = os.ReadFile(filepath.Join(dir, name)); err != nil {
				answer.ResponseCode = http.StatusNotFound
			}
			_, _ = chromedp.Call(p.ctx, fetch.FulfillRequest, answer) // The tab may have closed.
		}
	}()
}
