package sim

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"time"

	"geminga/test/history"
)

// newLogger gives times in seconds from the start.
func newLogger(w io.Writer, level slog.Level) *slog.Logger {
	start := time.Now()
	return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: level, ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.String("t", fmt.Sprintf("%.4f", time.Since(start).Seconds()))
		}
		return a
	}}))
}

// alarms start the messages of a node that has come upon a loss and made the best
// of it, so that no client might notice. No plan has faults enough for one.
var alarms = []string{
	"a subscription lies behind the log",
	"acknowledgements are lost",
	"idempotent producers are forgotten",
	"skipping entries whose loss was accepted",
	"the compacted ledger is lost",
	"the end of a ledger is lost",
	"the restored metadata has forgotten entries",
}

// nodeLog listens for alarms, and drops what a killed node logs.
type nodeLog struct {
	slog.Handler
	process *process
}

func (h nodeLog) Enabled(ctx context.Context, level slog.Level) bool {
	return h.process.ctx.Err() == nil && h.Handler.Enabled(ctx, level)
}

func (h nodeLog) Handle(ctx context.Context, r slog.Record) error {
	if m := h.process.machine; slices.ContainsFunc(alarms, func(alarm string) bool { return strings.HasPrefix(r.Message, alarm) }) {
		m.cluster.history.Violate(history.Misbehaved, "%s says: %s", m.name, r.Message)
	}
	return h.Handler.Handle(ctx, r)
}

func (h nodeLog) WithAttrs(attrs []slog.Attr) slog.Handler {
	return nodeLog{h.Handler.WithAttrs(attrs), h.process}
}
