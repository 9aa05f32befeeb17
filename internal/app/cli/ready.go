package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"geminga/internal/app/cli/termtext"
	"geminga/internal/app/pulsarclient"
	"geminga/internal/base/sleep"
)

const (
	// readyTimeout is longer than a node takes to judge itself.
	readyTimeout  = 3 * time.Second
	readyInterval = 100 * time.Millisecond
	maxReasonSize = 1 << 10
)

func newReadyCommand() *cobra.Command {
	var client adminClient
	var wait time.Duration
	cmd := &cobra.Command{
		Use:     "ready",
		Short:   "Succeed if a node is ready, for health checks and scripts",
		Long:    "Succeed if a node is ready, and otherwise say why it is not. This asks /readyz, which needs no credentials.",
		Example: "  geminga ready\n  geminga ready --wait 30s --admin-url http://10.0.0.1:8080",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if wait < 0 {
				return usageErrorf("--wait is %v, but must not be negative", wait)
			}
			if err := awaitReadiness(cmd.Context(), &client, time.Now().Add(wait)); err != nil {
				return err
			}
			return printLine(cmd, "geminga is ready.")
		},
	}
	cmd.Flags().DurationVar(&wait, "wait", 0, "keep asking for this `DURATION`")
	client.addFlag(cmd)
	return cmd
}

// awaitReadiness asks at least once.
func awaitReadiness(ctx context.Context, client *adminClient, deadline time.Time) error {
	for {
		err := askReadiness(ctx, client)
		if _, passing := errors.AsType[passingError](err); !passing || !time.Now().Before(deadline) {
			return err
		}
		if !sleep.For(ctx, readyInterval) {
			return err
		}
	}
}

// askReadiness cannot use the client's call, since /readyz gives its reason as plain text.
func askReadiness(ctx context.Context, client *adminClient) error {
	ctx, cancel := context.WithTimeout(ctx, readyTimeout)
	defer cancel()
	shown := client.shownURL()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimRight(client.url, "/")+"/readyz", nil)
	if err != nil || !isAdminURL(request.URL) {
		return usageErrorf("--admin-url %.200q is not of the form http://HOST:PORT", shown)
	}
	response, err := client.send(request)
	if refusal := pulsarclient.ExplainTLS(err); refusal != nil {
		return withExit(exitRefused, refusal)
	} else if urlErr, ok := errors.AsType[*url.Error](err); ok {
		return passingError{withExit(exitUnreachable, fmt.Errorf("%s does not answer: %w", shown, urlErr.Err))}
	} else if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxReasonSize)) // A part of a reason will do.
	switch answer := strings.TrimSpace(string(body)); {
	case response.StatusCode == http.StatusOK && answer == "ok":
		return nil
	case response.StatusCode == http.StatusServiceUnavailable:
		return passingError{withExit(exitUnhealthy, fmt.Errorf("%s is not ready: %s", shown, termtext.Printable(answer)))}
	}
	return withExit(exitUnreachable, fmt.Errorf("%s answered with status %d, and not as a node does; check that --admin-url is the HTTP port of one",
		shown, response.StatusCode))
}
