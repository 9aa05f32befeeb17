package catalog

import (
	"strings"

	"geminga/internal/base/meta"
)

// TopicChanges says whose records, policies or groups' holds have changed.
type TopicChanges struct {
	// All says that any topic's may have. Then the rest is empty.
	All bool
	// Topics may be gone by now.
	Topics map[ID]bool
	// Namespaces are those whose own policies have changed.
	Namespaces map[ID]bool
}

// TopicChangesSince moves a mark to the present, and returns what lay between.
// Its cost depends on the changes, and not on the topics that there are.
func (c *Catalog) TopicChangesSince(mark *meta.Mark) TopicChanges {
	changes, err := readCached(c, func(v view) (TopicChanges, error) {
		keys, known := v.records.Changes(*mark)
		if *mark = v.records.Mark(); !known {
			return TopicChanges{All: true}, nil
		}
		changes := TopicChanges{Topics: map[ID]bool{}, Namespaces: map[ID]bool{}}
		for key := range keys {
			id, concerns := topicOrNamespaceOf(key)
			if !concerns {
				continue
			}
			// A namespace that is gone has no topics, and the removal of each is a change.
			if ns, _ := v.records.Get(namespaceKey(id)); ns.Exists() {
				changes.Namespaces[id] = true
			} else {
				changes.Topics[id] = true
			}
		}
		return changes, nil
	})
	changes.All = changes.All || err != nil
	return changes
}

// topicOrNamespaceOf covers every key that CachedPolicies and CachedGroupHold read for a topic.
func topicOrNamespaceOf(key string) (ID, bool) {
	for _, prefix := range []string{topicPrefix, policyPrefix, groupHoldPrefix} {
		if rest, under := strings.CutPrefix(key, prefix); under {
			text, _, _ := strings.Cut(rest, "/")
			id, err := ParseID(text)
			return id, err == nil
		}
	}
	return ID{}, false
}
