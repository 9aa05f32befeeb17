package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"geminga/internal/app/node"
	"geminga/internal/base/config"
)

const (
	// stopTimeout is under the 30 s after which Kubernetes kills a process.
	stopTimeout = 25 * time.Second
	// failedStopTimeout is short, since a node whose disk failed can save little.
	failedStopTimeout = 2 * time.Second
)

// settingFlags are the flags that stand for a setting.
var settingFlags = []struct{ flag, setting, help string }{
	{"pulsar-port", "brokerServicePort", "`PORT` of the Pulsar protocol; 0 picks a free one"},
	{"http-port", "webServicePort", "`PORT` of the admin API, health checks and metrics; 0 picks a free one"},
	{"bind", "bindAddress", "`ADDRESS` to listen on; 0.0.0.0 means every interface"},
	{"advertise", "advertisedAddress", "`HOST` that lookups send clients to (default: the address they connected to)"},
}

func newStandaloneCommand() *cobra.Command {
	var dataDir string
	var sources config.Sources
	cmd := &cobra.Command{
		Use:   "standalone",
		Short: "Run a broker, a bookie and the metadata store in one process",
		Long: "Run a broker, a bookie and the metadata store in one process.\n\n" +
			"Settings have Pulsar's names; `geminga help settings` lists them.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("kafka-port") {
				return errors.New("--kafka-port was given, but Kafka's protocol is not supported yet; leave it out")
			}
			sources.Environment = os.Environ()
			for _, f := range settingFlags {
				if flag := cmd.Flags().Lookup(f.flag); flag.Changed {
					sources.Flags = append(sources.Flags,
						config.Assignment{Key: f.setting, Value: flag.Value.String(), Source: "--" + f.flag})
				}
			}
			return runStandalone(cmd.Context(), dataDir, sources, cmd.OutOrStdout(), cmd.ErrOrStderr())
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&dataDir, "data-dir", "./data", "`DIR` that holds messages and metadata")
	for _, f := range settingFlags {
		flags.String(f.flag, config.DefaultText(f.setting), f.help)
	}
	flags.StringArrayVar(&sources.Files, "config", nil, "read settings from a Java properties `FILE`; may be repeated")
	flags.StringArrayVar(&sources.Sets, "set", nil, "give one setting as `KEY=VALUE`; may be repeated")
	flags.String("kafka-port", "", "`PORT` of the Kafka protocol, which is not supported yet")
	return cmd
}

// runStandalone serves until ctx ends or the node fails.
func runStandalone(ctx context.Context, dataDir string, sources config.Sources, stdout, stderr io.Writer) error {
	settings, warnings, err := config.Load(sources)
	if err != nil {
		return err
	}
	// A server outlives whoever reads its logs.
	signal.Ignore(syscall.SIGPIPE)
	log := newLogger(stderr, settings.LogLevel)
	for _, warning := range warnings {
		log.Warn(warning)
	}

	failed := make(chan error, 1)
	n, err := node.Start(ctx, node.Options{
		DataDir:  dataDir,
		Settings: settings,
		Version:  version(),
		Logger:   log,
		OnFatal:  func(err error) { failed <- err },
	})
	if errors.Is(err, context.Canceled) && ctx.Err() != nil {
		return nil // Stopped while starting.
	} else if err != nil {
		return err
	}
	if _, err := io.WriteString(stdout, startMessage(n)); err != nil {
		log.Warn("cannot print the start-up message", "error", err)
	}

	select {
	case failure := <-failed:
		_ = stopNode(n, failedStopTimeout) // Its errors follow from the failure.
		return failure
	case <-ctx.Done():
	}
	log.Info("stopping; a second signal exits at once")
	if err := stopNode(n, stopTimeout); err != nil {
		return fmt.Errorf("the stop was not clean, so the next start will recover: %w", err)
	}
	log.Info("stopped")
	return nil
}

func stopNode(n *node.Node, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return n.Close(ctx)
}

func startMessage(n *node.Node) string {
	return fmt.Sprintf(`geminga is ready.
  Pulsar  %s
  HTTP    %s
  Data    %s
Try:  geminga produce my-topic hello --url %[1]s
`, n.PulsarURL(), n.HTTPURL(), n.DataDir())
}
