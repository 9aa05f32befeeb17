package compact

import (
	"context"
	"errors"
	"slices"

	"geminga/internal/base/entry"
	"geminga/internal/base/loop"
	"geminga/internal/base/meta"
	"geminga/internal/base/removal"
	"geminga/internal/storage/ledger"
	"geminga/internal/topics/compact/compactpb"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/stream"
)

const (
	// maxKeys bounds one round to some 100 MB.
	maxKeys = 1 << 20
	// writeBytes is how much is gathered for one write, which is awaited.
	writeBytes = 1 << 20
)

var errSieveFull = errors.New("the sieve is full")

// job is one round of compaction. It runs off the loop.
type job struct {
	host    *partition.Host
	order   removal.Order
	layout  partition.Layout
	above   int64
	old     *Log
	view    *stream.View
	from    int64
	maxKeys int
	rules   rules

	ledger *ledger.Ledger // Set once it is listed.
}

func (j *job) run(ctx context.Context) (*Log, error) {
	s, next := newSieve(), &Log{memory: j.old.memory, horizon: j.view.End()}
	s.tombstonesFrom = j.rules.tombstonesFrom(j.old)
	if err := j.resume(ctx, s); err != nil {
		return nil, err
	}
	carried := s.size()
	err := j.view.Scan(ctx, j.from, next.horizon, func(ordinal int64, e entry.Entry) error {
		if s.size()-carried >= j.maxKeys {
			next.horizon = ordinal
			return errSieveFull
		}
		s.note(ordinal, e)
		return nil
	})
	if err != nil && !errors.Is(err, errSieveFull) {
		return nil, err
	}
	if j.ledger, err = j.host.AwaitLedger(ctx, partition.Compacted, j.layout, j.above, meta.Encode(&compactpb.Listing{})); err != nil {
		return nil, err
	}
	if err := j.write(ctx, s, next); err != nil {
		return nil, err
	}
	var replaced []int64
	if next.ledger = j.ledger; j.old.ledger != nil {
		replaced = []int64{j.old.ledger.ID()}
	}
	listing := meta.Encode(&compactpb.Listing{Complete: true, Horizon: next.horizon, Survivors: next.Stored()})
	return next, j.host.DropLedgers(ctx, j.order, partition.Compacted, replaced, removal.Put(j.host.Claim.LedgerKey(partition.Compacted, j.ledger.ID()), listing))
}

// resume shows the sieve the chunks that earlier rounds have kept, if some of them
// are waiting for others.
func (j *job) resume(ctx context.Context, s *sieve) error {
	if !j.old.unfinished {
		return nil
	}
	return j.old.scan(ctx, func(old Survivor) error {
		s.recall(old)
		return nil
	})
}

// write fills the ledger and closes it.
func (j *job) write(ctx context.Context, s *sieve, next *Log) error {
	out := newOutput(ctx, j.ledger)
	defer out.seal()
	keep := func(in Survivor, id entry.ID) error {
		survivor, survives, err := s.sift(in)
		if err != nil || !survives {
			return err
		}
		next.add(survivor, id)
		return out.add(ctx, survivor.encode())
	}
	expired := j.rules.expiry(j.old, j.view.First())
	err := j.old.scan(ctx, func(old Survivor) error {
		if expired(old) || endIndex(old.Entry) <= j.view.Floor().Index {
			return nil
		}
		return keep(old, j.old.ID(old.Ordinal))
	})
	if err != nil {
		return err
	}
	err = j.view.Scan(ctx, j.from, next.horizon, func(ordinal int64, e entry.Entry) error {
		return keep(Survivor{Ordinal: ordinal, Entry: e}, j.view.ID(ordinal))
	})
	if err != nil {
		return err
	}
	next.unfinished = s.keptUnfinished
	if next.ages.firstTombstone = s.firstTombstone; s.firstTombstone != nil {
		next.ages.passes = addPass(j.old.ages.passes, *s.firstTombstone, &compactpb.Pass{Horizon: next.horizon, Time: j.rules.wallNow()})
	}
	index, err := next.encodeIndex()
	for piece := range slices.Chunk(index, stream.MaxReadBytes) {
		if err == nil {
			err = out.add(ctx, piece)
		}
	}
	if err == nil {
		err = out.flush(ctx)
	}
	if err != nil {
		return err
	}
	end := out.seal()
	return partition.Retry(ctx, func() error { return j.ledger.Close(ctx, end) })
}

// output lets a goroutine write a ledger, through a loop of its own.
type output struct {
	loop    loop.Loop
	writer  *ledger.Writer
	pending [][]byte
	bytes   int
	last    int64      // The last entry appended. It belongs to the loop.
	outcome chan error // Has room for a confirmation and a failure.
}

func newOutput(ctx context.Context, l *ledger.Ledger) *output {
	o := &output{last: -1, outcome: make(chan error, 2)}
	o.loop.Run(func() { o.writer = l.Writer(ctx, &o.loop, o) })
	return o
}

func (o *output) add(ctx context.Context, payload []byte) error {
	if o.pending, o.bytes = append(o.pending, payload), o.bytes+len(payload); o.bytes < writeBytes {
		return nil
	}
	return o.flush(ctx)
}

func (o *output) flush(ctx context.Context) error {
	payloads := o.pending
	if o.pending, o.bytes = nil, 0; len(payloads) == 0 {
		return nil
	}
	o.loop.Run(func() {
		o.last += int64(len(payloads))
		o.writer.Append(payloads)
	})
	select {
	case err := <-o.outcome:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (o *output) seal() ledger.End {
	end := make(chan ledger.End, 1)
	o.loop.Run(func() { end <- o.writer.Seal() })
	return <-end
}

// Confirmed implements ledger.Listener.
func (o *output) Confirmed(through int64) {
	if through == o.last {
		o.outcome <- nil
	}
}

// Failed implements ledger.Listener.
func (o *output) Failed(err error) { o.outcome <- err }
