package ledger

import (
	"context"
	"time"
)

// OpenConfirmed is Open for a caller who has the writer's word that the entries
// through last are confirmed. The handle reads those even while the ledger is open.
func (c *Client) OpenConfirmed(ctx context.Context, id, last int64) (*Ledger, error) {
	l, err := c.Open(ctx, id)
	if err == nil && !l.Closed() {
		l.confirmed.Store(max(last, l.confirmed.Load()))
	}
	return l, err
}

// A pin with no ledgers, under a name with this prefix, says that a backup has read the
// offsets of consumer groups and has yet to pin the messages that they point to.
const walkPinPrefix = "walk-"

// WalkPin returns the name of that pin for a backup.
func WalkPin(backup string) string { return walkPinPrefix + backup }

// Walking reports whether any backup has such a pin.
func (c *Client) Walking(ctx context.Context) (bool, error) {
	kvs, _, err := c.store.List(ctx, pinPrefix+walkPinPrefix)
	for _, kv := range kvs {
		if p, err := decodePin(kv); err != nil || time.Now().Before(p.expires) {
			return true, err
		}
	}
	return false, err
}
