// Package console serves the files of the web console.
//
// Invariants:
//   - The files are the same for everyone and say nothing of the cluster, so they
//     need no credentials. The pages ask the admin API, as their user.
//   - A browser runs only these files, sends requests only to this origin, and
//     refuses to parse a string as markup.
package console

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"net/http"
	"path"
	"strings"
	"time"
)

// Path is the address of the console's page, and starts those of its other files.
const Path = "/console/"

const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

//go:embed static
var files embed.FS

// contentTypes stands in for the machine's table, which may call a module plain text.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".svg":  "image/svg+xml",
}

// Serves reports whether a path is for Serve.
func Serves(urlPath string) bool { return strings.HasPrefix(urlPath+"/", Path) }

// Serve answers with one of the console's files.
func Serve(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		header.Set("Allow", "GET, HEAD")
		http.Error(w, "the console's files can only be read", http.StatusMethodNotAllowed)
		return
	}
	name, within := strings.CutPrefix(r.URL.Path, Path)
	if !within {
		http.Redirect(w, r, Path, http.StatusFound)
		return
	}
	if name == "" {
		name = "index.html"
	}
	content, err := files.ReadFile("static/" + name)
	if err != nil {
		http.Error(w, "the console has no such file; it starts at "+Path, http.StatusNotFound)
		return
	}
	header.Set("Content-Type", contentTypes[path.Ext(name)])
	header.Set("Content-Security-Policy", contentPolicy)
	header.Set("Cross-Origin-Opener-Policy", "same-origin")
	// Over plain HTTP, only the Referer tells the API that a request is this page's.
	header.Set("Referrer-Policy", "same-origin")
	// After an upgrade, a browser must not mix the modules of two versions.
	header.Set("Cache-Control", "no-cache")
	header.Set("ETag", fmt.Sprintf(`"%.12x"`, sha256.Sum256(content)))
	http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
}

// IsVisit reports whether a request is a browser's, for a page to show.
func IsVisit(r *http.Request) bool {
	return strings.HasPrefix(r.UserAgent(), "Mozilla/") && strings.Contains(r.Header.Get("Accept"), "text/html")
}

// Challenge returns the WWW-Authenticate header with which to refuse a request. A
// browser meets Basic with a prompt of its own, which a page can turn off only along
// with client certificates. So a script's request gets a scheme that browsers ignore.
func Challenge(r *http.Request, usual string) string {
	if r.Header.Get("X-Requested-With") == "XMLHttpRequest" && strings.HasPrefix(usual, "Basic ") {
		return "X-" + usual
	}
	return usual
}
