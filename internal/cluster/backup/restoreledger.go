package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"geminga/internal/base/entry"
	"geminga/internal/base/meta"
	"geminga/internal/base/name"
	"geminga/internal/base/removal"
	"geminga/internal/base/wire/pulsarwire"
	"geminga/internal/cluster/backup/restorepb"
	"geminga/internal/storage/ledger"
	"geminga/internal/storage/tier"
	"geminga/internal/topics/compact"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/statelog"
	"geminga/internal/topics/stream"
)

// abandonTimeout bounds the dropping of a failed attempt's ledger, which can also wait.
const abandonTimeout = 5 * time.Second

// errUploadOvertaken is no meta.ErrConflict, since the objects cannot be read again.
var errUploadOvertaken = errors.New("the restore changed while a ledger was being stored; send it again")

// ledgerCopy is what a new ledger is to hold.
type ledgerCopy struct {
	source      int64
	shelf       partition.Shelf
	placeholder []byte
	// endForced says that the segment is longer than the ledger, after an accepted loss.
	endForced bool
	// fill returns the copy's note, but for the new ledger's id.
	fill func(*ledger.Importer) (*restorepb.Copy, error)
}

// RestoreLedger implements Target. It reads no object if the ledger has come already.
func (r *Restorer) RestoreLedger(ctx context.Context, backup string, upload Upload, objects io.Reader) error {
	select {
	case r.uploads <- struct{}{}:
		defer func() { <-r.uploads }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	read := false
	return settleRestore(ctx, func() error {
		return r.arrive(ctx, backup, upload.Partition, func(a arriving) error {
			c, err := a.copyOf(upload, objects)
			if err != nil {
				return restoreFlaw(a, err)
			}
			if needed, err := a.needs(ctx, c.source); err != nil || !needed {
				return err
			}
			if read {
				return errUploadOvertaken
			}
			fill := c.fill
			c.fill = func(im *ledger.Importer) (*restorepb.Copy, error) {
				read = true
				return fill(im)
			}
			return a.makeCopy(ctx, c)
		})
	})
}

func (a arriving) needs(ctx context.Context, source int64) (bool, error) {
	// In this order, since a copy's note goes only after the stage has come.
	for _, key := range []string{a.copyKey(source), a.stageKey(), a.progress() + restoredTopic} {
		if kv, err := a.opts.Store.Get(ctx, key); err != nil || kv.Exists() {
			return false, err
		}
	}
	return true, nil
}

func (a arriving) copyOf(u Upload, objects io.Reader) (ledgerCopy, error) {
	l := u.Ledger
	c := ledgerCopy{source: l.ID}
	if l.ID <= stateCopy || l.ID > stream.MaxRestoredLedger || l.Entries < 0 || a.Name.Domain == name.NonPersistent {
		return c, fmt.Errorf("it cannot have a ledger %d with %d entries", l.ID, l.Entries)
	}
	note := &restorepb.Copy{Digest: digestOfLedger(l, u.Compacted)}
	var add func(id int64, payload []byte) error
	var check func() error
	if u.Compacted {
		log, err := compact.Arriving(l.Record)
		if err != nil {
			return c, err
		}
		c.shelf, c.placeholder, add = partition.Compacted, log.Placeholder(), log.Add
		check = func() (err error) {
			note.LastNamed, err = log.Check(l.Entries)
			return err
		}
	} else {
		g, err := stream.Arriving(l.ID, l.Record)
		if err != nil {
			return c, err
		}
		c.shelf, c.placeholder, c.endForced, add, check = partition.Segments, g.Placeholder(), l.Entries < g.Entries(), g.Add, g.Check
		if l.Entries > g.Entries() {
			return c, fmt.Errorf("ledger %d has %d entries, and its record %d", l.ID, l.Entries, g.Entries())
		}
	}
	c.fill = func(im *ledger.Importer) (*restorepb.Copy, error) {
		in := &objectsOfLedger{of: fmt.Sprintf("ledger %d of %s", l.ID, a), ledger: l, into: im, check: add}
		if !u.Compacted && a.Name.Domain != name.Internal {
			in.maxMessage = a.opts.Policies(nil).Broker.MessageSize
		}
		for _, size := range u.Sizes {
			if err := in.copy(objects, size); err != nil {
				return nil, err
			}
		}
		if in.next != l.Entries {
			return nil, restoreFlaw(in.of, fmt.Errorf("its objects hold %d of its %d entries", in.next, l.Entries))
		}
		return note, restoreFlaw(in.of, check())
	}
	return c, nil
}

// objectsOfLedger passes the entries of consecutive objects through a check, and on to a new ledger.
type objectsOfLedger struct {
	of     string
	ledger Ledger
	into   *ledger.Importer
	check  func(id int64, payload []byte) error
	// maxMessage is maxMessageSize, or 0 for entries that consumers are not sent as they are.
	maxMessage int
	next       int64
}

func (o *objectsOfLedger) copy(objects io.Reader, size int64) error {
	err := o.decode(&sizedObject{objects, size})
	if errors.Is(err, tier.ErrDamaged) || errors.Is(err, tier.ErrVersion) || errors.Is(err, ledger.ErrOutOfRange) {
		return restoreFlaw(o.of, err)
	}
	return err
}

func (o *objectsOfLedger) decode(object io.Reader) error {
	in, err := tier.NewDecoder(object)
	if err != nil {
		return err
	}
	if h := in.Header(); h.Ledger != o.ledger.ID || h.First != o.next {
		return restoreFlaw(o.of, fmt.Errorf("entry %d is due, and the object holds %v", o.next, h))
	}
	for {
		e, err := in.Next()
		gap, lost := errors.AsType[*tier.GapError](err)
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil && !lost:
			return err
		case lost:
			e.ID = gap.Through
		}
		if o.next = e.ID + 1; e.ID >= o.ledger.Entries {
			return restoreFlaw(o.of, fmt.Errorf("its objects hold more than its %d entries", o.ledger.Entries))
		}
		if lost {
			err = o.into.Skip(e.ID)
		} else if err = o.check(e.ID, e.Payload); err != nil {
			err = restoreFlaw(fmt.Sprintf("entry %d in %s", e.ID, o.of), err)
		} else if err = o.checkSize(e.Payload); err == nil {
			err = o.into.Add(e.Payload)
		}
		if err != nil {
			return err
		}
	}
}

