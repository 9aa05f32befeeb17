package archive

import (
	"context"
	"fmt"
	"io"

	"geminga/internal/cluster/backup"
	"geminga/internal/storage/objstore"
	"geminga/internal/storage/tier"
)

// catalogRecord is a record of a catalog part: an item, or a point of the last topic.
type catalogRecord struct {
	Item  *backup.Item  `json:"item,omitempty"`
	Point *backup.Point `json:"point,omitempty"`
}

// A reporter is given each flaw of a backup. Its error ends the reading.
type reporter func(flaw error) error

func stopAtFlaw(flaw error) error { return flaw }

// of passes on a flaw, and returns any other error as it is.
func (report reporter) of(err error) error {
	if isFlaw(err) {
		return report(err)
	}
	return err
}

// eachRecord visits a backup's catalog, holding one part at a time. With a point comes
// the name of its topic, or the topic's id if the part with the name is damaged.
func (a *Archive) eachRecord(ctx context.Context, m *manifest, report reporter, visit func(name string, r catalogRecord) error) error {
	var last backup.Item
	for _, p := range m.CatalogParts {
		key := partKey(m.ID, kindCatalog, p.Number)
		records, err := readFile[catalogRecord](ctx, a, key, kindCatalog, p.SHA256)
		if err != nil {
			if err := report.of(err); err != nil {
				return err
			}
			continue
		}
		for _, r := range records {
			switch {
			case (r.Item == nil) == (r.Point == nil):
				err = report(a.damage(key, "has a record that is neither an item nor a point"))
			case r.Item != nil:
				last = *r.Item
				err = visit(last.Name, r)
			case r.Point.Topic == last.ID:
				err = visit(last.Name, r)
			default:
				err = visit(r.Point.Topic, r)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// eachChain visits the chains that a backup has recorded, whether or not it was finished.
func (a *Archive) eachChain(ctx context.Context, s *stored, report reporter, visit func(chain)) error {
	var parts []part
	if s.manifest != nil {
		parts = s.manifest.LedgerParts
	} else {
		for key := range s.files {
			var p part
			if _, err := fmt.Sscanf(key, fileKey(s.ID, kindLedgers)+"-%d", &p.Number); err == nil {
				parts = append(parts, p)
			}
		}
	}
	for _, p := range parts {
		chains, err := readFile[chain](ctx, a, partKey(s.ID, kindLedgers, p.Number), kindLedgers, p.SHA256)
		if err != nil {
			if err := report.of(err); err != nil {
				return err
			}
			continue
		}
		for _, c := range chains {
			visit(c)
		}
	}
	return nil
}

// opened is a backup with a manifest, and where its ledgers are.
type opened struct {
	*manifest
	archive *Archive
	pieces  map[int64][]piece
	sizes   map[string]int64 // Of all the cluster's pieces.
}

func (a *Archive) open(ctx context.Context, m *manifest, report reporter) (o *opened, err error) {
	o = &opened{manifest: m, archive: a, pieces: map[int64][]piece{}}
	s := &stored{Backup: Backup{Origin: m.Origin}, manifest: m}
	if err := a.eachChain(ctx, s, report, func(c chain) { o.pieces[c.Ledger] = c.Pieces }); err != nil {
		return nil, err
	}
	o.sizes, err = a.sizes(ctx, clusterPrefix(m.Cluster.ID))
	return o, err
}

// checkLedger reports what a listing shows to be wrong with a ledger, and returns the
// pieces that are there.
func (o *opened) checkLedger(topic string, of backup.Partition, l backup.Ledger, report reporter) (present []piece, _ error) {
	pieces := joined(o.pieces[l.ID])
	if next := nextEntry(pieces); next != l.Entries || len(pieces) != len(o.pieces[l.ID]) {
		flaw := faultf(ErrDamaged, "the recorded pieces of ledger %d hold %d of its %d entries", l.ID, next, l.Entries)
		if err := report(inPartition(topic, of, flaw)); err != nil {
			return nil, err
		}
	}
	for _, p := range pieces {
		if flaw := o.archive.checkSize(o.sizes, p.key(o.Cluster.ID, l.ID), p.Size); flaw == nil {
			present = append(present, p)
		} else if err := report(inPartition(topic, of, flaw)); err != nil {
			return nil, err
		}
	}
	return present, nil
}

// checkPoint is checkLedger for all the ledgers of a record, up to the first flaw.
func (o *opened) checkPoint(topic string, r catalogRecord) error {
	if r.Point == nil {
		return nil
	}
	for _, l := range r.Point.Ledgers() {
		if _, err := o.checkLedger(topic, r.Point.Partition, l, stopAtFlaw); err != nil {
			return err
		}
	}
	return nil
}

func inPartition(topic string, of backup.Partition, err error) error {
	switch {
	case err == nil:
		return nil
	case of.Index < 0:
		return fmt.Errorf("%s: %w", topic, err)
	}
	return fmt.Errorf("%s-partition-%d: %w", topic, of.Index, err)
}

// readPiece copies a piece to w, and fails unless it is the one recorded. Its last byte
// waits for that check, so that no reader of w can take a wrong object for a whole one.
func (o *opened) readPiece(ctx context.Context, ledger int64, p piece, w io.Writer) error {
	a, key := o.archive, p.key(o.Cluster.ID, ledger)
	body, err := a.store.Get(ctx, key, 0, objstore.ToEnd)
	if err != nil {
		return a.blame(key, err)
	}
	defer func() { _ = body.Close() }()
	out := &allButLast{w: w, room: p.Size - 1}
	summary, err := tier.Verify(io.TeeReader(body, out))
	switch {
	case out.err != nil:
		return out.err
	case err == nil && (summary.Checksum != p.Checksum || summary.Size != p.Size):
		err = faultf(ErrDamaged, "it is not the object that the backup recorded")
	case err == nil:
		err = checkRun(summary, p.run(ledger))
	}
	if err != nil {
		return a.blame(key, err)
	}
	_, err = w.Write([]byte{out.last})
	return err
}

// allButLast passes on a number of bytes, and keeps the last that it was given.
type allButLast struct {
	w    io.Writer
	room int64
	last byte
	err  error
}

func (h *allButLast) Write(b []byte) (int, error) {
	if n := min(int64(len(b)), h.room); n > 0 {
		if _, h.err = h.w.Write(b[:n]); h.err != nil {
			return 0, h.err
		}
		h.room -= n
	}
	if len(b) > 0 {
		h.last = b[len(b)-1]
	}
	return len(b), nil
}
