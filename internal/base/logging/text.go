package logging

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"time"
)

// textHandler writes each record as one line for people:
//
//	2026-01-02 15:04:05.000 INFO  topic loaded topic=persistent://a/b/c
//
// slog's text handler renders the attributes, and quotes any value that could
// pass for another attribute or another line.
type textHandler struct {
	attrs slog.Handler // Writes to line.buf.
	line  *textLine
}

// textLine is shared by a handler and all that derive from it.
type textLine struct {
	mu  sync.Mutex
	buf bytes.Buffer
	out io.Writer
}

func newTextHandler(out io.Writer, level slog.Leveler) slog.Handler {
	line := &textLine{out: out}
	attrs := slog.NewTextHandler(&line.buf, &slog.HandlerOptions{Level: level, ReplaceAttr: dropLevelAndMessage})
	return textHandler{attrs, line}
}

func dropLevelAndMessage(groups []string, a slog.Attr) slog.Attr {
	if len(groups) == 0 && (a.Key == slog.LevelKey || a.Key == slog.MessageKey) {
		return slog.Attr{}
	}
	return a
}

func (h textHandler) Enabled(ctx context.Context, level slog.Level) bool {
	return h.attrs.Enabled(ctx, level)
}

func (h textHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return textHandler{h.attrs.WithAttrs(attrs), h.line}
}

func (h textHandler) WithGroup(name string) slog.Handler {
	return textHandler{h.attrs.WithGroup(name), h.line}
}

func (h textHandler) Handle(ctx context.Context, r slog.Record) error {
	message := r.Message
	if strings.ContainsFunc(message, func(c rune) bool { return !strconv.IsPrint(c) }) {
		message = strconv.Quote(message)
	}
	h.line.mu.Lock()
	defer h.line.mu.Unlock()
	h.line.buf.Reset()
	fmt.Fprintf(&h.line.buf, "%s %-5s %s ", r.Time.Format("2006-01-02 15:04:05.000"), r.Level, message)
	r.Time = time.Time{} // The text handler leaves out a zero time.
	if err := h.attrs.Handle(ctx, r); err != nil {
		return err
	}
	_, err := h.line.out.Write(append(bytes.TrimRight(h.line.buf.Bytes(), " \n"), '\n'))
	return err
}
