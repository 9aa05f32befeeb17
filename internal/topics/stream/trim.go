package stream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"geminga/internal/base/audit"
	"geminga/internal/base/removal"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/policy"
)

const (
	// trimAttempts covers changes to policies that have nothing to do with retention.
	trimAttempts = 3
	// trimPause lets the topic hear of the change that has called a trim off.
	trimPause = 5 * time.Second
)

// grounds are why segments are cut: the policies, or else a request to truncate.
type grounds struct {
	policies  *policy.Policies // Nil for a request.
	requested bool
	by        audit.Actor
}

func (g grounds) equal(other grounds) bool {
	if g.policies != nil && other.policies != nil {
		return *g.policies == *other.policies
	}
	return g == other
}

// Trim cuts off the closed segments that lie wholly below hold and outside
// retention. They are gone for readers at once, so that no subscription can
// start in one while its deletion is being recorded. They come back if the
// stored policies turn out to keep them.
func (s *Stream) Trim(hold int64, now time.Time) {
	if now.Before(s.trimAfter) && s.trimmedBy.equal(grounds{policies: s.host.Policies}) {
		return
	}
	if n := s.removable(hold, func(g *segment, newerBytes int64) bool { return s.retains(g, newerBytes, now) }); n > 0 {
		s.cutFront(n, grounds{policies: s.host.Policies})
	}
}

// Truncate is Trim, whatever retention would keep.
func (s *Stream) Truncate(hold int64, by audit.Actor) {
	if n := s.removable(hold, func(*segment, int64) bool { return false }); n > 0 {
		s.cutFront(n, grounds{requested: true, by: by})
	}
}

// Trimming reports whether segments that were cut off are still on record.
func (s *Stream) Trimming() bool { return len(s.trimmed) > 0 }

// MayComeBack reports whether the message with an index is in one of those.
func (s *Stream) MayComeBack(index int64) bool {
	return s.Trimming() && index >= max(s.trimmed[0].start.index, s.Floor().Index) && index < s.trimmed[len(s.trimmed)-1].end.index
}

func (s *Stream) removable(hold int64, retained func(g *segment, newerBytes int64) bool) (n int) {
	bytes := s.bytes
	for _, g := range s.segments {
		if bytes -= g.bytes; !g.recorded || g.end.ordinal > hold || retained(g, bytes) {
			break
		}
		n++
	}
	return n
}

func (s *Stream) cutFront(n int, why grounds) {
	if len(s.trimmed) > 0 && !s.trimmedBy.equal(why) {
		return
	}
	s.trimmed, s.trimmedBy, s.trimAfter = append(s.trimmed, s.segments[:n]...), why, time.Time{}
	s.bytes -= sizeOf(s.segments[:n])
	s.lastGone = s.segments[n-1].named
	clear(s.segments[:n])
	s.segments = s.segments[n:]
}

func sizeOf(segments []*segment) (bytes int64) {
	for _, g := range segments {
		bytes += g.bytes
	}
	return bytes
}

func (s *Stream) retains(g *segment, newerBytes int64, now time.Time) bool {
	return s.host.Policies.Retention.Keeps(max(0, time.UnixMilli(s.host.Wall(now)).Sub(time.UnixMilli(g.end.brokerTime))), newerBytes)
}

func (s *Stream) dropTrimmed() {
	batch := s.trimmed[:min(len(s.trimmed), partition.MaxDrops)]
	ids := make([]int64, len(batch))
	for i, g := range batch {
		ids[i] = g.ledger.ID()
	}
	last, why, order := batch[len(batch)-1], s.trimmedBy, s.orderFor(batch)
	next := origin{last.end, last.named, s.origin.floor}
	record := removal.Put(s.host.Claim.Key(originKey), next.encode())
	s.busy = true
	s.host.Try(func(ctx context.Context) error {
		for attempt := 1; ; attempt++ {
			if !why.requested {
				current, basis, err := s.host.CurrentPolicies(ctx)
				if err != nil {
					return err
				}
				if order.Basis = basis; current.KeepsMoreThan(*why.policies) {
					return partition.ErrOvertaken
				}
			}
			err := s.host.DropLedgers(ctx, order, partition.Segments, ids, record)
			if !errors.Is(err, partition.ErrOvertaken) || errors.Is(err, removal.ErrFrozen) || attempt == trimAttempts {
				return err
			}
		}
	}, func(overtaken error) {
		if s.busy = false; overtaken != nil {
			s.putBack()
		} else {
			s.origin, s.trimmed = next, slices.Delete(s.trimmed, 0, len(ids))
		}
	})
}

// putBack undoes the cuts that are not on record.
func (s *Stream) putBack() {
	s.bytes += sizeOf(s.trimmed)
	s.segments, s.trimmed = slices.Concat(s.trimmed, s.segments), nil
	s.trimAfter = time.Now().Add(trimPause)
}

func (s *Stream) orderFor(batch []*segment) removal.Order {
	first, last := batch[0], batch[len(batch)-1]
	order := removal.Order{Kind: removal.Messages, Name: s.host.Name, Details: map[string]string{
		"first": first.idOf(first.start.ordinal).String(), "last": last.idOf(last.end.ordinal - 1).String(),
		"entries": strconv.FormatInt(last.end.ordinal-first.start.ordinal, 10), "bytes": strconv.FormatInt(sizeOf(batch), 10),
	}}
	if s.trimmedBy.requested {
		order.Cause, order.By, order.Why = removal.Request, s.trimmedBy.by, "truncated"
		if last.end.ordinal <= s.origin.floor.Ordinal {
			order.Why = "they lie below the log start offset"
		}
	} else {
		order.Cause, order.Policy, order.Why = removal.Retention, describe(s.trimmedBy.policies.Retention), "no subscription needs them"
	}
	return order
}

func describe(r policy.Retention) string {
	switch {
	case r.Age < 0:
		return fmt.Sprintf("retention %d MiB", r.Bytes>>20)
	case r.Bytes < 0:
		return fmt.Sprint("retention ", r.Age)
	}
	return fmt.Sprintf("retention %s, %d MiB", r.Age, r.Bytes>>20)
}
