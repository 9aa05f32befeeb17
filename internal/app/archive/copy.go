package archive

import (
	"context"
	"fmt"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"

	"geminga/internal/cluster/backup"
	"geminga/internal/storage/objstore"
)

// Sizes in proportion to Options.PieceBytes.
const (
	// smallPieceShare makes a piece small if it has less than this part of a full one.
	smallPieceShare = 4
	// recordEvery is how many full pieces' worth may be copied and not yet recorded,
	// which is what a run must read back after a kill.
	recordEvery = 8
)

// ledgerCopy is the work on one ledger.
type ledgerCopy struct {
	*creation
	stock     stock
	ledger    backup.Ledger
	compacted bool
	tally     tally

	chain  chain
	copied int64
}

// copyLedgers reads the points back from the store, so that it need not hold them.
func (c *creation) copyLedgers(ctx context.Context, stock stock) error {
	c.meter.begin("copying", c.manifest.Bytes)
	finished := make(chan *ledgerCopy)
	group, working := errgroup.WithContext(ctx)
	group.Go(func() error { return c.recordChains(working, finished) })
	group.Go(func() error {
		defer close(finished)
		workers, ctx := errgroup.WithContext(working)
		workers.SetLimit(c.opts.Parallel)
		err := c.eachRecord(ctx, &c.manifest, stopAtFlaw, func(topic string, r catalogRecord) error {
			if r.Point == nil {
				return nil
			}
			for i, ledger := range r.Point.Ledgers() {
				l := &ledgerCopy{
					creation: c, stock: stock, ledger: ledger, compacted: i == len(r.Point.Segments), tally: tally{meter: &c.meter},
					chain: chain{Ledger: ledger.ID, Seal: sealOf(r.Point.Partition, ledger)},
				}
				workers.Go(func() error {
					if err := l.run(ctx); err != nil {
						return inPartition(topic, r.Point.Partition, fmt.Errorf("ledger %d: %w", ledger.ID, err))
					}
					select {
					case finished <- l:
						return nil
					case <-ctx.Done():
						return context.Cause(ctx)
					}
				})
			}
			return context.Cause(ctx)
		})
		if failure := workers.Wait(); failure != nil {
			return failure
		}
		return err
	})
	if err := group.Wait(); err != nil {
		return err
	}
	err := c.chains.flush(ctx)
	c.manifest.LedgerParts = c.chains.written
	return err
}

// recordChains owns the ledgers parts and the totals while ledgers are copied.
func (c *creation) recordChains(ctx context.Context, finished <-chan *ledgerCopy) error {
	var unrecorded int64
	for l := range finished {
		c.result.CopiedBytes += l.copied
		c.result.ReusedBytes += sizeOf(l.chain.Pieces) - l.copied
		err := c.chains.add(ctx, l.chain)
		if unrecorded += l.copied; err == nil && unrecorded >= recordEvery*c.opts.PieceBytes {
			unrecorded, err = 0, c.chains.flush(ctx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *ledgerCopy) run(ctx context.Context) error {
	pieces, err := l.reusable(ctx)
	if nextEntry(pieces) < l.ledger.Entries {
		pieces = slices.Clone(makeRoom(pieces, l.opts.PieceBytes/smallPieceShare))
	}
	for err == nil && nextEntry(pieces) < l.ledger.Entries {
		l.tally.set(min(sizeOf(pieces), l.ledger.Bytes))
		var next piece
		var adopted bool
		if next, adopted, err = l.adopt(ctx, nextEntry(pieces)); err == nil && !adopted {
			next, err = l.copyPiece(ctx, nextEntry(pieces))
			l.copied += next.Size
		}
		pieces = append(pieces, next)
	}
	l.chain.Pieces = pieces
	l.tally.set(l.ledger.Bytes)
	return err
}

// reusable returns as much of the ledger's recorded chain as is there and is this ledger's.
func (l *ledgerCopy) reusable(ctx context.Context) ([]piece, error) {
	old := l.stock.chains[l.ledger.ID]
	pieces := joined(old.Pieces)
	for i, p := range pieces {
		flaw := l.checkSize(l.stock.sizes, p.key(l.marker.Cluster.ID, l.ledger.ID), p.Size)
		if flaw != nil {
			l.warnf("%v, so it is copied again; earlier backups that need it stay damaged", flaw)
		}
		if flaw != nil || p.Last >= l.ledger.Entries {
			pieces = pieces[:i]
			break
		}
	}
	// A segment's record has the times of its entries. A compacted ledger's says less,
	// but never changes.
	switch sealed := old.Seal == l.chain.Seal; {
	case len(pieces) == 0 || l.compacted && !sealed:
		return nil, nil
	case sealed && !l.compacted:
		return pieces, nil
	}
	if same, err := l.witnessed(ctx, pieces[len(pieces)-1]); !same {
		return nil, err
	}
	return pieces, nil
}

// witnessed reports whether the cluster has the entry that a piece ends with.
func (l *ledgerCopy) witnessed(ctx context.Context, p piece) (same bool, _ error) {
	err := l.retry(ctx, func() error {
		now, err := l.readRun(ctx, backup.Run{Ledger: l.ledger.ID, First: p.Last, Last: p.Last}, io.Discard)
		same = err == nil && p.Witness != "" && now.Witness == p.Witness
		return err
	})
	return same, err
}

// adopt looks for a piece that an interrupted run stored and did not record.
func (l *ledgerCopy) adopt(ctx context.Context, first int64) (p piece, ok bool, _ error) {
	stray, ok := l.stock.stray(l.ledger.ID, first, l.ledger.Entries)
	if !ok {
		return p, false, nil
	}
	key := stray.key(l.marker.Cluster.ID, l.ledger.ID)
	err := l.retryRead(ctx, func() error {
		body, err := l.store.Get(ctx, key, 0, objstore.ToEnd)
		if err == nil {
			defer func() { _ = body.Close() }()
			p, err = scanPiece(body, stray.run(l.ledger.ID))
		}
		return l.blame(key, err)
	})
	if isFlaw(err) {
		return p, false, nil
	} else if err != nil {
		return p, false, err
	}
	p.Maker = stray.Maker
	ok, err = l.witnessed(ctx, p)
	return p, ok, err
}

// copyPiece copies about Options.PieceBytes from an entry on, going by the entries' mean size.
func (l *ledgerCopy) copyPiece(ctx context.Context, first int64) (p piece, _ error) {
	each := l.ledger.Bytes/l.ledger.Entries + 1
	entries := min(max(l.opts.PieceBytes/each, 1), l.ledger.Entries-first)
	place := piece{Maker: l.marker.ID, First: first, Last: first + entries - 1}
	before := l.tally.n
	err := l.retry(ctx, func() error {
		l.tally.set(before)
		key, opts := place.key(l.marker.Cluster.ID, l.ledger.ID), objstore.PutOptions{SizeHint: entries * each}
		return l.store.Put(ctx, key, opts, func(w io.Writer) (err error) {
			p, err = l.readRun(ctx, place.run(l.ledger.ID), io.MultiWriter(w, &l.tally))
			return err
		})
	})
	p.Maker = place.Maker
	return p, err
}

// readRun copies a run from the cluster to w, and checks it on the way.
func (l *ledgerCopy) readRun(ctx context.Context, run backup.Run, w io.Writer) (piece, error) {
	body, err := l.source.ReadRun(ctx, l.marker.ID, run)
	if err != nil {
		return piece{}, err
	}
	defer func() { _ = body.Close() }()
	return scanPiece(io.TeeReader(body, w), run)
}
