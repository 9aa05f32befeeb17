package membership

import (
	"slices"
	"time"
)

// nextEpoch follows any change to who wants what.
func (g *Group) nextEpoch(now time.Time) {
	g.epoch++
	if len(g.members) == 0 {
		g.consumerGroup, g.emptySince = consumerGroup{}, now
	}
	g.retarget()
	g.storeHeader()
}

// retarget works the targets out from what the members subscribe to and hold. They
// are not stored, so a change writes one member's record however large the group is.
func (g *Group) retarget() {
	roll := g.roll()
	for i, target := range assignors[g.electAssignor()](roll, g.topics()) {
		roll[i].target = target
	}
}

func (g *Group) reconciled(m *member) bool {
	// A member in the group's epoch holds nothing outside its target.
	return m.epoch == g.epoch && len(m.assigned) == len(m.target)
}

// reconcile moves a member towards its target, and reports whether it has moved. Owned
// is nil if the client did not say. The member first gives up what it must. Only then
// does it enter the group's epoch, and take those of its partitions that are free.
func (g *Group) reconcile(now time.Time, m *member, owned partitionSet) (moved bool) {
	if owned != nil {
		m.confirmed = slices.Equal(owned, m.assigned)
	}
	if g.reconciled(m) {
		return false
	}
	before := m.assigned
	moved = g.advance(now, m, owned)
	// Even a client that owns just the new assignment must hear of it, or it may yet take up the rest of the old.
	m.confirmed = m.confirmed && slices.Equal(before, m.assigned)
	return moved
}

func (g *Group) advance(now time.Time, m *member, owned partitionSet) bool {
	mayHold := func(s partitionSet) bool { return len(s) > 0 && (owned == nil || len(s.minus(owned)) < len(s)) }
	if mayHold(m.revoking) {
		return false
	}
	gaveUp := len(m.revoking) > 0
	g.release(m.revoking)
	m.revoking, m.revokeBy = nil, time.Time{}

	surplus := m.assigned.minus(m.target)
	m.assigned = m.assigned.minus(surplus)
	if mayHold(surplus) {
		m.revoking = surplus
		g.awaitRevocation(now, m)
		if gaveUp {
			// The target has changed twice since the member's epoch, so this is still below the group's.
			m.enter(m.epoch+1, true)
		}
		return true
	}
	g.release(surplus)

	free := slices.DeleteFunc(m.target.minus(m.assigned), func(p Partition) bool { return g.owners[p] != nil })
	g.own(m, free)
	m.assigned = newPartitionSet(slices.Concat(m.assigned, free))
	if m.epoch == g.epoch {
		return len(free) > 0
	}
	m.enter(g.epoch, gaveUp || len(surplus) > 0)
	return true
}

func (m *member) enter(epoch int32, gaveUp bool) {
	m.previousEpoch, m.epoch = m.epoch, epoch
	if gaveUp {
		m.keptSince = epoch
	}
}

func (g *Group) awaitRevocation(now time.Time, m *member) {
	m.revokeBy = now.Add(max(m.rebalanceTimeout, minRebalanceTimeout))
	g.wakeBy(m.revokeBy)
}

func (g *Group) own(m *member, partitions partitionSet) {
	if g.owners == nil {
		g.owners = map[Partition]*member{}
	}
	for _, p := range partitions {
		g.owners[p] = m
	}
}

func (g *Group) release(partitions partitionSet) {
	for _, p := range partitions {
		delete(g.owners, p)
	}
}
