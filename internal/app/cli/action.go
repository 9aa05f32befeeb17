package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"geminga/internal/app/cli/termtext"
	"geminga/internal/base/name"
)

// An action is one run of a command that works through the admin API.
type action struct {
	cmd         *cobra.Command
	client      adminClient
	asJSON, yes bool
}

type actionFunc func(a *action, args []string) error

// newAction completes a command with the flags that all such commands have. The words
// of its Use line say how many arguments it takes.
func newAction(cmd *cobra.Command, run actionFunc) *cobra.Command {
	a := &action{cmd: cmd}
	a.client.heard = a.noteWarnings
	a.client.addBrokerFlag(cmd)
	cmd.Flags().BoolVar(&a.asJSON, "json", false, "print JSON")
	cmd.Args = argsAsInUse
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		a.yes, _ = cmd.Flags().GetBool("yes") // A command that never asks has no such flag.
		return run(a, args)
	}
	return cmd
}

// newAskingAction is newAction for a command that may ask before it acts.
func newAskingAction(cmd *cobra.Command, run actionFunc) *cobra.Command {
	return newAction(withYes(cmd), run)
}

func withYes(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolP("yes", "y", false, "do not ask")
	return cmd
}

// explainNegatives is for a command that takes numbers, of which -1 would pass for a flag.
func explainNegatives(cmd *cobra.Command) *cobra.Command {
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		unknown, ok := errors.AsType[*pflag.NotExistError](err)
		if ok && strings.Trim(unknown.GetSpecifiedShortnames(), "0123456789") != unknown.GetSpecifiedShortnames() {
			return usageErrorf("a negative value goes last, after --, as in: -- -%s", termtext.Printable(unknown.GetSpecifiedShortnames()))
		}
		return cmd.Parent().FlagErrorFunc()(cmd, err)
	})
	return cmd
}

// examples indents the lines of a command's Example.
func examples(lines ...string) string { return "  " + strings.Join(lines, "\n  ") }

// argsAsInUse refuses an empty argument, which a script's unset variable would give.
func argsAsInUse(cmd *cobra.Command, args []string) error {
	words := strings.Fields(cmd.Use)[1:]
	least := len(slices.DeleteFunc(slices.Clone(words), func(word string) bool { return word[0] == '[' }))
	if len(args) < least || len(args) > len(words) && !strings.Contains(cmd.Use, "...") || slices.Contains(args, "") {
		return fmt.Errorf("write %s; see --help", strings.Join(append([]string{cmd.CommandPath()}, words...), " "))
	}
	return nil
}

// onName parses the first argument, and passes on the others.
func onName[T any](parse func(string) (T, error), run func(a *action, target T, rest []string) error) actionFunc {
	return func(a *action, args []string) error {
		target, err := parse(args[0])
		if err != nil {
			return withExit(exitUsage, err)
		}
		return run(a, target, args[1:])
	}
}

func onTenant(run func(a *action, tenant string) error) actionFunc {
	parse := func(text string) (string, error) { return text, name.ValidateTenant(text) }
	return onName(parse, func(a *action, tenant string, _ []string) error { return run(a, tenant) })
}

func onNamespace(run func(a *action, ns name.Namespace) error) actionFunc {
	return onName(name.ParseNamespace, func(a *action, ns name.Namespace, _ []string) error { return run(a, ns) })
}

func onTopic(run func(a *action, t name.Topic) error) actionFunc {
	return onName(name.ParseTopic, func(a *action, t name.Topic, _ []string) error { return run(a, t) })
}

func onSubscription(run func(a *action, s subscriptionName) error) actionFunc {
	return onName(name.ParseTopic, func(a *action, t name.Topic, rest []string) error {
		if err := name.ValidateSubscription(rest[0]); err != nil {
			return withExit(exitUsage, err)
		}
		return run(a, subscriptionName{t, rest[0]})
	})
}

// subscriptionFlag is a flag that cannot be given empty, which would widen a request to all subscriptions.
type subscriptionFlag string

func (s *subscriptionFlag) String() string { return string(*s) }
func (*subscriptionFlag) Type() string     { return "string" }

func (s *subscriptionFlag) Set(text string) error {
	*s = subscriptionFlag(text)
	return name.ValidateSubscription(text)
}

func (a *action) get(path string, result any) error {
	return a.call(http.MethodGet, path, nil, result)
}

func (a *action) send(method, path string, body any) error { return a.call(method, path, body, nil) }

func (a *action) call(method, path string, body, result any) error {
	return a.client.call(a.cmd.Context(), method, path, body, result)
}

// getBoth decodes the fields that a table needs, and returns the whole answer for --json.
func (a *action) getBoth(path string, result any) (whole json.RawMessage, _ error) {
	if err := a.get(path, &whole); err != nil {
		return nil, err
	}
	if err := json.Unmarshal(whole, result); err != nil {
		return nil, fmt.Errorf("cannot read the answer of %s: %w", a.client.shownURL(), err)
	}
	return whole, nil
}

// noteWarnings shows what a server says of a change that it made, such as that it has no effect.
func (a *action) noteWarnings(header http.Header) {
	for _, warning := range header.Values("Warning") {
		if text, err := strconv.Unquote(strings.TrimPrefix(warning, "299 - ")); err == nil {
			notef(a.cmd, "Warning: %s.", termtext.Printable(text))
		}
	}
}

// fields is a small JSON object.
type fields = map[string]any

// report prints what was done: a sentence, or with --json the result.
func (a *action) report(result any, format string, args ...any) error {
	if a.asJSON {
		return termtext.WriteJSON(a.cmd.OutOrStdout(), result)
	}
	return printLine(a.cmd, "%s", termtext.Printable(fmt.Sprintf(format, args...)))
}

// A table is rows, of which the first is usually a heading.
type table = [][]string

// show prints tables with an empty line between them, or with --json the result. After
// the first, a table that has only its heading is left out.
func (a *action) show(result any, tables ...table) error {
	out := a.cmd.OutOrStdout()
	if a.asJSON {
		return termtext.WriteJSON(out, result)
	}
	for i, rows := range tables {
		if i > 0 && len(rows) < 2 {
			continue
		}
		if i > 0 {
			if _, err := fmt.Fprintln(out); err != nil {
				return err
			}
		}
		if err := termtext.WriteTable(out, rows); err != nil {
			return err
		}
	}
	return nil
}

func notFoundf(format string, args ...any) error {
	return withExit(exitNotFound, errors.New(termtext.Printable(fmt.Sprintf(format, args...))))
}
