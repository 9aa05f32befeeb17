package meta

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"geminga/internal/base/sleep"
)

// DefaultSessionTTL is how long a dead node's keys outlive it.
const DefaultSessionTTL = 10 * time.Second

// SessionOptions configures a Session. The zero value is ready for use.
type SessionOptions struct {
	TTL    time.Duration // Zero means DefaultSessionTTL.
	Logger *slog.Logger
}

// Session keeps keys in the store for as long as this process lives and can
// reach it. When its lease expires, it takes another and writes them again.
//
// A key says that its owner was recently alive. It is not a lock: the last
// writer wins, so that a restarted node need not wait out its former lease.
type Session struct {
	backend Backend
	ttl     time.Duration
	log     *slog.Logger

	ctx  context.Context // Ends with Close.
	stop context.CancelFunc
	done chan struct{}
	// failing is set while the last renewal has failed.
	failing atomic.Bool
	renewed atomic.Pointer[time.Time]
	expiry  atomic.Pointer[time.Time]

	// turn holds a token while someone uses the fields below. It is not a
	// mutex, because it is held across calls to the store.
	turn      chan struct{}
	lease     LeaseID
	values    map[string][]byte
	unwritten map[string]bool // Keys of values that may not be in the store.
}

// NewSession returns a session with no keys. It takes a lease for the first.
func NewSession(backend Backend, opts SessionOptions) *Session {
	if opts.TTL <= 0 {
		opts.TTL = DefaultSessionTTL
	}
	ctx, stop := context.WithCancel(context.Background())
	s := &Session{
		backend:   backend,
		ttl:       opts.TTL,
		log:       orDiscard(opts.Logger),
		ctx:       ctx,
		stop:      stop,
		done:      make(chan struct{}),
		turn:      make(chan struct{}, 1),
		values:    map[string][]byte{},
		unwritten: map[string]bool{},
	}
	s.renewed.Store(new(time.Now()))
	go s.keepAlive()
	return s
}

// Register writes a key, or gives it a new value, and keeps it there. After
// ErrUnavailable the key may yet appear.
func (s *Session) Register(ctx context.Context, key string, value []byte) error {
	if err := (Txn{Then: []Op{Put(key, value)}}).Validate(); err != nil {
		return err
	}
	err := s.withTurn(ctx, func() error {
		if s.ctx.Err() != nil {
			return fmt.Errorf("%w: the session is closed", ErrUnavailable)
		}
		s.values[key], s.unwritten[key] = slices.Clone(value), true
		err := s.write(ctx)
		if errors.Is(err, ErrLeaseExpired) {
			s.forgetLease()
			err = s.write(ctx)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("register %q: %w", key, err)
	}
	return nil
}

// Failing reports whether renewals have failed for a whole TTL. A shorter break
// is most likely an election in the store, which is better waited out.
func (s *Session) Failing() bool {
	return s.failing.Load() && time.Since(*s.renewed.Load()) >= s.ttl
}

// LastExpiry returns when the session last found its lease gone, or zero.
func (s *Session) LastExpiry() time.Time {
	if at := s.expiry.Load(); at != nil {
		return *at
	}
	return time.Time{}
}

// Close removes the session's keys. If that fails, they go when the lease
// runs out.
func (s *Session) Close(ctx context.Context) error {
	s.stop()
	<-s.done
	return s.withTurn(ctx, func() error {
		lease := s.lease
		if lease == 0 {
			return nil
		}
		s.lease = 0
		return s.backend.Revoke(ctx, lease)
	})
}

func (s *Session) withTurn(ctx context.Context, use func() error) error {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
		return use()
	case <-ctx.Done():
		return fmt.Errorf("%w: %w", ErrUnavailable, ctx.Err())
	}
}

func (s *Session) keepAlive() {
	defer close(s.done)
	period := s.ttl / 3
	for delay := period; ; {
		if !sleep.For(s.ctx, delay) {
			return
		}
		// One stuck call must not use up the time left for another try.
		ctx, cancel := context.WithTimeout(s.ctx, period)
		err := s.withTurn(ctx, func() error { return s.refresh(ctx) })
		cancel()
		if err == nil {
			s.renewed.Store(new(time.Now()))
		}
		switch failing := s.failing.Swap(err != nil); {
		case s.ctx.Err() != nil:
			return
		case err != nil && !failing:
			s.log.Warn("cannot renew the metadata session; still trying", "error", err)
		case err == nil && failing:
			s.log.Info("metadata session is back")
		}
		if delay = period; err != nil {
			delay = period / 4
		}
	}
}

func (s *Session) refresh(ctx context.Context) error {
	if s.lease != 0 {
		switch err := s.backend.Renew(ctx, s.lease); {
		case errors.Is(err, ErrLeaseExpired):
			s.forgetLease()
		case err != nil:
			return err
		}
	}
	return s.write(ctx)
}

func (s *Session) forgetLease() {
	s.log.Warn("metadata session expired; registering again")
	s.expiry.Store(new(time.Now()))
	s.lease = 0
	for key := range s.values {
		s.unwritten[key] = true
	}
}

// write stores the unwritten keys, under a new lease if there is none.
func (s *Session) write(ctx context.Context) error {
	for _, key := range slices.Sorted(maps.Keys(s.unwritten)) {
		if s.lease == 0 {
			lease, err := s.backend.Grant(ctx, s.ttl)
			if err != nil {
				return err
			}
			s.lease = lease
		}
		if _, err := s.backend.CommitLeased(ctx, s.lease, Txn{Then: []Op{Put(key, s.values[key])}}); err != nil {
			return err
		}
		delete(s.unwritten, key)
	}
	return nil
}
