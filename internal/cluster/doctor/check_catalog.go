package doctor

import (
	"fmt"
	"slices"

	"geminga/internal/base/meta"
	"geminga/internal/base/name"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/schema"
	"geminga/internal/topics/topic"
	"geminga/internal/topics/trashed"
)

const harmlessLeftover = "It does no harm by itself. If its owner should exist, restore the metadata from a snapshot."

// checkNames sees that each name leads to a record, and each record has its name and its parent.
func (w *world) checkNames(report func(Finding)) {
	claims := map[string]int{}
	for _, o := range w.catalog.Objects {
		claims[o.NameKey]++
	}
	for key, id := range w.catalog.Links {
		if o, ok := w.catalog.Objects[id]; !ok && id != (catalog.ID{}) {
			report(finding(Damage, Names, key, restoreMetadata, "The name points to the record %s, which is gone", id))
		} else if o.Value != nil && o.NameKey != key {
			report(finding(Damage, Names, key, restoreMetadata, "The name points to the %s %s", o.Kind, o.Name))
		}
	}
	for _, o := range w.catalog.Objects {
		if o.Value == nil {
			continue
		}
		parent, hasParent := w.catalog.Objects[o.Parent]
		switch linked, named := w.catalog.Links[o.NameKey]; {
		case !hasParent && o.Parent != (catalog.ID{}):
			report(finding(Damage, Names, o.Name, restoreMetadata, "The %s is out of reach, since the record of its parent, %s, is gone", o.Kind, o.Parent))
		case !named && claims[o.NameKey] == 1:
			txn := meta.Txn{If: []meta.Cond{o.Guard, meta.Absent(o.NameKey)}, Then: []meta.Op{o.Relink()}}
			if hasParent {
				txn.If = append(txn.If, parent.Guard)
			}
			report(finding(Damage, Names, o.Name, "Run `geminga doctor --repair`, before anything is created under that name.",
				"The %s has lost its name, so clients cannot find it", o.Kind).about(o.ID).repairedBy("give the "+o.Kind+" its name again", write(txn)))
		case !named || linked != o.ID && linked != (catalog.ID{}):
			report(finding(Damage, Names, o.Name, restoreMetadata, "The %s with the id %s is out of reach, since another has its name", o.Kind, o.ID).about(o.ID))
		}
	}
}

func (w *world) checkSettings(report func(Finding)) {
	for _, s := range w.catalog.Settings {
		if w.standingOf(s.Holder.String()) == unaccounted {
			report(finding(Warning, Orphans, s.Key, harmlessLeftover, "These policies or grants belong to no namespace or topic"))
		}
	}
}

func (w *world) checkTrash(report func(Finding)) {
	for id, e := range w.trash {
		whole := e.Kind == trashed.Tenant || e.Kind == trashed.Namespace || e.Kind == trashed.Topic
		if whole && e.State == trashed.Held && !w.restorable[id] {
			report(finding(Damage, Records, e.Name+" (in the trash)", "Purge it, or restore the metadata from a snapshot.",
				"The %s cannot be restored, since its records are gone", e.Kind).about(id))
		}
	}
}

func (w *world) checkRestores(report func(Finding)) {
	for id := range w.catalog.Restoring {
		report(finding(Warning, Restore, w.catalog.Objects[id].Name,
			"If none is running, run `geminga backup restore` again, or give it up with `geminga backup restore --cancel`.",
			"The namespace's restore from a backup is unfinished, so clients cannot use it and its topics were not checked").about(id))
	}
}

// checkTopics sees that the records of partitions belong to a topic, and agree with it.
func (w *world) checkTopics(report func(Finding)) {
	for id, partitions := range w.partitions {
		if w.standingOf(id) == unaccounted {
			report(orphanPartitions(id, partitions))
		}
		t, ok := w.topic(id)
		if !ok || t.Name.Domain != name.Persistent || w.standingOf(id) == restoring {
			continue
		}
		for _, p := range partitions {
			if p.Index >= t.Partitions || p.Index < 0 && t.Partitioned() {
				report(finding(Damage, Partitions, w.nameOf(id, p.Index), "If the count was lowered, raise it with `pulsar-admin topics update-partitioned-topic`.",
					"The partition has records, but is out of reach, since its topic has %d partitions", t.Partitions))
			}
		}
		checkSpread(t, partitions, report)
	}
}

