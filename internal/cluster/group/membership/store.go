package membership

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"geminga/internal/cluster/group/membership/membershippb"
)

// Record is a piece of a group's stored form. It replaces any earlier one with its key.
type Record struct {
	// Key is a member's id, or empty for the group's header.
	Key string
	// Value is nil if the key is removed.
	Value []byte
}

func (g *Group) store(key string, message proto.Message) {
	value, err := proto.MarshalOptions{}.MarshalAppend([]byte{}, message)
	if err != nil {
		panic(fmt.Sprintf("encode a record that holds only bytes and numbers: %v", err))
	}
	g.records = append(g.records, Record{Key: key, Value: value})
}

func (g *Group) storeHeader() {
	h := &membershippb.Header{
		Consumer: g.consumer, Epoch: g.epoch, ProtocolType: []byte(g.protocolType),
		Protocol: []byte(g.protocol), Leader: []byte(g.leader),
	}
	if !g.emptySince.IsZero() {
		h.EmptySince = g.emptySince.UnixMilli()
	}
	if !g.consumer && g.phase == stable {
		h.StableMembers = int32(len(g.members))
	}
	g.store("", h)
	g.stored = true
}

func (g *Group) storeMember(m *member) {
	record := &membershippb.Member{
		Instance: []byte(m.instance), ClientId: []byte(m.client.ID), ClientHost: []byte(m.client.Host),
		RebalanceTimeoutMs: m.rebalanceTimeout.Milliseconds(), Epoch: m.epoch,
	}
	if g.consumer {
		record.Kind = &membershippb.Member_Consumer{Consumer: m.consumerMember.record()}
	} else {
		record.Kind = &membershippb.Member_Classic{Classic: m.classicMember.record()}
	}
	g.store(m.id, record)
	m.stored = true
}

func (m *classicMember) record() *membershippb.Classic {
	r := &membershippb.Classic{SessionTimeoutMs: m.sessionTimeout.Milliseconds(), Assignment: m.assignment}
	for _, p := range m.protocols {
		r.Protocols = append(r.Protocols, &membershippb.Protocol{Name: []byte(p.Name), Metadata: p.Metadata})
	}
	return r
}

func (m *consumerMember) record() *membershippb.Consumer {
	r := &membershippb.Consumer{
		PreviousEpoch: m.previousEpoch, KeptSince: m.keptSince, Away: m.away,
		Rack: []byte(m.rack), Assignor: []byte(m.assignor), Role: []byte(m.view.role), Regex: []byte(m.view.Regex),
		Assigned: m.assigned.record(), Revoking: m.revoking.record(),
	}
	for _, name := range m.view.Names {
		r.Names = append(r.Names, []byte(name))
	}
	for _, t := range m.view.topics {
		r.Topics = append(r.Topics, &membershippb.Topic{Id: t.ID[:], Name: []byte(t.Name), Partitions: t.Partitions})
	}
	return r
}

func (s partitionSet) record() (r []*membershippb.Partitions) {
	for topic, indexes := range ByTopic(s) {
		r = append(r, &membershippb.Partitions{Topic: topic[:], Indexes: indexes})
	}
	return r
}
