package schema

import (
	"fmt"
	"slices"
	"strings"

	"geminga/internal/base/meta"
	"geminga/internal/topics/catalog"
)

// CheckArriving says whether some records from a backup are a history that a topic could have had.
func CheckArriving(topic catalog.ID, kvs []meta.KV) error {
	if len(kvs) > MaxVersions+1 {
		return fmt.Errorf("%w: there are over %d versions", meta.ErrBadRecord, MaxVersions)
	}
	next, highest, total := Version(1), Version(0), 0 // With no head, there is at most version 0.
	kvs = slices.SortedFunc(slices.Values(kvs), func(a, b meta.KV) int { return strings.Compare(a.Key, b.Key) })
	for i, kv := range kvs {
		// The bounds are on the text, and the records have a little more.
		if total += len(kv.Value); len(kv.Value) > 2*MaxBytes || total > 2*MaxTopicBytes {
			return fmt.Errorf("%w: %.100q makes the schemas too large", meta.ErrBadRecord, kv.Key)
		}
		switch o := Inspect(kv); {
		case o.Err != nil:
			return o.Err
		case i > 0 && kv.Key == kvs[i-1].Key, o.Topic != topic, !o.Head && kv.Key != versionKey(topic, o.Version), o.Version < 0:
			return fmt.Errorf("%w: %.100q is repeated, or is no key of this topic's schema", meta.ErrBadRecord, kv.Key)
		case o.Head:
			next = o.Version
		default:
			highest = o.Version
		}
	}
	if highest > 0 && highest >= next {
		return fmt.Errorf("%w: schema version %d would be given out again", meta.ErrBadRecord, highest)
	}
	return nil
}
