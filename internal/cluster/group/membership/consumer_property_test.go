package membership

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// consumerClient takes partitions as soon as it is told, and lets go of them only when it gets round to it.
type consumerClient struct {
	Identity
	epoch       int32
	names       []string
	holds, told []Partition
	// news says that the coordinator may not know what it holds or subscribes to.
	news, waiting bool
}

type consumerWorld struct {
	*rig
	clients  []*consumerClient
	topics   map[string]int
	assignor string
	// heldIn has what each member held in each of its epochs.
	heldIn map[string]map[int32][]Partition
}

func (c *consumerClient) letGo() {
	if !slices.Equal(c.holds, c.told) {
		c.holds, c.news = c.told, true
	}
}

func (w *consumerWorld) beat(c *consumerClient, lost bool) {
	if c.waiting {
		return
	}
	req := ConsumerRequest{Identity: c.Identity, Epoch: c.epoch}
	if c.epoch == EpochJoin {
		req = consumerJoin(c.Identity)
		req.Assignor = &w.assignor
	} else if c.news {
		req.Owned, req.NamesSent = append([]Partition{}, c.holds...), true
	}
	req.Subscription.Names = c.names
	for _, name := range c.names {
		if w.topics[name] > 0 {
			req.Topics = append(req.Topics, topicNamed(name, w.topics[name]))
		}
	}
	c.waiting, c.news = true, false
	w.collect()
	before := len(w.unsynced)
	w.g.ConsumerHeartbeat(w.now, req, func(r ConsumerReply) {
		switch c.waiting = false; {
		case lost:
			c.news = true
		case r.Code != OK:
			c.epoch, c.holds, c.told = EpochJoin, nil, nil
		case r.Epoch < c.epoch:
			w.t.Fatalf("%s went from epoch %d to %d", c.Member, c.epoch, r.Epoch)
		case r.Assignment != nil:
			c.told = r.Assignment
			for _, p := range r.Assignment {
				if !slices.Contains(c.holds, p) {
					c.holds, c.news = append(slices.Clip(c.holds), p), true
				}
			}
			fallthrough
		default:
			if c.epoch = r.Epoch; w.heldIn[c.Member] == nil {
				w.heldIn[c.Member] = map[int32][]Partition{}
			}
			w.heldIn[c.Member][c.epoch] = c.holds
		}
	})
	if w.collect(); len(w.unsynced)-before > 3 {
		w.t.Fatalf("one heartbeat stored %d records", len(w.unsynced)-before)
	}
}

// checkOwners fails if two members could commit for one partition, in any epoch that they have had.
func (w *consumerWorld) checkOwners() {
	owners := map[Partition]string{}
	for member, epochs := range w.heldIn {
		for epoch, held := range epochs {
			if w.g.CheckCommit(w.now, member, nil, epoch, 9) != OK {
				continue
			}
			for _, p := range held {
				if other, taken := owners[p]; taken && other != member {
					w.t.Fatalf("%s and %s both own %v", other, member, partitionNames([]Partition{p}))
				}
				owners[p] = member
			}
		}
	}
}

func TestNoPartitionHasTwoOwnersAndConsumerGroupsConverge(t *testing.T) {
	subscriptions := rapid.SampledFrom([][]string{{"t", "u", "v"}, {"t", "u"}, {"t"}, {"u", "v"}, {}})
	rapid.Check(t, func(t *rapid.T) {
		w := &consumerWorld{
			rig: newRig(t), topics: map[string]int{"t": 5, "u": 3}, heldIn: map[string]map[int32][]Partition{},
			assignor: rapid.SampledFrom([]string{"uniform", "range"}).Draw(t, "assignor"),
		}
		start := func(instance string) *consumerClient {
			return &consumerClient{Identity: Identity{Member: fmt.Sprint("m", w.random()), Instance: instance}, names: subscriptions.Draw(t, "names")}
		}
		for _, instance := range []string{"", "", "x", "y"} {
			w.clients = append(w.clients, start(instance))
		}
		for range rapid.IntRange(20, 200).Draw(t, "steps") {
			i := rapid.IntRange(0, len(w.clients)-1).Draw(t, "client")
			switch c := w.clients[i]; rapid.IntRange(0, 15).Draw(t, "event") {
			case 15:
				epoch := rapid.SampledFrom([]int32{EpochLeave, EpochAway, EpochAway - 1}).Draw(t, "farewell")
				w.g.ConsumerHeartbeat(w.now, ConsumerRequest{Identity: c.Identity, Epoch: epoch}, func(ConsumerReply) {})
				w.clients[i] = start(c.Instance)
			case 14:
				w.move(rapid.IntRange(0, 4).Draw(t, "survivors"))
				for _, c := range w.clients {
					c.waiting, c.news = false, true
				}
			case 13:
				w.advance(rapid.SampledFrom([]time.Duration{time.Second, 20 * time.Second, 31 * time.Second}).Draw(t, "pause"))
			case 12:
				name := rapid.SampledFrom([]string{"t", "u", "v"}).Draw(t, "topic")
				w.topics[name] = min(w.topics[name]+2, 9)
			case 11:
				c.names, c.news = subscriptions.Draw(t, "names"), true
			case 10:
				w.beat(c, true)
			case 9, 8:
				w.beat(c, false)
			case 7, 6, 5:
				c.letGo()
				fallthrough
			default:
				w.beat(c, false)
				w.flush()
			}
			w.checkOwners()
		}
		for range 40 {
			for _, c := range w.clients {
				c.letGo()
				w.beat(c, false)
				w.flush()
			}
			w.checkOwners()
			w.advance(3 * time.Second)
		}
		wanted, held := map[string]int{}, map[string]int{}
		for _, c := range w.clients {
			for _, name := range c.names {
				if w.topics[name] > 0 {
					wanted[name] = w.topics[name]
				}
			}
			for _, p := range c.holds {
				if held[string(p.Topic[:1])]++; !slices.Contains(c.names, string(p.Topic[:1])) {
					t.Fatalf("%s subscribes to %v and holds %v", c.Member, c.names, partitionNames(c.holds))
				}
			}
		}
		before := w.g.Describe()
		if before.State != StateStable || before.Members != len(w.clients) || fmt.Sprint(held) != fmt.Sprint(wanted) {
			t.Fatalf("the clients hold %v of %v in %+v", held, wanted, before)
		}
		if w.move(0); fmt.Sprint(w.g.Describe()) != fmt.Sprint(before) {
			t.Fatalf("a move turned %+v into %+v", before, w.g.Describe())
		}
		if w.advance(time.Minute); !w.g.Empty() || w.g.Bytes() != 0 {
			t.Fatalf("%d bytes are held by %+v", w.g.Bytes(), w.g.Describe())
		}
	})
}
