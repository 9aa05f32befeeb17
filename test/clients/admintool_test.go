//go:build clients

package clients

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"testing"
)

// maxLine has room for the commands that print all their JSON on one line.
const maxLine = 16 << 20

// adminTool is a running AdminDriver or KafkaDriver.
type adminTool struct {
	*testing.T
	in  io.Writer
	out *bufio.Scanner
	// options go before each command, and end with a space.
	options string
}

func startAdminTool(t *testing.T, argv []string) adminTool {
	ctx, cancel := context.WithTimeout(t.Context(), commandTimeout)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	in, err := cmd.StdinPipe()
	must(t, err)
	out, err := cmd.StdoutPipe()
	must(t, err)
	cmd.Stderr = cmd.Stdout
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // The end of the test has killed it.
	lines := bufio.NewScanner(out)
	lines.Buffer(nil, maxLine)
	return adminTool{T: t, in: in, out: lines}
}

func (a adminTool) try(command string) (output string, ok bool) {
	a.Helper()
	_, err := fmt.Fprintln(a.in, a.options+command)
	must(a.T, err)
	var lines []string
	for a.out.Scan() {
		if verdict, done := strings.CutPrefix(a.out.Text(), "== "); done {
			return strings.TrimSpace(strings.Join(lines, "\n")), verdict == "ok"
		}
		lines = append(lines, a.out.Text())
	}
	a.Fatalf("the driver ended at %q:\n%s", command, strings.Join(lines, "\n"))
	return "", false
}

func (a adminTool) run(command string) string {
	a.Helper()
	output, ok := a.try(command)
	if !ok {
		a.Fatalf("%s:\n%s", command, output)
	}
	return output
}

// shows expects a command to succeed, and to print each of some texts.
func (a adminTool) shows(command string, texts ...string) {
	a.Helper()
	output := a.run(command)
	for _, text := range texts {
		if !strings.Contains(output, text) {
			a.Fatalf("%s does not show %q:\n%s", command, text, output)
		}
	}
}

func (a adminTool) refuses(command, reason string) {
	a.Helper()
	if output, ok := a.try(command); ok || !strings.Contains(output, reason) {
		a.Fatalf("%s should fail with %q:\n%s", command, reason, output)
	}
}
