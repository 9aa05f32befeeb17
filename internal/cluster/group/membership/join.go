package membership

import (
	"bytes"
	"slices"
	"time"
)

const (
	// These are Kafka's default bounds.
	minSessionTimeout = 6 * time.Second
	maxSessionTimeout = 30 * time.Minute
	// minRebalanceTimeout leaves a member time to answer, whatever it asked for.
	minRebalanceTimeout = time.Second

	// The first generation of an empty group starts when nobody has joined for
	// gatherPause, or after maxGather, so that members that start together rebalance once.
	gatherPause = 200 * time.Millisecond
	maxGather   = 3 * time.Second
)

// JoinRequest asks for a place in the next generation. A new member has no member id.
type JoinRequest struct {
	Identity
	Client Client
	// A negative RebalanceTimeout means the session timeout.
	SessionTimeout, RebalanceTimeout time.Duration
	ProtocolType                     string
	// Protocols are in order of preference.
	Protocols []Protocol
	// TakesIDFirst says that the client understands MemberIDRequired. If it then
	// gives up on a join and tries again, it does not become two members.
	TakesIDFirst bool
	// CanSkipAssignment says that the client understands SkipAssignment.
	CanSkipAssignment bool
}

// JoinReply answers a JoinRequest.
type JoinReply struct {
	Code                   Code
	Member, Leader         string
	Generation             int32
	ProtocolType, Protocol string
	// Members is for the leader alone.
	Members []JoinedMember
	// SkipAssignment tells a static leader that has returned that the assignments stand.
	SkipAssignment bool
}

// JoinedMember is what a leader needs to know of a member.
type JoinedMember struct {
	Identity
	Metadata []byte
}

func refusedJoin(member string, code Code) JoinReply {
	return JoinReply{Code: code, Member: member, Generation: -1}
}

// Join answers when the next generation starts, or at once if the member can go on in this one.
func (g *Group) Join(now time.Time, req JoinRequest, reply func(JoinReply)) {
	m, code := g.admit(req)
	switch {
	case code != OK:
		answer(g, reply, refusedJoin(req.Member, code))
	case m == nil && req.Member == "" && req.Instance == "" && req.TakesIDFirst:
		answer(g, reply, refusedJoin(g.expect(now, req), MemberIDRequired))
	case m == nil:
		g.joinNew(now, req, reply)
	case req.Member == "":
		g.joinInPlaceOf(now, m, req, reply)
	default:
		same := slices.EqualFunc(m.protocols, req.Protocols, Protocol.equal)
		g.await(now, m, req, reply)
		// A stable group's leader joins again to have the work assigned afresh. Any
		// other member with nothing new to say has only missed its answer.
		if same && (g.phase == completing || g.phase == stable && m.id != g.leader) {
			g.answerJoin(now, m, g.joined(m))
		} else {
			g.rebalance(now)
		}
	}
}

// admit checks a join, and returns the member that it is from or replaces, if any.
func (g *Group) admit(req JoinRequest) (m *member, code Code) {
	switch {
	case req.SessionTimeout < minSessionTimeout || req.SessionTimeout > maxSessionTimeout:
		return nil, InvalidSessionTimeout
	case len(req.Instance) > maxNameBytes || len(req.ProtocolType) > maxNameBytes || !protocolsWellFormed(req.Protocols):
		return nil, InvalidRequest
	case protocolBytes(req.Protocols) > maxMemberBytes:
		return nil, MessageTooLarge
	case req.ProtocolType == "", len(g.members) > 0 && (g.consumer || req.ProtocolType != g.protocolType):
		return nil, InconsistentGroupProtocol
	}
	if _, expected := g.pending[req.Member]; req.Member == "" || expected && req.Instance == "" {
		m = g.instances[req.Instance]
	} else if m, code = g.find(req.Identity); code != OK {
		return nil, code
	}
	others, growth := len(g.members), protocolBytes(req.Protocols)
	if m != nil {
		others, growth = others-1, growth-protocolBytes(m.protocols)
	}
	switch {
	case !g.sharesProtocol(m, req.Protocols):
		return nil, InconsistentGroupProtocol
	case others >= MaxMembers || g.metadataBytes+growth > maxGroupBytes:
		return nil, GroupMaxSizeReached
	}
	return m, OK
}

