package ledger

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"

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
	Bookies []bookiewire.BookieID
	// Err is set in place of Bookies if the record cannot be read.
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
		listed[i] = Listed{ID: id, Bookies: rec.bookies(), Err: err}
	}
	return listed, nil
}

// Finding is the state of a ledger's copies.
type Finding struct {
	Owner string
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

	lost span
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
	f := Finding{Owner: rec.owner, Recovering: rec.state == stateInRecovery, lost: noSpan()}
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
	if f.Lost = !f.lost.empty(); f.Sound() {
		return f, nil
	}
	// The bookies of a ledger that is being deleted have rightly nothing to show.
	return f, c.checkNotDeleted(ctx, id)
}

func (c *Client) auditFragment(ctx context.Context, id int64, rec record, index int, through int64, f *Finding) error {
	ensemble := rec.fragments[index].ensemble
	gone, departing := c.where(ensemble, Condition.gone), c.where(ensemble, Condition.Departing)
	_, replaceable := c.replace(Vacancy{Ledger: id, Quorums: rec.quorums, Ensemble: ensemble, Recovery: true}, departing)
	f.NeedsSpare = f.NeedsSpare || replaceable != departing
	var silent positions
	_, err := c.survey(ctx, id, rec, index, through, func(found census) error {
		silent |= found.silent()
		f.note(found, rec.accepted, gone)
		return nil
	})
	f.Short = f.Short || gone != 0
	if err != nil || rec.settled(index) {
		return err
	}
	limbo := c.inLimbo(ctx, id, ensemble)
	f.Short = f.Short || limbo != 0
	f.Unsettled = limbo|replaceable != 0
	f.Endless = !rec.quorums.vetoesAll(^(gone&silent | limbo))
	return nil
}

func (f *Finding) note(found census, accepted span, gone positions) {
	f.lost = f.lost.with(found.lost(accepted, gone))
	f.Short = f.Short || found.silent() != 0 || !f.lost.empty()
	for position := 0; !f.Short && position < len(found.held); position++ {
		f.Short = !found.gaps(position).IsEmpty()
	}
}

func (c *Client) checkNotDeleted(ctx context.Context, id int64) error {
	// The intent is read first, since it goes when the record does.
	intent, err := c.store.Get(ctx, intentKey(id))
	if err != nil {
		return err
	}
	if intent.Exists() {
		return ErrNotFound
	}
	_, err = c.load(ctx, id)
	return err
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
	frag, rest := rec.fragments[index], rec.span(index)
	for !rest.empty() {
		found := c.count(ctx, id, rec, frag, rest)
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		if rest.last == math.MaxInt64 {
			rest.last = min(through, max(found.highest, found.confirmed))
			found.span.last = min(found.span.last, rest.last)
		}
		if err := visit(found); err != nil {
			return 0, err
		}
		rest.first += bookiewire.MaxListSpan
	}
	return rest.last, nil
}

// count takes a census of as much of a span as one List may ask about.
func (c *Client) count(ctx context.Context, id int64, rec record, frag fragment, s span) census {
	ctx, cancel := context.WithTimeout(ctx, c.opts.BookieTimeout)
	defer cancel()
	s.last = min(s.last, s.first+bookiewire.MaxListSpan-1)
	holdings := make([]bookiewire.Holding, len(frag.ensemble))
	c.each(frag.ensemble, func(position int, bookie bookiewire.Bookie) {
		if holding, err := bookie.List(ctx, bookiewire.List{Ledger: id, First: s.first, Last: s.last}); err == nil {
			holdings[position] = holding
		}
	})
	found := census{
		quorums: rec.quorums, span: s, held: make([]*roaring64.Bitmap, len(holdings)),
		confirmed: rec.confirmed(), highest: bookiewire.NoEntry,
	}
	for position, holding := range holdings {
		if found.held[position] = holding.Entries; holding.Entries != nil {
			found.confirmed, found.highest = max(found.confirmed, holding.LAC), max(found.highest, holding.Last)
		}
	}
	return found
}

// inLimbo finds the bookies that will not call even an unwritten entry absent.
func (c *Client) inLimbo(ctx context.Context, id int64, ensemble []bookiewire.BookieID) (p positions) {
	ctx, cancel := context.WithTimeout(ctx, c.opts.BookieTimeout)
	defer cancel()
	const unwritten = 1 << 62
	errs := make([]error, len(ensemble))
	c.each(ensemble, func(position int, bookie bookiewire.Bookie) {
		_, errs[position] = bookie.Read(ctx, bookiewire.Read{Ledger: id, First: unwritten, Last: unwritten})
	})
	for position, err := range errs {
		if errors.Is(err, bookiewire.ErrDamaged) {
			p.add(position)
		}
	}
	return p
}

// each calls those of an ensemble that can be found, all at once, and waits.
func (c *Client) each(ensemble []bookiewire.BookieID, call func(position int, bookie bookiewire.Bookie)) {
	var calls sync.WaitGroup
	for position, id := range ensemble {
		if bookie, err := c.bookies.Bookie(id); err == nil {
			calls.Go(func() { call(position, bookie) })
		}
	}
	calls.Wait()
}
