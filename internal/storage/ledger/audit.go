package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"geminga/internal/base/meta"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/ledger/ledgerpb"
)

// AuditPrefix holds a key for each ledger that someone wants audited.
const AuditPrefix = "ledger-audits/"

func auditOp(id int64) meta.Op {
	return meta.Put(ledgerKey(AuditPrefix, id), meta.Encode(&ledgerpb.AuditRequest{}))
}

// AuditRequested returns the ledger that a key under AuditPrefix names.
func AuditRequested(kv meta.KV) (int64, error) { return ledgerOfKey(AuditPrefix, kv.Key) }

// Listed is a ledger, and the bookies that its record names.
type Listed struct {
	ID      int64
	Owner   string
	Quorums Quorums
	Bookies []bookiewire.BookieID // None once it is released.
	// Closed ledgers have an End.
	Closed  bool
	End     End
	Offload OffloadStatus
	// Err is set in place of all but ID if the record cannot be read.
	Err error
}

// List returns every ledger, in rising order.
func (c *Client) List(ctx context.Context) ([]Listed, error) {
	kvs, _, err := c.store.List(ctx, recordPrefix)
	if err != nil {
		return nil, fmt.Errorf("list ledgers: %w", err)
	}
	listed := make([]Listed, len(kvs))
	for i, kv := range kvs {
		id, err := ledgerOfKey(recordPrefix, kv.Key)
		if err != nil {
			return nil, fmt.Errorf("list ledgers: %w", err)
		}
		rec, err := decodeRecord(kv)
		listed[i] = Listed{
			ID: id, Owner: rec.owner, Quorums: rec.quorums, Bookies: rec.bookies(),
			Closed: rec.state == stateClosed, End: rec.end, Offload: rec.offloadStatus(), Err: err,
		}
	}
	return listed, nil
}

// Finding is the state of a ledger's copies.
type Finding struct {
	Owner    string
	Affinity Affinity
	// Departing lists the bookies that it names and should not.
	Departing []bookiewire.BookieID
	// Short means that an entry may have fewer copies than the write quorum.
	Short bool
	// NeedsSpare means that no bookie could take the place of a departing one.
	NeedsSpare bool
	// Unsettled means that the ledger is not closed, and that its last fragment
	// names a bookie that is in limbo, or is departing and could be replaced.
	// That lasts until the writer moves on or the ledger is recovered.
	Unsettled bool
	// Recovering means that its writer is already shut out.
	Recovering bool
	// Lost means that confirmed entries have no copy within reach.
	Lost bool
	// Endless means that it is not closed, and that too few of its bookies can
	// still vouch for where it ends.
	Endless bool

	lost []run
	// onlyInObject means that the bookies have lost entries which its object has.
	onlyInObject bool
}

// Sound reports whether there is nothing to repair.
func (f Finding) Sound() bool { return !f.Short && !f.Unsettled && !f.Lost && len(f.Departing) == 0 }

// Audit compares what a ledger's bookies hold with what they should. It changes
// nothing. Entries that are on their way to a bookie make a ledger look Short.
func (c *Client) Audit(ctx context.Context, id int64) (Finding, error) {
	f, err := c.audit(ctx, id, math.MaxInt64)
	if err != nil {
		return Finding{}, fmt.Errorf("audit ledger %d: %w", id, err)
	}
	return f, nil
}

// audit looks no further than through in the fragment that is being written.
func (c *Client) audit(ctx context.Context, id, through int64) (Finding, error) {
	rec, err := c.load(ctx, id)
	if err != nil {
		return Finding{}, err
	}
	for {
		f, err := c.auditRecord(ctx, id, rec, through)
		if err != nil || f.Sound() {
			return f, err
		}
		// Bookies rightly lack entries that were deleted, or that a later record
		// puts elsewhere.
		audited := rec.revision
		if rec, err = c.loadUndeleted(ctx, id); err != nil || rec.revision == audited || !f.Lost && !f.Endless {
			return f, err
		}
	}
}

func (c *Client) auditRecord(ctx context.Context, id int64, rec record, through int64) (Finding, error) {
	f := Finding{Owner: rec.owner, Affinity: rec.affinity, Recovering: rec.state == stateInRecovery}
	for _, bookie := range rec.bookies() {
		if c.bookies.Condition(bookie).Departing() {
			f.Departing = append(f.Departing, bookie)
		}
	}
	for index := range rec.fragments {
		if err := c.auditFragment(ctx, id, rec, index, through, &f); err != nil {
			return Finding{}, err
		}
	}
	if f.onlyInObject = len(f.lost) > 0 && rec.offloaded(); f.onlyInObject {
		f.lost = nil
	}
	f.Lost = len(f.lost) > 0 || rec.released() && rec.object.damaged
	return f, nil
}