// expect hands out a member id. At the bound the one that is nearest to lapsing
// makes room, and its client, if it ever returns, is told to ask again.
func (g *Group) expect(now time.Time, req JoinRequest) string {
	if g.pending == nil {
		g.pending = map[string]time.Time{}
	}
	if len(g.pending) >= MaxMembers {
		var first string
		for id, lapses := range g.pending {
			if first == "" || lapses.Before(g.pending[first]) {
				first = id
			}
		}
		delete(g.pending, first)
	}
	id := g.newMemberID(req.Client.ID)
	g.pending[id] = now.Add(req.SessionTimeout)
	g.wakeBy(g.pending[id])
	return id
}

func (g *Group) joinNew(now time.Time, req JoinRequest, reply func(JoinReply)) {
	m := &member{id: req.Member, instance: req.Instance}
	switch {
	case m.id != "":
		delete(g.pending, m.id)
	case m.instance != "":
		m.id = g.newMemberID(m.instance)
	default:
		m.id = g.newMemberID(req.Client.ID)
	}
	first := len(g.members) == 0
	if first {
		g.consumer, g.protocolType, g.gatherLimit = false, req.ProtocolType, now.Add(maxGather)
	}
	if first || !g.gatherUntil.IsZero() {
		g.gatherUntil = now.Add(min(gatherPause, g.gatherLimit.Sub(now)))
	}
	g.enrol(m)
	g.await(now, m, req, reply)
	g.rebalance(now)
}

// joinInPlaceOf gives a static member's place to its next incarnation, under a new id that fences the last.
func (g *Group) joinInPlaceOf(now time.Time, old *member, req JoinRequest, reply func(JoinReply)) {
	m := &member{id: g.newMemberID(old.instance), instance: old.instance, epoch: old.epoch}
	before, leader := old.metadata(g.protocol), g.leader
	g.setAssignment(m, old.assignment)
	g.dropClassic(now, old, FencedInstanceID)
	g.enrol(m)
	if leader == old.id {
		g.leader = m.id
	}
	g.await(now, m, req, reply)
	// While the group is completing, its leader is assigning to the old id.
	if g.phase != stable || g.electProtocol() != g.protocol || !g.sameTopics(before, m.metadata(g.protocol)) {
		g.rebalance(now)
		return
	}
	g.storeMember(m)
	joined := g.joined(m)
	if leader == old.id {
		g.storeHeader()
		// A client that cannot be told to skip the assignment must not learn that it leads.
		if joined.SkipAssignment = req.CanSkipAssignment; !joined.SkipAssignment {
			joined.Leader, joined.Members = leader, nil
		}
	}
	g.answerJoin(now, m, joined)
}

// await takes what a join says of its member, and has it wait.
func (g *Group) await(now time.Time, m *member, req JoinRequest, reply func(JoinReply)) {
	g.answerJoin(now, m, refusedJoin(m.id, RebalanceInProgress)) // The client has given up on an earlier one.
	m.client, m.sessionTimeout, m.rebalanceTimeout = req.Client.bounded(), req.SessionTimeout, req.RebalanceTimeout
	if m.rebalanceTimeout < 0 {
		m.rebalanceTimeout = m.sessionTimeout
	}
	protocols := make([]Protocol, len(req.Protocols))
	for i, p := range req.Protocols {
		protocols[i] = Protocol{Name: p.Name, Metadata: bytes.Clone(p.Metadata)}
	}
	g.setProtocols(m, protocols)
	m.join = reply
	g.joining++
}

// answerJoin answers the member's join, if one waits.
func (g *Group) answerJoin(now time.Time, m *member, reply JoinReply) {
	if m.join == nil {
		return
	}
	answer(g, m.join, reply)
	m.join = nil
	g.joining--
	g.renew(now, m)
}

// joined describes the current generation to a member.
func (g *Group) joined(m *member) JoinReply {
	reply := JoinReply{Member: m.id, Leader: g.leader, Generation: g.epoch, ProtocolType: g.protocolType, Protocol: g.protocol}
	if m.id == g.leader {
		for _, other := range g.roll() {
			reply.Members = append(reply.Members, JoinedMember{Identity{other.id, other.instance}, other.metadata(g.protocol)})
		}
	}
	return reply
}
