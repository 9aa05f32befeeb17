package etcdstore

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// newZapLogger sends etcd's log to ours. etcd ends the process by logging at
// its panic and fatal levels; those call fail in its place.
func newZapLogger(log *slog.Logger, fail func(error)) *zap.Logger {
	return zap.New(slogCore{log: log}, zap.WithFatalHook(failHook(fail)), zap.WithPanicHook(failHook(fail)))
}

type failHook func(error)

// OnWrite never returns: the code that logged assumes that it will not go on,
// and its deferred calls could write to a store that it has just found broken.
func (fail failHook) OnWrite(entry *zapcore.CheckedEntry, fields []zapcore.Field) {
	err := errors.New(entry.Message)
	for _, field := range fields {
		if cause, ok := field.Interface.(error); ok {
			err = fmt.Errorf("%w: %w", err, cause)
		}
	}
	fail(err)
	select {}
}

// earlyVersionCheck is what a member logs when it is ready before its database's
// first commit. It tries again by itself.
const earlyVersionCheck = "failed to update storage version"

type slogCore struct {
	log *slog.Logger
}

// toLevel lowers etcd's levels, since it warns of routine things, such as its
// own shutdown. What is fatal is reported once, through fail.
func toLevel(level zapcore.Level) slog.Level {
	if level == zapcore.ErrorLevel {
		return slog.LevelWarn
	}
	return slog.LevelDebug
}

func (c slogCore) Enabled(level zapcore.Level) bool {
	return level >= zapcore.WarnLevel && c.log.Enabled(context.Background(), toLevel(level))
}

func (c slogCore) With(fields []zapcore.Field) zapcore.Core {
	return slogCore{log: c.log.With(toArgs(fields)...)}
}

func (c slogCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if c.Enabled(entry.Level) {
		return checked.AddCore(entry, c)
	}
	return checked
}

func (c slogCore) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	level := toLevel(entry.Level)
	if entry.Message == earlyVersionCheck {
		level = slog.LevelDebug
	}
	c.log.Log(context.Background(), level, "etcd: "+entry.Message, toArgs(fields)...)
	return nil
}

func (slogCore) Sync() error { return nil }

func toArgs(fields []zapcore.Field) []any {
	encoder := zapcore.NewMapObjectEncoder()
	for _, field := range fields {
		field.AddTo(encoder)
	}
	args := make([]any, 0, len(encoder.Fields))
	for _, key := range slices.Sorted(maps.Keys(encoder.Fields)) {
		args = append(args, slog.Any(key, encoder.Fields[key]))
	}
	return args
}
