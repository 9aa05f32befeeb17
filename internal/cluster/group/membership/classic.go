package membership

import (
	"bytes"
	"time"
)

// Under the classic protocol the members assign the work themselves. A rebalance
// is two barriers: all members join, which starts a generation, and then all wait
// in a sync for the assignments that their leader sends.
type phase uint8

const (
	// stable is also the phase of a group with no members.
	stable phase = iota
	preparing
	completing
)

type classicGroup struct {
	phase    phase
	protocol string
	leader   string
	// offers counts the members that offer each protocol.
	offers map[string]int
	// pending holds the ids that were handed out and have yet to join, and when they lapse.
	pending map[string]time.Time
	// joining counts the members that wait in a join.
	joining int
	// barrierEnds is when those who have not joined, or not synced, are left out.
	barrierEnds time.Time
	// gatherUntil holds back a group's first generation while members keep coming.
	gatherUntil, gatherLimit time.Time
	assignmentBytes          int
}

type classicMember struct {
	sessionTimeout time.Duration
	protocols      []Protocol
	assignment     []byte
	// A member's session does not run while one of these waits.
	join func(JoinReply)
	sync func(SyncReply)
	// owesSync says that it was told of this generation, and has yet to ask for its assignment.
	owesSync bool
}

func (g *Group) findClassic(who Identity) (*member, Code) {
	if g.consumer {
		return nil, UnknownMemberID
	}
	return g.find(who)
}

func (g *Group) findInGeneration(who Identity, generation int32) (*member, Code) {
	m, code := g.findClassic(who)
	if code == OK && generation != g.epoch {
		return nil, IllegalGeneration
	}
	return m, code
}

// SyncRequest asks for a member's assignment. The leader's brings everyone's.
type SyncRequest struct {
	Identity
	Generation int32
	// ProtocolType and Protocol are checked unless empty.
	ProtocolType, Protocol string
	// Assignments are by member id.
	Assignments map[string][]byte
}

// SyncReply answers a SyncRequest.
type SyncReply struct {
	Code                   Code
	ProtocolType, Protocol string
	Assignment             []byte
}

// Sync answers once the leader's assignments have come, or another rebalance has begun.
func (g *Group) Sync(now time.Time, req SyncRequest, reply func(SyncReply)) {
	m, code := g.findInGeneration(req.Identity, req.Generation)
	switch {
	case code != OK:
	case req.ProtocolType != "" && req.ProtocolType != g.protocolType, req.Protocol != "" && req.Protocol != g.protocol:
		code = InconsistentGroupProtocol
	case g.phase == preparing:
		code = RebalanceInProgress
	case g.phase == completing && m.id == g.leader && !assignmentsFit(req.Assignments):
		code = MessageTooLarge
	}
	if code != OK {
		answer(g, reply, SyncReply{Code: code})
		return
	}
	g.answerSync(now, m, RebalanceInProgress) // The client has given up on an earlier one.
	m.sync, m.owesSync = reply, false
	switch {
	case g.phase == stable:
		g.answerSync(now, m, OK)
	case m.id == g.leader:
		g.settle(now, req.Assignments)
	}
}

func assignmentsFit(assignments map[string][]byte) bool {
	total := 0
	for _, assignment := range assignments {
		if total += len(assignment); len(assignment) > maxMemberBytes || total > maxGroupBytes {
			return false
		}
	}
	return true
}

// settle makes the generation stable. The header goes last, and vouches for the members' records.
func (g *Group) settle(now time.Time, assignments map[string][]byte) {
	g.phase = stable
	for _, m := range g.roll() {
		g.setAssignment(m, bytes.Clone(assignments[m.id]))
		m.epoch = g.epoch
		g.storeMember(m)
		g.answerSync(now, m, OK)
	}
	g.storeHeader()
}

func (g *Group) setAssignment(m *member, assignment []byte) {
	g.assignmentBytes += len(assignment) - len(m.assignment)
	m.assignment = assignment
}

// answerSync answers the member's sync, if one waits.
func (g *Group) answerSync(now time.Time, m *member, code Code) {
	if m.sync == nil {
		return
	}
	reply := SyncReply{Code: code}
	if code == OK {
		reply.ProtocolType, reply.Protocol, reply.Assignment = g.protocolType, g.protocol, m.assignment
	}
	answer(g, m.sync, reply)
	m.sync = nil
	g.renew(now, m)
}

