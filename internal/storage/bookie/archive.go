package bookie

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/bookie/entrylog"
	"geminga/internal/storage/bookie/index"
)

const indexDir = "index"

// archive keeps the entry logs and the index in step. One goroutine at a time
// owns it, and after an error it may only be closed.
//
// The logs are the truth and are always committed first. The index may lag
// them or be lost, and recover brings it up to date.
type archive struct {
	opts  Options
	logs  *entrylog.Store
	index index.Index

	// accounts, state and marks mirror the index.
	accounts map[uint64]index.Log
	state    state
	marks    []byte

	// writer is the log that takes appends, or nil. No log is reopened.
	writer  *entrylog.Writer
	lastLog uint64
	// stuck holds logs with live data that cannot be read, and so not moved.
	stuck     map[uint64]bool
	compacted int64
}

// change is one step of the archive.
type change struct {
	add, remove []entrylog.Run
	// sizes holds the committed size of each log that grew.
	sizes map[uint64]int64
	// state and marks are nil if they stay as they are.
	state *state
	marks []byte
}

func newChange() *change { return &change{sizes: map[uint64]int64{}} }

func openArchive(opts Options, salt uint64) (*archive, error) {
	logs, err := entrylog.Open(opts.FS, opts.LedgerDirs, salt)
	if err != nil {
		return nil, err
	}
	dir := filepath.Join(opts.LedgerDirs[0], indexDir)
	a := &archive{opts: opts, logs: logs, stuck: map[uint64]bool{}}
	if err := a.openIndex(dir); err != nil {
		return nil, fmt.Errorf("open the bookie's index: %w; if it is damaged, remove %s and it will be rebuilt", err, dir)
	}
	return a, nil
}

func (a *archive) openIndex(dir string) (err error) {
	if a.index, err = a.opts.OpenIndex(dir); err != nil {
		return err
	}
	summary, err := a.index.Load()
	if err == nil {
		a.accounts, a.marks = summary.Logs, summary.Marks
		a.state, err = decodeState(summary.State)
	}
	if err != nil {
		return errors.Join(err, a.index.Close())
	}
	return nil
}

func (a *archive) close() error { return errors.Join(a.seal(), a.index.Close()) }

func (a *archive) usage() (logs, size, live int64) {
	for _, account := range a.accounts {
		size, live = size+account.Size, live+account.Live
	}
	return int64(len(a.accounts)), size, live
}

// store makes a checkpoint. With nothing new, it writes nothing.
func (a *archive) store(entries *generation, changed state, marks []byte) error {
	c, next := newChange(), a.state.merged(changed)
	for _, ledger := range slices.Sorted(maps.Keys(entries.ledgers)) {
		if next.isDeleted(ledger) {
			continue
		}
		for _, segment := range entries.ledgers[ledger].segments {
			if err := a.appendEntries(c, segment); err != nil {
				return err
			}
		}
	}
	if !next.equal(a.state) {
		if err := a.appendState(c, next); err != nil {
			return err
		}
	}
	if marks != nil && !bytes.Equal(marks, a.marks) {
		if err := a.appendMarks(c, marks); err != nil {
			return err
		}
	}
	if len(c.sizes) == 0 {
		return nil
	}
	return a.commit(c)
}

func (a *archive) appendEntries(c *change, entries []bookiewire.Entry) error {
	for len(entries) > 0 {
		if err := a.makeRoom(c); err != nil {
			return err
		}
		var run entrylog.Run
		run, entries = a.writer.AppendRun(entries)
		c.add = append(c.add, run)
	}
	return nil
}

// appendState logs all of a state, which makes earlier copies unnecessary.
func (a *archive) appendState(c *change, s state) error {
	encoded, err := s.encode()
	if err == nil {
		err = a.makeRoom(c)
	}
	if err != nil {
		return err
	}
	a.writer.AppendState(encoded)
	c.state = &s
	return nil
}

// appendMarks comes after all that the marks cover. With them in the logs, a
// rebuild knows what the journals must still hold.
func (a *archive) appendMarks(c *change, marks []byte) error {
	if err := a.makeRoom(c); err != nil {
		return err
	}
	a.writer.AppendMarks(marks)
	c.marks = marks
	return nil
}

