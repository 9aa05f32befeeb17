package bookie

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"geminga/internal/storage/bookie/journal"
)

// Open starts a bookie on its directories, which it creates at first start.
// When it returns, all that was ever acknowledged is readable or in limbo.
func Open(opts Options) (*Bookie, error) {
	opts, err := opts.withDefaults()
	if err != nil {
		return nil, err
	}
	b := &Bookie{opts: opts, cache: newWriteCache(), kick: make(chan struct{}, 1), stop: make(chan struct{})}
	b.room.L = &b.mu
	b.closeOnce = sync.OnceValue(b.close)
	if err := b.start(); err != nil {
		if cleanup := errors.Join(b.closeJournals(), b.releaseFiles()); cleanup != nil {
			opts.Logger.Warn("cannot release the bookie's files", "error", cleanup)
		}
		return nil, err
	}
	b.keeper.Go(b.keep)
	return b, nil
}

func (b *Bookie) start() (err error) {
	if b.identity, b.locks, err = claimDirectories(b.opts); err != nil {
		return err
	}
	if b.archive, err = openArchive(b.opts, b.identity.Salt); err != nil {
		return err
	}
	if err := b.archive.recover(b.limboBound); err != nil {
		return err
	}
	b.state = b.archive.state.clone()
	b.reader = newReader(b.archive, b.opts)
	if err := b.startJournals(); err != nil {
		return err
	}
	// Limbo and the replayed records become durable before anything is served.
	if err := b.checkpoint(); err != nil {
		return err
	}
	b.survey(false)
	return nil
}

func (b *Bookie) startJournals() error {
	marks, err := decodeMarks(b.archive.marks, len(b.opts.JournalDirs))
	if err != nil {
		return err
	}
	if b.archive.marks == nil && b.opts.Cookie != nil {
		// The first start made a checkpoint before the cluster got its cookie.
		if err := b.enterLimbo(fmt.Errorf("the bookie's checkpoints are missing from %s", b.opts.LedgerDirs[0])); err != nil {
			return err
		}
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
		FileSize: b.opts.JournalFileSize, SyncInterval: b.opts.SyncInterval,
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
	if b.cacheFull() {
		return b.checkpoint() // It moves no mark, since no journal is applied yet.
	}
	return nil
}

func (b *Bookie) enterLimbo(damage error) error {
	bound, err := b.limboBound(damage)
	if err == nil {
		b.state.limboBelow, b.stateChanged = max(b.state.limboBelow, bound), true
	}
	return err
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
	b.opts.Logger.Error("the bookie may have lost acknowledged data; it fences all existing ledgers, serves what it has of them, and reports the rest as damaged",
		"cause", damage, "ledgersBelow", bound)
	return bound, nil
}

const (
	marksVersion = 1
	markSize     = 32
)

func encodeMarks(marks []journal.Position) []byte {
	if marks == nil {
		return nil
	}
	b := []byte{marksVersion}
	for _, m := range marks {
		for _, n := range [...]uint64{m.File, uint64(m.Offset), m.Seq, uint64(m.FileSize)} {
			b = binary.BigEndian.AppendUint64(b, n)
		}
	}
	return b
}

// decodeMarks returns zero marks if none were stored.
func decodeMarks(b []byte, journals int) ([]journal.Position, error) {
	marks := make([]journal.Position, journals)
	if b == nil {
		return marks, nil
	}
	if len(b) != 1+journals*markSize || b[0] != marksVersion {
		return nil, errors.New("the index holds journal marks of an unknown format; run the geminga that wrote them")
	}
	for i := range marks {
		field := func(n int) uint64 { return binary.BigEndian.Uint64(b[1+i*markSize+8*n:]) }
		marks[i] = journal.Position{File: field(0), Offset: int64(field(1)), Seq: field(2), FileSize: int64(field(3))}
	}
	return marks, nil
}
