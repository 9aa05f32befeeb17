package harness

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// Command is a run of one of geminga's commands. It ends with its test.
type Command struct {
	t       testing.TB
	process *process
}

// Run starts "geminga ARGS..." and does not wait for it.
func Run(t testing.TB, args ...string) *Command {
	t.Helper()
	p, err := launch(Binary(t), args)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = p.cmd.Process.Kill() // Most have ended by now.
		<-p.exited
	})
	return &Command{t, p}
}

// Run starts a command whose --admin-url is this server.
func (s *Server) Run(t testing.TB, args ...string) *Command {
	t.Helper()
	return Run(t, append(args, "--admin-url", s.HTTPURL)...)
}

// Wait returns the standard output, or if the status is not 0, an error with
// all that the command wrote.
func (c *Command) Wait() (string, error) {
	c.t.Helper()
	status, err := c.process.awaitExit()
	if err != nil {
		c.t.Fatalf("%v: %v\n%s", c, err, &c.process.log)
	}
	if status != 0 {
		return "", fmt.Errorf("%v: status %d: %s", c, status, &c.process.log)
	}
	return c.process.stdout.String(), nil
}

// Succeeds is Wait for a command that must exit with status 0.
func (c *Command) Succeeds() string {
	c.t.Helper()
	stdout, err := c.Wait()
	if err != nil {
		c.t.Fatal(err)
	}
	return stdout
}

// Fails expects the command to exit with status 1, having written some text.
func (c *Command) Fails(text string) {
	c.t.Helper()
	_, err := c.Wait()
	if c.process.cmd.ProcessState.ExitCode() != 1 || !strings.Contains(c.process.log.String(), text) {
		c.t.Fatalf("%v: got %v, want status 1 and %q", c, err, text)
	}
}

// AwaitOutput waits until the command has written some text, to either stream.
func (c *Command) AwaitOutput(text string) {
	c.t.Helper()
	Eventually(c.t, func() error {
		if got := c.process.log.String(); !strings.Contains(got, text) {
			return fmt.Errorf("%v wrote %q, want %q", c, got, text)
		}
		return nil
	})
}

// Interrupt does what Ctrl-C would.
func (c *Command) Interrupt() {
	c.t.Helper()
	if err := c.process.cmd.Process.Signal(os.Interrupt); err != nil {
		c.t.Fatalf("%v: %v\n%s", c, err, &c.process.log)
	}
}

// Kill ends the command with SIGKILL, unless it has ended, and waits for it.
func (c *Command) Kill() {
	_ = c.process.cmd.Process.Kill()
	<-c.process.exited
}

// Stdout returns what the command has written to standard output so far, whatever its status.
func (c *Command) Stdout() string { return c.process.stdout.String() }

// Output returns what the command has written to both streams so far.
func (c *Command) Output() string { return c.process.log.String() }

func (c *Command) String() string { return "geminga " + strings.Join(c.process.cmd.Args[1:], " ") }
