//go:build clients

package console_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"geminga/test/harness"
)

const tokenKey = "data:,the-key-that-signs-the-tokens-of-these-tests"

var (
	standalone = harness.NewShared(harness.Set("httpAllowedHosts", "console.example"))
	withTokens = harness.NewShared(harness.Set("authenticationEnabled", "true"), harness.Set("authenticationProviders", "token"),
		harness.Set("tokenSecretKey", tokenKey), harness.Set("authorizationEnabled", "true"), harness.Set("superUserRoles", "admin"))

	// browser is the one Chromium, in which each test opens tabs.
	browser context.Context

	// clusterCases share the nodes of TestCluster, and leave them running.
	clusterCases = map[string]func(*testing.T, []*harness.Node){}
)

func TestMain(m *testing.M) {
	stop, err := startBrowser()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	code := m.Run()
	stop()
	if err := errors.Join(standalone.Close(), withTokens.Close()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func startBrowser() (stop func(), err error) {
	path, err := exec.LookPath(cmp.Or(os.Getenv("GEMINGA_TEST_CHROMIUM"), "chromium"))
	if err != nil {
		return nil, fmt.Errorf("install Chromium, or name it in GEMINGA_TEST_CHROMIUM: %w", err)
	}
	options := slices.Concat(chromedp.DefaultExecAllocatorOptions[:], []chromedp.ExecAllocatorOption{
		chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WindowSize(1280, 900), chromedp.WSURLReadTimeout(harness.Patience),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true),
		// No name leads anywhere but to loopback.
		chromedp.Flag("host-resolver-rules", "MAP *.example 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
	})
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox) // It does not start as root otherwise.
	}
	allocator, release := chromedp.NewExecAllocator(context.Background(), options...)
	browser, _ = chromedp.NewContext(allocator) // The allocator's end is its end.
	if err := chromedp.Do(browser); err != nil {
		release()
		return nil, fmt.Errorf("start %s: %w", path, err)
	}
	return func() {
		_ = chromedp.Cancel(browser) // If it does not close, release kills it.
		release()
	}, nil
}

// guarded returns the shared server that asks for tokens, with a superuser's.
func guarded(t *testing.T) *harness.Server {
	t.Helper()
	s := withTokens.Get(t)
	if s.Token == "" {
		s.Token = token(t, "admin")
	}
	return s
}

func token(t *testing.T, role string) string {
	t.Helper()
	return strings.TrimSpace(harness.Run(t, "tokens", "create", "--secret-key", tokenKey, "--subject", role).Succeeds())
}
