package statelog

import (
	"context"
	"fmt"
	"slices"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/removal"
	"geminga/internal/base/sleep"
	"geminga/internal/storage/ledger"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/statelog/statepb"
)

const foldedKey = "state"

const (
	// maxFoldedBytes keeps the metadata store small, however many partitions idle.
	maxFoldedBytes = 4 << 10
	// maxHomelessBytes is the most state that the metadata store takes while no
	// ledger can, and also about what it takes in a second of larger writes.
	maxHomelessBytes = 64 << 10
)

// startChore starts the most urgent change to the log's records. They go one
// at a time.
func (l *Log) startChore(hindered bool) {
	switch {
	case l.supersedes != nil:
		l.dropSuperseded()
	case len(l.unused) > 0:
		l.dropUnused()
	case l.spare != nil:
	case hindered && l.head == nil && l.due:
		l.writeFolded()
	case !hindered && (l.head == nil && l.needsLedger() || l.head != nil && !l.fold && (l.outdated() || l.head.full())):
		l.createSpare()
	case l.fold && l.write == nil && !l.needsLedger():
		l.closeHead()
	}
}

func (l *Log) chore(work func(context.Context) error, done func()) {
	l.busy = true
	l.host.Do(work, func() {
		l.busy = false
		done()
	})
}

func (l *Log) createSpare() {
	above := int64(0)
	if len(l.listed) > 0 {
		above = l.listed[len(l.listed)-1]
	}
	listing := meta.Encode(&statepb.Listing{Epoch: l.host.Claim.Epoch()})
	l.busy = true
	l.host.CreateLedger(partition.StateLedgers, above, listing, func(created partition.NewLedger) {
		l.busy, l.setback = false, created.Setback
		if created.Ledger != nil {
			l.spare, l.listed = &created, append(l.listed, created.ID())
		}
	})
}

// dropSuperseded drops the forms that a durable snapshot has replaced.
func (l *Log) dropSuperseded() {
	older := l.listed[:slices.Index(l.listed, l.supersedes.ID())]
	if len(older) <= partition.MaxDrops {
		l.supersedes = nil
	}
	l.drop(older, func() { l.folded = false }, removal.Key(l.host.Claim.Key(foldedKey)))
}

func (l *Log) dropUnused() { l.drop(l.unused, func() {}) }

// drop unlists as many of the ledgers as one transaction can, oldest first.
func (l *Log) drop(ids []int64, done func(), with ...removal.Step) {
	ids = slices.Clone(ids[:min(len(ids), partition.MaxDrops)])
	l.chore(func(ctx context.Context) error {
		return l.host.DropLedgers(ctx, partition.Superseded("a later snapshot has the state"), partition.StateLedgers, ids, with...)
	}, func() {
		dropped := func(id int64) bool { return slices.Contains(ids, id) }
		l.listed, l.unused = slices.DeleteFunc(l.listed, dropped), slices.DeleteFunc(l.unused, dropped)
		done()
	})
}

// closeHead ends the use of ledgers. Every change is durable by now.
func (l *Log) closeHead() {
	l.fold = false
	closing := l.head
	l.head = nil
	var end ledger.End
	if closing != nil {
		end = closing.writer.Seal()
	}
	if len(l.listed) == 0 || l.startFold() || closing == nil {
		return
	}
	l.chore(func(ctx context.Context) error { return closing.ledger.Close(ctx, end) }, func() {})
}

// startFold replaces the ledgers with one record, if the state is small enough.
func (l *Log) startFold() bool {
	record, _ := l.foldedRecord(State.Snapshot, maxFoldedBytes)
	if record != nil {
		l.replaceLedgers(record, func() {})
	}
	return record != nil
}

// foldedRecord returns nil if the state is over the limit, or if one
// transaction cannot put it in the place of the ledgers.
func (l *Log) foldedRecord(take func(State) [][]byte, limit int) ([]byte, []State) {
	sections, states := l.snapshot(take)
	batches := encodeBatches(sections, l.covers())
	if len(batches) > 1 || len(batches[0]) > limit || len(l.listed) > partition.MaxDrops {
		return nil, nil
	}
	return batches[0], states
}

func (l *Log) replaceLedgers(record []byte, done func()) {
	l.drop(l.listed, func() {
		l.folded, l.durable = true, Form{Folded: record}
		done()
	}, removal.Put(l.host.Claim.Key(foldedKey), record))
}

// writeFolded saves the changes in the metadata store, for want of a ledger.
func (l *Log) writeFolded() {
	record, states := l.foldedRecord(State.Snapshot, maxHomelessBytes)
	if record == nil {
		record, states = l.foldedRecord(essentials, maxHomelessBytes)
	}
	if record == nil {
		l.postpone()
		return
	}
	l.begin(&write{states: states})
	l.replaceLedgers(record, func() {
		l.finish()
		if len(record) > maxFoldedBytes {
			l.rest(time.Second * time.Duration(len(record)) / maxHomelessBytes)
		}
	})
}

// rest keeps the next chore from starting for a while.
func (l *Log) rest(pause time.Duration) {
	l.chore(func(ctx context.Context) error {
		sleep.For(ctx, pause)
		return nil
	}, func() {})
}

// postpone keeps the changes in memory until it is time to try for a ledger
// again, and tells those who wait.
func (l *Log) postpone() {
	err := fmt.Errorf("save acknowledgements, which have too many gaps to be kept without a ledger: %w", l.setback.Cause)
	waiters := l.waiters
	l.waiters, l.due = nil, false
	l.stopTimer()
	l.flushAfter(time.Until(l.setback.Until))
	for _, done := range waiters {
		done(err)
	}
}
