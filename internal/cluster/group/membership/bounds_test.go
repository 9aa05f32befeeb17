package membership

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

// join returns where the reply will be. Its code is -1 until then.
func (r *rig) join(req JoinRequest) *JoinReply {
	reply := &JoinReply{Code: -1}
	r.g.Join(r.now, req, func(got JoinReply) { *reply = got })
	r.flush()
	return reply
}

func TestBadJoinsLeaveNothingBehind(t *testing.T) {
	for what, c := range map[string]struct {
		req  JoinRequest
		want Code
	}{
		"no protocol":     {joinRequest(Identity{}, nil), InconsistentGroupProtocol},
		"many protocols":  {joinRequest(Identity{}, nil, slices.Repeat([]string{"p"}, MaxProtocols+1)...), InvalidRequest},
		"a long instance": {joinRequest(Identity{Instance: strings.Repeat("i", 256)}, nil, "p"), InvalidRequest},
		"much metadata":   {joinRequest(Identity{}, make([]byte, 300<<10), "p", "q"), MessageTooLarge},
		"a made-up id":    {joinRequest(Identity{Member: "m"}, nil, "p"), UnknownMemberID},
	} {
		r := newRig(t)
		if got := r.join(c.req).Code; got != c.want || r.g.Exists() {
			t.Errorf("%s: got %d, want %d; exists=%v", what, got, c.want, r.g.Exists())
		}
	}
}

func TestClassicGroupsAreBounded(t *testing.T) {
	for metadata, want := range map[int]int{0: MaxMembers, 500 << 10: 32} {
		r, req := newRig(t), joinRequest(Identity{}, make([]byte, metadata), "p")
		for range want {
			r.join(req)
		}
		if code := r.join(req).Code; code != GroupMaxSizeReached || r.g.Summary().Members != want {
			t.Errorf("got %d with %d members of %d bytes", code, r.g.Summary().Members, metadata)
		}
	}

	r, req := newRig(t), joinRequest(Identity{}, nil, "p")
	req.TakesIDFirst = true
	first := r.join(req).Member
	r.advance(time.Second)
	for range MaxMembers {
		r.join(req)
	}
	if req.Member = first; r.join(req).Code != UnknownMemberID {
		t.Error("the oldest unused id was kept past the bound")
	}
}

func TestTheLargestMembersFitARecord(t *testing.T) {
	r := newRig(t)
	req := joinRequest(Identity{Instance: strings.Repeat("i", 255)}, make([]byte, 512<<10-1), "p")
	req.Client.ID = strings.Repeat("c", 32<<10)
	joined := r.join(req)
	r.advance(time.Second)
	r.flush()
	for _, c := range []struct {
		size int
		want Code
	}{{512<<10 + 1, MessageTooLarge}, {512 << 10, OK}} {
		got := Code(-1)
		r.g.Sync(r.now, SyncRequest{
			Identity: Identity{Member: joined.Member}, Generation: joined.Generation, Assignments: map[string][]byte{joined.Member: make([]byte, c.size)},
		}, func(reply SyncReply) { got = reply.Code })
		if r.flush(); got != c.want {
			t.Errorf("an assignment of %d bytes got %d", c.size, got)
		}
	}

	// This member is revoking the most partitions while it subscribes to the longest names.
	r = newRig(t)
	who := Identity{Member: "m"}
	beat := consumerJoin(who, topicNamed("t", MaxPartitions))
	if reply := r.consumerHeartbeat(beat); len(reply.Assignment) != MaxPartitions {
		t.Fatalf("got %d partitions: %s", len(reply.Assignment), reply.Message)
	}
	beat = ConsumerRequest{Identity: who, Epoch: 1, NamesSent: true}
	for i := range 1970 {
		beat.Subscription.Names = append(beat.Subscription.Names, fmt.Sprintf("%0249d", i))
	}
	if reply := r.consumerHeartbeat(beat); reply.Code != OK {
		t.Error(reply.Message)
	}
	beat.Subscription.Regex, beat.RegexSent = strings.Repeat("x", 8<<10), true
	if reply := r.consumerHeartbeat(beat); reply.Code != InvalidRequest {
		t.Errorf("a larger subscription got %d", reply.Code)
	}
}

func TestBadHeartbeatsLeaveNothingBehind(t *testing.T) {
	who := Identity{Member: "m"}
	for what, c := range map[string]struct {
		change func(*ConsumerRequest)
		want   Code
	}{
		"no timeout":      {func(r *ConsumerRequest) { r.RebalanceTimeout = nil }, InvalidRequest},
		"no subscription": {func(r *ConsumerRequest) { r.NamesSent = false }, InvalidRequest},
		"owns already":    {func(r *ConsumerRequest) { r.Owned = []Partition{{}} }, InvalidRequest},
		"a long id":       {func(r *ConsumerRequest) { r.Member = strings.Repeat("m", 300) }, InvalidRequest},
		"away, dynamic":   {func(r *ConsumerRequest) { r.Epoch = EpochAway }, InvalidRequest},
		"never joined":    {func(r *ConsumerRequest) { r.Epoch = 3 }, UnknownMemberID},
		"many partitions": {func(r *ConsumerRequest) { r.Topics = append(r.Topics, topicNamed("u", MaxPartitions)) }, GroupMaxSizeReached},
	} {
		r, req := newRig(t), consumerJoin(who, topicNamed("t", 1))
		c.change(&req)
		if got := r.consumerHeartbeat(req); got.Code != c.want || got.Message == "" || r.g.Exists() {
			t.Errorf("%s: got %+v, want %d; exists=%v", what, got, c.want, r.g.Exists())
		}
	}
}

// FuzzMetadata has a group read what a consumer says of its topics, and the same bytes as a stored record.
func FuzzMetadata(f *testing.F) {
	f.Add(consumerMetadata("data", "t", "u"))
	f.Add([]byte{0, 0, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff})
	r := newRig(f)
	r.consumerHeartbeat(consumerJoin(Identity{Member: "m"}, topicNamed("t", 2)))
	f.Add(r.durable[1].Value)
	header := r.durable[0]
	f.Fuzz(func(t *testing.T, data []byte) {
		r := newRig(t)
		r.join(joinRequest(Identity{}, data, "p"))
		// A list that cannot be read may have any topic.
		if len(data) < 6 && !r.g.Subscribes("t") {
			t.Errorf("%q was taken for a list of topics", data)
		}
		r.g.Subscribes("u")

		g := New(r.random)
		if err := errors.Join(g.Restore(header), g.Restore(Record{Key: "m", Value: data})); err != nil && !errors.Is(err, ErrBadRecord) {
			t.Error(err)
		}
		g.Resume(r.now)
		if g.Tick(r.now.Add(time.Hour)); !g.Empty() {
			t.Errorf("a restored member outlived its session: %+v", g.Describe())
		}
	})
}
