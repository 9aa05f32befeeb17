// Package membership decides who is in a Kafka group, and what each member is
// assigned, under the classic protocol and the consumer protocol (KIP-848).
//
// It does no I/O and reads no clock. After each event its owner calls Take,
// appends the records to a log, and runs the replies once those and all earlier
// records are durable.
//
// Invariants:
//   - Every request is answered exactly once, though a join or sync may wait.
//   - No client hears of an epoch or an assignment before it is durable, so
//     neither is given out twice.
//   - A group can be restored from any prefix of its records. A settled group
//     that is restored from all of them goes on with no rebalance.
//   - Under the consumer protocol a partition has at most one owner, who keeps it
//     until it says that it has let go, or is no longer a member.
package membership

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// The bounds of a group. A request that would pass one is refused.
const (
	// MaxMembers also bounds the ids that were handed out and have yet to be used.
	MaxMembers = 5000
	// MaxRecordBytes is the most that a record's value can come to.
	MaxRecordBytes = 1<<20 + 64<<10

	// maxMemberBytes bounds a member's metadata or subscription, and also its assignment.
	maxMemberBytes = 512 << 10
	// maxGroupBytes bounds the same for all members together.
	maxGroupBytes = 16 << 20
	// maxNameBytes bounds instance ids, racks and the names of protocols.
	maxNameBytes = 255
	// memberOverhead is about what a member costs besides its metadata.
	memberOverhead = 1 << 10
)

// The types of group, as ListGroups names them.
const (
	TypeClassic  = "classic"
	TypeConsumer = "consumer"
)

// The states of a group, as Kafka names them.
const (
	StateEmpty       = "Empty"
	StatePreparing   = "PreparingRebalance"
	StateCompleting  = "CompletingRebalance"
	StateReconciling = "Reconciling"
	StateStable      = "Stable"
)

// ConsumerProtocolType is the protocol type of groups that read topics.
const ConsumerProtocolType = "consumer"

// Client is where a member's requests come from.
type Client struct{ ID, Host string }

// bounded cuts the id, which is only ever shown.
func (c Client) bounded() Client { return Client{ID: clip(c.ID), Host: clip(c.Host)} }

func clip(s string) string {
	return strings.Clone(strings.ToValidUTF8(s[:min(len(s), maxNameBytes)], ""))
}

type member struct {
	id string
	// instance is empty unless the member is static.
	instance         string
	client           Client
	rebalanceTimeout time.Duration
	// epoch is the generation of its assignment, or its member epoch.
	epoch   int32
	expires time.Time
	// stored says that the log has a record of it.
	stored bool

	classicMember
	consumerMember
}

// Group is one group's membership. It belongs to one goroutine at a time.
type Group struct {
	random func() uint64

	// consumer says which protocol the members follow. It changes only while there are none.
	consumer     bool
	protocolType string
	// epoch is the generation, or the group epoch. It never falls.
	epoch      int32
	emptySince time.Time
	members    map[string]*member
	instances  map[string]*member
	// metadataBytes counts the members' protocols, or their subscriptions.
	metadataBytes int
	// deadline is no later than the first timeout.
	deadline time.Time

	classicGroup
	consumerGroup

	// stored says that the log has a header.
	stored   bool
	replayed replayed
	records  []Record
	replies  []func()
}

// New returns an empty group, which has stored nothing. Member ids come from random.
func New(random func() uint64) *Group {
	return &Group{random: random, members: map[string]*member{}, instances: map[string]*member{}}
}

// Take hands over what the events since its last call want stored, and the
// replies that must wait for that and for all earlier records.
func (g *Group) Take() (records []Record, replies []func()) {
	records, replies, g.records, g.replies = g.records, g.replies, nil, nil
	return records, replies
}

func answer[R any](g *Group, reply func(R), with R) {
	g.replies = append(g.replies, func() { reply(with) })
}

// Deadline is when Tick is next due, or zero if it is not.
func (g *Group) Deadline() time.Time { return g.deadline }

func (g *Group) wakeBy(t time.Time) {
	if g.deadline.IsZero() || t.Before(g.deadline) {
		g.deadline = t
	}
}

// due reports whether a timeout has passed. If it has yet to, the deadline covers it.
func (g *Group) due(now, timeout time.Time) bool {
	if timeout.After(now) {
		g.wakeBy(timeout)
		return false
	}
	return !timeout.IsZero()
}

