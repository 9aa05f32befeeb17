package ledger

import (
	"context"
	"fmt"
)

// SeeObject fails unless this node can reach a ledger's object. Unlike a read, it records
// no damage, since the fault may be that of the node's mounts or credentials.
func (c *Client) SeeObject(ctx context.Context, id int64) error {
	status, err := c.OffloadStatus(ctx, id)
	if err != nil {
		return err
	}
	if status.State < Offloaded {
		return fmt.Errorf("ledger %d: %w", id, ErrNotOffloaded)
	}
	store, err := c.openStore(status.Store)
	if err == nil {
		_, err = store.Stat(ctx, status.Key)
	}
	return err
}
