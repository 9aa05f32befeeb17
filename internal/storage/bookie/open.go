package bookie

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"geminga/internal/storage/bookie/index"
	"geminga/internal/storage/bookie/journal"
)

// Open starts a bookie on its directories, which it creates at first start.
// When it returns, all that was ever acknowledged is readable or in limbo.
func Open(opts Options) (*Bookie, error) {
	opts, err := opts.withDefaults()
	if err != nil {
		return nil, err
	}
	b, err := open(opts, false)
	if opts.Rejoin && errors.Is(err, index.ErrDamaged) {
		opts.Logger.Error("the bookie's index is damaged, and is made anew", "error", err)
		return open(opts, true)
	}
	return b, err
}

func open(opts Options, newIndex bool) (*Bookie, error) {
	b := &Bookie{
		opts: opts, activity: newActivity(), kick: make(chan struct{}, 1), drops: make(chan dropRequest),
		stop: make(chan struct{}), keeperDone: make(chan struct{}),
	}
	b.opts.FS = meteredFS{FS: opts.FS, journalDirs: opts.JournalDirs, reads: &b.journalReads}
	b.room.L = &b.mu
	b.closeOnce = sync.OnceValue(b.close)
	if err := b.start(newIndex); err != nil {
		if cleanup := errors.Join(b.closeJournals(), b.releaseFiles()); cleanup != nil {
			opts.Logger.Warn("cannot release the bookie's files", "error", cleanup)
		}
		return nil, err
	}
	b.journalReads.Store(0)
	go b.keep()
	return b, nil
}

func (b *Bookie) start(newIndex bool) error {
	claimed, err := claimDirectories(b.opts, b.limboBound)
	if b.identity, b.starts, b.locks = claimed.identity, claimed.starts, claimed.locks; err != nil {
		return err
	}
	if newIndex {
		if err := discardIndex(b.opts.FS, b.opts.LedgerDirs[0]); err != nil {
			return err
		}
	}
	b.fitToDisks()
	if b.archive, err = openArchive(b.opts, b.identity.Salt); err != nil {
		return err
	}
	if err := b.archive.recover(b.limboBound); err != nil {
		return err
	}
	b.state, b.cache, b.reader = b.archive.state.clone(), newWriteCache(b.opts.WriteCacheSize), newReader(b.archive, b.opts)
	b.raiseLimbo(claimed.limboBelow)
	if b.archive.marks == nil && claimed.registered {
		// The first start made a checkpoint before the cluster got its cookie.
		if err := b.enterLimbo(fmt.Errorf("the bookie's checkpoints are missing from %s", b.opts.LedgerDirs[0])); err != nil {
			return err
		}
	}
	if err := b.startJournals(); err != nil {
		return err
	}
	// Limbo and the first marks become durable before anything is served.
	if err = b.checkpoint(); b.archive.marks != nil && b.archive.state.limboBelow == b.state.limboBelow {
		err = unlessNoRoom(err)
	}
	if err == nil {
		b.refresh()
		err = b.archive.saveScrub()
	}
	return err
}

func (b *Bookie) fitToDisks() {
	was := b.opts
	b.opts = was.fitted()
	if o := b.opts; o.JournalFileSize < was.JournalFileSize || o.EntryLogSize < was.EntryLogSize || o.WriteCacheSize < was.WriteCacheSize {
		o.Logger.Info("the bookie uses smaller sizes to suit its disk",
			"journalFile", o.JournalFileSize, "entryLog", o.EntryLogSize, "writeCache", o.WriteCacheSize)
	}
}

func (b *Bookie) startJournals() error {
	marks, err := decodeMarks(b.archive.marks, len(b.opts.JournalDirs))
	if err != nil {
		return err
	}
	var ends []journal.Position
	for i, mark := range marks {
		opts := b.journalOptions(i)
		replayed, err := journal.Replay(opts, mark, b.replay)
		if err != nil {
			return err
		}
		if replayed.Damage != nil {
			if err := b.enterLimbo(replayed.Damage); err != nil {
				return err
			}
		}
		j, end, err := journal.Start(opts, replayed)
		if err != nil {
			return err
		}
		b.journals, ends = append(b.journals, j), append(ends, end)
	}
	b.applied, b.swapped = ends, slices.Clone(ends)
	return nil
}

func (b *Bookie) journalOptions(i int) journal.Options {
	return journal.Options{
		FS: b.opts.FS, Dir: b.opts.JournalDirs[i], Salt: b.identity.Salt, Logger: b.opts.Logger,
		FileSize: b.opts.JournalFileSize, SyncInterval: b.opts.SyncInterval, DiskFull: b.requestCheckpoint,
		Commit: func(records []journal.Record, end journal.Position, err error) { b.commit(i, records, end, err) },
		Synced: func(bytes int, took time.Duration) {
			b.journalSyncs.Add(1)
			b.journalBytes.Add(int64(bytes))
			if b.opts.OnSync != nil {
				b.opts.OnSync(took)
			}
		},
	}
}

// replay takes in a batch of an earlier run, which may have been stored already.
func (b *Bookie) replay(records []journal.Record) error {
	for i := range records {
		b.apply(&records[i])
	}
	if b.cache.full() && b.unfinished == nil {
		return unlessNoRoom(b.checkpoint()) // It moves no mark, since no journal is applied yet.
	}
	return nil
}

func (b *Bookie) enterLimbo(damage error) error {
	bound, err := b.limboBound(damage)
	if err == nil {
		b.raiseLimbo(bound)
	}
	return err
}

func (b *Bookie) raiseLimbo(bound int64) {
	if bound > b.state.limboBelow {
		b.state.limboBelow, b.stateChanged = bound, true
	}
}

// limboBound returns the id below which ledgers must enter limbo. Lost bytes do
// not say whose they were, so that is every ledger made so far.
func (b *Bookie) limboBound(damage error) (int64, error) {
	if b.opts.LedgerIDBound == nil {
		return 0, fmt.Errorf("%w, so acknowledged data may be lost; restore the bookie's directories from a backup", damage)
	}
	bound, err := b.opts.LedgerIDBound()
	if err != nil {
		return 0, fmt.Errorf("%w, and the ledgers that it may touch cannot be listed: %w; start again when the metadata store answers", damage, err)
	}
	b.opts.Logger.Error("the bookie may have lost acknowledged data; it takes only repairs for all existing ledgers, serves what it has of them, and reports the rest as damaged",
		"cause", damage, "ledgersBelow", bound)
	return bound, nil
}
