package meta

import (
	"iter"
	"strings"

	"github.com/RaduBerinde/btreemap"
)

// Record is a decoded KV.
type Record[T any] struct {
	Key      string
	Value    T
	Revision Revision // Zero if the key does not exist.
}

// Exists reports whether the key was there.
func (r Record[T]) Exists() bool { return r.Revision != 0 }

type cached[T any] struct {
	value    T
	revision Revision // Zero if the key does not exist.
	err      error    // From decoding.
}

type change[T any] struct {
	key string
	cached[T]
}

// View is a cache's content at one revision.
type View[T any] struct {
	keys    *btreemap.BTreeMap[string, struct{}] // Those of records.
	records map[string]cached[T]
	mark    Mark
	// recent holds the keys of the last changes, each at its number modulo the size.
	recent [1024]string
}

func newView[T any](size int) *View[T] {
	const degree = 32
	return &View[T]{keys: btreemap.New[string, struct{}](degree, strings.Compare), records: make(map[string]cached[T], size)}
}

// Mark is a point in the life of a cache.
type Mark struct{ load, changes uint64 }

// Mark returns the point that the view has reached.
func (v *View[T]) Mark() Mark { return v.mark }

// ChangedSince reports whether a key with the prefix may have changed since a
// mark. Its cost depends on the changes, and not on the keys that there are.
func (v *View[T]) ChangedSince(since Mark, prefix string) bool {
	keys, known := v.Changes(since)
	for key := range keys {
		if strings.HasPrefix(key, prefix) {
			return true
		}
	}
	return !known
}

// Changes returns the keys that have changed since a mark, perhaps more than once each.
// If it no longer knows them all, it returns none, and any key may have.
func (v *View[T]) Changes(since Mark) (keys iter.Seq[string], known bool) {
	kept := uint64(len(v.recent))
	known = since.load == v.mark.load && v.mark.changes-since.changes <= kept
	return func(yield func(string) bool) {
		for i := since.changes; known && i < v.mark.changes; i++ {
			if !yield(v.recent[i%kept]) {
				return
			}
		}
	}, known
}

// Get returns one record. An absent key is not an error; an unreadable one is.
func (v *View[T]) Get(key string) (Record[T], error) {
	r := v.records[key]
	return Record[T]{Key: key, Value: r.value, Revision: r.revision}, r.err
}

// List returns the records whose keys have the prefix, sorted. It fails if one
// is unreadable, rather than leave it out.
func (v *View[T]) List(prefix string) ([]Record[T], error) {
	var records []Record[T]
	for key := range v.keys.Ascend(btreemap.GE(prefix), btreemap.Max[string]()) {
		if !strings.HasPrefix(key, prefix) {
			break
		}
		r, err := v.Get(key)
		if err != nil {
			return nil, err
		}
		records = append(records, r)
	}
	return records, nil
}

// Before returns the last record that has the prefix and sorts before a key. It
// does not exist if there is none.
func (v *View[T]) Before(prefix, key string) (Record[T], error) {
	last, found := "", false
	v.keys.DescendFunc(btreemap.LT(key), btreemap.Min[string](), func(key string, _ struct{}) bool {
		last, found = key, strings.HasPrefix(key, prefix)
		return false
	})
	if !found {
		return Record[T]{}, nil
	}
	return v.Get(last)
}

func (v *View[T]) apply(changes []change[T]) {
	for _, c := range changes {
		v.recent[v.mark.changes%uint64(len(v.recent))] = c.key
		v.mark.changes++
		if c.revision != 0 {
			v.keys.ReplaceOrInsert(c.key, struct{}{})
			v.records[c.key] = c.cached
		} else {
			v.keys.Delete(c.key)
			delete(v.records, c.key)
		}
	}
}
