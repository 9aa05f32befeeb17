package archive

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"geminga/internal/cluster/backup"
)

// RestoreOptions says what to restore.
type RestoreOptions struct {
	// ID names a backup. Without it, an unfinished restore goes on, or else the newest
	// complete backup is taken.
	ID string
	// Namespaces are written tenant/namespace. None means all that the backup has.
	Namespaces []string
}

// Restored is what a restore brought.
type Restored struct {
	Origin
	Contents
	Resumed bool `json:"resumed"`
	// CopiedBytes is the part of Bytes that this run sent. The cluster had the rest.
	CopiedBytes int64 `json:"copiedBytes"`
}

// Restore writes a backup into a cluster. It changes nothing unless all that it needs
// is in the store. After a failure or an interruption, the same call goes on.
func (a *Archive) Restore(ctx context.Context, target backup.Target, opts RestoreOptions) (Restored, error) {
	a.meter.begin("checking the backup", 0)
	s, err := a.choose(ctx, target, opts)
	if err != nil {
		return Restored{}, err
	}
	r := &restoration{target: target, chosen: opts.Namespaces, uploads: make(chan struct{}, a.opts.Parallel)}
	var plan backup.Plan
	result := Restored{Origin: s.Origin}
	if err = s.unusable(); err == nil {
		r.opened, err = a.open(ctx, s.manifest, stopAtFlaw)
	}
	if err == nil {
		plan, result.Contents, err = r.plan(ctx, r.chosen)
	}
	if errors.Is(err, ErrDamaged) {
		err = fmt.Errorf("%w; geminga backup verify names all the damage, and --id or --namespace can avoid it", err)
	}
	if err != nil {
		return Restored{}, fmt.Errorf("backup %s was not restored: %w", s.ID, err)
	}

	var begun backup.Begun
	if err := a.retry(ctx, func() (err error) { begun, err = target.BeginRestore(ctx, plan); return err }); err != nil {
		return Restored{}, err
	}
	r.warn(begun.Warnings)
	if !begun.Whole {
		a.meter.begin("restoring "+s.ID, result.Bytes)
		if err := r.sendAll(ctx); errors.Is(err, ErrDamaged) {
			return Restored{}, fmt.Errorf("%w; put the object right and run this again, or give up with --cancel", err)
		} else if err != nil {
			return Restored{}, err
		}
	}
	a.meter.begin("finishing", 0)
	result.Resumed, result.CopiedBytes = begun.Resumed, r.copied.Load()
	return result, a.retry(ctx, func() error { return target.FinishRestore(ctx, s.ID) })
}

// restoration is one run of Restore.
type restoration struct {
	*opened
	target  backup.Target
	chosen  selection
	uploads chan struct{} // Has an element for each ledger that is on its way.
	copied  atomic.Int64
}

// pendingTopic is a topic whose partitions are being sent.
type pendingTopic struct {
	item    backup.Item
	indexes []int // Of its points.
	// unfinished counts its partitions under way, and one more while others may follow.
	unfinished atomic.Int64
}

func (r *restoration) warn(warnings []string) {
	for _, text := range warnings {
		r.archive.warnf("%s", text)
	}
}

func (r *restoration) sendAll(ctx context.Context) error {
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(max(smallCalls, cap(r.uploads)))
	var topic *pendingTopic
	err := r.eachChosen(ctx, r.chosen, func(_ string, record catalogRecord) error {
		switch {
		case record.Item != nil:
			r.endTopic(ctx, workers, topic)
			if topic = nil; record.Item.Kind == backup.KindTopic || record.Item.Kind == backup.KindGroupLog {
				topic = &pendingTopic{item: *record.Item}
				topic.unfinished.Add(1)
			}
		case topic == nil || topic.item.ID != record.Point.Topic:
			return faultf(ErrDamaged, "backup %s has a partition apart from its topic", r.ID)
		default:
			r.startPoint(ctx, workers, topic, *record.Point)
		}
		return context.Cause(ctx)
	})
	if err == nil {
		r.endTopic(ctx, workers, topic)
	}
	if failure := workers.Wait(); failure != nil {
		return failure
	}
	return err
}

