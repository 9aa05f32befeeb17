//go:build !linux

package perf

import (
	"context"
	"time"
)

// An alarm wakes one goroutine as punctually as a Go timer does.
type alarm struct{}

// wait returns after d, or when ctx ends.
func (alarm) wait(ctx context.Context, d time.Duration) error {
	if d > 0 {
		sleep(ctx, d)
	}
	return nil
}

func (alarm) close() {}