// Heartbeat renews a member's session, and tells it whether to join again.
func (g *Group) Heartbeat(now time.Time, who Identity, generation int32, reply func(Code)) {
	m, code := g.findInGeneration(who, generation)
	if code == OK {
		g.renew(now, m)
		if g.phase == preparing {
			code = RebalanceInProgress
		}
	}
	answer(g, reply, code)
}

// Leave removes members, and answers with a code for each. A static one may be named by its instance alone.
func (g *Group) Leave(now time.Time, leavers []Identity, reply func([]Code)) {
	codes, before := make([]Code, len(leavers)), len(g.members)
	for i, who := range leavers {
		if _, ok := g.pending[who.Member]; ok {
			delete(g.pending, who.Member)
			continue
		}
		if static := g.instances[who.Instance]; static != nil && who.Member == "" {
			who.Member = static.id
		}
		var m *member
		if m, codes[i] = g.findClassic(who); m != nil {
			g.dropClassic(now, m, UnknownMemberID)
		}
	}
	if len(g.members) < before {
		g.rebalance(now)
	}
	answer(g, reply, codes)
}

// dropClassic removes a member, and answers with code whatever it waits for.
func (g *Group) dropClassic(now time.Time, m *member, code Code) {
	g.answerJoin(now, m, refusedJoin(m.id, code))
	g.answerSync(now, m, code)
	g.setProtocols(m, nil)
	g.setAssignment(m, nil)
	g.strike(m)
}

func (g *Group) tickClassic(now time.Time) {
	before, late := len(g.members), g.due(now, g.barrierEnds)
	for _, m := range g.roll() {
		if m.join != nil || m.sync != nil {
			continue
		}
		// A static member that misses a join keeps its place for as long as its session lasts.
		missed := g.phase == preparing && m.instance == "" || m.owesSync
		if late && missed || g.due(now, m.expires) {
			g.dropClassic(now, m, UnknownMemberID)
		}
	}
	if late && g.phase != preparing {
		g.barrierEnds = time.Time{}
	}
	if len(g.members) < before || g.phase == preparing {
		g.rebalance(now)
	}
}

// rebalance has the members join again, unless they are doing so, and starts the next generation if it can.
func (g *Group) rebalance(now time.Time) {
	if len(g.members) == 0 {
		g.classicGroup = classicGroup{pending: g.pending}
		g.epoch++
		g.emptySince = now
		g.storeHeader()
		return
	}
	if g.phase != preparing {
		g.phase = preparing
		for _, m := range g.roll() {
			m.owesSync = false
			g.answerSync(now, m, RebalanceInProgress)
		}
		g.raiseBarrier(now)
	}
	if g.due(now, g.gatherUntil) {
		g.gatherUntil = time.Time{}
	}
	switch late := g.due(now, g.barrierEnds); {
	case late && g.joining == 0:
		g.raiseBarrier(now) // Only absent static members are left, and none can lead.
	case late && !g.awaitsDynamicMember(), g.joining == len(g.members) && g.gatherUntil.IsZero():
		g.startGeneration(now)
	}
}

// awaitsDynamicMember matters when a request comes between the barrier's end and the tick for it.
func (g *Group) awaitsDynamicMember() bool {
	for _, m := range g.members {
		if m.join == nil && m.instance == "" {
			return true
		}
	}
	return false
}

// raiseBarrier gives all members as long as the slowest has asked for.
func (g *Group) raiseBarrier(now time.Time) {
	longest := minRebalanceTimeout
	for _, m := range g.members {
		longest = max(longest, m.rebalanceTimeout)
	}
	g.barrierEnds = now.Add(longest)
	g.wakeBy(g.barrierEnds)
}

func (g *Group) startGeneration(now time.Time) {
	roll := g.roll()
	for _, m := range roll {
		if leader := g.members[g.leader]; leader == nil || leader.join == nil {
			g.leader = m.id
		}
	}
	g.epoch++
	g.phase, g.protocol, g.gatherUntil = completing, g.electProtocol(), time.Time{}
	g.storeHeader()
	g.raiseBarrier(now)
	for _, m := range roll {
		m.owesSync = m.join != nil
		g.answerJoin(now, m, g.joined(m))
	}
}
