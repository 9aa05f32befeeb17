package broker

import (
	"context"
	"log/slog"
)

// topicLog is a logger's handler with the attribute "topic". It adds that only when
// there is something to say, since a handler's copy is large and most topics are silent.
type topicLog struct {
	parent slog.Handler
	topic  string
}

func (l topicLog) full() slog.Handler {
	return l.parent.WithAttrs([]slog.Attr{slog.String("topic", l.topic)})
}

func (l topicLog) Enabled(ctx context.Context, level slog.Level) bool {
	return l.parent.Enabled(ctx, level)
}
func (l topicLog) Handle(ctx context.Context, r slog.Record) error { return l.full().Handle(ctx, r) }
func (l topicLog) WithAttrs(attrs []slog.Attr) slog.Handler        { return l.full().WithAttrs(attrs) }
func (l topicLog) WithGroup(name string) slog.Handler              { return l.full().WithGroup(name) }