func (r *restoration) startPoint(ctx context.Context, workers *errgroup.Group, topic *pendingTopic, point backup.Point) {
	topic.indexes = append(topic.indexes, point.Index)
	topic.unfinished.Add(1)
	workers.Go(func() error {
		if err := r.sendPoint(ctx, point); err != nil {
			return inPartition(topic.item.Name, point.Partition, err)
		}
		return r.sendTopicIfLast(ctx, topic)
	})
}

func (r *restoration) endTopic(ctx context.Context, workers *errgroup.Group, topic *pendingTopic) {
	if topic != nil {
		workers.Go(func() error { return r.sendTopicIfLast(ctx, topic) })
	}
}

func (r *restoration) sendTopicIfLast(ctx context.Context, topic *pendingTopic) error {
	if topic.unfinished.Add(-1) > 0 {
		return nil
	}
	if err := r.archive.retry(ctx, func() error { return r.target.RestoreTopic(ctx, r.ID, topic.item, topic.indexes) }); err != nil {
		return fmt.Errorf("%s: %w", topic.item.Name, err)
	}
	return nil
}

func (r *restoration) sendPoint(ctx context.Context, point backup.Point) error {
	a := r.archive
	var missing backup.Missing
	if err := a.retry(ctx, func() (err error) { missing, err = r.target.Missing(ctx, r.ID, point); return err }); err != nil {
		return err
	}
	ledgers, sending := errgroup.WithContext(ctx)
	for i, l := range point.Ledgers() {
		if !slices.Contains(missing.Ledgers, l.ID) {
			a.meter.done.Add(l.Bytes)
			continue
		}
		r.uploads <- struct{}{}
		ledgers.Go(func() error {
			defer func() { <-r.uploads }()
			return r.sendLedger(sending, backup.Upload{Partition: point.Partition, Ledger: l, Compacted: i == len(point.Segments)})
		})
	}
	if err := ledgers.Wait(); err != nil || missing.Whole {
		return err
	}
	return a.retry(ctx, func() error {
		warnings, err := r.target.RestorePoint(ctx, r.ID, point)
		r.warn(warnings)
		return err
	})
}

func (r *restoration) sendLedger(ctx context.Context, upload backup.Upload) error {
	pieces, progress := r.pieces[upload.Ledger.ID], &tally{meter: &r.archive.meter}
	for _, p := range pieces {
		upload.Sizes = append(upload.Sizes, p.Size)
	}
	err := r.archive.retryRead(ctx, func() error {
		progress.set(0)
		reading, stop := context.WithCancel(ctx)
		defer stop()
		out, in := io.Pipe()
		read := make(chan error, 1)
		go func() {
			var err error
			for i := 0; i < len(pieces) && err == nil; i++ {
				err = r.readPiece(reading, upload.Ledger.ID, pieces[i], io.MultiWriter(in, progress))
			}
			read <- err
			_ = in.CloseWithError(err) // It always returns nil.
		}()
		sent := r.target.RestoreLedger(ctx, r.ID, upload, out)
		// The cluster may see damage first, but cannot name the object. So after a
		// refusal the rest is read too.
		if errors.Is(sent, backup.ErrInvalid) || errors.Is(sent, backup.ErrUnreadable) {
			_, _ = io.Copy(io.Discard, out) // The reader reports its own error.
		}
		stop()
		_ = out.Close()
		if err := <-read; sent != nil && err != nil && !errors.Is(err, io.ErrClosedPipe) && !errors.Is(err, context.Canceled) {
			return err
		}
		return sent
	})
	if err == nil {
		progress.set(upload.Ledger.Bytes)
		r.copied.Add(upload.Ledger.Bytes)
	}
	return err
}

// CancelRestore deletes what a cluster's unfinished restore has brought. It returns the
// id of the backup, or "" if there is no such restore.
func CancelRestore(ctx context.Context, target backup.Target) (id string, _ error) {
	a := New(nil, Options{})
	if err := a.retry(ctx, func() (err error) { id, err = target.Restoring(ctx); return err }); err != nil || id == "" {
		return "", err
	}
	return id, a.retry(ctx, func() error { return target.CancelRestore(ctx, id) })
}
