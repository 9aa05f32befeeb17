package node

import (
	"context"
	"errors"
	"fmt"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/sleep"
)

const (
	retryPause = 250 * time.Millisecond
	// reminderInterval is the time between logs of the same wait.
	reminderInterval = 30 * time.Second
)

// patiently repeats a step of the start while the metadata store is away, since
// nodes may start in any order. The node says meanwhile why it is not ready.
func patiently[T any](ctx context.Context, n *Node, step func() (T, error)) (T, error) {
	for logged := (time.Time{}); ; {
		result, err := step()
		if !errors.Is(err, meta.ErrUnavailable) || ctx.Err() != nil {
			if !logged.IsZero() {
				n.setUnready(errStarting)
			}
			return result, err
		}
		n.setUnready(fmt.Errorf("waiting for the metadata store: %w", err))
		if time.Since(logged) >= reminderInterval {
			n.log.Warn("waiting for the metadata store", "cause", err)
			logged = time.Now()
		}
		if !sleep.For(ctx, retryPause) {
			return result, err
		}
	}
}
