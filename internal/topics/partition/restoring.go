package partition

import (
	"fmt"
	"maps"
	"slices"

	"geminga/internal/base/meta"
)

// Listing returns the name of the record that lists a ledger.
func (s Shelf) Listing(id int64) string { return fmt.Sprintf("%s%016x", s, id) }

// RecordsOf returns the records that a partition would have, given their names and values.
func RecordsOf(topicID string, index int, values map[string][]byte) Records {
	r := Records{prefix: Prefix(topicID, index)}
	for _, record := range slices.Sorted(maps.Keys(values)) {
		r.kvs = append(r.kvs, meta.KV{Key: r.prefix + record, Value: values[record], Revision: 1})
	}
	return r
}
