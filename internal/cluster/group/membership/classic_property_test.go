package membership

import (
	"fmt"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// classicClient follows the protocol as a stock client does, one request at a time.
type classicClient struct {
	Identity
	protocols  []string
	generation int32
	next       string // "join", "sync" or "heartbeat".
	// assignments are set while it leads.
	assignments map[string][]byte
	// request numbers the one whose answer it waits for, or is zero.
	request int
	fenced  bool
}

type classicWorld struct {
	*rig
	clients  []*classicClient
	requests int
	// open has the requests that the present coordinator has yet to answer.
	open map[int]bool
	// plans has the assignments that each generation's members were given: they name one sync of one leader.
	plans  map[int32]string
	newest int32
}

// send returns what a reply calls first, which reports whether the client still waits for it.
func (w *classicWorld) send(c *classicClient) func() bool {
	w.requests++
	n := w.requests
	c.request, w.open[n] = n, true
	return func() bool {
		if !w.open[n] {
			w.t.Fatalf("request %d was answered twice", n)
		}
		if delete(w.open, n); c.request != n {
			return false
		}
		c.request = 0
		return true
	}
}

func (c *classicClient) refused(code Code) {
	c.next, c.fenced = "join", code == FencedInstanceID
	if code == UnknownMemberID {
		c.Member = ""
	}
}

func (w *classicWorld) step(c *classicClient) {
	if c.request != 0 || c.fenced {
		return
	}
	awaited := w.send(c)
	switch c.next {
	case "sync":
		generation := c.generation
		w.g.Sync(w.now, SyncRequest{Identity: c.Identity, Generation: generation, Assignments: c.assignments}, func(r SyncReply) {
			if r.Code == OK {
				if plan, ok := w.plans[generation]; ok && plan != string(r.Assignment) || len(r.Assignment) == 0 {
					w.t.Fatalf("generation %d has the assignments %q and %q", generation, plan, r.Assignment)
				}
				w.plans[generation] = string(r.Assignment)
			}
			if !awaited() {
				return
			}
			if c.next = "heartbeat"; r.Code != OK {
				c.refused(r.Code)
			}
		})
	case "heartbeat":
		w.g.Heartbeat(w.now, c.Identity, c.generation, func(code Code) {
			if awaited() && code != OK {
				c.refused(code)
			}
		})
	default:
		req := joinRequest(c.Identity, consumerMetadata("", "t"), c.protocols...)
		req.TakesIDFirst, req.CanSkipAssignment = w.requests%2 == 0, w.requests%3 == 0
		w.g.Join(w.now, req, func(r JoinReply) {
			if r.Code == OK && r.Generation < w.newest {
				w.t.Fatalf("generation %d came after %d", r.Generation, w.newest)
			}
			if w.newest = max(w.newest, r.Generation); !awaited() {
				return
			}
			if c.Member = r.Member; r.Code != OK {
				c.refused(r.Code)
				return
			}
			c.next, c.generation, c.assignments = "sync", r.Generation, map[string][]byte{}
			for _, m := range r.Members {
				c.assignments[m.Member] = fmt.Appendf(nil, "plan %d", w.requests)
			}
		})
	}
}

func TestClassicGroupsAnswerEveryoneAndConverge(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := &classicWorld{rig: newRig(t), open: map[int]bool{}, plans: map[int32]string{}}
		start := func(instance string) *classicClient {
			offers := [][]string{{"range"}, {"sticky"}, {"range", "sticky"}, {"sticky", "range"}}
			return &classicClient{Identity: Identity{Instance: instance}, protocols: rapid.SampledFrom(offers).Draw(t, "protocols")}
		}
		for _, instance := range []string{"", "", "x", "y"} {
			w.clients = append(w.clients, start(instance))
		}
		for range rapid.IntRange(20, 200).Draw(t, "steps") {
			i := rapid.IntRange(0, len(w.clients)-1).Draw(t, "client")
			switch c := w.clients[i]; rapid.IntRange(0, 15).Draw(t, "event") {
			case 15:
				w.clients[i] = start(c.Instance)
			case 14:
				w.g.Leave(w.now, []Identity{c.Identity}, func([]Code) {})
			case 13:
				c.request, c.next = 0, rapid.SampledFrom([]string{"join", c.next}).Draw(t, "after giving up")
			case 12:
				w.move(rapid.IntRange(0, 6).Draw(t, "survivors"))
				clear(w.open)
				for _, c := range w.clients {
					c.request = 0
				}
			case 11:
				w.advance(rapid.SampledFrom([]time.Duration{time.Second, 6 * time.Second, 31 * time.Second}).Draw(t, "pause"))
			case 10, 9:
				w.step(c)
			case 8, 7, 6:
				w.advance(gatherStep)
				for _, c := range w.clients {
					w.step(c)
				}
			default:
				w.flush()
				w.step(c)
			}
			for _, c := range w.clients {
				if c.generation < w.newest && w.g.CheckCommit(w.now, c.Member, &c.Instance, c.generation, 9) == OK {
					t.Fatalf("generation %d may commit after %d", c.generation, w.newest)
				}
			}
		}
		if rapid.Bool().Draw(t, "all stop") {
			w.advance(5 * time.Minute)
			if w.flush(); len(w.open) > 0 || !w.g.Empty() || w.g.Bytes() != 0 {
				t.Fatalf("%d requests are unanswered, and %d bytes held by %+v", len(w.open), w.g.Bytes(), w.g.Describe())
			}
		}
		for _, c := range w.clients {
			c.protocols = []string{"range", "sticky"}
			if c.fenced {
				*c = classicClient{Identity: Identity{Instance: c.Instance}, protocols: c.protocols}
			}
		}
		for range 120 {
			for _, c := range w.clients {
				w.step(c)
			}
			w.advance(time.Second)
			w.flush()
		}
		before := w.g.Describe()
		if before.State != StateStable || before.Members != len(w.clients) || len(w.open) > 0 {
			t.Fatalf("%d requests are unanswered by %+v", len(w.open), before)
		}
		if w.move(0); fmt.Sprint(w.g.Describe()) != fmt.Sprint(before) {
			t.Fatalf("a move turned %+v into %+v", before, w.g.Describe())
		}
	})
}

// gatherStep is long enough for a first generation to start.
const gatherStep = 300 * time.Millisecond