// makeRoom leaves a writer that is below its size limit, and part of c.
func (a *archive) makeRoom(c *change) (err error) {
	if a.writer != nil && a.writer.Size() >= a.opts.EntryLogSize {
		if err := a.commitLog(c); err != nil {
			return err
		}
		if err := a.seal(); err != nil {
			return err
		}
	}
	if a.writer == nil {
		a.lastLog++
		if a.writer, err = a.logs.Create(a.opts.dirForLog(a.lastLog), a.lastLog); err != nil {
			return err
		}
	}
	c.sizes[a.writer.Log()] = 0 // Known once committed.
	return nil
}

// commitLog makes durable what c has appended to the open log.
func (a *archive) commitLog(c *change) error {
	if a.writer == nil {
		return nil
	}
	if _, appended := c.sizes[a.writer.Log()]; !appended {
		return nil
	}
	err := a.writer.Commit()
	c.sizes[a.writer.Log()] = a.writer.Size()
	return err
}

func (a *archive) seal() error {
	w := a.writer
	if a.writer = nil; w == nil {
		return nil
	}
	return w.Close()
}

// commit syncs the log, then the index, and only then unlinks retired logs.
func (a *archive) commit(c *change) error {
	if err := a.commitLog(c); err != nil {
		return err
	}
	batch := index.Batch{Summary: index.Summary{Marks: c.marks}, Add: c.add, Remove: c.remove}
	if c.state != nil {
		if err := a.adopt(*c.state, &batch); err != nil {
			return err
		}
	}
	a.account(c.sizes, &batch)
	if err := a.index.Commit(batch); err != nil {
		return fmt.Errorf("write the index: %w", err)
	}
	if c.marks != nil {
		a.marks = c.marks
	}
	return a.unlink(batch.RemoveLogs)
}

// adopt moves to a later state, and has the batch drop the runs that it ends.
func (a *archive) adopt(next state, batch *index.Batch) (err error) {
	for it := roaring64.AndNot(next.deleted, a.state.deleted).Iterator(); it.HasNext(); {
		err := a.index.LedgerRuns(int64(it.Next()), 0, func(run entrylog.Run) bool {
			batch.Remove = append(batch.Remove, run)
			return true
		})
		if err != nil {
			return err
		}
	}
	// A retired log still has runs only in an index that is catching up.
	batch.RemoveLogs = roaring64.AndNot(next.retired, a.state.retired).ToArray()
	for _, log := range batch.RemoveLogs {
		err := a.index.LogRuns(log, 0, func(run entrylog.Run) bool {
			batch.Remove = append(batch.Remove, run)
			return true
		})
		if err != nil {
			return err
		}
	}
	a.state = next
	batch.State, err = next.encode()
	return err
}

// account brings the logs' accounts in line with a batch, and adds them to it.
func (a *archive) account(sizes map[uint64]int64, batch *index.Batch) {
	batch.Logs = map[uint64]index.Log{}
	update := func(log uint64, size, data, live int64) {
		old := a.accounts[log]
		a.accounts[log] = index.Log{Size: max(old.Size, size), Data: old.Data + data, Live: old.Live + live}
		batch.Logs[log] = a.accounts[log]
	}
	for log, size := range sizes {
		update(log, size, 0, 0)
	}
	for _, run := range batch.Add {
		update(run.Log, 0, run.Size, run.Size)
		if a.state.isDeleted(run.Ledger) {
			batch.Remove = append(batch.Remove, run)
		}
	}
	for _, run := range batch.Remove {
		update(run.Log, 0, 0, -run.Size)
	}
	for _, log := range batch.RemoveLogs {
		delete(a.accounts, log)
		delete(a.stuck, log)
	}
}

func (a *archive) unlink(logs []uint64) error {
	for _, log := range logs {
		if !a.logs.Has(log) {
			continue
		}
		if err := a.logs.Remove(log); err != nil {
			return err
		}
	}
	return nil
}
