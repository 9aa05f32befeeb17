//go:build !linux

package perf

import (
	"context"
	"time"

	"geminga/internal/base/sleep"
)

// An alarm wakes one goroutine as punctually as a Go timer does.
type alarm struct{}

// wait returns after d, or when ctx ends.
func (alarm) wait(ctx context.Context, d time.Duration) error {
	if d > 0 {
		sleep.For(ctx, d)
	}
	return nil
}

func (alarm) close() {}
