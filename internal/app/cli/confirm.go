package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"geminga/internal/app/cli/termtext"
)

// confirm asks a question on standard error. No answer, or an interrupt, is a no.
func confirm(cmd *cobra.Command, question string) bool {
	cmd.PrintErrf("%s [y/N] ", termtext.Printable(question))
	answered := make(chan string, 1)
	go func() { answered <- strings.ToLower(strings.TrimSpace(readAnswer(cmd.InOrStdin()))) }()
	select {
	case answer := <-answered:
		if !streamIsTerminal(cmd.InOrStdin()) {
			cmd.PrintErrln()
		}
		return answer == "y" || answer == "yes"
	case <-cmd.Context().Done():
		return false
	}
}

// maxAnswerBytes is more than a line of names has.
const maxAnswerBytes = 4096

// readAnswer reads nothing past its line. The rest may be a script's list of
// names, where a part of one would name something else.
func readAnswer(in io.Reader) string {
	var line []byte
	for next := make([]byte, 1); len(line) < maxAnswerBytes; line = append(line, next[0]) {
		if _, err := io.ReadFull(in, next); err != nil || next[0] == '\n' {
			break
		}
	}
	return string(line)
}

// ask returns nil if the action may go on.
func (a *action) ask(format string, args ...any) error {
	if a.yes || confirm(a.cmd, fmt.Sprintf(format, args...)) {
		return nil
	}
	return errors.New("nothing was changed; answer y, or give --yes")
}
