package bookie

import (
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
)

// reader finds entries in the entry logs. It is safe for concurrent use.
type reader struct {
	index     index.Index
	logs      *entrylog.Store
	cache     readCache
	readAhead int64
	slots     chan struct{}

	diskReads, damagedReads atomic.Int64
}

func newReader(a *archive, opts Options) *reader {
	return &reader{
		index:     a.index,
		logs:      a.logs,
		cache:     readCache{limit: opts.ReadCacheSize, ledgers: map[int64][]*chunk{}},
		readAhead: min(maxReadAhead, opts.ReadCacheSize/8),
		slots:     make(chan struct{}, maxDiskReads),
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
	// Runs may overlap and have gaps, so each that spans id gets a try.
	var tried []entrylog.Run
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
		if wanted := tail(entries, id); wanted != nil {
			r.cache.add(entries)
			return wanted, nil
		}
		if err != nil && !r.gone(runs[0]) {
			r.damagedReads.Add(1)
			verdict = fmt.Errorf("entry %d:%d: %w", ledger, id, err)
		}
		tried = append(tried, runs[0])
	}
}

// locate returns an untried run that spans id, and those that follow it on disk.
func (r *reader) locate(ledger, id int64, tried []entrylog.Run) (runs []entrylog.Run, err error) {
	err = r.index.LedgerRuns(ledger, id, func(run entrylog.Run) bool {
		if len(runs) == 0 {
			if run.First <= id && !slices.Contains(tried, run) {
				runs = append(runs, run)
			}
			return run.Last-id < entrylog.MaxSpan
		}
		last := runs[len(runs)-1]
		follows := run.Log == last.Log && run.Offset == last.Offset+last.Size && run.First > last.Last
		if !follows || run.Offset+run.Size-runs[0].Offset > r.readAhead {
			return false
		}
		runs = append(runs, run)
		return true
	})
	return runs, err
}

// gone reports whether a run has been compacted or deleted since its lookup.
func (r *reader) gone(run entrylog.Run) bool {
	indexed := false
	err := r.index.LogRuns(run.Log, run.Offset, func(found entrylog.Run) bool {
		indexed = found == run
		return false
	})
	return err == nil && !indexed
}
