package archive

import (
	"fmt"
	"sync"
	"sync/atomic"
)

// maxWarnings bounds the distinct warnings of an Archive.
const maxWarnings = 1000

// Progress is how far the call under way has come.
type Progress struct {
	// Stage says what is being done.
	Stage string
	// Done and Total are bytes of messages. Total is 0 in a stage that moves none.
	Done, Total int64
	// Trouble is the failure of a step that is being tried again.
	Trouble error
}

// Progress may be called at any time, from any goroutine.
func (a *Archive) Progress() Progress {
	m := &a.meter
	m.mu.Lock()
	defer m.mu.Unlock()
	return Progress{Stage: m.stage, Done: min(m.done.Load(), m.total), Total: m.total, Trouble: m.trouble}
}

type meter struct {
	done atomic.Int64

	mu       sync.Mutex
	stage    string
	total    int64
	trouble  error
	troubled int // The steps that are being tried again.

	warning sync.Mutex // Held while Options.Warn runs.
	warned  map[string]bool
}

func (m *meter) begin(stage string, total int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stage, m.total = stage, total
	m.done.Store(0)
}

// troubledBy notes the failure of a step. The step calls it again, with nil, when it ends.
func (m *meter) troubledBy(err error, first bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err != nil {
		m.trouble = err
	}
	if first {
		m.troubled++
	} else if err == nil {
		if m.troubled--; m.troubled == 0 {
			m.trouble = nil
		}
	}
}

// tally is one ledger's share of the progress. It counts what is written to it.
type tally struct {
	meter *meter
	n     int64
}

func (t *tally) Write(b []byte) (int, error) {
	t.set(t.n + int64(len(b)))
	return len(b), nil
}

func (t *tally) set(n int64) {
	t.meter.done.Add(n - t.n)
	t.n = n
}

// warnf passes on each text once.
func (a *Archive) warnf(format string, args ...any) {
	m, text := &a.meter, fmt.Sprintf(format, args...)
	m.warning.Lock()
	defer m.warning.Unlock()
	if a.opts.Warn == nil || m.warned[text] || len(m.warned) > maxWarnings {
		return
	}
	if m.warned == nil {
		m.warned = map[string]bool{}
	}
	if m.warned[text] = true; len(m.warned) > maxWarnings {
		text = "further warnings are left out"
	}
	a.opts.Warn(text)
}
