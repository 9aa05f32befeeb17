// Package serve has the commands that run a node in this process or its children, or open
// a node's data. The commands that call a running node are in package cli.
package serve

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"geminga/internal/app/node"
	"geminga/internal/base/config"
)

// This file holds what standalone and server share.

const (
	defaultDataDir = "./data"
	// stopTimeout is under the 30 s after which Kubernetes kills a process.
	stopTimeout = 25 * time.Second
	// failedStopTimeout is short, since a node whose disk failed can save little.
	failedStopTimeout = 2 * time.Second
)

// settingFlag is a flag that stands for a setting.
type settingFlag struct{ flag, setting, help string }

var commonFlags = []settingFlag{
	{"pulsar-port", "brokerServicePort", "`PORT` of the Pulsar protocol; 0 picks a free one"},
	{"http-port", "webServicePort", "`PORT` of the admin API, health checks and metrics; 0 picks a free one"},
	{"kafka-port", "kafkaPort", "`PORT` of Kafka's protocol; 0 picks a free one, and an empty one turns it off"},
	{"bind", "bindAddress", "`ADDRESS` to listen on; 0.0.0.0 means every interface"},
	{"advertise", "advertisedAddress", "`HOST` at which others reach this node (default: for clients, the address they connected to)"},
}

// nodeCommand is a command that runs a node.
type nodeCommand struct {
	mode         config.Mode
	settingFlags []settingFlag
	sources      config.Sources
	opts         node.Options
	// onOpen and onReady return what to print once the node listens, and once it is ready.
	onOpen, onReady func(*node.Node) string
}

func (c *nodeCommand) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&c.opts.DataDir, "data-dir", defaultDataDir, "`DIR` that holds messages and metadata")
	for _, f := range c.settingFlags {
		flags.String(f.flag, config.DefaultText(f.setting), f.help)
	}
	addSourceFlags(cmd, &c.sources)
}

func addSourceFlags(cmd *cobra.Command, sources *config.Sources) {
	cmd.Flags().StringArrayVar(&sources.Files, "config", nil, "read settings from a Java properties `FILE`; may be repeated")
	cmd.Flags().StringArrayVar(&sources.Sets, "set", nil, "give one setting as `KEY=VALUE`; may be repeated")
}

func (c *nodeCommand) run(cmd *cobra.Command) error {
	c.sources.Environment, c.sources.Host = os.Environ(), c.describeHost()
	for _, f := range c.settingFlags {
		if flag := cmd.Flags().Lookup(f.flag); flag.Changed {
			c.sources.Flags = append(c.sources.Flags, config.Assignment{Key: f.setting, Value: flag.Value.String(), Source: "--" + f.flag})
		}
	}
	settings, warnings, err := config.Load(c.mode, c.sources)
	if err != nil {
		return err
	}
	// A server outlives whoever reads its logs.
	signal.Ignore(syscall.SIGPIPE)
	c.opts.LogLevel = new(slog.LevelVar)
	c.opts.LogLevel.Set(settings.LogLevel)
	c.opts.Settings, c.opts.Logger = settings, startLogging(cmd.ErrOrStderr(), settings, c.opts.LogLevel)
	for _, warning := range warnings {
		c.opts.Logger.Warn(warning)
	}
	c.governMemory(cmd.Context())
	return c.serve(cmd.Context(), cmd.OutOrStdout())
}

// serve returns when ctx ends or the node fails.
func (c *nodeCommand) serve(ctx context.Context, stdout io.Writer) error {
	log := c.opts.Logger
	ctx, c.opts.OnShutdown = context.WithCancel(ctx)
	defer c.opts.OnShutdown()
	life, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	c.opts.OnFatal = fail
	n, err := node.Open(life, c.opts)
	if err != nil {
		return err
	}
	say := func(message func(*node.Node) string) {
		if message == nil {
			return
		}
		if _, err := io.WriteString(stdout, message(n)); err != nil {
			log.Warn("cannot print the start-up message", "error", err)
		}
	}
	say(c.onOpen)
	started := sync.OnceFunc(func() { tellSystemd(log) })
	if c.mode == config.Server {
		started() // Its readiness may wait for nodes that have yet to be started.
	}
	if err := n.Start(life); err != nil {
		fail(err) // An earlier cause stands.
	} else {
		say(c.onReady)
		started()
	}

	<-life.Done()
	if cause := context.Cause(life); ctx.Err() == nil || !errors.Is(cause, context.Canceled) {
		_ = stopNode(n, failedStopTimeout) // Its errors follow from the failure.
		return cause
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

// labelledLines leaves out those that have no value.
func labelledLines(lines [][2]string) string {
	var b strings.Builder
	for _, line := range lines {
		if line[1] != "" {
			fmt.Fprintf(&b, "  %-7s %s\n", line[0], line[1])
		}
	}
	return b.String()
}

// withTLS marks an address that has no scheme to say so.
func withTLS(address string) string {
	if address == "" {
		return ""
	}
	return address + " (TLS)"
}
