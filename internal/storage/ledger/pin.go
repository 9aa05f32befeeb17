package ledger

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"geminga/internal/base/meta"
	"geminga/internal/base/removal"
	"geminga/internal/storage/ledger/ledgerpb"
)

// A pin binds for as long as its key exists, whatever the clocks say: a collector
// removes one that has expired before it acts. So a renewal that succeeds proves
// that the pin has never lapsed.

const (
	pinPrefix = "ledger-pins/"
	// maxPinBytes has room for half a million scattered ledgers.
	maxPinBytes = 1 << 20
	// MaxPins bounds the pins that exist at once, since every collector reads them all.
	MaxPins = 64
)

var (
	// ErrPinLapsed means that a pin was never made, was dropped, or has expired.
	ErrPinLapsed = errors.New("the pin has lapsed")
	// ErrPinLimit means that there are too many pins, or too many ledgers in one.
	ErrPinLimit = errors.New("too much is pinned")

	errPinned = errors.New("deleted ledgers are pinned")
)

type pin struct {
	expires time.Time
	ledgers *roaring64.Bitmap
}

func decodePin(kv meta.KV) (pin, error) {
	if !kv.Exists() {
		return pin{}, ErrPinLapsed
	}
	var stored ledgerpb.Pin
	if err := meta.Decode(kv, &stored); err != nil {
		return pin{}, err
	}
	p := pin{time.UnixMilli(stored.GetExpires()), roaring64.New()}
	if err := p.ledgers.UnmarshalBinary(stored.GetLedgers()); err != nil {
		return pin{}, fmt.Errorf("%w: %q: %w", meta.ErrBadRecord, kv.Key, err)
	}
	return p, nil
}

func (p pin) encode() ([]byte, error) {
	p.ledgers.RunOptimize()
	ledgers, err := p.ledgers.MarshalBinary()
	if len(ledgers) > maxPinBytes {
		return nil, fmt.Errorf("%w: %d ledgers do not fit in one pin; take fewer namespaces at a time", ErrPinLimit, p.ledgers.GetCardinality())
	}
	return meta.Encode(&ledgerpb.Pin{Expires: p.expires.UnixMilli(), Ledgers: ledgers}), err
}

// CreatePin makes an empty pin that lasts for life, or renews one that exists. Its
// name is new, and has no slash.
func (c *Client) CreatePin(ctx context.Context, name string, life time.Duration) error {
	pins, err := c.livePins(ctx)
	if _, exists := pins[pinPrefix+name]; err == nil && !exists && len(pins) >= MaxPins {
		err = fmt.Errorf("%w: %d pins exist; wait for one to end", ErrPinLimit, len(pins))
	}
	if err != nil {
		return fmt.Errorf("create pin %q: %w", name, err)
	}
	return c.writePin(ctx, name, life, nil, true)
}

// RenewPin makes a pin last for life from now, or returns ErrPinLapsed.
func (c *Client) RenewPin(ctx context.Context, name string, life time.Duration) error {
	return c.writePin(ctx, name, life, nil, false)
}

// Pin renews a pin and adds ledgers to it, which then stay readable even if they are
// deleted. It returns those for which it may have come too late: their deletion is
// recorded or done. Each call rewrites the pin, so one call should name many.
func (c *Client) Pin(ctx context.Context, name string, life time.Duration, ids []int64) (gone []int64, err error) {
	if err := c.writePin(ctx, name, life, ids, false); err != nil {
		return nil, err
	}
	if gone, err = c.deletedAmong(ctx, ids); err != nil {
		return nil, fmt.Errorf("check the ledgers of pin %q: %w", name, err)
	}
	return gone, nil
}

// Pinned reports whether a ledger was added to a pin, or returns ErrPinLapsed.
func (c *Client) Pinned(ctx context.Context, name string, id int64) (bool, error) {
	kv, err := c.store.Get(ctx, pinPrefix+name)
	var p pin
	if err == nil {
		p, err = decodePin(kv)
	}
	if err != nil {
		return false, fmt.Errorf("read pin %q: %w", name, err)
	}
	return p.ledgers.Contains(uint64(id)), nil
}