func orphanPartitions(topicID string, partitions []partition.Found) Finding {
	ledgers, subscriptions := 0, 0
	for _, p := range partitions {
		ledgers, subscriptions = ledgers+len(p.Listed()), subscriptions+topic.CountSubscriptions(p.Records)
	}
	key := partition.InspectPrefix + topicID + "/"
	if ledgers+subscriptions == 0 {
		return finding(Warning, Orphans, key, harmlessLeftover, "Empty partitions belong to no topic")
	}
	return finding(Damage, Orphans, key, restoreMetadata,
		"%d partitions with %d ledgers and %d subscriptions belong to no topic, and no deletion of one is on record", len(partitions), ledgers, subscriptions)
}

// checkSpread finds the subscriptions that only some of a topic's partitions have.
// Clients may do that on purpose.
func checkSpread(t catalog.Topic, partitions []partition.Found, report func(Finding)) {
	if t.Partitions < 2 {
		return
	}
	// An added partition has partition 0's subscriptions coming, until its first load.
	has, settled := map[string][]int{}, map[int]bool{}
	for _, p := range partitions {
		names, err := topic.SubscriptionNames(p.Records)
		if err != nil {
			return // The partition's own check reports it.
		}
		for subscription := range names {
			has[subscription] = append(has[subscription], p.Index)
		}
		settled[p.Index] = topic.HasInherited(p.Records)
	}
	for subscription, indexes := range has {
		if len(indexes) >= t.Partitions {
			continue
		}
		slices.Sort(indexes)
		var lacking []int
		for index := range t.Partitions {
			if _, found := slices.BinarySearch(indexes, index); !found && (indexes[0] != 0 || !t.Added(index) || settled[index]) {
				lacking = append(lacking, index)
			}
		}
		if len(lacking) > 0 {
			report(finding(Warning, Subscriptions, t.Name.String(),
				"If it was deleted, see `geminga trash list`. Otherwise `pulsar-admin topics create-subscription` adds it where it is missing.",
				"The subscription is missing from %d of %d partitions (%s), which keep no message for it", len(lacking), t.Partitions, firstFew(lacking)).
				inSubscription(subscription))
		}
	}
}

func firstFew(numbers []int) string {
	const few = 8
	text := fmt.Sprint(numbers[0])
	for _, n := range numbers[1:min(len(numbers), few)] {
		text += fmt.Sprint(", ", n)
	}
	if len(numbers) > few {
		text += ", ..."
	}
	return text
}

func (w *world) checkSchemas(report func(Finding)) {
	for id, records := range w.schemas {
		switch s := w.standingOf(id.String()); {
		case s == deleting || s == restoring || slices.ContainsFunc(records, func(o schema.Outline) bool { return o.Err != nil }):
		case s == unaccounted:
			report(finding(Warning, Orphans, catalog.SchemaPrefix(id), harmlessLeftover, "These schemas belong to no topic"))
		default:
			checkVersions(w.nameOf(id.String(), -1), records, report)
		}
	}
}

// checkVersions relies on versions being added in order, and deleted all at once.
func checkVersions(subject string, versions []schema.Outline, report func(Finding)) {
	next := schema.Version(1) // With no head, there is at most version 0.
	if last := versions[len(versions)-1]; last.Head {
		next, versions = last.Version, versions[:len(versions)-1]
	}
	for i, v := range versions {
		following := next
		if i+1 < len(versions) {
			following = versions[i+1].Version
		}
		if following > v.Version+1 {
			report(finding(Damage, Schemas, subject, restoreMetadata,
				"Schema version %d is gone, so consumers cannot decode the messages that name it", v.Version+1).about(v.Version))
		} else if following <= v.Version {
			report(finding(Warning, Schemas, subject, "Uploading a new version mends it.", "The record that numbers schemas is behind version %d", v.Version))
		}
		if v.Flaw != nil {
			report(finding(Damage, Schemas, subject, "Restore the metadata from a snapshot, or delete the schema and upload it again.",
				"Schema version %d does not parse: %v", v.Version, v.Flaw).about(v.Version))
		}
	}
}
