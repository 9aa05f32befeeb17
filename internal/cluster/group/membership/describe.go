package membership

import "slices"

// Summary is what a listing says of a group.
type Summary struct {
	State, Type, ProtocolType string
	Members                   int
}

// Summary sums the group up.
func (g *Group) Summary() Summary {
	s := Summary{State: StateStable, Type: TypeClassic, ProtocolType: g.protocolType, Members: len(g.members)}
	switch {
	case len(g.members) == 0:
		s.State = StateEmpty
	case g.phase == preparing:
		s.State = StatePreparing
	case g.phase == completing:
		s.State = StateCompleting
	}
	if g.consumer {
		s.Type = TypeConsumer
		for _, m := range g.members {
			if !g.reconciled(m) {
				s.State = StateReconciling
			}
		}
	}
	return s
}

// Subscribes reports whether a member may be reading the topic of this Kafka name.
func (g *Group) Subscribes(topic string) bool {
	if g.consumer {
		for _, v := range g.views {
			if slices.Contains(v.Names, topic) || slices.ContainsFunc(v.topics, func(t Topic) bool { return t.Name == topic }) {
				return true
			}
		}
		return false
	}
	for _, m := range g.members {
		// A consumer names the same topics in each protocol that it offers.
		topics, ok := subscribedTopics(m.protocols[0].Metadata)
		if g.protocolType != ConsumerProtocolType || !ok || slices.Contains(topics, topic) {
			return true
		}
	}
	return false
}

// Description is a group at one moment. It shares memory with the group, and must not be changed.
type Description struct {
	Summary
	Epoch int32
	// Protocol is a stable classic group's, or the assignor under the consumer protocol.
	Protocol string
	Roll     []MemberDescription
	// Topics are those that members subscribe to under the consumer protocol.
	Topics map[TopicID]Topic
}

// MemberDescription is part of a Description.
type MemberDescription struct {
	Identity
	Client Client

	// These are for a stable classic group.
	Metadata, Assignment []byte

	// These are for the consumer protocol.
	Epoch            int32
	Rack             string
	Subscription     Subscription
	Assigned, Target []Partition
}

// ClassicTopics returns those that a consumer in a stable classic group subscribes to.
func (m MemberDescription) ClassicTopics() []string {
	topics, _ := subscribedTopics(m.Metadata)
	return topics
}

// Bytes is about how large the description is, if nothing in it is shared.
func (d Description) Bytes() (n int) {
	for _, m := range d.Roll {
		n += memberOverhead + len(m.Metadata) + len(m.Assignment) + subscriptionBytes(m.Subscription, nil) + (len(m.Assigned)+len(m.Target))*partitionOverhead
	}
	return n
}

// Describe returns the group as it is.
func (g *Group) Describe() Description {
	d := Description{Summary: g.Summary(), Epoch: g.epoch}
	if g.consumer {
		d.Protocol, d.Topics = g.electAssignor(), g.topics()
	} else if g.phase == stable {
		d.Protocol = g.protocol
	}
	for _, m := range g.roll() {
		md := MemberDescription{Identity: Identity{m.id, m.instance}, Client: m.client}
		if g.consumer {
			md.Epoch, md.Rack, md.Subscription, md.Assigned, md.Target = m.epoch, m.rack, m.view.Subscription, m.assigned, m.target
			if m.away {
				md.Epoch = EpochAway
			}
		} else if g.phase == stable {
			md.Metadata, md.Assignment = m.metadata(g.protocol), m.assignment
		}
		d.Roll = append(d.Roll, md)
	}
	return d
}
