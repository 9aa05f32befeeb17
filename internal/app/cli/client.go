package cli

import (
	"context"
	"fmt"
	"os"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"geminga/internal/app/pulsarclient"
)

// This file holds what produce, consume and perf share.

const subscriptionTypeUsage = "subscription type: exclusive, failover, shared or key_shared"

// service is a server's Pulsar protocol, and how to be admitted to it.
type service struct {
	url         string
	credentials credentialFlags
}

func (s *service) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&s.url, "url", pulsarclient.DefaultURL, "the server's service URL: pulsar://, pulsar+ssl://, http:// or https://")
	s.credentials.add(cmd)
	obeyContext(cmd, "url", &s.url, &s.credentials)
}

func (s *service) connect(ctx context.Context, topic string) (pulsar.Client, error) {
	credentials, err := s.credentials.load(s.url)
	if err != nil {
		return nil, err
	}
	return credentials.Connect(ctx, s.url, topic)
}

// needsTopic is a cobra.PositionalArgs that names what is missing.
func needsTopic(cmd *cobra.Command, args []string) error {
	if len(args) == 0 || args[0] == "" {
		return fmt.Errorf("name a topic, as in \"%s my-topic\"", cmd.CommandPath())
	}
	return nil
}

// notef writes a line for the user to standard error, which keeps standard
// output for data.
func notef(cmd *cobra.Command, format string, args ...any) {
	cmd.PrintErrf(format+"\n", args...)
}

// streamIsTerminal reports whether a reader or writer is a terminal.
func streamIsTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func countMessages(n int64) string {
	if n == 1 {
		return "1 message"
	}
	return fmt.Sprintf("%d messages", n)
}
