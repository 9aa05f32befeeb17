package console

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
)

func serve(method, path string, headers ...string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(method, path, nil), httptest.NewRecorder()
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	Serve(w, r)
	return w
}

func TestEveryFileIsServedUnderThePolicyAndParsesNoMarkup(t *testing.T) {
	parsesMarkup := regexp.MustCompile(`innerHTML|outerHTML|insertAdjacentHTML|document\.write|DOMParser`)
	err := fs.WalkDir(files, "static", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		path := Path + strings.TrimPrefix(name, "static/")
		w := serve(http.MethodGet, path)
		if h := w.Header(); w.Code != http.StatusOK || h.Get("Content-Type") == "" || !strings.Contains(h.Get("Content-Security-Policy"), "default-src 'none'") {
			t.Errorf("%s: got %d with %v", path, w.Code, h)
		}
		if use := parsesMarkup.FindString(w.Body.String()); use != "" {
			t.Errorf("%s uses %s", path, use)
		}
		if again := serve(http.MethodGet, path, "If-None-Match", w.Header().Get("ETag")); again.Code != http.StatusNotModified {
			t.Errorf("%s: a browser that has it got %d", path, again.Code)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestNothingElseIsServed(t *testing.T) {
	for request, want := range map[string]int{
		"GET /console/":                 http.StatusOK,
		"HEAD /console/":                http.StatusOK,
		"GET /console":                  http.StatusFound,
		"POST /console/":                http.StatusMethodNotAllowed,
		"GET /console/lib":              http.StatusNotFound,
		"GET /console/lib/":             http.StatusNotFound,
		"GET /console/../console.go":    http.StatusNotFound,
		"GET /console/%2e%2e/metrics":   http.StatusNotFound,
		"GET /console//example.com/lib": http.StatusNotFound,
	} {
		method, path, _ := strings.Cut(request, " ")
		if got := serve(method, path).Code; got != want {
			t.Errorf("%s: got %d, want %d", request, got, want)
		}
	}
	if Serves("/consoles") || Serves("/") {
		t.Error("a path beside the console's is taken for one of them")
	}
}

func TestOnlyAScriptIsSparedTheBasicChallenge(t *testing.T) {
	const basic, bearer = `Basic realm="geminga"`, `Bearer realm="geminga"`
	r := httptest.NewRequest(http.MethodGet, "/admin/v2/tenants", nil)
	if got := Challenge(r, basic); got != basic {
		t.Errorf("a plain client gets %s", got)
	}
	r.Header.Set("X-Requested-With", "XMLHttpRequest")
	if got := Challenge(r, basic); got == "" || strings.HasPrefix(got, "Basic") || Challenge(r, bearer) != bearer {
		t.Errorf("a script gets %q and %q", got, Challenge(r, bearer))
	}
}
