// Package cli tests the commands of the real binary, and the server's HTTP port.
package cli

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"geminga/test/harness"
)

var shared = harness.NewShared()

func TestMain(m *testing.M) {
	status := m.Run()
	if err := shared.Close(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		status = 1
	}
	os.Exit(status)
}

// A user runs commands against one topic of one server.
type user struct {
	t          *testing.T
	url, topic string
}

// newUser has a new topic on the shared server.
func newUser(t *testing.T) user {
	t.Parallel()
	return user{t, shared.Get(t).PulsarURL, "topic-" + rand.Text()}
}

// output can be read while a command writes it.
type output struct {
	mu   sync.Mutex
	text strings.Builder
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

type command struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr output
}

// start runs "geminga NAME TOPIC ARGS..." with the given standard input.
func (u user) start(stdin, name string, args ...string) *command {
	u.t.Helper()
	return launch(u.t, stdin, append([]string{name, u.topic, "--url", u.url}, args...)...)
}

// launch runs "geminga ARGS..." with the given standard input.
func launch(t *testing.T, stdin string, args ...string) *command {
	t.Helper()
	return launchFor(t, harness.Patience, stdin, args...)
}

// launchFor kills the command after a time, or when the test ends.
func launchFor(t *testing.T, life time.Duration, stdin string, args ...string) *command {
	t.Helper()
	binary := harness.Binary(t)
	ctx, cancel := context.WithTimeout(t.Context(), life)
	t.Cleanup(cancel)
	c := &command{t: t, cmd: exec.CommandContext(ctx, binary, args...)}
	c.cmd.Stdin, c.cmd.Stdout, c.cmd.Stderr = strings.NewReader(stdin), &c.stdout, &c.stderr
	// The environment is the test's own, since it can hold settings. Without
	// this, a binary with the race detector sleeps for a second as it exits.
	c.cmd.Env = []string{"GORACE=atexit_sleep_ms=0"}
	if err := c.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	return c
}

// run is start for a command that reads nothing and must succeed.
func (u user) run(name string, args ...string) *command {
	u.t.Helper()
	return u.start("", name, args...).succeeds()
}

func (c *command) succeeds() *command {
	c.t.Helper()
	if err := c.cmd.Wait(); err != nil {
		c.t.Fatalf("%v: %v\n%s", c.cmd.Args[1:], err, &c.stderr)
	}
	return c
}

// fails expects status 1, and an error that ends standard error and contains want.
func (c *command) fails(want string) *command {
	c.t.Helper()
	err := c.cmd.Wait()
	_, message, _ := strings.Cut(c.stderr.String(), "geminga: ")
	if c.cmd.ProcessState.ExitCode() != 1 || strings.Count(message, "\n") != 1 || !strings.Contains(message, want) {
		c.t.Fatalf("%v: got %v and %q; want status 1 and a line with %q", c.cmd.Args[1:], err, &c.stderr, want)
	}
	return c
}

func (c *command) prints(want string) *command {
	c.t.Helper()
	if got := c.stdout.String(); got != want {
		c.t.Fatalf("%v printed %q, want %q", c.cmd.Args[1:], got, want)
	}
	return c
}

// notes waits until standard error contains want.
func (c *command) notes(want string) *command {
	c.t.Helper()
	harness.Eventually(c.t, func() error {
		if got := c.stderr.String(); !strings.Contains(got, want) {
			return fmt.Errorf("%v noted %q, want %q", c.cmd.Args[1:], got, want)
		}
		return nil
	})
	return c
}

func (c *command) interrupt() *command {
	c.t.Helper()
	if err := c.cmd.Process.Signal(os.Interrupt); err != nil {
		c.t.Fatal(err)
	}
	return c
}
