package membership

import (
	"cmp"
	"fmt"
	"time"
	"unicode/utf8"
)

const (
	consumerSessionTimeout = 45 * time.Second
	heartbeatInterval      = 3 * time.Second
	// waitingInterval is for a member that waits for another to let go of partitions, which nobody reads meanwhile.
	waitingInterval = 500 * time.Millisecond
)

// The member epochs that say what a heartbeat is for.
const (
	EpochJoin  = 0
	EpochLeave = -1
	// EpochAway is a static member that leaves, and whose partitions are kept for its return.
	EpochAway = -2
)

// Under the consumer protocol the group assigns. Each change raises its epoch and
// gives every member a target, which each reaches at its own pace (reconcile.go).
type consumerGroup struct {
	views  map[viewKey]*view
	owners map[Partition]*member
}

type consumerMember struct {
	rack, assignor string
	view           *view
	// previousEpoch is still the client's if it missed the answer that raised its epoch.
	previousEpoch int32
	// keptSince is the epoch at which it joined, or last gave up a partition.
	keptSince int32
	away      bool
	// The member owns assigned and revoking, which are disjoint.
	target, assigned, revoking partitionSet
	revokeBy                   time.Time
	// confirmed says that the client has reported exactly what it is assigned.
	confirmed bool
}

// ConsumerRequest is a heartbeat under the consumer protocol. What is nil has not changed since the last.
type ConsumerRequest struct {
	// A member that joins with no id is given one.
	Identity
	Client           Client
	Epoch            int32
	RebalanceTimeout *time.Duration
	Rack, Assignor   *string
	// Owned is what the client holds. Empty differs from nil.
	Owned []Partition

	// Subscription is whole. The parts that the client did not send come from Group.Subscription.
	Subscription         Subscription
	NamesSent, RegexSent bool
	// Topics is what the subscription comes to at present, for the client's role.
	Topics []Topic
	Role   string
}

// ConsumerReply answers a ConsumerRequest.
type ConsumerReply struct {
	Code     Code
	Message  string
	Member   string
	Epoch    int32
	Interval time.Duration
	// Assignment is in order. It is nil if the client is known to have it.
	Assignment []Partition
}

func refusal(code Code, format string, args ...any) ConsumerReply {
	return ConsumerReply{Code: code, Message: fmt.Sprintf(format, args...)}
}

// Check returns the refusal of a request that no group would take. Its code is OK otherwise.
func (req ConsumerRequest) Check() ConsumerReply {
	switch joins := req.Epoch == EpochJoin; {
	case req.Epoch < EpochAway:
		return refusal(InvalidRequest, "the member epoch %d is not valid", req.Epoch)
	case max(len(req.Member), len(req.Instance), len(orElse(req.Rack, ""))) > maxNameBytes+idSuffixBytes, !utf8.ValidString(req.Member):
		return refusal(InvalidRequest, "a member id, instance id or rack must be at most %d bytes of UTF-8", maxNameBytes+idSuffixBytes)
	case req.Member == "" && !joins:
		return refusal(InvalidRequest, "only a member that joins may leave out its id")
	case req.Epoch == EpochAway && req.Instance == "":
		return refusal(InvalidRequest, "only a static member may leave and keep its partitions; give its instance id")
	case joins && (req.RebalanceTimeout == nil || !req.NamesSent && !req.RegexSent || len(req.Owned) > 0):
		return refusal(InvalidRequest, "a member that joins must give its rebalance timeout and subscription, and own no partitions")
	case req.Assignor != nil && assignors[*req.Assignor] == nil:
		return refusal(UnsupportedAssignor, "there is no assignor %.100q; use %s or %s", *req.Assignor, uniformAssignor, rangeAssignor)
	case len(req.Role)+subscriptionBytes(req.Subscription, req.Topics) > maxMemberBytes:
		return refusal(InvalidRequest, "a subscription and its topics may take %d KiB, at %d bytes a topic besides its name; subscribe to fewer",
			maxMemberBytes>>10, topicOverhead)
	}
	return ConsumerReply{}
}

// idSuffixBytes is what newMemberID adds to its prefix.
const idSuffixBytes = 37

func orElse[T any](p *T, otherwise T) T {
	if p == nil {
		return otherwise
	}
	return *p
}

// ConsumerHeartbeat joins, renews or removes a member, and moves it a step towards its target.
func (g *Group) ConsumerHeartbeat(now time.Time, req ConsumerRequest, reply func(ConsumerReply)) {
	answer(g, reply, g.consumerHeartbeat(now, req))
}

