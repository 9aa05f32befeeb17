package gemingatest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"time"

	"geminga/internal/app/node"
	"geminga/internal/base/logging"
)

// patience bounds a start, a stop and a lookup. Only a failing test uses it up, so
// it allows for a loaded machine under the race detector.
const patience = time.Minute

// running is a node in this process.
type running struct {
	*node.Node
	// life ends, with the cause, if the node fails for good.
	life context.Context
}

func startNode(opts node.Options, log io.Writer) (running, error) {
	life, fail := context.WithCancelCause(context.Background())
	opts.OnFatal, opts.Version, opts.LogLevel = fail, "gemingatest", new(slog.LevelVar)
	opts.LogLevel.Set(opts.Settings.LogLevel)
	opts.Logger = logging.New(log, opts.Settings.Monitoring.LogFormat, opts.LogLevel)
	if opts.Cluster != nil {
		opts.Logger = opts.Logger.With("node", opts.Cluster.Name)
	}
	starting, cancel := context.WithTimeoutCause(life, patience, fmt.Errorf("not ready after %v", patience))
	defer cancel()
	n, err := node.Open(starting, opts)
	if err != nil {
		return running{}, err
	}
	r := running{n, life}
	if err := n.Start(starting); err != nil {
		err = errors.Join(context.Cause(starting), err)
		_ = r.stop() // Its errors follow from the failure.
		return running{}, err
	}
	return r, nil
}

func (r running) stop() error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return errors.Join(context.Cause(r.life), r.Close(ctx))
}
