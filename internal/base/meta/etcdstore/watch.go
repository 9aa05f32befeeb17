package etcdstore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/metadata"

	"geminga/internal/base/meta"
)

var errWatchClosed = errors.New("watch closed")

// Watch implements meta.Backend.
func (s *Store) Watch(ctx context.Context, prefix string, after meta.Revision) (meta.Watch, error) {
	// The client opens one stream for each distinct metadata. A watch needs its
	// own, since etcd reports progress only when all on a stream have some.
	ctx = metadata.AppendToOutgoingContext(clientv3.WithRequireLeader(ctx), "geminga-watch", rand.Text())
	ctx, cancel := context.WithCancel(ctx)
	timeout := time.AfterFunc(s.opts.Timeout, cancel)
	responses := s.client.Watch(ctx, s.opts.Prefix+prefix, clientv3.WithPrefix(), clientv3.WithRev(int64(after)+1))
	if !timeout.Stop() {
		return nil, translate(context.DeadlineExceeded)
	}
	return &watch{store: s, ctx: ctx, cancel: cancel, responses: responses}, nil
}

type watch struct {
	store     *Store
	ctx       context.Context
	cancel    context.CancelFunc
	responses clientv3.WatchChan
}

func (w *watch) Next() (meta.Update, error) {
	resp, open := <-w.responses
	if err := failure(&resp, open); err != nil {
		w.cancel()
		return meta.Update{}, err
	}
	if len(resp.Events) == 0 {
		return meta.Update{Revision: meta.Revision(resp.Header.GetRevision())}, nil
	}
	var update meta.Update
	for _, event := range resp.Events {
		kv := w.store.toKV(event.Kv)
		// Not the header's revision: that is the store's, which may be ahead.
		update.Revision = kv.Revision
		if event.Type == clientv3.EventTypeDelete {
			kv = meta.KV{Key: kv.Key}
		}
		update.Changes = append(update.Changes, kv)
	}
	return update, nil
}

func failure(resp *clientv3.WatchResponse, open bool) error {
	switch {
	case !open:
		return translate(errWatchClosed)
	case resp.CompactRevision != 0:
		return fmt.Errorf("%w up to revision %d", meta.ErrCompacted, resp.CompactRevision)
	case resp.Err() != nil:
		return translate(resp.Err())
	}
	return nil
}

func (w *watch) RequestProgress(ctx context.Context) error {
	// The request finds its stream through the watch's context.
	onStream, cancel := context.WithCancel(w.ctx)
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	_, err := call(onStream, w.store, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, w.store.client.RequestProgress(ctx)
	})
	return err
}