func (c *Client) auditFragment(ctx context.Context, id int64, rec record, index int, through int64, f *Finding) error {
	ensemble := rec.fragments[index].ensemble
	gone, departing := c.where(ensemble, Condition.gone), c.where(ensemble, Condition.Departing)
	_, replaceable := c.replace(rec.vacancy(id, ensemble), departing)
	f.NeedsSpare = f.NeedsSpare || replaceable != departing
	var silent positions
	gap := bookiewire.NoEntry
	_, err := c.survey(ctx, id, rec, index, through, func(found census) error {
		silent |= found.silent()
		if gap == bookiewire.NoEntry {
			gap = found.firstUnconfirmedGap()
		}
		f.note(found, rec.accepted, gone)
		return nil
	})
	// A bookie that has left the roster may stop answering unannounced.
	f.Short = f.Short || c.where(ensemble, Condition.absent) != 0
	if err != nil || rec.settled(index) {
		return err
	}
	// A bookie in limbo will not call even an unwritten entry absent.
	const unwritten = 1 << 62
	limbo := c.callDamaged(ctx, id, ensemble, unwritten)
	f.Unsettled = limbo|replaceable != 0
	voters := ^(gone&silent | limbo)
	f.Endless = !rec.quorums.vetoesAll(voters)
	if gap != bookiewire.NoEntry && !f.Endless {
		// Recovery reads this far, and a damaged copy is no vote either way.
		voters &^= c.callDamaged(ctx, id, ensemble, gap)
		f.Endless = (voters & rec.quorums.writeSet(gap)).count() < rec.quorums.veto()
	}
	f.Short = f.Short || limbo != 0 || f.Endless
	return nil
}

func (f *Finding) note(found census, accepted []run, gone positions) {
	f.lost = append(f.lost, found.quorums.runsOf(found.lost(accepted, gone))...)
	f.Short = f.Short || found.silent() != 0 || len(f.lost) > 0
	for position := 0; !f.Short && position < len(found.held); position++ {
		f.Short = !found.gaps(position).IsEmpty()
	}
}

func (c *Client) loadUndeleted(ctx context.Context, id int64) (record, error) {
	// The intent is read first, since it goes when the record does.
	intent, err := c.store.Get(ctx, intentKey(id))
	if err != nil {
		return record{}, err
	}
	if intent.Exists() {
		return record{}, ErrNotFound
	}
	return c.load(ctx, id)
}

// where returns the positions whose bookies' conditions pass a test.
func (c *Client) where(ensemble []bookiewire.BookieID, test func(Condition) bool) (p positions) {
	for position, id := range ensemble {
		if test(c.bookies.Condition(id)) {
			p.add(position)
		}
	}
	return p
}

// survey visits a fragment's entries, a bounded span at a time, and returns the
// last that it covered. If the fragment is still being written, that is the
// highest which it holds when the survey starts, or through if that is lower.
func (c *Client) survey(ctx context.Context, id int64, rec record, index int, through int64, visit func(census) error) (int64, error) {
	frag, rest, confirmed := rec.fragments[index], rec.span(index), rec.confirmed()
	if !rec.settled(index) {
		// Bookies answer at different moments. Only what was confirmed before any
		// was asked for its entries is sure to be among them.
		reach := c.count(ctx, id, rec, frag, span{rest.first, rest.first})
		confirmed, rest.last = reach.confirmed, min(through, max(reach.highest, reach.confirmed))
		reach.span = span{rest.first, rest.first - 1} // It shows only who is silent.
		if err := cmp.Or(ctx.Err(), visit(reach)); err != nil {
			return 0, err
		}
	}
	for ; !rest.empty(); rest.first += bookiewire.MaxListSpan {
		found := c.count(ctx, id, rec, frag, rest)
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		found.confirmed = confirmed
		if err := visit(found); err != nil {
			return 0, err
		}
	}
	return rest.last, nil
}

// count takes a census of as much of a span as one List may ask about.
func (c *Client) count(ctx context.Context, id int64, rec record, frag fragment, s span) census {
	s.last = min(s.last, s.first+bookiewire.MaxListSpan-1)
	replies := c.poll(ctx, frag.ensemble, func(ctx context.Context, bookie bookiewire.Bookie) reply {
		holding, err := bookie.List(ctx, bookiewire.List{Ledger: id, First: s.first, Last: s.last})
		return reply{holding: holding, err: err}
	})
	found := census{
		quorums: rec.quorums, span: s, held: make([]*roaring64.Bitmap, len(replies)),
		confirmed: rec.confirmed(), highest: bookiewire.NoEntry,
	}
	for position, got := range replies {
		if got.err == nil {
			found.held[position] = got.holding.Entries
			found.confirmed, found.highest = max(found.confirmed, got.holding.LAC), max(found.highest, got.holding.Last)
		}
	}
	return found
}

// callDamaged finds the bookies that will neither supply an entry nor call it absent.
func (c *Client) callDamaged(ctx context.Context, id int64, ensemble []bookiewire.BookieID, entry int64) (p positions) {
	replies := c.poll(ctx, ensemble, func(ctx context.Context, bookie bookiewire.Bookie) reply {
		_, err := readSound(ctx, bookie, bookiewire.Read{Ledger: id, First: entry, Last: entry})
		return reply{err: err}
	})
	for position, got := range replies {
		if errors.Is(got.err, bookiewire.ErrDamaged) {
			p.add(position)
		}
	}
	return p
}
