package sim

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/meta/etcdstore"
	"geminga/internal/base/meta/memstore"
	"geminga/test/history"
)

var errNoMembers = errors.New("the simulated metadata store has no members")

// metaLink is one process's way to the metadata store, across the network.
type metaLink struct {
	*process
	store *memstore.Store
}

// metaCall makes a request and its reply each cross the network. A request that
// is held up takes effect even if its caller has given up.
func metaCall[T any](ctx context.Context, l metaLink, effect func(context.Context) (T, error)) (T, error) {
	var none, result T
	n, here, store := l.sockets.network, l.sockets.host, l.machine.cluster.metaHost
	ctx, cancel := context.WithTimeout(ctx, memstore.Timeout)
	defer cancel()
	defer l.sockets.thaw()

	var there, back time.Duration
	var dead bool
	err := n.await(ctx, func() bool {
		dead, there, back = l.sockets.dead, n.delay(route{from: here, to: store}), n.delay(route{from: store, to: here})
		return dead || !l.sockets.frozen() && n.open(route{from: here, to: store})
	})
	if err != nil || dead || ctx.Err() != nil {
		return none, fmt.Errorf("%w: no way to the store", meta.ErrUnavailable)
	}
	done := make(chan error, 1)
	l.machine.cluster.strays.Add(1)
	time.AfterFunc(there, func() {
		defer l.machine.cluster.strays.Done()
		var err error
		result, err = effect(context.Background())
		done <- err
	})
	select {
	case err = <-done:
		arrived := sleep(ctx, back) && n.await(ctx, func() bool { return n.open(route{from: store, to: here}) }) == nil
		if arrived && !l.machine.cluster.lostReplies.strikes() && time.Now().UnixNano() >= l.machine.deafUntil.Load() {
			return result, err
		}
	case <-ctx.Done():
	}
	return none, fmt.Errorf("%w: no reply", meta.ErrUnavailable)
}

func (l metaLink) Get(ctx context.Context, key string) (meta.KV, error) {
	return metaCall(ctx, l, func(ctx context.Context) (meta.KV, error) { return l.store.Get(ctx, key) })
}

func (l metaLink) List(ctx context.Context, prefix string) ([]meta.KV, meta.Revision, error) {
	type listing struct {
		kvs      []meta.KV
		revision meta.Revision
	}
	got, err := metaCall(ctx, l, func(ctx context.Context) (listing, error) {
		kvs, revision, err := l.store.List(ctx, prefix)
		return listing{kvs, revision}, err
	})
	return got.kvs, got.revision, err
}

func (l metaLink) ListPage(ctx context.Context, r meta.Range) (meta.Page, error) {
	return metaCall(ctx, l, func(ctx context.Context) (meta.Page, error) { return l.store.ListPage(ctx, r) })
}

func (l metaLink) Revision(ctx context.Context) (meta.Revision, error) {
	return metaCall(ctx, l, l.store.Revision)
}

func (l metaLink) Commit(ctx context.Context, txn meta.Txn) (meta.Revision, error) {
	return l.CommitLeased(ctx, 0, txn)
}

func (l metaLink) CommitLeased(ctx context.Context, lease meta.LeaseID, txn meta.Txn) (meta.Revision, error) {
	txn = meta.Txn{If: slices.Clone(txn.If), Then: slices.Clone(txn.Then)} // It may outlive the call.
	for i := range txn.Then {
		txn.Then[i].Value = bytes.Clone(txn.Then[i].Value)
	}
	return metaCall(ctx, l, func(ctx context.Context) (meta.Revision, error) {
		defer l.machine.commitTrap.step()
		deposed := l.machine.cluster.witness.overtakenClaim(txn)
		trimmed := trimmedLog(txn)
		frozen := trimmed != "" && l.machine.cluster.frozen()
		revision, err := l.store.CommitLeased(ctx, lease, txn)
		if err == nil && frozen && l.machine.cluster.frozen() {
			l.machine.cluster.history.Violate(history.Misbehaved, "%s wrote %s while the cluster was frozen", l.machine.name, trimmed)
		}
		l.machine.cluster.witness.checkReadable(txn)
		if err == nil {
			l.machine.cluster.witness.checkOffloaded(l.machine, txn)
		}
		if err == nil && deposed != "" {
			l.machine.cluster.history.Violate(history.Misbehaved, "%s wrote under %s after another load had taken it", l.machine.name, deposed)
		}
		return revision, err
	})
}

func (l metaLink) Grant(ctx context.Context, ttl time.Duration) (meta.LeaseID, error) {
	return metaCall(ctx, l, func(ctx context.Context) (meta.LeaseID, error) { return l.store.Grant(ctx, ttl) })
}

func (l metaLink) Renew(ctx context.Context, lease meta.LeaseID) error {
	_, err := metaCall(ctx, l, func(ctx context.Context) (any, error) { return nil, l.store.Renew(ctx, lease) })
	return err
}

func (l metaLink) Revoke(ctx context.Context, lease meta.LeaseID) error {
	_, err := metaCall(ctx, l, func(ctx context.Context) (any, error) { return nil, l.store.Revoke(ctx, lease) })
	return err
}

func (l metaLink) Watch(ctx context.Context, prefix string, after meta.Revision) (meta.Watch, error) {
	w, err := metaCall(ctx, l, func(context.Context) (meta.Watch, error) { return l.store.Watch(ctx, prefix, after) })
	if err != nil {
		return nil, err
	}
	return metaWatch{w, l, ctx}, nil
}

func (metaLink) Members(context.Context) ([]etcdstore.Member, error) { return nil, errNoMembers }
func (metaLink) RemoveMember(context.Context, string) error          { return errNoMembers }
func (metaLink) Snapshot(context.Context, io.Writer) error           { return errNoMembers }

type metaWatch struct {
	meta.Watch
	link metaLink
	ctx  context.Context
}

func (w metaWatch) Next() (meta.Update, error) {
	update, err := w.Watch.Next()
	sockets := w.link.sockets
	n, via := sockets.network, route{from: w.link.machine.cluster.metaHost, to: sockets.host}
	var delay time.Duration
	arrives := n.await(w.ctx, func() bool { delay = n.delay(via); return !sockets.frozen() && n.open(via) })
	if arrives != nil || !sleep(w.ctx, delay) {
		return meta.Update{}, fmt.Errorf("%w: %w", meta.ErrUnavailable, w.ctx.Err())
	}
	return update, err
}

func (w metaWatch) RequestProgress(ctx context.Context) error {
	_, err := metaCall(ctx, w.link, func(ctx context.Context) (any, error) { return nil, w.Watch.RequestProgress(ctx) })
	return err
}