// Unpin drops a pin, if it exists.
func (c *Client) Unpin(ctx context.Context, name string) error {
	defer c.Collect()
	if err := c.dropPin(ctx, meta.Present(pinPrefix+name)); err != nil && !errors.Is(err, meta.ErrConflict) {
		return fmt.Errorf("drop pin %q: %w", name, err)
	}
	return nil
}

func (c *Client) dropPin(ctx context.Context, basis meta.Cond) error {
	order := removal.Order{Cause: removal.Superseded, Kind: removal.Ledger, Why: "its pin is over", Basis: []meta.Cond{basis}}
	return order.Commit(ctx, c.store, removal.Key(basis.Key))
}

func (c *Client) writePin(ctx context.Context, name string, life time.Duration, ids []int64, create bool) error {
	for unknown := 0; ; {
		err := c.tryPin(ctx, pinPrefix+name, life, ids, create)
		if errors.Is(err, meta.ErrUnavailable) {
			unknown++
		}
		switch {
		case err == nil:
			return nil
		case errors.Is(err, meta.ErrConflict), errors.Is(err, meta.ErrUnavailable) && unknown < writeAttempts:
		default:
			return fmt.Errorf("write pin %q: %w", name, err)
		}
	}
}

func (c *Client) tryPin(ctx context.Context, key string, life time.Duration, ids []int64, create bool) error {
	kv, err := c.store.Get(ctx, key)
	if err != nil {
		return err
	}
	p := pin{ledgers: roaring64.New()}
	if kv.Exists() || !create {
		if p, err = decodePin(kv); err != nil {
			return err
		}
	}
	p.expires = time.Now().Add(life)
	for _, id := range ids {
		p.ledgers.Add(uint64(id))
	}
	value, err := p.encode()
	if err == nil {
		_, err = c.store.Commit(ctx, meta.Txn{If: []meta.Cond{meta.Unchanged(key, kv.Revision)}, Then: []meta.Op{meta.Put(key, value)}})
	}
	return err
}

// deletedAmong asks about many ledgers at once, and about each only if one is amiss.
func (c *Client) deletedAmong(ctx context.Context, ids []int64) (gone []int64, err error) {
	for some := range slices.Chunk(ids, meta.MaxTxnOps/2) {
		var whole meta.Txn
		for _, id := range some {
			whole.If = append(whole.If, meta.Absent(intentKey(id)), meta.Present(recordKey(id)))
		}
		if _, err := c.store.Commit(ctx, whole); err == nil {
			continue
		} else if !errors.Is(err, meta.ErrConflict) {
			return nil, err
		}
		for _, id := range some {
			if _, err := c.loadUndeleted(ctx, id); errors.Is(err, ErrNotFound) {
				gone = append(gone, id)
			} else if err != nil {
				return nil, err
			}
		}
	}
	return gone, nil
}

// livePins removes the pins that have expired, and returns the rest by key.
func (c *Client) livePins(ctx context.Context) (map[string]pin, error) {
	kvs, _, err := c.store.List(ctx, pinPrefix)
	if err != nil {
		return nil, err
	}
	pins := map[string]pin{}
	for _, kv := range kvs {
		p, err := decodePin(kv)
		if err != nil {
			return nil, err
		}
		if time.Now().Before(p.expires) {
			pins[kv.Key] = p
		} else if err := c.dropPin(ctx, meta.Unchanged(kv.Key, kv.Revision)); errors.Is(err, meta.ErrConflict) {
			return c.livePins(ctx) // It was renewed, perhaps with more ledgers.
		} else if err != nil {
			return nil, err
		}
	}
	return pins, nil
}

func (c *Client) pinnedLedgers(ctx context.Context) (*roaring64.Bitmap, error) {
	pins, err := c.livePins(ctx)
	if err != nil {
		return nil, fmt.Errorf("read the pins: %w", err)
	}
	all := roaring64.New()
	for _, p := range pins {
		all.Or(p.ledgers)
	}
	return all, nil
}
