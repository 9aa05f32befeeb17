package membership

import (
	"encoding/binary"
	"slices"
	"time"
)

type failer interface {
	Fatalf(format string, args ...any)
}

// rig is a group's owner: a clock, and a log whose tail may not be durable yet.
type rig struct {
	t   failer
	g   *Group
	now time.Time
	ids uint64

	durable, unsynced []Record
	held              []func()
}

func newRig(t failer) *rig {
	r := &rig{t: t, now: time.Unix(1_700_000_000, 0)}
	r.g = New(r.random)
	return r
}

func (r *rig) random() uint64 { r.ids++; return r.ids }

func (r *rig) collect() {
	records, replies := r.g.Take()
	for _, record := range records {
		if len(record.Value) > MaxRecordBytes {
			r.t.Fatalf("a record of %d bytes", len(record.Value))
		}
	}
	r.unsynced, r.held = append(r.unsynced, records...), append(r.held, replies...)
}

// flush makes the log durable, runs the replies that waited, and returns what was new.
func (r *rig) flush() []Record {
	r.collect()
	records, replies := r.unsynced, r.held
	r.durable, r.unsynced, r.held = append(r.durable, records...), nil, nil
	for _, reply := range replies {
		reply()
	}
	return records
}

// advance ticks only at the deadlines that the group asks for.
func (r *rig) advance(d time.Duration) {
	end := r.now.Add(d)
	for due := r.g.Deadline(); !due.IsZero() && !due.After(end); due = r.g.Deadline() {
		if due.After(r.now) {
			r.now = due
		}
		if r.g.Tick(r.now); r.g.Deadline().Equal(due) {
			r.t.Fatalf("a tick left the deadline at %v", due)
		}
	}
	r.now = end
}

// move gives the group to a new coordinator, whose log is compacted, and has the first few of the unsynced records.
func (r *rig) move(survivors int) {
	r.collect()
	var log []Record
	for _, record := range slices.Concat(r.durable, r.unsynced[:min(survivors, len(r.unsynced))]) {
		log = append(slices.DeleteFunc(log, func(old Record) bool { return old.Key == record.Key }), record)
	}
	r.g, r.durable, r.unsynced, r.held = New(r.random), log, nil, nil
	for _, record := range log {
		if err := r.g.Restore(record); err != nil {
			r.t.Fatalf("%v", err)
		}
	}
	r.g.Resume(r.now)
}

// consumerMetadata is version 0 of what a consumer offers with a protocol.
func consumerMetadata(userData string, topics ...string) []byte {
	b := binary.BigEndian.AppendUint32([]byte{0, 0}, uint32(len(topics)))
	for _, topic := range topics {
		b = append(binary.BigEndian.AppendUint16(b, uint16(len(topic))), topic...)
	}
	return append(binary.BigEndian.AppendUint32(b, uint32(len(userData))), userData...)
}

func joinRequest(who Identity, metadata []byte, protocols ...string) JoinRequest {
	req := JoinRequest{Identity: who, SessionTimeout: 10 * time.Second, RebalanceTimeout: 30 * time.Second, ProtocolType: ConsumerProtocolType}
	for _, name := range protocols {
		req.Protocols = append(req.Protocols, Protocol{Name: name, Metadata: metadata})
	}
	return req
}

func topicNamed(name string, partitions int) Topic {
	t := Topic{Name: name, Partitions: int32(partitions)}
	copy(t.ID[:], name)
	return t
}

// consumerJoin subscribes by name to the topics.
func consumerJoin(who Identity, topics ...Topic) ConsumerRequest {
	req := ConsumerRequest{Identity: who, RebalanceTimeout: new(30 * time.Second), Owned: []Partition{}, NamesSent: true, Topics: topics}
	for _, t := range topics {
		req.Subscription.Names = append(req.Subscription.Names, t.Name)
	}
	return req
}

func (r *rig) consumerHeartbeat(req ConsumerRequest) (reply ConsumerReply) {
	r.g.ConsumerHeartbeat(r.now, req, func(got ConsumerReply) { reply = got })
	r.flush()
	return reply
}
