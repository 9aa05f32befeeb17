package etcdstore

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"geminga/internal/base/meta"
	"geminga/internal/base/sleep"
)

const (
	defragInterval = 10 * time.Minute
	// minDefragBytes is the least gain that is worth pausing the store for.
	minDefragBytes = 32 << 20
	// defragKey exists, under a lease, while a member of a cluster defragments.
	defragKey   = "defragmenting"
	defragLease = 5 * time.Minute
)

// keepCompact gives back the space that compaction frees.
func (e *Embedded) keepCompact(ctx context.Context) {
	// Members that started together would otherwise want their turns together.
	for sleep.For(ctx, defragInterval+rand.N(defragInterval/10)) {
		if err := e.defragment(ctx, minDefragBytes); err != nil && !errors.Is(err, meta.ErrConflict) && ctx.Err() == nil {
			e.log.Warn("cannot defragment the metadata store", "error", err)
		}
	}
}

// defragment rewrites the database if half of it, and minBytes, are free. That
// also ends the refusal of writes that follows a full quota. It returns
// meta.ErrConflict if another member is at it.
func (e *Embedded) defragment(ctx context.Context, minBytes int64) error {
	server := e.etcd.Server
	used := server.Backend().SizeInUse()
	if free := server.Backend().Size() - used; free < max(used, minBytes) {
		return nil
	}
	if !isSoleVoter(server) {
		lease, err := e.Grant(ctx, defragLease)
		if err == nil {
			defer func() { _ = e.Revoke(ctx, lease) }() // Or it runs out.
			_, err = e.CommitLeased(ctx, lease, meta.Txn{If: []meta.Cond{meta.Absent(defragKey)}, Then: []meta.Op{meta.Put(defragKey, nil)}})
		}
		// A full store can record no turn, and has no writes left to disturb.
		if err != nil && !errors.Is(err, rpctypes.ErrNoSpace) {
			return err
		}
		handOver(server)
	}
	if err := server.Defragment(); err != nil {
		return err
	}
	return e.disarm(ctx, &clientv3.AlarmMember{MemberID: uint64(server.MemberID()), Alarm: etcdserverpb.AlarmType_NOSPACE})
}

// disarm ends an alarm, or all of them for the zero AlarmMember.
func (s *Store) disarm(ctx context.Context, alarm *clientv3.AlarmMember) error {
	_, err := call(ctx, s, func(ctx context.Context) (*clientv3.AlarmResponse, error) { return s.client.AlarmDisarm(ctx, alarm) })
	return err
}
