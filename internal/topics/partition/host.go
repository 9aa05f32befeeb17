package partition

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"geminga/internal/base/loop"
	"geminga/internal/base/meta"
	"geminga/internal/storage/ledger"
	"geminga/internal/topics/policy"
)

// Host is what the parts of a loaded partition share: the loop that owns their
// state, the claim, and a way to do I/O without blocking the loop.
type Host struct {
	Loop    loop.Loop
	Claim   *Claim
	Ledgers *ledger.Client
	Log     *slog.Logger
	// Name is the partition's, for the audit trail.
	Name string
	// Policies belong to the loop, and may be replaced between any two events.
	// Many partitions share the value, so it is never changed.
	Policies *policy.Policies
	// CurrentPolicies asks the metadata store, since Policies may lag behind it.
	// Whatever removes data by a policy calls it first (P4), and takes the conditions,
	// which hold while no policy or setting changes, as its basis. It blocks.
	CurrentPolicies func(context.Context) (policy.Policies, []meta.Cond, error)
	// GroupsFloor asks for the lowest index that consumer groups need. The answer stands
	// while Policies.GroupHold stays as it was before the call. It blocks.
	GroupsFloor func(context.Context) (int64, error)
	// Essential says that all of its ledgers may use the bookies' reserve, as state does.
	Essential bool
	// LedgerFloor is below the id of every ledger that it makes.
	LedgerFloor int64
	// ClockError, if set, is how far the wall clock is ahead of time.Now.
	ClockError func() time.Duration

	cause   atomic.Pointer[error] // Nil until Stop.
	writers []*ledger.Writer      // All that have not stopped. They belong to the loop.
	workers sync.WaitGroup

	// There is a context only while there is work, since one that has had
	// children keeps hundreds of bytes for them, and most partitions are idle.
	mu      sync.Mutex
	working int
	ctx     context.Context
	cancel  context.CancelCauseFunc
}

// NewHost returns a host that runs until Stop.
func NewHost(claim *Claim, ledgers *ledger.Client, policies *policy.Policies, log *slog.Logger) *Host {
	return &Host{Claim: claim, Ledgers: ledgers, Log: log, Policies: policies}
}

// Wall returns a moment as the wall clock has it, in Unix milliseconds. That clock
// may jump, so it serves only to stamp what is stored and to compare with stamps.
func (h *Host) Wall(now time.Time) int64 { return Wall(now, h.ClockError) }

// Wall is Host.Wall for a partition that has no host. clockError may be nil.
func Wall(now time.Time, clockError func() time.Duration) int64 {
	if clockError != nil {
		now = now.Add(clockError())
	}
	return now.UnixMilli()
}

// Go runs work on its own goroutine, and then gives its error to done on the
// loop. It is called on the loop, before Stop. The context ends with Stop, and
// may end as soon as work has returned.
func (h *Host) Go(work func(context.Context) error, done func(error)) {
	ctx := h.beginWork()
	h.workers.Go(func() {
		err := work(ctx)
		h.endWork()
		h.Loop.Run(func() {
			// Work follows the end of every ledger, so none is kept for long.
			h.writers = slices.DeleteFunc(h.writers, (*ledger.Writer).Stopped)
			done(err)
		})
	})
}

func (h *Host) beginWork() context.Context {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.working++; h.working == 1 {
		h.ctx, h.cancel = context.WithCancelCause(context.Background())
		if cause := h.Err(); cause != nil {
			h.cancel(cause)
		}
	}
	return h.ctx
}

func (h *Host) endWork() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.working--; h.working == 0 {
		h.cancel(nil)
		h.ctx, h.cancel = nil, nil
	}
}

// Do is Go for work that must succeed. It is repeated while the metadata store
// is unavailable; any other error stops the host. If it has stopped, done does
// not run.
func (h *Host) Do(work func(context.Context) error, done func()) {
	h.Go(func(ctx context.Context) error {
		return Retry(ctx, func() error { return work(ctx) })
	}, func(err error) {
		if err != nil {
			h.Stop(err)
		}
		if h.Err() == nil {
			done()
		}
	})
}

// Try is Do for a removal that may be overtaken. Then done is given that error.
func (h *Host) Try(work func(context.Context) error, done func(overtaken error)) {
	var overtaken error
	h.Do(func(ctx context.Context) error {
		err := work(ctx)
		if errors.Is(err, ErrOvertaken) {
			overtaken, err = err, nil
		}
		return err
	}, func() { done(overtaken) })
}

// Stop ends all work, for the first cause given. The partition's next load
// recovers whatever was left unfinished. It is called on the loop.
func (h *Host) Stop(cause error) {
	if cause == nil {
		cause = context.Canceled
	}
	if !h.cause.CompareAndSwap(nil, &cause) {
		return
	}
	h.stopWriters()
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.working > 0 {
		h.cancel(cause)
	}
}

// stopWriters does so in events of their own, since one may be calling its listener.
func (h *Host) stopWriters() {
	for _, w := range h.writers {
		h.Loop.Post(w.Stop)
	}
	h.writers = nil
}

// Err returns the cause given to Stop, or nil before it.
func (h *Host) Err() error {
	if cause := h.cause.Load(); cause != nil {
		return *cause
	}
	return nil
}

// Wait returns when all work has ended. It is called off the loop, after Stop.
func (h *Host) Wait() { h.workers.Wait() }
