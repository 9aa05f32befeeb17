package statelog

import (
	"cmp"
	"maps"
	"slices"

	"geminga/internal/base/meta"
	"geminga/internal/topics/statelog/statepb"
)

// batchBytes is where a write is cut into another entry.
const batchBytes = 256 << 10

// sectionOverhead is more than a section adds to its chunk.
const sectionOverhead = 32

func sortedKeys[V any](m map[Key]V) []Key {
	return slices.SortedFunc(maps.Keys(m), func(a, b Key) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.ID, b.ID))
	})
}

func appendSections(sections []*statepb.Section, key Key, chunks [][]byte, whole bool) []*statepb.Section {
	for i, chunk := range chunks {
		section := &statepb.Section{Kind: key.Kind, Id: key.ID, Chunk: chunk}
		if whole {
			section.Part, section.Parts = uint32(i), uint32(len(chunks))
		}
		sections = append(sections, section)
	}
	return sections
}

// encodeBatches returns at least one batch, each in the form of a record.
func encodeBatches(sections []*statepb.Section, covers int64) (batches [][]byte) {
	for len(batches) == 0 || len(sections) > 0 {
		n := 0
		for size := 0; size < batchBytes && n < len(sections); n++ {
			size += sectionOverhead + len(sections[n].GetChunk())
		}
		batches = append(batches, meta.Encode(&statepb.Batch{Sections: sections[:n], Covers: covers}))
		sections = sections[n:]
	}
	return batches
}
