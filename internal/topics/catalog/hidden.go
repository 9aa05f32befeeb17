package catalog

import (
	"fmt"

	"geminga/internal/base/meta"
	"geminga/internal/base/name"
)

// A namespace is hidden while a backup is restored into it. Its topics have their
// records, so their ledgers are accounted for, but it lists none and resolves none. One
// write then shows them all, together with the group log that holds offsets on them.

// hiddenError is a meta.ErrUnavailable, which both protocols tell clients to wait out.
type hiddenError struct{ namespace name.Namespace }

func (e hiddenError) Error() string {
	return fmt.Sprintf("namespace %q is being restored from a backup; try again once that has finished", e.namespace)
}

func (hiddenError) Unwrap() error { return meta.ErrUnavailable }

func (v view) hides(namespace ID) bool {
	r, err := v.records.Get(hiddenKey(namespace))
	return err != nil || r.Exists()
}

func (v view) checkShown(ns Namespace) error {
	if v.hides(ns.ID) {
		return hiddenError{ns.Name}
	}
	return nil
}

// Restoring reports whether a restore is still filling a namespace. It never waits for
// the store, and until the cache has loaded it says yes.
func (c *Catalog) Restoring(namespace ID) bool {
	hidden, err := readCached(c, func(v view) (bool, error) { return v.hides(namespace), nil })
	return hidden || err != nil
}

// HiddenTopic returns a topic that a restore is filling, by its id in the backup.
func (c *Catalog) HiddenTopic(imp Import, id ID) (Topic, error) {
	return readCached(c, func(v view) (Topic, error) {
		for _, id := range []ID{imp.groupLogID(id), id} {
			if t, found, err := get[Topic](v, topicKey(id)); err != nil {
				return Topic{}, err
			} else if found && v.hides(t.NamespaceID) && !v.keptGroupLog(t) {
				return t, nil
			}
		}
		return Topic{}, noTopicWith(id)
	})
}
