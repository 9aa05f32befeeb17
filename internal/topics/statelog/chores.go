package statelog

import (
	"context"
	"slices"

	"geminga/internal/base/meta"
	"geminga/internal/storage/ledger"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/statelog/statepb"
)

const foldedKey = "state"

// maxFoldedBytes keeps the metadata store small, however many partitions idle.
const maxFoldedBytes = 4 << 10

// startChore starts the most urgent change to the log's records. They go one
// at a time.
func (l *Log) startChore() {
	switch {
	case l.superseded:
		l.dropSuperseded()
	case l.spare != nil:
	case l.head == nil && l.needsLedger(), l.head != nil && l.head.full() && !l.fold:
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
	var created *ledger.Ledger
	l.chore(func(ctx context.Context) (err error) {
		created, err = l.host.CreateLedger(ctx, partition.StateLedgers, above, listing)
		return err
	}, func() {
		l.spare, l.listed = created, append(l.listed, created.ID())
	})
}

// dropSuperseded drops the forms that the head's snapshot has replaced.
func (l *Log) dropSuperseded() {
	older := l.listed[:slices.Index(l.listed, l.head.ledger.ID())]
	ids := slices.Clone(older[:min(len(older), partition.MaxDrops)])
	l.superseded = len(ids) < len(older)
	l.chore(func(ctx context.Context) error {
		return l.host.DropLedgers(ctx, partition.StateLedgers, ids, meta.Delete(l.host.Claim.Key(foldedKey)))
	}, func() {
		l.folded, l.listed = false, slices.Delete(l.listed, 0, len(ids))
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

// startFold replaces the ledgers with one record, if the state is small enough
// and one transaction can do it.
func (l *Log) startFold() bool {
	sections, _ := l.snapshot()
	batches := encodeBatches(sections, l.covers())
	if len(batches) > 1 || len(batches[0]) > maxFoldedBytes || len(l.listed) > partition.MaxDrops {
		return false
	}
	ids := slices.Clone(l.listed)
	l.chore(func(ctx context.Context) error {
		return l.host.DropLedgers(ctx, partition.StateLedgers, ids, meta.Put(l.host.Claim.Key(foldedKey), batches[0]))
	}, func() {
		l.folded, l.listed = true, nil
	})
	return true
}
