package ledger

import "context"

// OpenConfirmed is Open for a caller who has the writer's word that the entries
// through last are confirmed. The handle reads those even while the ledger is open.
func (c *Client) OpenConfirmed(ctx context.Context, id, last int64) (*Ledger, error) {
	l, err := c.Open(ctx, id)
	if err == nil && !l.Closed() {
		l.confirmed.Store(max(last, l.confirmed.Load()))
	}
	return l, err
}
