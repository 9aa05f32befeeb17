// Package formats keeps a node from writing what another could not read. Formats
// come in numbered levels. Each node publishes the highest that it understands,
// and the cluster has one level, up to which all may write.
//
// Invariants:
//   - The cluster's level only rises, and only to what every broker and bookie on
//     record understands, whether or not it is running.
//   - A node that publishes nothing is of the First level.
//   - A node reads every level up to its own, and does not run under a higher one.
//   - A cluster of one node rises only when it is told to, since its operator had
//     no newer node to ask for a hold.
package formats

import (
	"cmp"

	"golang.org/x/mod/semver"
)

// Level numbers a set of formats, which includes those of all lower levels.
type Level uint32

// The range of levels that this build understands.
const (
	First  Level = 1
	Newest Level = 3
)

// Feature is something that nodes below its level would misread or ignore.
type Feature struct {
	level Level
	// what completes "... needs format level 2".
	what string
}

// What level 2 adds. A level that has been released gets no more.
var (
	Trash          = Feature{2, "the trash"}
	Policies       = Feature{2, "a policy that is global, or other than persistence,"}
	Grants         = Feature{2, "a grant"}
	Isolation      = Feature{2, "isolation of brokers or bookies"}
	Settings       = Feature{2, "a dynamic setting or a resource quota"}
	NonPersistent  = Feature{2, "a non-persistent topic"}
	Growth         = Feature{2, "adding partitions"}
	Termination    = Feature{2, "termination"}
	Compaction     = Feature{2, "compaction"}
	Deduplication  = Feature{2, "deduplication"}
	DelayIndex     = Feature{2, "saving the index of delayed messages"}
	SchemaVersions = Feature{2, "changing or deleting a schema"}
)

// What level 3 adds.
var (
	Kafka   = Feature{3, "writing through Kafka's protocol"}
	Tier    = Feature{3, "tiered storage"}
	Restore = Feature{3, "a backup or a restore"}
)

// Build is what a node publishes of its program. It is zero for one of the First level.
type Build struct {
	Version string `json:"version,omitempty"`
	Formats Level  `json:"formatLevel,omitempty"`
}

// Understands returns the highest level that the node reads.
func (b Build) Understands() Level { return max(b.Formats, First) }

// Compare orders builds from old to new: by level, and then as semantic versions,
// among which the go command's names for untagged commits go by their time. Builds
// with no such version are equal, and older than the others of their level.
func (b Build) Compare(other Build) int {
	if b == other {
		return 0
	}
	return cmp.Or(cmp.Compare(b.Understands(), other.Understands()), semver.Compare(b.Version, other.Version))
}
