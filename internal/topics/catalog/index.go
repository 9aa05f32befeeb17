package catalog

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"

	"geminga/internal/base/meta"
	"geminga/internal/base/name"
	"geminga/internal/topics/access"
)

// Index is the catalog at one revision, in a form that is quick to search and to count.
// Its readers share it, and must not change it.
type Index struct {
	Tenants int
	// Namespaces are sorted by name.
	Namespaces []IndexedNamespace
	// Grants has those of each namespace and topic that has any.
	Grants map[ID]*access.Grants
}

// IndexedNamespace is a namespace with the topics that clients can name, sorted by name.
type IndexedNamespace struct {
	Namespace
	Topics []IndexedTopic
}

// IndexedTopic is the part of a Topic that a listing shows.
type IndexedTopic struct {
	ID   ID
	Name name.Topic
	// Folded is the local name in lower case.
	Folded     string
	Partitions int
	// Created is in Unix milliseconds.
	Created int64
}

// indexer keeps the latest Index. A broker that is never asked for one has none.
type indexer struct {
	mu     sync.Mutex
	latest *Index
	mark   meta.Mark
	// topics is by namespace, hidden or not.
	topics map[ID][]IndexedTopic
}

// Index never waits for the store, and may be stale. It reads only the topics that have
// changed since it was last called, if the cache still knows which those are.
func (c *Catalog) Index() (*Index, error) {
	x := &c.indexer
	x.mu.Lock()
	defer x.mu.Unlock()
	var change indexChange
	next, err := readCached(c, func(v view) (_ *Index, err error) {
		if x.latest != nil && v.records.Mark() == x.mark {
			return x.latest, nil
		}
		if change, err = v.topicsChanged(x.mark, x.latest == nil); err != nil {
			return nil, err
		}
		return v.indexWithoutTopics()
	})
	if err != nil || next == x.latest {
		return next, err
	}
	// Sorting is left until the cache is free to follow the store again.
	x.topics = change.apply(x.topics)
	for i, ns := range next.Namespaces {
		if !change.hidden[ns.ID] {
			next.Namespaces[i].Topics = x.topics[ns.ID]
		}
	}
	slices.SortFunc(next.Namespaces, func(a, b IndexedNamespace) int { return a.Name.Compare(b.Name) })
	x.latest, x.mark = next, change.mark
	return next, nil
}

func (v view) indexWithoutTopics() (*Index, error) {
	tenants, tenantsErr := v.records.List(tenantNames)
	grants, grantsErr := v.records.List(grantPrefix)
	namespaces, err := allNamed[Namespace](v, namespaceNamesPrefix, namespaceKey)
	index := &Index{Tenants: len(tenants), Grants: make(map[ID]*access.Grants, len(grants))}
	for _, ns := range namespaces {
		index.Namespaces = append(index.Namespaces, IndexedNamespace{Namespace: ns})
	}
	for _, r := range grants {
		if id, err := ParseID(strings.TrimPrefix(r.Key, grantPrefix)); err == nil {
			index.Grants[id], _ = r.Value.(*access.Grants)
		}
	}
	return index, cmp.Or(err, tenantsErr, grantsErr)
}

// indexChange takes the topics of an index to a mark.
type indexChange struct {
	mark meta.Mark
	// stale has the topics to drop, and is nil if all are.
	stale map[ID]bool
	// fresh has those to add, by namespace.
	fresh  map[ID][]IndexedTopic
	hidden map[ID]bool
}

// topicsChanged goes by the topics' records alone, since each is written and removed with its name.
func (v view) topicsChanged(since meta.Mark, all bool) (indexChange, error) {
	change := indexChange{mark: v.records.Mark(), fresh: map[ID][]IndexedTopic{}, hidden: map[ID]bool{}}
	hidden, err := v.records.List(hiddenPrefix)
	if err != nil {
		return change, err
	}
	for _, r := range hidden {
		id, _ := ParseID(strings.TrimPrefix(r.Key, hiddenPrefix)) // The zero id is nobody's.
		change.hidden[id] = true
	}
	keys, known := v.records.Changes(since)
	if all || !known {
		records, err := v.records.List(topicPrefix)
		for _, r := range records {
			change.add(r.Value)
		}
		return change, err
	}
	change.stale = map[ID]bool{}
	for key := range keys {
		text, isTopic := strings.CutPrefix(key, topicPrefix)
		if id, err := ParseID(text); isTopic && err == nil && !change.stale[id] {
			r, err := v.records.Get(key)
			if err != nil {
				return change, err
			}
			change.stale[id] = true
			change.add(r.Value)
		}
	}
	return change, nil
}

func (c indexChange) add(record any) {
	if t, ok := record.(Topic); ok && !isInternal(t) {
		c.fresh[t.NamespaceID] = append(c.fresh[t.NamespaceID], IndexedTopic{t.ID, t.Name, strings.ToLower(t.Name.Local), t.Partitions, t.Created.UnixMilli()})
	}
}

// apply changes none of the lists that it is given, since readers have them.
func (c indexChange) apply(before map[ID][]IndexedTopic) map[ID][]IndexedTopic {
	compare := func(a, b IndexedTopic) int { return a.Name.Compare(b.Name) }
	for _, topics := range c.fresh {
		slices.SortFunc(topics, compare)
	}
	switch {
	case c.stale == nil:
		return c.fresh
	case len(c.stale) == 0:
		return before
	}
	after, isStale := maps.Clone(c.fresh), func(t IndexedTopic) bool { return c.stale[t.ID] }
	for ns, old := range before {
		fresh := c.fresh[ns]
		if len(fresh) == 0 && !slices.ContainsFunc(old, isStale) {
			after[ns] = old
			continue
		}
		merged := make([]IndexedTopic, 0, len(old)+len(fresh))
		for _, t := range old {
			for len(fresh) > 0 && compare(fresh[0], t) < 0 {
				merged, fresh = append(merged, fresh[0]), fresh[1:]
			}
			if !isStale(t) {
				merged = append(merged, t)
			}
		}
		if after[ns] = append(merged, fresh...); len(after[ns]) == 0 {
			delete(after, ns)
		}
	}
	return after
}
