package topic

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"geminga/internal/base/removal"
	"geminga/internal/topics/policy"
)

// Under Policies.GroupHold, consumer groups keep what they have yet to read. Their
// offsets are elsewhere, so a trim first asks for the lowest, and no answer means that
// they need everything (P4). An answer is used at once and then forgotten: segments are
// gone for readers before the store has confirmed that it still stands.

// The pause between two questions doubles for as long as the answers free nothing.
const leastGroupsPause, mostGroupsPause = time.Second, 30 * time.Second

// groupHolds is the state of the questions to the groups' coordinators.
type groupHolds struct {
	// unanswered says that the last question failed.
	asking, unanswered bool
	pause              time.Duration
	askAfter           time.Time
	// floor is the lowest index that the groups need, while answered is set.
	floor    int64
	answered bool
	// forfeit records what they have lost to a policy, once the entries below forfeited are gone.
	forfeit   *removal.Order
	forfeited int64
}

// hurry ends the pause.
func (g *groupHolds) hurry() { g.askAfter = time.Time{} }

// trimBelow is the stream's Trim, but for what groups need.
func (t *Topic) trimBelow(hold int64, now time.Time) {
	switch g := &t.groups; {
	case t.host.Policies.GroupHold == 0:
		t.stream.Trim(hold, now)
	case g.answered:
		t.trimBehindGroups(hold, now)
	case !g.asking && !now.Before(g.askAfter) && t.stream.WouldTrim(hold, now):
		t.askGroups()
	}
}

func (t *Topic) askGroups() {
	g, under := &t.groups, t.host.Policies.GroupHold
	var floor int64
	g.asking = true
	t.host.Go(func(ctx context.Context) (err error) {
		floor, err = t.host.GroupsFloor(ctx)
		return err
	}, func(err error) {
		if g.asking = false; !t.serving() || t.host.Policies.GroupHold != under {
			return
		}
		if err != nil && !g.unanswered {
			t.host.Log.Warn("keeping messages until the coordinators of consumer groups answer", "cause", err)
		}
		if g.unanswered = err != nil; g.unanswered {
			floor = 0
		}
		now, first := time.Now(), t.stream.First()
		g.floor, g.answered = floor, true
		t.trim(now)
		if g.answered, g.pause = false, min(max(2*g.pause, leastGroupsPause), mostGroupsPause); t.stream.First() > first {
			g.pause = leastGroupsPause
		}
		g.askAfter = now.Add(g.pause)
	})
}

func (t *Topic) trimBehindGroups(hold int64, now time.Time) {
	g, segments := &t.groups, t.stream.Segments()
	needed, end, newerBytes := t.stream.SegmentStart(g.floor), t.stream.First(), int64(0)
	for _, segment := range segments {
		newerBytes += segment.Bytes
	}
	var order removal.Order
	for _, segment := range segments {
		if newerBytes -= segment.Bytes; segment.Entries > 0 && end >= needed {
			cause, rule := forfeits(*t.host.Policies, ageAt(t.host.Wall(now), segment.LastTime.UnixMilli()), newerBytes)
			if cause == "" {
				break
			}
			order = t.ordered(cause, rule, removal.Backlog, "consumer groups were not known to have read the messages")
		}
		end += segment.Entries
	}
	if t.stream.Trim(min(hold, end), now); t.stream.First() > needed {
		order.Details = map[string]string{"entries": strconv.FormatInt(t.stream.First()-needed, 10)}
		g.forfeit, g.forfeited = &order, t.stream.First()
	}
}

// forfeits returns the policy, if any, that takes a segment even from a group which has
// yet to read it. It would have moved a subscription past the whole segment.
func forfeits(p policy.Policies, age time.Duration, newerBytes int64) (_ removal.Cause, rule string) {
	switch b := p.Backlog; {
	case p.Expiry.Messages > 0 && age > p.Expiry.Messages:
		return removal.TTL, fmt.Sprint("message TTL ", p.Expiry.Messages)
	case evicts(b) && b.OnAge == policy.EvictBacklog && b.Age > 0 && age > b.Age:
		return removal.Eviction, fmt.Sprint("backlog quota ", b.Age)
	case evicts(b) && b.OnBytes == policy.EvictBacklog && b.Bytes > 0 && newerBytes >= b.Bytes:
		return removal.Eviction, fmt.Sprint("backlog quota ", b.Bytes, " bytes")
	}
	return "", ""
}

// recordForfeit waits for the trim's outcome, since that may be called off.
func (t *Topic) recordForfeit() {
	if g := &t.groups; g.forfeit != nil && !t.stream.Trimming() {
		if t.stream.First() >= g.forfeited {
			g.forfeit.Note(t.trail)
		}
		g.forfeit = nil
	}
}
