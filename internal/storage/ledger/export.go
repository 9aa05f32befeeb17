package ledger

import (
	"context"
	"errors"
	"fmt"
	"io"

	"golang.org/x/sync/errgroup"

	"geminga/internal/base/meta"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/tier"
)

// An export reads exportBytes at a time, and at most exportAhead times before it has written.
const exportBytes, exportAhead = 1 << 20, 4

// Export writes a ledger's entries from first through last, wherever they are, as a
// tier object, with gaps where a loss was accepted. The run is empty if last is first-1.
// It never disturbs the writer. Only that knows how far an open ledger is confirmed,
// so the caller vouches for last. After an error, what was written is no whole object.
func (c *Client) Export(ctx context.Context, id, first, last int64, w io.Writer) (tier.Summary, error) {
	l, err := c.OpenConfirmed(ctx, id, last)
	if err != nil {
		return tier.Summary{}, err
	}
	if first < 0 || last < first-1 || last > l.confirmed.Load() {
		return tier.Summary{}, fmt.Errorf("export ledger %d: %w: %d to %d were asked for, and the last confirmed is %d",
			id, ErrOutOfRange, first, last, l.confirmed.Load())
	}
	cluster, err := meta.EnsureCluster(ctx, c.store)
	if err != nil {
		return tier.Summary{}, err
	}
	return l.export(ctx, cluster, first, last, w)
}

// stretch is some entries, or if there are none a gap up to through.
type stretch struct {
	entries []bookiewire.Entry
	through int64
}

// export calls w only on the caller's goroutine.
func (l *Ledger) export(ctx context.Context, cluster meta.ClusterID, first, last int64, w io.Writer) (tier.Summary, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ahead := make(chan stretch, exportAhead)
	var reading errgroup.Group
	reading.Go(func() error {
		defer close(ahead)
		return l.readStretches(ctx, first, last, ahead)
	})
	out := tier.NewWriter(w, tier.Header{Cluster: cluster, Ledger: l.id, First: first})
	for s := range ahead {
		if err := s.writeTo(out); err != nil {
			cancel()
			_ = reading.Wait() // It can only say that it was stopped.
			return tier.Summary{}, err
		}
	}
	if err := reading.Wait(); err != nil {
		return tier.Summary{}, err
	}
	return out.Finish()
}

func (l *Ledger) readStretches(ctx context.Context, next, last int64, ahead chan<- stretch) error {
	for next <= last {
		entries, err := l.Read(ctx, next, last, exportBytes)
		s := stretch{entries, next + int64(len(entries)) - 1}
		if lost, ok := errors.AsType[*LostError](err); ok {
			s.through = min(lost.Through, last)
		} else if err != nil {
			return err
		}
		select {
		case ahead <- s:
			next = s.through + 1
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (s stretch) writeTo(out *tier.Writer) error {
	if len(s.entries) == 0 {
		return out.Skip(s.through)
	}
	for i := range s.entries {
		if err := out.Add(s.entries[i].ID, s.entries[i].Payload); err != nil {
			return err
		}
	}
	return nil
}
