package catalog

import (
	"context"
	"fmt"

	"geminga/internal/base/meta"
)

// CachedTopic returns the topic with an id. It never waits for the store, so call
// Barrier first if a miss is to mean anything.
func (c *Catalog) CachedTopic(id ID) (Topic, error) {
	return readCached(c, func(v view) (Topic, error) {
		t, found, err := get[Topic](v, topicKey(id))
		if err == nil && !found {
			err = noTopicWith(id)
		}
		return t, err
	})
}

// ReadTopic returns the topic with an id, for those who keep no catalog.
func ReadTopic(ctx context.Context, store meta.Store, id ID) (Topic, error) {
	kv, err := store.Get(ctx, topicKey(id))
	if err != nil {
		return Topic{}, err
	}
	if !kv.Exists() {
		return Topic{}, noTopicWith(id)
	}
	record, err := decode(kv)
	t, _ := record.(Topic)
	return t, err
}

func noTopicWith(id ID) error { return fmt.Errorf("%w: none has the id %s", ErrTopicNotFound, id) }
