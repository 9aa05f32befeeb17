package etcdstore

import (
	"context"
	"errors"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	defragInterval = 10 * time.Minute
	// minDefragBytes is the least gain that is worth pausing the store for.
	minDefragBytes = 32 << 20
)

// tend gives back the space that compaction frees, and notices if the member
// stops by itself.
func (e *Embedded) tend(ctx context.Context) {
	defer close(e.tended)
	ticker := time.NewTicker(defragInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			if err := e.defragment(ctx, minDefragBytes); err != nil && ctx.Err() == nil {
				e.log.Warn("cannot defragment the metadata store", "error", err)
			}
		case <-e.etcd.Server.StopNotify():
			e.die(errors.New("etcd stopped unexpectedly"))
			return
		case <-ctx.Done():
			return
		}
	}
}

// defragment rewrites the database if half of it, and minBytes, are free. That
// also ends the refusal of writes that follows a full quota.
func (e *Embedded) defragment(ctx context.Context, minBytes int64) error {
	server := e.etcd.Server
	used := server.Backend().SizeInUse()
	if free := server.Backend().Size() - used; free < max(used, minBytes) {
		return nil
	}
	if err := server.Defragment(); err != nil {
		return err
	}
	_, err := call(ctx, e.Store, func(ctx context.Context) (*clientv3.AlarmResponse, error) {
		return e.client.AlarmDisarm(ctx, &clientv3.AlarmMember{
			MemberID: uint64(server.MemberID()),
			Alarm:    etcdserverpb.AlarmType_NOSPACE,
		})
	})
	return err
}
