// Package sleep pauses a goroutine for no longer than its context lasts.
package sleep

import (
	"context"
	"time"
)

// For waits until d has passed or ctx has ended, and reports whether ctx is still alive.
func For(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
