package gemingatest

import (
	"bytes"
	"io"
	"slices"
	"sync"
	"testing"
)

// maxShownLog is how much of the end of a log a failed test shows.
const maxShownLog = 64 << 10

// startFor ties a server or cluster to a test.
func startFor[T io.Closer](t testing.TB, opts []Option, start func(...Option) (T, error)) T {
	t.Helper()
	var log tail
	t.Cleanup(func() {
		if text := log.lines(); t.Failed() && len(text) > 0 {
			t.Logf("geminga's log:\n%s", text)
		}
	})
	started, err := start(append(slices.Clip(opts), WithLog(&log))...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := started.Close(); err != nil {
			t.Error(err)
		}
	})
	return started
}

// tail keeps the end of what is written to it.
type tail struct {
	mu   sync.Mutex
	text []byte
}

func (l *tail) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.text = append(l.text, p...); len(l.text) > 2*maxShownLog {
		l.text = slices.Delete(l.text, 0, len(l.text)-maxShownLog-1)
	}
	return len(p), nil
}

func (l *tail) lines() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.text) <= maxShownLog {
		return string(l.text)
	}
	_, whole, _ := bytes.Cut(l.text[len(l.text)-maxShownLog:], []byte("\n"))
	return "[earlier lines left out]\n" + string(whole)
}

// sharedLog lets several nodes write to the test's writers.
type sharedLog struct {
	mu  sync.Mutex
	out io.Writer
}

// Write never fails, since a child whose pipe is not read would block or die.
func (l *sharedLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, _ = l.out.Write(p)
	return len(p), nil
}

// end drops all later writes: those to t.Output would panic once the test is over.
func (l *sharedLog) end() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.out = io.Discard
}
