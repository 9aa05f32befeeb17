package bookie

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/bookie/entrylog"
	"geminga/internal/storage/bookie/index"
)

const (
	maxReadAhead = 512 << 10
	// maxDiskReads bounds the reads in progress, and so their buffers. Others wait.
	maxDiskReads = 16
	// maxFindings bounds the runs that wait for the keeper to review them. Others
	// are forgotten, and found again by the next read or by the scrubber.
	maxFindings = 256
)

// reader finds entries in the entry logs. It is safe for concurrent use.
type reader struct {
	index     index.Index
	logs      *entrylog.Store
	cache     readCache
	readAhead int64
	slots     chan struct{}
	// findings has the runs that did not read as the index expects.
	findings chan entrylog.Run

	diskReads, damagedReads atomic.Int64
}

func newReader(a *archive, opts Options) *reader {
	return &reader{
		index:     a.index,
		logs:      a.logs,
		cache:     readCache{limit: opts.ReadCacheSize, ledgers: map[int64][]*chunk{}},
		readAhead: min(maxReadAhead, opts.ReadCacheSize/8),
		slots:     make(chan struct{}, maxDiskReads),
		findings:  make(chan entrylog.Run, maxFindings),
	}
}

func indexError(err error) error {
	return fmt.Errorf("%w: cannot read the index: %w", bookiewire.ErrDamaged, err)
}

// from returns some entries that start with id. Nobody may change them.
func (r *reader) from(ctx context.Context, ledger, id int64) ([]bookiewire.Entry, error) {
	if entries := r.cache.from(ledger, id); entries != nil {
		return entries, nil
	}
	select {
	case r.slots <- struct{}{}:
		defer func() { <-r.slots }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	// Each run that holds id gets a try, even one known as bad: it may be restored.
	var tried []entrylog.Place
	verdict := bookiewire.ErrAbsent
	for {
		runs, err := r.locate(ledger, id, tried)
		if err != nil {
			return nil, indexError(err)
		}
		if len(runs) == 0 {
			return nil, verdict
		}
		r.diskReads.Add(1)
		entries, err := r.logs.Read(runs)
		r.report(runs, entries, err)
		if wanted := tail(entries, id); wanted != nil {
			r.cache.add(entries)
			return wanted, nil
		}
		if !r.gone(runs[0], id) {
			r.damagedReads.Add(1)
			verdict = fmt.Errorf("entry %d:%d: %w", ledger, id, cmp.Or(err, bookiewire.ErrDamaged))
		}
		tried = append(tried, runs[0].Place())
	}
}

// report never blocks.
func (r *reader) report(runs []entrylog.Run, entries []bookiewire.Entry, err error) {
	for _, run := range runs {
		if err == nil && run.Bad == "" || run.Missing(entries) == run.Bad {
			continue
		}
		select {
		case r.findings <- run:
		default:
		}
	}
}

// locate returns an untried run that holds id, and those that follow it on disk.
func (r *reader) locate(ledger, id int64, tried []entrylog.Place) (runs []entrylog.Run, err error) {
	err = r.index.LedgerRuns(ledger, id, func(run entrylog.Run) bool {
		if len(runs) == 0 {
			if run.Holds(id) && !slices.Contains(tried, run.Place()) {
				runs = append(runs, run)
			}
			return run.Last-id < entrylog.MaxSpan
		}
		last := runs[len(runs)-1]
		if !last.Precedes(run) || run.First <= last.Last || run.Offset+run.Size-runs[0].Offset > r.readAhead {
			return false
		}
		runs = append(runs, run)
		return true
	})
	return runs, err
}

// holds reports whether the index is known to have an id. Where it has, that takes
// one step, while a list of what it holds takes a walk past MaxSpan more ids.
func (r *reader) holds(ledger, id int64) (held bool) {
	err := r.index.LedgerRuns(ledger, id, func(run entrylog.Run) bool {
		held = run.Holds(id)
		return false
	})
	return held && err == nil
}

// gone reports whether a run has stopped answering for an id since its lookup.
func (r *reader) gone(run entrylog.Run, id int64) bool {
	now, indexed, err := index.Find(r.index, run.Place())
	return err == nil && (!indexed || !now.Holds(id))
}
