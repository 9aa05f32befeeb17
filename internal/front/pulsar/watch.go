package pulsar

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"geminga/internal/base/name"
	"geminga/internal/base/sleep"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/topics/catalog"
)

const (
	// A connection may have maxWatchers, whose lists take maxWatchedBytes in all.
	maxWatchers     = 256
	maxWatchedBytes = 16 << 20
	// maxWatchedInAll is the same for all connections together.
	maxWatchedInAll = 256 << 20
	// watcherRest is how many times as long as its last listing a watcher waits
	// before the next, which bounds its share of a core in a large namespace.
	watcherRest = 50
)

var errTooManyWatchers = fmt.Errorf("more than %d watchers on a connection, or %d MiB of names in their lists (%d on a broker), are %w; poll the list of topics",
	maxWatchers, maxWatchedBytes>>20, maxWatchedInAll>>20, errUnsupported)

// watcher tells a client when the persistent topics that match a pattern change.
// It sends the difference from what it last sent, so a slow client queues nothing.
type watcher struct {
	*conn
	id     uint64
	wanted selection
	life   context.Context
	end    context.CancelFunc

	names []string // As the client has them.
	size  int
}

// handleWatch replaces any watcher with the same id. A client that is refused polls.
func (c *conn) handleWatch(cmd *pb.CommandWatchTopicList) request {
	w := &watcher{conn: c, id: cmd.GetWatcherId()}
	var err error
	if w.wanted.namespace, err = name.ParseNamespace(cmd.GetNamespace()); err == nil {
		w.wanted.pattern, err = parsePattern(cmd.GetTopicsPattern())
	}
	if err == nil {
		err = w.register()
	}
	if err != nil {
		c.answer(cmd.GetRequestId(), err)
		return nil
	}
	return with(w.start, cmd)
}

func (c *conn) handleCloseWatch(cmd *pb.CommandWatchTopicListClose) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.endWatcher(cmd.GetWatcherId())
	c.answer(cmd.GetRequestId(), nil)
}

// endWatcher needs conn.mu.
func (c *conn) endWatcher(id uint64) {
	if w := c.watchers[id]; w != nil {
		w.end()
		delete(c.watchers, id)
	}
}

func (w *watcher) register() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.endWatcher(w.id); len(w.watchers) >= maxWatchers {
		return errTooManyWatchers
	}
	w.life, w.end = context.WithCancel(w.ctx)
	w.watchers[w.id] = w
	return nil
}

func (w *watcher) unregister() {
	w.watchedBytes.Add(-int64(w.size))
	w.server.watchedBytes.Add(-int64(w.size))
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.watchers[w.id] == w {
		w.endWatcher(w.id)
	}
}

func (w *watcher) start(ctx context.Context, cmd *pb.CommandWatchTopicList) {
	changes, stop := w.server.opts.Catalog.FollowTopics(w.wanted.namespace)
	changed := changes()
	if err := w.sendList(ctx, cmd); err != nil {
		stop()
		w.unregister()
		w.answer(cmd.GetRequestId(), err)
		return
	}
	w.requests.Go(func() {
		defer w.unregister()
		defer stop()
		for {
			select {
			case <-changed:
			case <-w.life.Done():
				return
			}
			changed = changes()
			work, err := w.sendChanges()
			if err != nil && w.life.Err() == nil {
				// A client with a watcher does not poll, and nothing else can tell it that this one has ended.
				w.log.Warn("closed a Pulsar connection whose watcher cannot go on", "cause", err)
				w.close(err)
			}
			if !sleep.For(w.life, watcherRest*work) {
				return
			}
		}
	})
}

func (w *watcher) sendList(ctx context.Context, cmd *pb.CommandWatchTopicList) error {
	release, err := w.awaitLargeReply(ctx)
	if err != nil {
		return err
	}
	defer release()
	names, size, err := w.listTopics(ctx, w.wanted)
	if err == nil {
		err = w.keep(names, size)
	}
	if err != nil {
		return err
	}
	success := &pb.CommandWatchTopicListSuccess{RequestId: cmd.RequestId, WatcherId: &w.id, TopicsHash: new(listHash(names))}
	if success.GetTopicsHash() != cmd.GetTopicsHash() {
		success.Topic = names
	}
	w.reply(&pb.BaseCommand{Type: pb.BaseCommand_WATCH_TOPIC_LIST_SUCCESS.Enum(), WatchTopicListSuccess: success})
	return nil
}

func (w *watcher) keep(names []string, size int) error {
	more := int64(size - w.size)
	total, inAll := w.watchedBytes.Add(more), w.server.watchedBytes.Add(more)
	if w.names, w.size = names, size; total > maxWatchedBytes || more > 0 && inAll > maxWatchedInAll {
		return errTooManyWatchers
	}
	return nil
}

// sendChanges returns how long it worked, not counting its wait for the client.
func (w *watcher) sendChanges() (work time.Duration, _ error) {
	release, err := w.awaitLargeReply(w.life)
	if err != nil {
		return 0, err
	}
	defer release()
	start := time.Now()
	topics, err := w.server.opts.Catalog.CachedTopics(w.wanted.namespace)
	if err != nil && !errors.Is(err, catalog.ErrNamespaceNotFound) {
		return 0, err
	}
	before := w.names
	names, size, err := w.wanted.list(topics, w.server.opts.MaxMessageSize)
	if err == nil {
		err = w.keep(names, size)
	}
	if err != nil {
		return 0, err
	}
	// Each kind has a frame of its own, since only one list is sure to fit.
	if kept, deleted := divide(before, names); len(deleted) > 0 {
		w.sendUpdate(&pb.CommandWatchTopicUpdate{DeletedTopics: deleted, TopicsHash: new(listHash(kept))})
	}
	if _, added := divide(names, before); len(added) > 0 {
		w.sendUpdate(&pb.CommandWatchTopicUpdate{NewTopics: added, TopicsHash: new(listHash(names))})
	}
	return time.Since(start), nil
}

// sendUpdate sends nothing once the watcher's close has been answered.
func (w *watcher) sendUpdate(update *pb.CommandWatchTopicUpdate) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if update.WatcherId = &w.id; w.life.Err() == nil {
		w.reply(&pb.BaseCommand{Type: pb.BaseCommand_WATCH_TOPIC_UPDATE.Enum(), WatchTopicUpdate: update})
	}
}

// divide splits names by whether a sorted list has them.
func divide(names, sorted []string) (present, absent []string) {
	for _, n := range names {
		if _, found := slices.BinarySearch(sorted, n); found {
			present = append(present, n)
		} else {
			absent = append(absent, n)
		}
	}
	return present, absent
}
