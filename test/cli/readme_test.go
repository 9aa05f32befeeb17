package cli

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"geminga/test/harness"
)

const root = "../.."

func readDoc(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// The README's ports may be somebody's own server, so this one takes free ones, and a
// context names them. The packaging checks run the same commands as they stand, with "go install".
func TestQuickStartGetsAMessageThrough(t *testing.T) {
	t.Parallel()
	blocks := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(readDoc(t, filepath.Join(root, "README.md")), -1)
	if len(blocks) != 2 {
		t.Fatalf("the README has %d blocks of commands, and this test runs 2", len(blocks))
	}
	start := regexp.MustCompile(`(?m)^geminga ([^#\n]+)`).FindStringSubmatch(blocks[0][1])
	if start == nil {
		t.Fatalf("no server is started by:\n%s", blocks[0][1])
	}
	home := t.TempDir()
	server := harness.Run(t, append(strings.Fields(start[1]),
		"--data-dir", filepath.Join(home, "data"), "--pulsar-port=0", "--http-port=0", "--kafka-port=0")...)
	server.AwaitOutput("http://")
	address := func(scheme string) string { return regexp.MustCompile(scheme + `://\S+`).FindString(server.Stdout()) }
	harness.Eventually(t, func() error {
		if address("pulsar") == "" || address("http") == "" {
			return os.ErrNotExist
		}
		return nil
	})

	if err := os.Symlink(harness.Binary(t), filepath.Join(home, "geminga")); err != nil {
		t.Fatal(err)
	}
	shell := exec.CommandContext(t.Context(), "sh", "-ec",
		`geminga context set here --url "$1" --admin-url "$2" >&2; geminga context use here >&2`+"\n"+blocks[1][1], "sh", address("pulsar"), address("http"))
	shell.Env = []string{"HOME=" + home, "PATH=" + home, "GORACE=atexit_sleep_ms=0"}
	var notes strings.Builder
	shell.Stderr = &notes
	if out, err := shell.Output(); err != nil || !slices.Contains(strings.Split(string(out), "\n"), "hello") {
		t.Fatalf("got %v, and no message in:\n%s%s", err, out, &notes)
	}
}

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	t.Parallel()
	pages, _ := filepath.Glob(filepath.Join(root, "docs", "*.md"))
	pages = append(pages, filepath.Join(root, "README.md"), filepath.Join(root, "CONTRIBUTING.md"))
	code, link := regexp.MustCompile("(?s)```.*?```"), regexp.MustCompile(`\]\(([^):#\s]*)(?:#([^)\s]+))?\)`)
	heading, dropped := regexp.MustCompile(`(?m)^#+ (.+)`), regexp.MustCompile(`[^\pL\pN _-]`)
	for _, page := range pages {
		for _, match := range link.FindAllStringSubmatch(code.ReplaceAllString(readDoc(t, page), ""), -1) {
			target, anchor := page, match[2]
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(page), match[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if anchor != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(readDoc(t, target), -1), func(h []string) bool {
				return strings.ReplaceAll(dropped.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == anchor
			}) {
				t.Errorf("%s: %s has no heading for #%s", page, target, anchor)
			}
		}
	}
}
