// Package etcdstore keeps metadata in etcd: one elsewhere (Dial), or a member
// that runs in this process (StartEmbedded).
//
// Invariants:
//   - Every key lies under the store's prefix, which callers never see.
//   - Every call returns within the timeout.
//   - A failed write that may have happened is reported as meta.ErrUnavailable.
//   - A write is sent again only if it is known to have had no effect.
//   - A member's id is used with one directory, so no member forgets its votes.
package etcdstore

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"geminga/internal/base/meta"
	"geminga/internal/base/sleep"
)

// Defaults for Options.
const (
	DefaultPrefix   = "/geminga/"
	DefaultTimeout  = 5 * time.Second
	DefaultPageSize = 2000
)

// electionGrace is how long a write that is under way has left, once there is a
// new leader. One that went to the former leader is never answered.
const electionGrace = 500 * time.Millisecond

// growingPageBytes is where the pages of a listing stop doubling. etcd counts all the keys
// that remain for each page, so small ones make the cost grow with the square of the keys.
const growingPageBytes = 4 << 20

// Options configures a Store. A zero field takes its default.
type Options struct {
	// Prefix separates this cluster's keys from all others. It is made to end
	// in a slash.
	Prefix string
	// Timeout bounds each call.
	Timeout time.Duration
	// PageSize is how many keys List asks for at first.
	PageSize int
}

// Store is a meta.Backend on etcd. It is safe for concurrent use.
type Store struct {
	client *clientv3.Client
	opts   Options

	// The rest is unset for a client that the caller made, and for a lone member
	// with no ports.
	dialer    *dialer                // Reaches one member.
	addresses func() []string        // Where members were found, besides what they advertise.
	elections func() <-chan struct{} // The channel closes when a new leader is known.
}

var _ meta.Backend = (*Store)(nil)

// New returns a store on a client, which stays the caller's to close.
func New(client *clientv3.Client, opts Options) *Store {
	return &Store{client: client, opts: opts.withDefaults()}
}

func (opts Options) withDefaults() Options {
	if opts.Prefix == "" {
		opts.Prefix = DefaultPrefix
	}
	if !strings.HasSuffix(opts.Prefix, "/") {
		opts.Prefix += "/"
	}
	if opts.Timeout <= 0 {
		opts.Timeout = DefaultTimeout
	}
	if opts.PageSize <= 0 {
		opts.PageSize = DefaultPageSize
	}
	return opts
}

// Get implements meta.Store.
func (s *Store) Get(ctx context.Context, key string) (meta.KV, error) {
	resp, err := call(ctx, s, func(ctx context.Context) (*clientv3.GetResponse, error) {
		return s.client.Get(ctx, s.opts.Prefix+key)
	})
	if err != nil {
		return meta.KV{}, err
	}
	if len(resp.Kvs) == 0 {
		return meta.KV{Key: key}, nil
	}
	return s.toKV(resp.Kvs[0]), nil
}

// Revision implements meta.Backend.
func (s *Store) Revision(ctx context.Context) (meta.Revision, error) {
	resp, err := call(ctx, s, func(ctx context.Context) (*clientv3.GetResponse, error) {
		return s.client.Get(ctx, s.opts.Prefix, clientv3.WithCountOnly())
	})
	if err != nil {
		return 0, err
	}
	return meta.Revision(resp.Header.Revision), nil
}

// List implements meta.Store.
func (s *Store) List(ctx context.Context, prefix string) ([]meta.KV, meta.Revision, error) {
	var kvs []meta.KV
	revision, err := call(ctx, s, func(ctx context.Context) (int64, error) {
		kvs = nil
		from := s.opts.Prefix + prefix
		end := clientv3.GetPrefixRangeEnd(from)
		var revision int64 // Zero asks for the current one, which later pages repeat.
		for limit := int64(s.opts.PageSize); ; {
			page, err := s.client.Get(ctx, from, clientv3.WithRange(end), clientv3.WithRev(revision), clientv3.WithLimit(limit))
			if err != nil {
				return 0, err
			}
			if revision == 0 {
				revision = page.Header.Revision
			}
			size := 0
			for _, kv := range page.Kvs {
				kvs, size = append(kvs, s.toKV(kv)), size+len(kv.Key)+len(kv.Value)
			}
			if size < growingPageBytes {
				limit *= 2
			}
			if !page.More {
				return revision, nil
			}
			if len(page.Kvs) == 0 {
				return 0, errors.New("etcd sent an empty page of an unfinished listing")
			}
			from = s.opts.Prefix + kvs[len(kvs)-1].Key + "\x00"
		}
	})
	if err != nil {
		return nil, 0, err
	}
	return kvs, meta.Revision(revision), nil
}

// Commit implements meta.Store.
func (s *Store) Commit(ctx context.Context, txn meta.Txn) (meta.Revision, error) {
	return s.CommitLeased(ctx, 0, txn)
}

