package memstore

import (
	"context"
	"maps"
	"slices"
	"time"

	"geminga/internal/base/meta"
)

type lease struct {
	ttl   time.Duration
	timer *time.Timer
}

// Grant implements meta.Backend.
func (s *Store) Grant(ctx context.Context, ttl time.Duration) (meta.LeaseID, error) {
	return call(ctx, s, Call{Kind: Grant}, func() (meta.LeaseID, error) {
		s.lastLease++
		id := s.lastLease
		s.leases[id] = &lease{ttl: ttl, timer: time.AfterFunc(ttl, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.endLease(id)
		})}
		return id, nil
	})
}

// Renew implements meta.Backend.
func (s *Store) Renew(ctx context.Context, id meta.LeaseID) error {
	_, err := call(ctx, s, Call{Kind: Renew}, func() (struct{}, error) {
		l := s.leases[id]
		if l == nil || !l.timer.Stop() {
			return struct{}{}, meta.ErrLeaseExpired
		}
		l.timer.Reset(l.ttl)
		return struct{}{}, nil
	})
	return err
}

// Revoke implements meta.Backend.
func (s *Store) Revoke(ctx context.Context, id meta.LeaseID) error {
	_, err := call(ctx, s, Call{Kind: Revoke}, func() (struct{}, error) {
		s.endLease(id)
		return struct{}{}, nil
	})
	return err
}

// ExpireLeases ends every lease at once.
func (s *Store) ExpireLeases() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(s.leases)) {
		s.endLease(id)
	}
}

func (s *Store) endLease(id meta.LeaseID) {
	l := s.leases[id]
	if l == nil {
		return
	}
	l.timer.Stop()
	delete(s.leases, id)
	var ops []meta.Op
	for _, key := range s.keys {
		if s.items[key].lease == id {
			ops = append(ops, meta.Delete(key))
		}
	}
	s.apply(ops, 0)
}
