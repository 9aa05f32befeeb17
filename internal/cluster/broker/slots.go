package broker

import (
	"iter"
	"slices"

	"geminga/internal/base/name"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/topic"
)

// internal reports whether the partition is the brokers' own, which no list shows.
func (s *slot) internal() bool { return s.Topic.Name.Domain == name.Internal }

// listed reports whether the slot has a topic that clients can name.
func (s *slot) listed() bool { return s.hasTopic() && !s.internal() }

func (s *slot) hasTopic() bool { return isClosed(s.loaded) && s.err == nil }

// vacant reports whether the load failed or its topic is done.
func (s *slot) vacant() bool { return isClosed(s.loaded) && (s.err != nil || isClosed(s.topic.Done())) }

// slots returns the chosen slots that are in use, and removes vacant ones.
func (b *Broker) slots(chosen func(*slot) bool) (slots []*slot) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for id := range b.topics {
		slots = b.appendSlots(slots, id, chosen)
	}
	return slots
}

// slotsOf is slots for one topic's partitions.
func (b *Broker) slotsOf(id catalog.ID, chosen func(*slot) bool) []*slot {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.appendSlots(nil, id, chosen)
}

func (b *Broker) appendSlots(slots []*slot, id catalog.ID, chosen func(*slot) bool) []*slot {
	for index, s := range b.topics[id] {
		if s.vacant() {
			b.removeSlot(id, index)
		} else if chosen(s) {
			slots = append(slots, s)
		}
	}
	if len(b.topics[id]) == 0 {
		delete(b.topics, id)
	}
	return slots
}

// removeSlot needs mu.
func (b *Broker) removeSlot(id catalog.ID, index int) {
	if s := b.topics[id][index]; s != nil {
		delete(b.topics[id], index)
		if b.namespaces[s.Namespace.ID]--; b.namespaces[s.Namespace.ID] == 0 {
			delete(b.namespaces, s.Namespace.ID)
		}
	}
}

// hasSlotsIn reports whether any of some namespaces may have a slot in use.
func (b *Broker) hasSlotsIn(namespaces iter.Seq[catalog.ID]) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	for id := range namespaces {
		if b.namespaces[id] > 0 {
			return true
		}
	}
	return false
}

func anySlot(*slot) bool { return true }

// Loaded returns the topics and partitions that are loaded now, but for group logs.
func (b *Broker) Loaded() (topics []*topic.Topic) {
	slots := b.slots((*slot).listed)
	topics = slices.Grow(topics, len(slots))
	for _, s := range slots {
		topics = append(topics, s.topic)
	}
	return topics
}
