package membership

import (
	"bytes"
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"
	"github.com/twmb/franz-go/pkg/kerr"
)

// TestScripts runs the files in testdata. Each line of a block is a command, most with a client's name:
//
//	join C [instance=I] [protocols=P,Q] [topics=T,U] [data=D] [type=T] [session=10s] [id-first] [skips]
//	sync C [MEMBER=ASSIGNMENT...]
//	heartbeat C | leave C | evict INSTANCE
//	beat C [join|leave|away] [instance=I] [topics=T,U] [assignor=A] [role=R] [owns=T0,T1] [epoch=N] [lost]
//	topic T PARTITIONS
//	commit C [epoch=N] [version=N]
//	advance DURATION | move | describe | delete | subscribes T
//
// The output has the keys that were stored, and then the replies.
func TestScripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		s := &script{rig: newRig(t), clients: map[string]*scriptClient{}, topics: map[string]int{}}
		datadriven.RunTest(t, path, func(_ *testing.T, d *datadriven.TestData) string {
			s.out.Reset()
			for line := range strings.Lines(d.Input) {
				s.run(strings.Fields(line))
			}
			return s.out.String()
		})
	})
}

type script struct {
	*rig
	clients map[string]*scriptClient
	topics  map[string]int
	out     strings.Builder
}

type scriptClient struct {
	Identity
	name, role string
	epoch      int32
	topics     []string
}

type scriptOptions map[string]string

func (o scriptOptions) has(key string) bool { _, ok := o[key]; return ok }

func (o scriptOptions) list(key, otherwise string) []string {
	return strings.FieldsFunc(cmp.Or(o[key], otherwise), func(r rune) bool { return r == ',' })
}

func (o scriptOptions) number(key string, otherwise int32) int32 {
	if n, err := strconv.Atoi(o[key]); err == nil {
		return int32(n)
	}
	return otherwise
}

func (s *script) say(format string, args ...any) { fmt.Fprintf(&s.out, format+"\n", args...) }

func codeName(code Code) string {
	if code == OK {
		return "ok"
	}
	return kerr.TypedErrorForCode(int16(code)).Message
}

// short turns "a-00000000-0000-0003-..." into "a#2".
func short(id string) string {
	parts := strings.Split(id, "-")
	if len(parts) < 4 {
		return id
	}
	n, _ := strconv.ParseInt(parts[3], 16, 64)
	return fmt.Sprintf("%s#%d", parts[0], (n+1)/2)
}

func partitionNames(partitions []Partition) (names []string) {
	for _, p := range partitions {
		names = append(names, fmt.Sprintf("%s%d", bytes.TrimRight(p.Topic[:], "\x00"), p.Index))
	}
	return names
}

func (s *script) run(words []string) {
	words, o := append(words, ""), scriptOptions{}
	for _, word := range words[2:] {
		if key, value, _ := strings.Cut(word, "="); key != "" {
			o[key] = value
		}
	}
	subject := words[1]
	if s.clients[subject] == nil {
		s.clients[subject] = &scriptClient{name: subject}
	}
	c := s.clients[subject]
	c.Instance, c.role = cmp.Or(o["instance"], c.Instance), cmp.Or(o["role"], c.role)
	switch words[0] {
	case "join":
		s.join(c, o)
	case "sync":
		req := SyncRequest{Identity: c.Identity, Generation: c.epoch, Assignments: map[string][]byte{}}
		for name, assignment := range o {
			req.Assignments[s.clients[name].Member] = []byte(assignment)
		}
		s.g.Sync(s.now, req, func(r SyncReply) { s.say("%s: sync %s %q", c.name, codeName(r.Code), r.Assignment) })
	case "heartbeat":
		s.g.Heartbeat(s.now, c.Identity, c.epoch, func(code Code) { s.say("%s: heartbeat %s", c.name, codeName(code)) })
	case "leave", "evict":
		who := c.Identity
		if words[0] == "evict" {
			who = Identity{Instance: subject}
		}
		s.g.Leave(s.now, []Identity{who}, func(codes []Code) { s.say("%s: leave %s", c.name, codeName(codes[0])) })
	case "beat":
		s.beat(c, o)
	case "topic":
		s.topics[subject], _ = strconv.Atoi(words[2])
	case "commit":
		s.say("%s: commit %s", c.name, codeName(s.g.CheckCommit(s.now, c.Member, &c.Instance, o.number("epoch", c.epoch), int16(o.number("version", 9)))))
	case "advance":
		d, _ := time.ParseDuration(subject)
		s.advance(d)
	case "move":
		s.move(0)
	case "describe":
		s.describe()
	case "delete":
		s.say("delete %s, exists=%v", codeName(s.g.Delete()), s.g.Exists())
	case "subscribes":
		s.say("subscribes to %s: %v", subject, s.g.Subscribes(subject))
	default:
		s.t.Fatalf("unknown command %q", words[0])
	}
	s.collect()
	var keys []string
	for _, r := range s.unsynced {
		if keys = append(keys, cmp.Or(short(r.Key), "header")); r.Value == nil {
			keys[len(keys)-1] = "-" + keys[len(keys)-1]
		}
	}
	if len(keys) > 0 {
		s.say("store %s", strings.Join(keys, " "))
	}
	s.flush()
}

