package cli

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// The exit statuses of a failure, which docs/cli.md lists for scripts.
const (
	exitFailed      = 1
	exitUsage       = 2
	exitNotFound    = 3
	exitConflict    = 4
	exitRefused     = 5
	exitUnreachable = 6
	exitUnhealthy   = 7
	exitDegraded    = 8
)

// plainFailures are the commands that were released with status 1 for every
// failure, which scripts may test for. The list never grows.
var plainFailures = map[string][]string{
	"": nil, "standalone": nil, "server": nil, "dev-cluster": nil, "produce": nil, "consume": nil, "perf": nil,
	"audit": nil, "version": nil, "settings": nil, "help": nil,
	"backup":     {"create", "list", "verify", "restore", "delete"},
	"balance":    {"plan"},
	"bookies":    {"list", "decommission", "replicate", "accept-loss"},
	"brokers":    {"list", "cordon", "uncordon", "drain"},
	"bundles":    {"list", "split", "unload"},
	"completion": {"bash", "zsh", "fish", "powershell"},
	"doctor":     {"snapshot", "compare"},
	"meta":       {"members", "remove", "snapshot", "recover", "restored"},
	"metadata":   {"ls", "get", "watch"},
	"policies":   {"lock", "unlock", "status"},
	"tokens":     {"create-secret-key", "create-key-pair", "create", "show", "validate"},
	"trash":      {"list", "restore", "purge"},
	"upgrade":    {"status", "hold", "finish"},
}

// exitError gives a failure its exit status.
type exitError struct {
	error
	status int
}

func (e exitError) Unwrap() error { return e.error }

// withExit overrides any status that err has. It keeps nil.
func withExit(status int, err error) error {
	if err == nil {
		return nil
	}
	return exitError{err, status}
}

func usageErrorf(format string, args ...any) error {
	return withExit(exitUsage, fmt.Errorf(format, args...))
}

// exitStatus is the status with which cmd ends after err.
func exitStatus(cmd *cobra.Command, err error) int {
	if failure, ok := errors.AsType[exitError](err); ok && !failsPlainly(cmd) {
		return failure.status
	}
	return exitFailed
}

func failsPlainly(cmd *cobra.Command) bool {
	name, rest, _ := strings.Cut(shortPath(cmd), " ")
	subcommands, ok := plainFailures[name]
	return ok && (rest == "" || slices.Contains(subcommands, rest))
}

// shortPath is a command's words after "geminga".
func shortPath(cmd *cobra.Command) string {
	_, path, _ := strings.Cut(cmd.CommandPath(), " ")
	return path
}

func exitForHTTP(status int) int {
	switch status {
	case http.StatusBadRequest, http.StatusUnprocessableEntity:
		return exitUsage
	case http.StatusNotFound:
		return exitNotFound
	case http.StatusConflict, http.StatusPreconditionFailed:
		return exitConflict
	case http.StatusUnauthorized, http.StatusForbidden:
		return exitRefused
	case http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return exitUnreachable
	}
	return exitFailed
}

// markUsageErrors makes a usage error of whatever stops cmd before it runs.
func markUsageErrors(cmd *cobra.Command) {
	check := cmd.Args
	if check == nil {
		return
	}
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if err := check(cmd, args); err != nil {
			return withExit(exitUsage, err)
		}
		// Cobra checks these later, where no hook sees the error.
		return withExit(exitUsage, errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups()))
	}
}

// sayLastWords tells why the process ends with a failure.
func sayLastWords(line string) {
	if _, inJSON := slog.Default().Handler().(*slog.JSONHandler); inJSON {
		slog.Error(line)
		return
	}
	fmt.Fprintln(os.Stderr, "geminga:", line)
}
