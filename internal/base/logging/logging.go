// Package logging writes a node's log, as lines for people or as JSON.
//
// Invariants:
//   - A record is one line and one write, whatever its message and values hold.
//   - Both formats show a value in the same words.
package logging

import (
	"encoding"
	"fmt"
	"io"
	"log/slog"
)

// Format is the form of a log's lines.
type Format string

// The formats.
const (
	Text Format = "text"
	JSON Format = "json"
)

// New returns a logger that is safe for concurrent use.
func New(out io.Writer, format Format, level slog.Leveler) *slog.Logger {
	if format == JSON {
		return slog.New(slog.NewJSONHandler(out, &slog.HandlerOptions{Level: level, ReplaceAttr: flatten}))
	}
	return slog.New(newTextHandler(out, level))
}

// flatten keeps a struct's fields out of the log, where they would go round a
// String method that hides a secret, and would give a key values of several types.
func flatten(groups []string, a slog.Attr) slog.Attr {
	if len(groups) == 0 && a.Key == slog.LevelKey {
		if _, isSeverity := a.Value.Any().(slog.Level); !isSeverity {
			a.Key += "_" // A parser keeps the last of two equal keys.
		}
	}
	switch a.Value.Kind() {
	case slog.KindDuration:
		return slog.String(a.Key, a.Value.Duration().String())
	case slog.KindAny:
		if _, hasText := a.Value.Any().(encoding.TextMarshaler); !hasText {
			return slog.String(a.Key, fmt.Sprintf("%+v", a.Value.Any()))
		}
	}
	return a
}
