// Package convert turns an entry of one protocol into what a client of the other reads.
//
// Invariants:
//   - The n-th message of an entry is the record at the entry's index plus n, whatever
//     compaction has removed. So ids, offsets and acknowledgements mean the same on both sides.
//   - Keys and values keep their bytes, and null stays apart from empty.
//   - What cannot cross is an error, never a shorter batch.
package convert

import "geminga/internal/base/lanes"

// The names under which one side carries what it has no field for.
const (
	// HeadersProperty lists all of a record's headers, if properties cannot say them exactly.
	HeadersProperty = "kafka.headers"
	// OrderingKeyHeader holds a message's ordering key, if that differs from its key.
	OrderingKeyHeader = "pulsar.ordering_key"
)

// converting bounds the memory of conversions, since a small entry may open into a large one.
var converting lanes.Lanes
