package peer

import (
	"geminga/internal/base/name"
	"geminga/internal/cluster/group"
	"geminga/internal/topics/catalog"
)

// Calls about consumer groups.
var (
	// GroupFloors asks a coordinator where its groups are on some topics. The reply has
	// the lowest offset on each partition of each, and promises nothing.
	GroupFloors = Method[FloorsRequest, []map[int32]int64]{"group-floors"}
	// GroupPromise asks it for an answer that a removal may rest on.
	GroupPromise = Method[PromiseRequest, Promise]{"group-promise"}
	// EndOffsets asks the owner of some partitions for their next offsets. It leaves out
	// those that it cannot tell.
	EndOffsets = Method[EndsRequest, map[int32]int64]{"end-offsets"}
	// StartOffsets is EndOffsets for the first that may be read.
	StartOffsets = Method[StartsRequest, map[int32]int64]{"start-offsets"}
	// GroupIDs lists the groups of a shard.
	GroupIDs = Method[GroupIDsRequest, []string]{"group-ids"}
	// GroupReport asks a coordinator for a group, which is nil if there is none.
	GroupReport = Method[GroupReportRequest, *group.Report]{"group-report"}
)

// GroupShard names a partition of a namespace's group log.
type GroupShard struct {
	Namespace   name.Namespace `json:"namespace"`
	NamespaceID catalog.ID     `json:"namespaceId"`
	Index       int            `json:"index"`
}

// FloorsRequest names some of a namespace's topics.
type FloorsRequest struct {
	Shard  GroupShard   `json:"shard"`
	Topics []catalog.ID `json:"topics"`
}

// PromiseRequest names a partition by Kafka's number, which is 0 for a plain topic.
type PromiseRequest struct {
	Shard     GroupShard `json:"shard"`
	Topic     catalog.ID `json:"topic"`
	Partition int32      `json:"partition"`
}

// Promise stands while the topic's hold stays as it was before the call. Its zero
// value lets nothing go.
type Promise struct {
	// Floor is the lowest offset that a group needs.
	Floor int64 `json:"floor"`
	// Unused says that no group has an offset on any partition of the topic.
	Unused bool `json:"unused"`
}

// EndsRequest names partitions by Kafka's numbers.
type EndsRequest struct {
	Topic      catalog.ID `json:"topic"`
	Partitions []int32    `json:"partitions"`
}

// StartsRequest says whether partitions may be loaded for the answer.
type StartsRequest struct {
	EndsRequest
	Load bool `json:"load"`
}

// GroupIDsRequest may name a topic that the groups must use.
type GroupIDsRequest struct {
	Shard GroupShard  `json:"shard"`
	Topic *catalog.ID `json:"topic"`
}

// GroupReportRequest names a group.
type GroupReportRequest struct {
	Namespace name.Namespace `json:"namespace"`
	Group     string         `json:"group"`
}
