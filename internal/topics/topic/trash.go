package topic

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/removal"
	"geminga/internal/topics/cursor"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/statelog"
	"geminga/internal/topics/topic/topicpb"
	"geminga/internal/topics/trashed"
)

// A subscription in the trash has another record and no name, and is otherwise as
// it was: its cursor is saved, holds back trimming, and follows the TTL and
// eviction. Nothing else sees it. Each change to its record is one transaction with
// its entry in the trash's index.

const trashedDir = "trashed-subscriptions/"

const (
	// maxTrashed bounds one partition's subscriptions in the trash.
	maxTrashed = 64
	// fleetingAge tells the subscriptions that clients make and drop as a matter of
	// course. At the bound those go first, so that they push out no other.
	fleetingAge = time.Hour
)

// trash is the topic's deleted subscriptions.
type trash struct {
	trashing *trashed.Switch
	// trashed are by the ids of their entries. One that is on its way in or out is
	// among the topic's subscriptions too, and changing.
	trashed map[string]*subscription
}

// trashedCursor gives up its gaps rather than keep live cursors from being saved.
type trashedCursor struct{ *cursor.Cursor }

// Essentials implements statelog.Reducible.
func (c trashedCursor) Essentials() [][]byte { return c.Position() }

// cursors yields each subscription once, with those in the trash.
func (t *Topic) cursors(yield func(*subscription) bool) {
	for _, sub := range t.subscriptions {
		if sub.deleted == nil && !yield(sub) {
			return
		}
	}
	for _, sub := range t.trashed {
		if !yield(sub) {
			return
		}
	}
}

func storedTrashed(records partition.Records) (all []*topicpb.TrashedSubscription, _ error) {
	for _, kv := range records.Under(trashedDir) {
		record := &topicpb.TrashedSubscription{}
		if err := meta.Decode(kv, record); err != nil {
			return nil, err
		}
		all = append(all, record)
	}
	return all, nil
}

func (t *Topic) loadTrashed(records partition.Records, saved statelog.Contents) error {
	all, err := storedTrashed(records)
	for _, deleted := range all {
		record := deleted.GetSubscription()
		acks, err := loadCursor(record, saved)
		if err != nil {
			return err
		}
		if !t.compactor.Log().Exists() {
			acks.AckBelow(t.stream.First())
		}
		sub := t.newSubscription(SubscriptionSpec{Name: record.GetName(), Durable: true, Properties: record.GetProperties()}, record.GetId(), acks)
		sub.start, sub.deleted = record.GetStart(), deleted
		put(&t.trashed, deleted.GetTrashId(), sub)
		t.state.Track(statelog.CursorKey(sub.id), trashedCursor{acks})
	}
	return err
}

// surveyTrashed returns an entry below which the trash holds nothing.
func surveyTrashed(records partition.Records, saved statelog.Contents, known bool) (held int64, _ error) {
	all, err := storedTrashed(records)
	held = math.MaxInt64
	for _, deleted := range all {
		first := deleted.GetFirst()
		if known {
			acks, err := loadCursor(deleted.GetSubscription(), saved)
			if err != nil {
				return 0, err
			}
			first = acks.First()
		}
		held = min(held, first)
	}
	return held, err
}

func (s *subscription) trashedKey() string {
	return s.topic.host.Claim.Key(fmt.Sprintf("%s%016x", trashedDir, s.id))
}

// part has enough for the key of its entry in the trash's index.
func (s *subscription) part() trashed.Part {
	topicID, index := s.topic.host.Claim.Partition()
	return trashed.Part{Topic: topicID, Partition: index, ID: s.deleted.GetTrashId(), Kind: trashed.Subscription, Subscription: s.Name}
}

// deleteSubscription goes on holding back trimming until the record is gone. If the
// order is overtaken, the subscription stays.
func (t *Topic) deleteSubscription(sub *subscription, order removal.Order, done func(error)) {
	if t.dropConsumers(sub); !sub.Durable {
		delete(t.subscriptions, sub.Name)
		done(nil)
		return
	}
	order = sub.describe(order)
	steps := []removal.Step{removal.Key(t.recordKey(sub))}
	if t.trashing.On() {
		steps = append(steps, t.enterTrash(sub, order)...)
		order.Details["trash"] = sub.deleted.GetTrashId()
	}
	t.removeRecord(sub, order, steps, func(overtaken error) {
		switch {
		case overtaken != nil:
			t.leaveTrash(sub)
		case sub.deleted == nil:
			delete(t.subscriptions, sub.Name)
			t.state.Forget(statelog.CursorKey(sub.id))
		default:
			delete(t.subscriptions, sub.Name)
			t.state.Track(statelog.CursorKey(sub.id), trashedCursor{sub.cursor})
			t.boundTrash(order)
		}
		done(overtaken)
	})
}