// checkSize refuses a checked entry that bookies would not take, or on which consumers would hang up.
func (o *objectsOfLedger) checkSize(e entry.Entry) error {
	if o.maxMessage == 0 || len(e.Body()) <= o.maxMessage+pulsarwire.FramePadding {
		return nil
	}
	return restoreRefusal("%s has a message of %d bytes, and maxMessageSize is %d here; set it on every node as the old cluster had it, and run this again",
		o.of, len(e.Body()), o.maxMessage)
}

// sizedObject is the next object of a stream. One that ends early is no damage, since
// its sender may have been interrupted.
type sizedObject struct {
	objects io.Reader
	left    int64
}

func (s *sizedObject) Read(p []byte) (int, error) {
	if s.left <= 0 {
		return 0, io.EOF
	}
	n, err := s.objects.Read(p[:min(int64(len(p)), s.left)])
	if s.left -= int64(n); err != nil && s.left > 0 {
		return n, fmt.Errorf("the objects ended %d bytes early: %s", s.left, err.Error()) // As text, so that it is no end of file.
	}
	return n, nil
}

func (a arriving) copyState(ctx context.Context, entries [][]byte) error {
	return a.makeCopy(ctx, ledgerCopy{
		source: stateCopy, shelf: partition.StateLedgers, placeholder: statelog.ArrivedListing(a.EpochBase),
		fill: func(im *ledger.Importer) (*restorepb.Copy, error) {
			for _, payload := range entries {
				if err := im.Add(payload); err != nil {
					return nil, err
				}
			}
			return &restorepb.Copy{}, nil
		},
	})
}

// makeCopy is one attempt at a ledger. It fails with meta.ErrConflict if another has won.
func (a arriving) makeCopy(ctx context.Context, c ledgerCopy) error {
	layers, err := a.opts.Catalog.CachedPolicies(a.Scope())
	if err != nil {
		return err
	}
	layout, listing := partition.LayoutOf(new(a.opts.Policies(layers))), ""
	created, err := a.opts.Ledgers.Create(ctx, ledger.CreateRequest{
		Quorums: layout.Quorums, Affinity: layout.Affinity, Owner: a.prefix() + string(c.shelf),
		Above: max(a.LedgerFloor, ledgerFloorAfter(c.source)),
		Commit: func(ctx context.Context, id int64, txn meta.Txn) error {
			listing = a.prefix() + c.shelf.Listing(id)
			_, err := a.opts.Store.Commit(ctx, txn.And(meta.Txn{If: a.unsealed(), Then: []meta.Op{meta.Put(listing, c.placeholder)}}))
			return err
		},
	})
	if err == nil {
		err = a.fillCopy(ctx, c, created, listing)
	}
	if err != nil && listing != "" {
		a.abandon(ctx, c.source, listing)
	}
	return err
}

func (a arriving) fillCopy(ctx context.Context, c ledgerCopy, created *ledger.Ledger, listing string) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	im := created.Import(ctx)
	note, err := c.fill(im)
	if err == nil {
		_, err = im.Finish(c.endForced)
	}
	if errors.Is(err, ledger.ErrFenced) || errors.Is(err, ledger.ErrNotFound) {
		err = fmt.Errorf("%w: %w", meta.ErrConflict, err) // Another attempt has won, and dropped this one.
	}
	if err != nil {
		return err
	}
	note.Ledger = created.ID()
	key := a.copyKey(c.source)
	_, err = a.opts.Store.Commit(ctx, meta.Txn{
		If: append(a.unsealed(), meta.Present(listing), meta.Absent(key)), Then: []meta.Op{meta.Put(key, meta.Encode(note))},
	})
	return err
}

// abandon drops the ledger of an attempt that has failed, unless it was noted as the copy
// after all. If that fails too, the ledger stays listed until the partition is complete.
func (a arriving) abandon(ctx context.Context, source int64, listing string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abandonTimeout)
	defer cancel()
	var note restorepb.Copy
	id, _ := partition.LedgerID(listing) // It is our own key.
	kv, err := a.opts.Store.Get(ctx, a.copyKey(source))
	if err != nil || kv.Exists() && (meta.Decode(kv, &note) != nil || note.GetLedger() == id) {
		return
	}
	_ = a.drop(ctx, append(a.unsealed(), meta.Unchanged(a.copyKey(source), kv.Revision)), listing)
}

// drop unlists at most partition.MaxDrops ledgers, and has them deleted.
func (a arriving) drop(ctx context.Context, basis []meta.Cond, listings ...string) error {
	order := partition.Superseded("its restore did not finish")
	order.Basis = append(order.Basis, basis...)
	var steps []removal.Step
	for _, key := range listings {
		id, err := partition.LedgerID(key)
		if err != nil {
			return err
		}
		order.Basis, steps = append(order.Basis, meta.Present(key)), append(steps, removal.Key(key), ledger.Free(id))
	}
	defer a.opts.Ledgers.Collect()
	return order.Commit(ctx, a.opts.Store, steps...)
}
