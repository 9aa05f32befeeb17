package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"geminga/internal/base/meta"
	"geminga/internal/base/meta/metapb"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/cluster/directory"
	"geminga/internal/cluster/isolation"
	"geminga/internal/cluster/setup"
	"geminga/internal/storage/ledger"
	"geminga/internal/storage/roster"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/schema"
	"geminga/internal/topics/trashed"
)

const (
	// maxReadBytes bounds the records that a run holds, each counted with its overhead.
	maxReadBytes   = 1 << 30
	recordOverhead = 96
)

// ErrTooLarge means that a cluster has more metadata than a run may hold.
var ErrTooLarge = errors.New("the metadata is too large to be checked")

// read returns the store at one revision. It reads all before any bookie is asked,
// since the store keeps an old revision only for a while.
func read(ctx context.Context, store meta.Backend, meter *Meter) (*world, error) {
	w, err := readOnce(ctx, store, meter)
	if errors.Is(err, meta.ErrCompacted) {
		w, err = readOnce(ctx, store, meter)
	}
	if err != nil {
		return nil, fmt.Errorf("read the metadata: %w", err)
	}
	return w, nil
}

func readOnce(ctx context.Context, store meta.Backend, meter *Meter) (*world, error) {
	meter.begin("reading records", 0)
	w := &world{ledgers: ledger.NewIndex(), bookies: map[bookiewire.BookieID]string{}, trash: map[string]trashed.Entry{}, restorable: map[string]bool{}}
	var catalogKVs, directoryKVs, isolationKVs, partitionKVs, schemaKVs []meta.KV
	keep := func(into *[]meta.KV) func(meta.KV) error {
		return func(kv meta.KV) error {
			*into = append(*into, kv)
			return nil
		}
	}
	type part struct {
		prefix string
		add    func(meta.KV) error
	}
	parts := []part{
		{meta.ClusterKey, w.addCluster},
		{catalog.InspectPrefix, keep(&catalogKVs)},
		{directory.InspectPrefix, keep(&directoryKVs)},
		{isolation.InspectPrefix, keep(&isolationKVs)},
		{schema.InspectPrefix, keep(&schemaKVs)},
		{ledger.IndexPrefix, w.ledgers.Add},
		{roster.InspectPrefix, w.addBookie},
		{trashed.IndexPrefix, w.addTrash},
		{catalog.ContentsPrefix, w.addContents},
		{setup.InspectPrefix, setup.Inspect},
	}
	// etcd counts the rest of a range for each page, so the largest is read in pieces.
	for _, digit := range "0123456789abcdef" {
		parts = append(parts, part{partition.InspectPrefix + string(digit), keep(&partitionKVs)})
	}
	var at meta.Revision
	held := 0
	for _, part := range parts {
		var err error
		at, err = meta.Scan(ctx, store, part.prefix, at, func(kv meta.KV) error {
			if held += len(kv.Key) + len(kv.Value) + recordOverhead; held > maxReadBytes {
				return fmt.Errorf("%w: it has over %d MiB of records", ErrTooLarge, maxReadBytes>>20)
			}
			meter.done.Add(1)
			if err := part.add(kv); err != nil {
				w.noteUnreadable(kv.Key, err)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	w.catalog = catalog.Inspect(catalogKVs, w.noteUnreadable)
	w.brokers, w.owned = directory.Inspect(directoryKVs, w.noteUnreadable)
	w.rules = isolation.Inspect(isolationKVs, w.noteUnreadable)
	w.addTopicRecords(partitionKVs, schemaKVs)
	return w, nil
}

func (w *world) noteUnreadable(key string, err error) {
	w.unreadable = append(w.unreadable, unreadable(key, err))
}

func (w *world) addCluster(kv meta.KV) error {
	if kv.Key != meta.ClusterKey {
		return nil
	}
	var record metapb.Cluster
	err := meta.Decode(kv, &record)
	w.cluster = fmt.Sprintf("%x", record.GetId())
	copy(w.clusterID[:], record.GetId())
	return err
}

func (w *world) addBookie(kv meta.KV) error {
	member, err := roster.Inspect(kv)
	if member.ID != "" {
		w.bookies[member.ID] = member.Name
	}
	return err
}

// addTrash keeps an entry that it cannot read, so that what it holds is no orphan.
func (w *world) addTrash(kv meta.KV) error {
	entry, err := trashed.Decode(kv)
	w.trash[strings.TrimPrefix(kv.Key, trashed.IndexPrefix)] = entry
	return err
}

func (w *world) addContents(kv meta.KV) error {
	w.restorable[strings.TrimPrefix(kv.Key, catalog.ContentsPrefix)] = true
	return catalog.InspectContents(kv)
}

func (w *world) addTopicRecords(partitions, schemas []meta.KV) {
	isScratch := partition.ScratchIn(partitions)
	scratch := func(kv meta.KV) bool { return isScratch(kv.Key) }
	w.partitions = map[string][]partition.Found{}
	for _, found := range partition.Group(slices.DeleteFunc(partitions, scratch)) {
		w.partitions[found.Topic] = append(w.partitions[found.Topic], found)
	}
	w.schemas = map[catalog.ID][]schema.Outline{}
	for _, kv := range slices.DeleteFunc(schemas, scratch) {
		o := schema.Inspect(kv)
		if w.schemas[o.Topic] = append(w.schemas[o.Topic], o); o.Err != nil {
			w.noteUnreadable(kv.Key, o.Err)
		}
	}
}
