package cli

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

// piped starts a command whose standard input and output the test holds open.
func (u user) piped(name string, args ...string) (c *command, in, out *os.File) {
	stdin, in, err := os.Pipe()
	must(u.t, err)
	out, stdout, err := os.Pipe()
	must(u.t, err)
	u.t.Cleanup(func() { _, _ = in.Close(), out.Close() })
	c = launchWith(u.t, func(cmd *exec.Cmd) { cmd.Stdin, cmd.Stdout = stdin, stdout }, append([]string{name, u.topic, "--url", u.url}, args...)...)
	must(u.t, stdin.Close())
	must(u.t, stdout.Close())
	return c, in, out
}

func TestLinesFlowAtOnceAndAClosedPipeEndsTheCommand(t *testing.T) {
	u := newUser(t)
	producing, typed, receipts := u.piped("produce", "--json")
	looking, _, looked := u.piped("consume")
	subscribed, _, taken := u.piped("consume", "-s", "s")
	_, err := io.WriteString(typed, "first\n")
	must(t, err)
	for _, pipe := range []*os.File{receipts, looked, taken} {
		_, err := bufio.NewReader(pipe).ReadString('\n')
		must(t, err)
		must(t, pipe.Close())
	}
	// Neither has anything more to print.
	looking.succeeds()
	subscribed.fails("closed after 1 message")

	_, err = io.WriteString(typed, "second\n")
	must(t, err)
	producing.fails("2 messages confirmed")
	u.run("consume", "-s", "s", "-n", "1").prints("second\n")
}

func TestLineEndingsAndRawBytes(t *testing.T) {
	u := newUser(t)
	const binary = "\x00\xff\r\n\n\r"
	u.start("dos\r\n\r\nin\rside\nunended", "produce").succeeds().notes("4 messages")
	u.start(binary, "produce", "--input", "raw").succeeds().notes("1 message")
	u.run("consume", "-s", "s", "-n", "4").prints("dos\n\nin\rside\nunended\n")
	u.run("consume", "-s", "s", "-n", "1", "--raw").prints(binary)
}

func TestJSONPipesFromConsumeToProduce(t *testing.T) {
	u := newUser(t)
	const want = `"key":"k","properties":{"a":"b"},"payload":"two\nlines","orderingKey":"o","eventTime":"2026-01-02T03:04:05.006Z"}
"payloadBase64":"/w==","orderingKeyBase64":"/g=="}
"payload":""}
"key":"gone","payload":"","nullValue":true}
`
	assigned := regexp.MustCompile(`\{"topic":"[^"]*","id":"[^"]*",|"publishTime":"[^"]*","redeliveryCount":0,`)
	input := "\ufeff{\r\n" + strings.ReplaceAll(strings.TrimSpace(want), "\n", "\r\n\r\n{")
	for range 2 {
		u.topic += "-copy"
		u.start(input, "produce", "--input", "json").succeeds()
		input = u.run("consume", "-n", "4", "--json").stdout.String()
		if got := assigned.ReplaceAllString(input, ""); got != want {
			t.Fatalf("got\n%swant\n%s", got, want)
		}
	}
	for input, want := range map[string]string{
		`{"payload":"a"} {"total":12}`: "message 2: it is not an object like",
		`{"key":"k"}`:                  "needs payload",
		`{"payload":"cut`:              "cannot read it as JSON",
		"{\"payload\":\"\xe9\"}":       "not UTF-8",
	} {
		u.start(input, "produce", "--input", "json").fails(want)
	}
}