func (g *Group) consumerHeartbeat(now time.Time, req ConsumerRequest) ConsumerReply {
	if refused := req.Check(); refused.Code != OK {
		return refused
	}
	if !g.consumer && len(g.members) > 0 {
		if req.Epoch != EpochJoin {
			return refusal(UnknownMemberID, "the group now follows the classic protocol")
		}
		return refusal(GroupIDNotFound, "the group has members that follow the classic protocol; "+
			"stop them all before changing group.protocol, or use another group id")
	}
	if req.Epoch == EpochJoin {
		return g.joinConsumer(now, req)
	}
	m, code := g.find(req.Identity)
	switch {
	case code == FencedInstanceID:
		return refusal(code, "another member has taken the instance id %q; give each its own", req.Instance)
	case code != OK:
		return refusal(code, "the group has no such member, whose session may have ended; join again")
	case req.Epoch < 0:
		g.leaveConsumer(now, m, req.Epoch == EpochAway)
		return ConsumerReply{Member: m.id, Epoch: req.Epoch}
	}
	owned := newPartitionSet(req.Owned)
	missedAnswer := req.Epoch == m.previousEpoch && len(owned.minus(m.assigned).minus(m.revoking)) == 0
	if m.away || req.Epoch != m.epoch && !missedAnswer {
		return refusal(FencedMemberEpoch, "the member epoch %d is not current; give up all partitions and join again", req.Epoch)
	}
	if !m.view.agrees(req) {
		return refusal(CoordinatorLoadInProgress, "the subscription changed during this heartbeat; send it again")
	}
	if refused := g.checkRoom(m, req); refused.Code != OK {
		return refused
	}
	changed, retarget := g.updateConsumer(m, req)
	if retarget {
		g.nextEpoch(now)
	}
	// What a request from an earlier epoch owns may be out of date, so it only gets the answer that it missed.
	if req.Epoch == m.epoch {
		changed = g.reconcile(now, m, owned) || changed
	} else {
		m.confirmed = false
	}
	if changed {
		g.storeMember(m)
	}
	// A client sends everything when it has lost track.
	return g.instruct(now, m, req.RebalanceTimeout != nil && owned != nil)
}

func (g *Group) joinConsumer(now time.Time, req ConsumerRequest) ConsumerReply {
	m, holder := g.members[req.Member], g.instances[req.Instance]
	switch {
	case m != nil && m.instance != req.Instance:
		return refusal(InvalidRequest, "a member cannot change its instance id; join with a new member id")
	case m == nil && holder != nil && !holder.away:
		return refusal(UnreleasedInstanceID, "the instance id %q is in use until its member leaves or its session ends; give each member its own", req.Instance)
	}
	m = cmp.Or(m, holder)
	if refused := g.checkRoom(m, req); refused.Code != OK {
		return refused
	}
	if req.Member == "" {
		req.Member = g.newMemberID(req.Client.ID)
	}
	if len(g.members) == 0 {
		g.consumer, g.protocolType, g.pending = true, ConsumerProtocolType, nil
	}
	if m == nil {
		m = &member{id: req.Member, instance: req.Instance}
	} else if m.id != req.Member {
		g.strike(m)
		m.id = req.Member
	}
	g.enrol(m)
	m.away, m.rack = false, ""
	// A member that joins says all that it wants, so no assignor means no preference.
	req.Assignor = new(orElse(req.Assignor, ""))
	if _, retarget := g.updateConsumer(m, req); retarget {
		g.nextEpoch(now)
	}
	g.reconcile(now, m, partitionSet{})
	m.previousEpoch, m.keptSince = EpochJoin, m.epoch
	g.storeMember(m)
	return g.instruct(now, m, true)
}

// updateConsumer takes what a heartbeat says of its member. It reports whether the record has changed, and whether targets may.
func (g *Group) updateConsumer(m *member, req ConsumerRequest) (changed, retarget bool) {
	client, rack, timeout := m.client, orElse(req.Rack, m.rack), orElse(req.RebalanceTimeout, m.rebalanceTimeout)
	if req.Client != client {
		client = req.Client.bounded()
	}
	assignor := orElse(req.Assignor, m.assignor)
	retarget = g.subscribe(m, req.Role, req.Subscription, req.Topics) || assignor != m.assignor
	changed = retarget || client != m.client || rack != m.rack || timeout != m.rebalanceTimeout
	m.client, m.rack, m.rebalanceTimeout, m.assignor = client, rack, timeout, assignor
	return changed, retarget
}

// instruct answers a heartbeat. The assignment is repeated until the client confirms it, since an answer can be lost.
func (g *Group) instruct(now time.Time, m *member, whole bool) ConsumerReply {
	g.renew(now, m)
	reply := ConsumerReply{Member: m.id, Epoch: m.epoch, Interval: heartbeatInterval}
	if !g.reconciled(m) {
		reply.Interval = waitingInterval
	}
	if whole || !m.confirmed {
		reply.Assignment = append([]Partition{}, m.assigned...)
	}
	return reply
}

func (g *Group) leaveConsumer(now time.Time, m *member, returns bool) {
	if !returns {
		g.dropConsumer(m)
		g.nextEpoch(now)
		return
	}
	g.release(m.revoking)
	m.away, m.revoking, m.revokeBy = true, nil, time.Time{}
	g.renew(now, m)
	g.storeMember(m)
}

func (g *Group) dropConsumer(m *member) {
	g.release(m.assigned)
	g.release(m.revoking)
	g.unsubscribe(m)
	g.strike(m)
}

func (g *Group) tickConsumers(now time.Time) {
	before := len(g.members)
	for _, m := range g.roll() {
		if g.due(now, m.expires) || g.due(now, m.revokeBy) {
			g.dropConsumer(m)
		}
	}
	if len(g.members) < before {
		g.nextEpoch(now)
	}
}

// checkEpoch admits an earlier epoch if the member still has all that it had then.
// So a commit is not refused merely because it crossed with a heartbeat.
func (m *member) checkEpoch(epoch int32) Code {
	if m.away || epoch < m.keptSince || epoch > m.epoch {
		return StaleMemberEpoch
	}
	return OK
}
