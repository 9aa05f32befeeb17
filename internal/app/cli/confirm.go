package cli

import (
	"bufio"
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
	go func() {
		line, _ := bufio.NewReader(io.LimitReader(cmd.InOrStdin(), 64)).ReadString('\n')
		answered <- strings.ToLower(strings.TrimSpace(line))
	}()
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

// ask returns nil if the action may go on.
func (a *action) ask(format string, args ...any) error {
	if a.yes || confirm(a.cmd, fmt.Sprintf(format, args...)) {
		return nil
	}
	return errors.New("nothing was changed; answer y, or give --yes")
}
