package membership

import (
	"bytes"
	"cmp"
	"iter"
	"slices"
)

// partitionOverhead is about what an owned partition costs.
const partitionOverhead = 96

// TopicID is a topic's id in the catalog.
type TopicID = [16]byte

// Topic is a topic that a member subscribes to.
type Topic struct {
	ID         TopicID
	Name       string
	Partitions int32
}

// Partition is one of a topic's.
type Partition struct {
	Topic TopicID
	Index int32
}

func compareIDs(a, b TopicID) int { return bytes.Compare(a[:], b[:]) }

func comparePartitions(a, b Partition) int {
	return cmp.Or(compareIDs(a.Topic, b.Topic), cmp.Compare(a.Index, b.Index))
}

// ByTopic yields each run of partitions that share a topic.
func ByTopic(partitions []Partition) iter.Seq2[TopicID, []int32] {
	return func(yield func(TopicID, []int32) bool) {
		var indexes []int32
		for i, p := range partitions {
			indexes = append(indexes, p.Index)
			if i+1 < len(partitions) && partitions[i+1].Topic == p.Topic {
				continue
			}
			if !yield(p.Topic, indexes) {
				return
			}
			indexes = nil
		}
	}
}

// partitionSet is in order, has no repeats, and is never changed in place.
type partitionSet []Partition

// newPartitionSet keeps nil and empty apart.
func newPartitionSet(partitions []Partition) partitionSet {
	partitions = slices.Clone(partitions)
	slices.SortFunc(partitions, comparePartitions)
	return slices.Compact(partitions)
}

func (s partitionSet) minus(other partitionSet) (rest partitionSet) {
	for _, p := range s {
		for len(other) > 0 && comparePartitions(other[0], p) < 0 {
			other = other[1:]
		}
		if len(other) == 0 || other[0] != p {
			rest = append(rest, p)
		}
	}
	return rest
}