// CommitLeased implements meta.Backend.
func (s *Store) CommitLeased(ctx context.Context, lease meta.LeaseID, txn meta.Txn) (meta.Revision, error) {
	if err := txn.Validate(); err != nil {
		return 0, err
	}
	conds := make([]clientv3.Cmp, len(txn.If))
	for i, cond := range txn.If {
		conds[i] = s.toCmp(cond)
	}
	ops := make([]clientv3.Op, len(txn.Then))
	for i, op := range txn.Then {
		ops[i] = s.toOp(op, lease)
	}
	if len(ops) == 0 {
		// etcd may test the conditions of an empty transaction on stale data.
		ops = append(ops, clientv3.OpGet(s.opts.Prefix, clientv3.WithCountOnly()))
	}
	resp, err := callLeader(ctx, s, func(ctx context.Context) (*clientv3.TxnResponse, error) {
		return s.client.Txn(ctx).If(conds...).Then(ops...).Commit()
	})
	if err != nil {
		return 0, err
	}
	if !resp.Succeeded {
		return 0, meta.ErrConflict
	}
	return meta.Revision(resp.Header.Revision), nil
}

// Grant implements meta.Backend.
func (s *Store) Grant(ctx context.Context, ttl time.Duration) (meta.LeaseID, error) {
	resp, err := callLeader(ctx, s, func(ctx context.Context) (*clientv3.LeaseGrantResponse, error) {
		return s.client.Grant(ctx, int64((ttl+time.Second-1)/time.Second))
	})
	if err != nil {
		return 0, err
	}
	return meta.LeaseID(resp.ID), nil
}

// Renew implements meta.Backend.
func (s *Store) Renew(ctx context.Context, lease meta.LeaseID) error {
	_, err := callLeader(ctx, s, func(ctx context.Context) (*clientv3.LeaseKeepAliveResponse, error) {
		return s.client.KeepAliveOnce(ctx, clientv3.LeaseID(lease))
	})
	return err
}

// Revoke implements meta.Backend.
func (s *Store) Revoke(ctx context.Context, lease meta.LeaseID) error {
	_, err := callLeader(ctx, s, func(ctx context.Context) (*clientv3.LeaseRevokeResponse, error) {
		return s.client.Revoke(ctx, clientv3.LeaseID(lease))
	})
	if errors.Is(err, meta.ErrLeaseExpired) {
		return nil
	}
	return err
}

func (s *Store) toKV(kv *mvccpb.KeyValue) meta.KV {
	return meta.KV{Key: string(kv.Key[len(s.opts.Prefix):]), Value: kv.Value, Revision: meta.Revision(kv.ModRevision)}
}

func (s *Store) toCmp(cond meta.Cond) clientv3.Cmp {
	key := s.opts.Prefix + cond.Key
	switch cond.Kind {
	case meta.CondPresent:
		return clientv3.Compare(clientv3.ModRevision(key), ">", 0)
	case meta.CondEmpty:
		return clientv3.Compare(clientv3.ModRevision(key), "=", 0).WithPrefix()
	default:
		return clientv3.Compare(clientv3.ModRevision(key), "=", int64(cond.Revision))
	}
}

func (s *Store) toOp(op meta.Op, lease meta.LeaseID) clientv3.Op {
	key := s.opts.Prefix + op.Key
	switch op.Kind {
	case meta.OpDelete:
		return clientv3.OpDelete(key)
	case meta.OpDeletePrefix:
		return clientv3.OpDelete(key, clientv3.WithPrefix())
	default:
		return clientv3.OpPut(key, string(op.Value), clientv3.WithLease(clientv3.LeaseID(lease)))
	}
}

// call runs a request under the timeout, and translates its error.
func call[T any](ctx context.Context, s *Store, request func(context.Context) (T, error)) (T, error) {
	var none T
	// An embedded member may serve a request whose context has already ended.
	if err := errors.Join(ctx.Err(), s.client.Ctx().Err()); err != nil {
		return none, translate(err)
	}
	ctx, cancel := context.WithTimeout(ctx, s.opts.Timeout)
	defer cancel()
	result, err := request(ctx)
	// Only a request that wrote nothing ends in this error.
	for errors.Is(err, rpctypes.ErrLeaderChanged) && ctx.Err() == nil {
		result, err = request(ctx)
	}
	if err != nil {
		return none, translate(err)
	}
	return result, nil
}

// callLeader is call, for a request that a member passes on to its leader.
func callLeader[T any](ctx context.Context, s *Store, request func(context.Context) (T, error)) (T, error) {
	if s.elections == nil {
		return call(ctx, s, request)
	}
	elected := s.elections()
	attempt, abandon := context.WithCancel(ctx)
	defer abandon()
	go func() {
		defer abandon()
		select {
		case <-elected:
			sleep.For(attempt, electionGrace)
		case <-attempt.Done():
		}
	}()
	result, err := call(attempt, s, request)
	if errors.Is(err, context.Canceled) && attempt.Err() != nil && ctx.Err() == nil {
		err = translate(errors.New("etcd's leader changed"))
	}
	return result, err
}

// translate calls every failure ambiguous unless it is known not to be.
func translate(err error) error {
	switch {
	case errors.Is(err, rpctypes.ErrLeaseNotFound):
		return meta.ErrLeaseExpired
	case errors.Is(err, rpctypes.ErrRequestTooLarge), errors.Is(err, rpctypes.ErrTooManyOps):
		return fmt.Errorf("%w: %w; leave etcd's max-request-bytes and max-txn-ops at their defaults or above",
			meta.ErrInvalidTxn, err)
	case errors.Is(err, rpctypes.ErrNoSpace):
		return fmt.Errorf("%w: %w; etcd must be compacted and defragmented, and its alarm cleared", meta.ErrUnavailable, err)
	default:
		return fmt.Errorf("%w: %w", meta.ErrUnavailable, err)
	}
}
