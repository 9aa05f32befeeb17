package view

// Groups is a page of a namespace's Kafka groups, by id.
type Groups struct {
	Groups []Group `json:"groups"`
	// Total counts the matches on all pages.
	Total int `json:"total"`
	// Next is the parameter after of the next page, and empty on the last.
	Next string `json:"next,omitempty"`
}

// Group sums up a Kafka group.
type Group struct {
	ID string `json:"id"`
	// State is Kafka's: Empty, Stable, PreparingRebalance, CompletingRebalance or Reconciling.
	State string `json:"state"`
	// Type is classic or consumer.
	Type         string `json:"type"`
	ProtocolType string `json:"protocolType"`
	MemberCount  int    `json:"memberCount"`
	// Topics are those that it has offsets or assignments on, by their full names.
	Topics []string `json:"topics"`
	// Lag is the sum over the partitions whose lag is known, and LagUnknown counts
	// those whose end could not be found.
	Lag        int64   `json:"lag"`
	LagUnknown int     `json:"lagUnknown,omitempty"`
	Stuck      []Stuck `json:"stuck"`
}

// The reasons why a group is stuck.
const (
	NoMembers   = "no_members"
	Rebalancing = "rebalancing"
	Unassigned  = "unassigned_partitions"
	OutOfRange  = "offset_out_of_range"
	NoCommit    = "no_recent_commit"
)

// Stuck is one reason why a group does not catch up.
type Stuck struct {
	Reason string `json:"reason"`
	// Detail is a sentence for people, with the remedy.
	Detail string `json:"detail"`
	// Partitions counts those that it holds for.
	Partitions int `json:"partitions,omitempty"`
}

// GroupDescription is a group with its members and its place in each partition.
type GroupDescription struct {
	Group
	// Coordinator is the name of a broker.
	Coordinator string           `json:"coordinator"`
	Assignor    string           `json:"assignor"`
	Members     []GroupMember    `json:"members"`
	Partitions  []GroupPartition `json:"partitions"`
}

// GroupMember is a consumer. GroupPartition says what it is assigned.
type GroupMember struct {
	ID         string `json:"id"`
	InstanceID string `json:"instanceId,omitempty"`
	ClientID   string `json:"clientId"`
	Host       string `json:"host"`
	Partitions int    `json:"partitions"`
}

// GroupPartition is a group's place in one partition. An offset or a lag is -1 if
// there is none, or it is unknown.
type GroupPartition struct {
	Topic      string `json:"topic"`
	Partition  int32  `json:"partition"`
	Committed  int64  `json:"committed,string"`
	CommitTime int64  `json:"commitTime"`
	Start      int64  `json:"start,string"`
	End        int64  `json:"end,string"`
	Lag        int64  `json:"lag"`
	// Member is the id of the one that it is assigned to.
	Member string `json:"member,omitempty"`
	// Stuck is the reason that holds for this partition, if one does.
	Stuck string `json:"stuck,omitempty"`
}