func (s *script) join(c *scriptClient, o scriptOptions) {
	req := joinRequest(c.Identity, consumerMetadata(o["data"], o.list("topics", "t")...), o.list("protocols", "range")...)
	req.Client.ID, req.ProtocolType = c.name, cmp.Or(o["type"], req.ProtocolType)
	req.TakesIDFirst, req.CanSkipAssignment = o.has("id-first"), o.has("skips")
	if o.has("session") {
		req.SessionTimeout, _ = time.ParseDuration(o["session"])
	}
	s.g.Join(s.now, req, func(r JoinReply) {
		if c.Member, c.epoch = r.Member, r.Generation; r.Code != OK {
			s.say("%s: join %s", c.name, codeName(r.Code))
			return
		}
		var rest string
		for _, m := range r.Members {
			rest += " " + short(m.Member)
		}
		if r.SkipAssignment {
			rest += " (skip the assignment)"
		}
		s.say("%s: joined as %s, generation %d, %s, led by %s;%s", c.name, short(r.Member), r.Generation, r.Protocol, short(r.Leader), rest)
	})
}

func (s *script) beat(c *scriptClient, o scriptOptions) {
	c.Member = c.name
	req := ConsumerRequest{Identity: c.Identity, Epoch: o.number("epoch", c.epoch)}
	switch {
	case o.has("join"):
		req, c.topics = consumerJoin(c.Identity), []string{"t"}
	case o.has("leave"):
		req.Epoch = EpochLeave
	case o.has("away"):
		req.Epoch = EpochAway
	}
	if o.has("topics") {
		req.NamesSent, c.topics = true, o.list("topics", "")
	}
	req.Role, req.Subscription.Names = c.role, c.topics
	for _, name := range c.topics {
		if s.topics[name] > 0 {
			req.Topics = append(req.Topics, topicNamed(name, s.topics[name]))
		}
	}
	if o.has("assignor") {
		req.Assignor = new(o["assignor"])
	}
	if o.has("owns") {
		req.Owned = []Partition{}
		for _, p := range o.list("owns", "") {
			req.Owned = append(req.Owned, Partition{Topic: topicNamed(p[:1], 0).ID, Index: int32(p[1] - '0')})
		}
	}
	s.g.ConsumerHeartbeat(s.now, req, func(r ConsumerReply) {
		switch {
		case o.has("lost"):
			return
		case r.Code != OK:
			s.say("%s: %s", c.name, codeName(r.Code))
			return
		case r.Assignment == nil:
			s.say("%s: epoch %d, next in %v", c.name, r.Epoch, r.Interval)
		default:
			s.say("%s: epoch %d, has %v, next in %v", c.name, r.Epoch, partitionNames(r.Assignment), r.Interval)
		}
		c.epoch = r.Epoch
	})
}

func (s *script) describe() {
	d := s.g.Describe()
	s.say("%s group, %s, epoch %d, %q", d.Type, d.State, d.Epoch, d.Protocol)
	for _, m := range d.Roll {
		if d.Type == TypeClassic {
			s.say("  %s %q", short(m.Member), m.Assignment)
		} else {
			s.say("  %s epoch %d, has %v, target %v", m.Member, m.Epoch, partitionNames(m.Assigned), partitionNames(m.Target))
		}
	}
	if since := s.g.EmptySince(); !since.IsZero() {
		s.say("  empty for %v", s.now.Sub(since))
	}
}
