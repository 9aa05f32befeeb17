package partition

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/removal"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/ledger"
)

// A Shelf is a directory of a partition's records with one key for each ledger
// that the partition uses. No ledger is referred to in any other way.
type Shelf string

// The shelves.
const (
	Segments     Shelf = "segments/"
	StateLedgers Shelf = "state-ledgers/"
	Compacted    Shelf = "compacted/"
)

var shelves = []Shelf{Segments, StateLedgers, Compacted}

// MaxDrops is how many ledgers one transaction may drop. Each takes two
// operations, and a few are left for the records that go with them.
const MaxDrops = meta.MaxTxnOps/2 - 4

// LedgerKey returns the key that lists a ledger. Keys sort by ledger id.
func (c *Claim) LedgerKey(shelf Shelf, id int64) string {
	return fmt.Sprintf("%s%s%016x", c.prefix, shelf, id)
}

// LedgerID returns the ledger that a key on a shelf lists.
func LedgerID(key string) (int64, error) {
	id, err := strconv.ParseInt(path.Base(key), 16, 64)
	if err != nil {
		return 0, fmt.Errorf("%w: %q does not name a ledger", meta.ErrBadRecord, key)
	}
	return id, nil
}

// NewLedger is the outcome of CreateLedger: a ledger, or why the bookies could
// not take one.
type NewLedger struct {
	*ledger.Ledger
	Layout  Layout
	Setback Setback
}

// placementRetryDelay spaces the attempts at a ledger that no bookies can take.
const placementRetryDelay = time.Second

// CreateLedger creates a ledger under the present policies, with an id above
// the given one, and lists it with the given record. It is called on the loop,
// and calls done as Do does.
func (h *Host) CreateLedger(shelf Shelf, above int64, record []byte, done func(NewLedger)) {
	result := NewLedger{Layout: h.Layout()}
	h.Do(func(ctx context.Context) (err error) {
		result.Ledger, err = h.create(ctx, shelf, result.Layout, above, record)
		if errors.Is(err, bookiewire.ErrUnavailable) {
			result.Setback.Cause, err = err, nil
		}
		return err
	}, func() {
		result.Setback.Layout, result.Setback.Until = result.Layout, time.Now().Add(placementRetryDelay)
		done(result)
	})
}

// AwaitLedger is CreateLedger for work off the loop.
func (h *Host) AwaitLedger(ctx context.Context, shelf Shelf, layout Layout, above int64, record []byte) (created *ledger.Ledger, err error) {
	err = Retry(ctx, func() (err error) {
		created, err = h.create(ctx, shelf, layout, above, record)
		return err
	})
	return created, err
}

func (h *Host) create(ctx context.Context, shelf Shelf, layout Layout, above int64, record []byte) (*ledger.Ledger, error) {
	return h.Ledgers.Create(ctx, ledger.CreateRequest{
		Quorums:  layout.Quorums,
		Affinity: layout.Affinity,
		Above:    max(above, h.LedgerFloor),
		Owner:    h.Claim.Key(string(shelf)),
		// Consumers must be able to acknowledge their way out of a full disk.
		Reserve: shelf == StateLedgers || h.Essential,
		Commit: func(ctx context.Context, id int64, txn meta.Txn) error {
			list := meta.Put(h.Claim.LedgerKey(shelf, id), record)
			return h.Claim.Commit(ctx, txn.And(meta.Txn{Then: []meta.Op{list}}))
		},
	})
}

// ParseOwner returns the partition that created a ledger, given the ledger's owner.
func ParseOwner(owner string) (topicID string, index int, ok bool) {
	parts := strings.SplitN(owner, "/", 4)
	if len(parts) < 4 || !strings.HasPrefix(owner, topicPrefix(parts[1])) {
		return "", 0, false
	}
	index, err := strconv.Atoi(parts[2])
	return parts[1], index, err == nil
}

// Writer returns a ledger's writer, which runs on the loop until the host stops.
// It is called on the loop.
func (h *Host) Writer(l *ledger.Ledger, listener ledger.Listener) *ledger.Writer {
	w := l.Writer(context.Background(), &h.Loop, listener)
	if h.writers = append(h.writers, w); h.Err() != nil {
		h.stopWriters()
	}
	return w
}

// Unlist returns the steps that take a ledger off a shelf and have it deleted.
func (c *Claim) Unlist(shelf Shelf, id int64) []removal.Step {
	return []removal.Step{removal.Key(c.LedgerKey(shelf, id)), ledger.Free(id)}
}

// DropLedgers unlists at most MaxDrops ledgers and has them deleted, in one
// transaction with the other steps.
func (h *Host) DropLedgers(ctx context.Context, order removal.Order, shelf Shelf, ids []int64, with ...removal.Step) error {
	steps := slices.Clone(with)
	for _, id := range ids {
		steps = append(steps, h.Claim.Unlist(shelf, id)...)
	}
	if err := h.Claim.Remove(ctx, order, steps...); err != nil {
		return err
	}
	h.Ledgers.Collect()
	return nil
}

// Superseded returns the order for ledgers that hold nothing which is not also elsewhere.
func Superseded(why string) removal.Order {
	return removal.Order{Cause: removal.Superseded, Kind: removal.Ledger, Why: why}
}
