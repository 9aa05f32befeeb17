package trash

import (
	"context"
	"errors"

	"geminga/internal/base/meta"
	"geminga/internal/cluster/directory"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/stream/streampb"
	"geminga/internal/topics/trashed"
)

// lastEpoch returns the highest epoch that a trashed topic may have had. Its namespace's
// last covers what has been trimmed or compacted. Its segments cover a namespace that
// has been purged, and an earlier restore by a build that kept no base.
func (t *Trash) lastEpoch(ctx context.Context, e trashed.Entry, kept catalog.Topic) (int32, error) {
	source := kept
	if e.Kind == trashed.Partition {
		id, _ := catalog.ParseID(e.Topic) // No topic has the zero id.
		var err error
		if source, err = catalog.ReadTopic(ctx, t.opts.Store, id); err != nil && !errors.Is(err, catalog.ErrTopicNotFound) {
			return 0, err
		}
	}
	ofBundles, err := directory.LastEpoch(ctx, t.opts.Store, source.NamespaceID)
	if err != nil {
		return 0, err
	}
	kvs, _, err := t.opts.Store.List(ctx, partition.InspectPrefix+kept.ID.String()+"/")
	last := source.Epoch(ofBundles)
	for _, found := range partition.Group(kvs) {
		for _, kv := range found.Under(string(partition.Segments)) {
			if segment := new(streampb.Segment); meta.Decode(kv, segment) == nil { // A load reports one that is unreadable.
				last = max(last, segment.GetEpoch())
			}
		}
	}
	return last, err
}
