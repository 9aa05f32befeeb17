package memstore

import (
	"context"
	"fmt"
	"strings"
	"time"

	"geminga/internal/base/meta"
)

// CallKind says which method was called.
type CallKind uint8

// The kinds of call.
const (
	Get CallKind = iota
	List
	Commit // Leased or not.
	Revision
	Watch
	Grant
	Renew
	Revoke
)

// Call describes a call to the fault hook.
type Call struct {
	Kind CallKind
	Key  string   // The key of a Get; the prefix of a List or a Watch.
	Txn  meta.Txn // For a Commit.
}

// Writes reports whether the call writes to a key that has the prefix.
func (c Call) Writes(prefix string) bool {
	for _, op := range c.Txn.Then {
		if strings.HasPrefix(op.Key, prefix) {
			return true
		}
	}
	return false
}

// Fault is what goes wrong with one call. The zero Fault is nothing.
type Fault struct {
	// Delay holds the call before it takes effect. If the caller gives up first,
	// at Timeout or with its context, the call still takes effect at the end of
	// the delay, as a write on its way to etcd may.
	Delay time.Duration
	// Drop makes the call return meta.ErrUnavailable without effect.
	Drop bool
	// LoseReply makes the call take effect and return meta.ErrUnavailable.
	LoseReply bool
}

// SetFault installs a hook that decides the fate of each call; nil removes it.
// The hook runs on the caller's goroutine with no lock held, so it may block
// or use the store, and it must be safe for concurrent use.
func (s *Store) SetFault(hook func(Call) Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hook = hook
}

// SetDown starts or ends an outage. Calls fail at once with
// meta.ErrUnavailable, watches fall silent, and leases keep running out.
func (s *Store) SetDown(down bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.down = down
	s.wakeWatches()
}

// call runs effect under the lock, subject to faults.
func call[T any](ctx context.Context, s *Store, c Call, effect func() (T, error)) (T, error) {
	var none T
	if err := ctx.Err(); err != nil {
		return none, unavailable(err)
	}
	fault := s.faultFor(c)
	run := func() (T, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.down || fault.Drop {
			return none, fmt.Errorf("%w: injected outage", meta.ErrUnavailable)
		}
		result, err := effect()
		if fault.LoseReply {
			return none, fmt.Errorf("%w: injected loss of the reply", meta.ErrUnavailable)
		}
		return result, err
	}
	if fault.Delay <= 0 {
		return run()
	}

	var result T
	done := make(chan error, 1)
	time.AfterFunc(fault.Delay, func() {
		var err error
		result, err = run()
		done <- err
	})
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		return none, unavailable(ctx.Err())
	}
}

func (s *Store) faultFor(c Call) Fault {
	s.mu.Lock()
	hook := s.hook
	s.mu.Unlock()
	if hook == nil {
		return Fault{}
	}
	return hook(c)
}

func unavailable(cause error) error { return fmt.Errorf("%w: %w", meta.ErrUnavailable, cause) }