// Tick acts on the timeouts that have passed.
func (g *Group) Tick(now time.Time) {
	if g.deadline.IsZero() || now.Before(g.deadline) {
		return
	}
	g.deadline = time.Time{}
	maps.DeleteFunc(g.pending, func(_ string, expires time.Time) bool { return g.due(now, expires) })
	if g.consumer {
		g.tickConsumers(now)
	} else {
		g.tickClassic(now)
	}
}

func (g *Group) renew(now time.Time, m *member) {
	session := m.sessionTimeout
	if g.consumer {
		session = consumerSessionTimeout
	}
	m.expires = now.Add(session)
	g.wakeBy(m.expires)
}

// Empty reports whether the group has no members, and expects none.
func (g *Group) Empty() bool { return len(g.members) == 0 && len(g.pending) == 0 }

// EmptySince is when the last member went. It is zero if there are members, or never were.
func (g *Group) EmptySince() time.Time { return g.emptySince }

// Exists reports whether anything would be lost by forgetting the group.
func (g *Group) Exists() bool { return g.stored || !g.Empty() || len(g.replayed.members) > 0 }

// Bytes is about how much memory the members take.
func (g *Group) Bytes() int {
	return g.metadataBytes + g.assignmentBytes + (len(g.members)+len(g.pending))*memberOverhead + len(g.owners)*partitionOverhead
}

// Delete removes the records of a group that has no members.
func (g *Group) Delete() Code {
	if len(g.members) > 0 {
		return NonEmptyGroup
	}
	if g.stored {
		g.records = append(g.records, Record{})
	}
	fresh := New(g.random)
	fresh.records, fresh.replies = g.records, g.replies
	*g = *fresh
	return OK
}

// CheckCommit says whether a client may commit offsets with a request of the given
// version. A negative generation is a client that manages its own assignment.
func (g *Group) CheckCommit(now time.Time, memberID string, instanceID *string, generation int32, version int16) Code {
	// Only from this version on can a client be told that its epoch is stale.
	const consumerCommitVersion = 9
	if generation < 0 && len(g.members) == 0 {
		return OK
	}
	if g.consumer {
		switch m := g.members[memberID]; {
		case m == nil:
			return UnknownMemberID
		case version < consumerCommitVersion:
			return UnsupportedVersion
		default:
			return m.checkEpoch(generation)
		}
	}
	who := Identity{Member: memberID}
	if instanceID != nil {
		who.Instance = *instanceID
	}
	m, code := g.findInGeneration(who, generation)
	if code != OK {
		return code
	}
	if g.phase == completing {
		return RebalanceInProgress
	}
	g.renew(now, m)
	return OK
}

// CheckFetch says whether a client may read the offsets. Only members under the consumer protocol name themselves.
func (g *Group) CheckFetch(memberID *string, epoch int32) Code {
	if !g.consumer || epoch < 0 && (memberID == nil || *memberID == "") {
		return OK
	}
	if memberID == nil || g.members[*memberID] == nil {
		return UnknownMemberID
	}
	return g.members[*memberID].checkEpoch(epoch)
}

// Identity is who a request says that it is from. Instance is empty unless the member is static.
type Identity struct{ Member, Instance string }

func (g *Group) find(who Identity) (*member, Code) {
	m := g.members[who.Member]
	if who.Instance != "" {
		m = g.instances[who.Instance]
	}
	switch {
	case m == nil:
		return nil, UnknownMemberID
	case m.id != who.Member:
		return nil, FencedInstanceID
	}
	return m, OK
}

func (g *Group) newMemberID(prefix string) string {
	a, b := g.random(), g.random()
	return fmt.Sprintf("%s-%08x-%04x-%04x-%04x-%012x", clip(prefix), a>>32, uint16(a>>16), uint16(a), b>>48, b&(1<<48-1))
}

func (g *Group) enrol(m *member) {
	g.members[m.id] = m
	if m.instance != "" {
		g.instances[m.instance] = m
	}
	g.emptySince = time.Time{}
}

// strike takes a member off the roll, and out of the log.
func (g *Group) strike(m *member) {
	delete(g.members, m.id)
	delete(g.instances, m.instance)
	if m.stored {
		g.records, m.stored = append(g.records, Record{Key: m.id}), false
	}
}

// roll returns the members by id, so that no decision depends on a map's order.
func (g *Group) roll() []*member {
	return slices.SortedFunc(maps.Values(g.members), func(a, b *member) int { return strings.Compare(a.id, b.id) })
}