// enterTrash returns the steps that put that on record.
func (t *Topic) enterTrash(sub *subscription, order removal.Order) []removal.Step {
	now := time.Now()
	sub.deleted = &topicpb.TrashedSubscription{
		Subscription: sub.record(sub.Properties), TrashId: trashed.NewID(), DeletedUnixMs: t.host.Wall(now),
		First: sub.cursor.Hold(), Fleeting: now.Sub(sub.madeAt) < fleetingAge,
	}
	put(&t.trashed, sub.deleted.GetTrashId(), sub)
	part := sub.part()
	part.Deleted, part.Bytes = time.UnixMilli(sub.deleted.GetDeletedUnixMs()), t.stream.BytesFrom(sub.cursor.First())
	part.Cause, part.Who = string(order.Cause), Who(order)
	return []removal.Step{removal.Put(sub.trashedKey(), meta.Encode(sub.deleted)), removal.Put(part.Key(), part.Value())}
}

func (t *Topic) leaveTrash(sub *subscription) {
	delete(t.trashed, sub.deleted.GetTrashId())
	sub.deleted = nil
}

// Who names whoever or whatever is behind an order.
func Who(order removal.Order) string { return cmp.Or(order.Policy, order.By.Role, order.By.Address) }

// removeRecord is changeRecord for a removal.
func (t *Topic) removeRecord(sub *subscription, order removal.Order, steps []removal.Step, done func(overtaken error)) {
	t.beginChange(sub)
	t.host.Try(func(ctx context.Context) error { return t.host.Claim.Remove(ctx, order, steps...) }, func(overtaken error) {
		t.endChange(sub)
		done(overtaken)
	})
}

// boundTrash purges what a deletion has pushed past the bound, on that deletion's authority.
func (t *Topic) boundTrash(deletion removal.Order) {
	settled := slices.DeleteFunc(slices.Collect(maps.Values(t.trashed)), func(sub *subscription) bool { return sub.changing != nil })
	if len(settled) <= maxTrashed {
		return
	}
	rank := func(sub *subscription) int64 {
		if sub.deleted.GetFleeting() {
			return sub.deleted.GetDeletedUnixMs() - math.MaxInt64/2
		}
		return sub.deleted.GetDeletedUnixMs()
	}
	slices.SortFunc(settled, func(a, b *subscription) int { return cmp.Compare(rank(a), rank(b)) })
	for _, sub := range settled[:len(settled)-maxTrashed] {
		order := sub.describe(deletion)
		order.Kind, order.Why = removal.Trash, fmt.Sprintf("a partition keeps at most %d deleted subscriptions", maxTrashed)
		t.purge(sub, order, func(error) {}) // If it is overtaken, the next deletion makes up for it.
	}
}

func (t *Topic) purge(sub *subscription, order removal.Order, done func(error)) {
	t.removeRecord(sub, order, []removal.Step{removal.Key(sub.trashedKey()), removal.Key(sub.part().Key())}, func(overtaken error) {
		if overtaken == nil {
			t.leaveTrash(sub)
			t.state.Forget(statelog.CursorKey(sub.id))
		}
		done(overtaken)
	})
}

func (t *Topic) withTrashed(ctx context.Context, id string, start func(sub *subscription, done func(error))) error {
	return t.whenSettled(ctx, func() *subscription { return t.trashed[id] }, func(sub *subscription, done func(error)) {
		if sub == nil {
			done(fmt.Errorf("the subscription %s of %s is %w", id, t.name, trashed.ErrGone))
		} else {
			start(sub, done)
		}
	})
}

// PurgeTrashed gives up a deleted subscription for good, and with it its hold on the log.
func (t *Topic) PurgeTrashed(ctx context.Context, id string, order removal.Order) error {
	return t.withTrashed(ctx, id, func(sub *subscription, done func(error)) {
		t.fresh = false // It was loaded for this, and the space may be needed now.
		t.purge(sub, order, done)
	})
}

// RestoreTrashed brings back a deleted subscription, under another name if as is not
// empty. With check it changes nothing, and only says whether it could.
func (t *Topic) RestoreTrashed(ctx context.Context, id, as string, check bool) error {
	return t.withTrashed(ctx, id, func(sub *subscription, done func(error)) {
		subName := cmp.Or(as, sub.Name)
		if err := t.roomToRestore(subName); err != nil || check {
			done(err)
			return
		}
		sub.Name = subName
		put(&t.subscriptions, subName, sub) // That keeps the name meanwhile.
		order := removal.Order{Cause: removal.Superseded, Kind: removal.Trash, Why: "restored"}
		t.removeRecord(sub, order, []removal.Step{
			removal.Key(sub.trashedKey()), removal.Key(sub.part().Key()), removal.Put(t.recordKey(sub), meta.Encode(sub.record(sub.Properties))),
		}, func(error) { // It rests on the claim alone, and so is never overtaken.
			t.leaveTrash(sub)
			t.state.Track(statelog.CursorKey(sub.id), sub.cursor)
			sub.idleSince, sub.madeAt = time.Now(), time.Time{}
			done(nil)
		})
	})
}

func (t *Topic) roomToRestore(subName string) error {
	if err := (SubscriptionSpec{Name: subName}).validate(); err != nil {
		return fmt.Errorf("%w: %w", trashed.ErrTaken, err)
	}
	if t.subscriptions[subName] != nil {
		return fmt.Errorf("%w: %s has a subscription %q again; delete that, or restore under another name with --as", trashed.ErrTaken, t.name, subName)
	}
	if err := t.roomForSubscription(); err != nil {
		return fmt.Errorf("%w: %w", trashed.ErrTaken, err)
	}
	return nil
}
