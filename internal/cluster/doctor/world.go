package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"geminga/internal/base/meta"
	"geminga/internal/base/name"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/cluster/directory"
	"geminga/internal/cluster/isolation"
	"geminga/internal/storage/ledger"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/schema"
	"geminga/internal/topics/topic"
	"geminga/internal/topics/trashed"
)

// world is the metadata at one revision. Nothing changes it once it is read.
type world struct {
	cluster    string
	clusterID  meta.ClusterID
	catalog    catalog.Listing
	partitions map[string][]partition.Found // By topic id.
	schemas    map[catalog.ID][]schema.Outline
	ledgers    *ledger.Index
	bookies    map[bookiewire.BookieID]string // Their names.
	brokers    []directory.Broker
	owned      []directory.Ownership
	rules      *isolation.Rules // Nil if one is unreadable.
	// trash is by catalog id, for entries that have one.
	trash map[string]trashed.Entry
	// restorable has the ids whose catalog records the trash keeps.
	restorable map[string]bool
	unreadable []Finding
}

// standing is what accounts for the records under a topic's id.
type standing uint8

const (
	unaccounted standing = iota
	live
	inTrash
	deleting
	// restoring is for a topic that a restore of a backup is still filling.
	restoring
)

func (w *world) standingOf(topicID string) standing {
	id, err := catalog.ParseID(topicID)
	if err != nil {
		return unaccounted
	}
	if o, ok := w.catalog.Objects[id]; ok && w.catalog.Restoring[o.Parent] {
		return restoring
	} else if ok {
		return live
	}
	if _, ok := w.trash[topicID]; ok {
		return inTrash
	}
	if w.catalog.Deleting[id] {
		return deleting
	}
	return unaccounted
}

// topic returns a topic that is in the catalog, and readable.
func (w *world) topic(topicID string) (catalog.Topic, bool) {
	id, _ := catalog.ParseID(topicID) // The zero id is nobody's.
	t, ok := w.catalog.Objects[id].Value.(catalog.Topic)
	return t, ok
}

// nameOf names a partition, or with the index -1 a topic, as well as it can.
func (w *world) nameOf(topicID string, index int) string {
	if t, ok := w.topic(topicID); ok {
		return t.Name.Partition(index).String()
	}
	if t, err := name.ParseStoredTopic(w.trash[topicID].Name); err == nil {
		return t.Partition(index).String() + " (in the trash)"
	}
	if index < 0 {
		return "topic " + topicID
	}
	return fmt.Sprintf("topic %s, partition %d", topicID, index)
}

func (w *world) nameOfBookie(id bookiewire.BookieID) string {
	return "bookie " + cmp.Or(w.bookies[id], string(id))
}

// subject is a partition whose ledgers and cursors are to be examined.
type subject struct {
	partition.Found
	name string
	// serving means that it is in the catalog.
	serving bool
}

// subjects returns the partitions of the chosen topics, in the catalog or in the trash.
func (w *world) subjects(chosen func(topicID string) bool) (all []subject) {
	for _, id := range slices.Sorted(maps.Keys(w.partitions)) {
		t, _ := w.topic(id)
		if s := w.standingOf(id); chosen(id) && (s == live || s == inTrash) && t.Name.Domain != name.NonPersistent {
			for _, found := range w.partitions[id] {
				all = append(all, subject{found, w.nameOf(id, found.Index), s == live})
			}
		}
	}
	return all
}

func (w *world) totals() Totals {
	t := Totals{Ledgers: len(w.ledgers.Records)}
	for _, b := range w.brokers {
		if b.Present() {
			t.Brokers++
		}
	}
	for _, o := range w.catalog.Objects {
		switch v := o.Value.(type) {
		case catalog.Tenant:
			t.Tenants++
		case catalog.Namespace:
			t.Namespaces++
		case catalog.Topic:
			t.Topics, t.Partitions = t.Topics+1, t.Partitions+max(v.Partitions, 1)
			for _, found := range w.partitions[v.ID.String()] {
				t.Subscriptions += topic.CountSubscriptions(found.Records)
			}
		}
	}
	return t
}

// checkRecords makes every check that needs neither a bookie nor a broker.
func (w *world) checkRecords(report func(Finding)) {
	for _, f := range w.unreadable {
		report(f)
	}
	for _, check := range []func(func(Finding)){
		w.checkNames, w.checkSettings, w.checkTrash, w.checkRestores, w.checkTopics, w.checkOrphanLedgers, w.checkSchemas, w.checkBundles,
	} {
		check(report)
	}
}
