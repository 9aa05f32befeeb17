package broker_test

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/policy/policypb"
)

// copies returns the persistence policy that keeps n copies.
func copies(n int32) *policy.Overrides {
	return &policy.Overrides{Persistence: &policypb.Persistence{Ensemble: n, WriteQuorum: n, AckQuorum: n}}
}

func (r *rig) scopes() (namespace, topic catalog.Scope) {
	r.t.Helper()
	found, err := r.Resolve(r.t.Context(), r.name, true)
	r.must(err)
	return found.Namespace.Scope(), found.Topic.Scope()
}

func (r *rig) setPersistence(scope catalog.Scope, value *policy.Overrides) {
	r.t.Helper()
	r.must(r.SetPolicy(r.t.Context(), scope, policy.Persistence, value))
}

func (r *rig) copiesOf(id int64) int {
	r.t.Helper()
	l, err := r.ledgers.Open(r.t.Context(), id)
	r.must(err)
	return l.Quorums().Write
}

// listed returns the ledgers on a shelf, of all partitions.
func (r *rig) listed(shelf partition.Shelf) (ids []int64) {
	r.t.Helper()
	for _, key := range r.keys("partitions/") {
		if strings.Contains(key, string(shelf)) {
			id, err := partition.LedgerID(key)
			r.must(err)
			ids = append(ids, id)
		}
	}
	return ids
}

// expectCopies publishes a message, and checks how it is stored.
func (r *rig) expectCopies(p *producer, want int) message {
	r.t.Helper()
	sent := p.publish(1)
	if len(sent) != 1 || p.wasDropped() {
		r.t.Fatal("the producer was disturbed")
	}
	if got := r.copiesOf(sent[0].id.Ledger); got != want {
		r.t.Fatalf("the message has %d copies, want %d", got, want)
	}
	return sent[0]
}

func TestTopicOverridesNamespaceOverridesDefault(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.bookies.add(3)
		r.start()
		namespace, topic := r.scopes()
		c, p := r.subscribe("s"), r.producer()
		sent := p.publish(6) // Enough for a spare.
		for _, step := range []struct {
			scope catalog.Scope
			value *policy.Overrides
			want  int
		}{{namespace, copies(2), 2}, {topic, copies(3), 3}, {namespace, nil, 3}, {namespace, copies(2), 3}, {topic, nil, 2}, {namespace, nil, 1}} {
			// A slow store shows whether the answer waits for the new ledgers.
			r.store.SetFault(func(call memstore.Call) memstore.Fault {
				if call.Writes("partitions/") {
					return memstore.Fault{Delay: 50 * time.Millisecond}
				}
				return memstore.Fault{}
			})
			r.setPersistence(step.scope, step.value)
			sent = append(sent, r.expectCopies(p, step.want))
			time.Sleep(time.Second)
			if state := r.listed(partition.StateLedgers); len(state) != 1 || r.copiesOf(state[0]) != step.want {
				t.Fatalf("the state ledgers are %v, want one with %d copies", state, step.want)
			}
		}
		if listed, used := r.listed(partition.Segments), r.stats().Segments; len(listed) != len(used) {
			t.Fatalf("%v are listed, and %v used", listed, used)
		}
		r.expect(c, sent)
	})
}

func TestPoliciesOfAPartitionedTopicReachEveryPartition(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.bookies.add(2)
		r.start()
		created, err := r.catalog.CreateTopic(t.Context(), topicName, catalog.TopicSpec{Partitions: 2})
		r.must(err)
		r.name = topicName.Partition(0)
		loaded := r.producer()
		r.setPersistence(created.Scope(), copies(2))
		r.expectCopies(loaded, 2)
		r.name = topicName.Partition(1)
		r.expectCopies(r.producer(), 2)
	})
}

func TestAPolicySetThroughAnotherNodeReachesLoadedTopics(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.bookies.add(2)
		r.start()
		p := r.producer()
		namespace, _ := r.scopes()
		other := catalog.New(r.store, catalog.Options{})
		defer other.Close()
		r.must(other.SetPolicy(t.Context(), namespace, policy.Persistence, copies(2)))
		time.Sleep(time.Second)
		r.expectCopies(p, 2)
	})
}

func TestAPolicySetDuringALoadIsNotMissed(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.bookies.add(2)
		r.start()
		_, topic := r.scopes()
		r.store.SetFault(func(call memstore.Call) memstore.Fault {
			if call.Kind == memstore.List && strings.HasPrefix(call.Key, "partitions/") {
				return memstore.Fault{Delay: time.Second}
			}
			return memstore.Fault{}
		})
		go func() { _, _ = r.Topic(t.Context(), topicName, false) }()
		time.Sleep(200 * time.Millisecond)
		r.setPersistence(topic, copies(2))
		r.expectCopies(r.producer(), 2)
	})
}

func TestATopicNeverRunsWithoutItsPolicies(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		_, topic := r.scopes()
		r.setPersistence(topic, copies(1))
		c := r.subscribe("s")
		sent := r.producer().publish(3)

		key := r.keys("catalog/policies/")[0]
		put := func(value []byte) {
			_, err := r.store.Commit(t.Context(), meta.Txn{Then: []meta.Op{meta.Put(key, value)}})
			r.must(err)
			time.Sleep(time.Second)
		}
		put(append(meta.Encode(copies(1)), 0xf8, 0x07, 1)) // Field 127, as a newer version might write.
		if _, err := r.Topic(t.Context(), topicName, false); !errors.Is(err, meta.ErrBadRecord) || !c.wasDropped() {
			t.Fatalf("a policy that is not understood gave %v, or left the topic running", err)
		}
		put(meta.Encode(copies(1)))
		r.expect(r.subscribe("s"), sent)
	})
}

func TestQuorumsThatCannotBeMetKeepTheOldLedgerForThoseWhoHaveIt(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.bookies.add(1)
		r.start()
		namespace, _ := r.scopes()
		c, p := r.subscribe("s"), r.producer()
		r.setPersistence(namespace, copies(2))
		var sent []message
		for range 15 {
			sent = append(sent, r.expectCopies(p, 1))
			time.Sleep(time.Second)
		}
		r.expectRefusal(bookiewire.ErrUnavailable)
		r.must(<-c.ack(true, sent[0]))
		r.expectLogged(1, "cannot get a new ledger", "2/2/2")

		r.bookies.add(1)
		time.Sleep(2 * time.Minute)
		r.expect(c, append(sent, r.expectCopies(p, 2)))
	})
}

func TestAckSaveRateSpacesUnconfirmedSaves(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		fake := r.bookies.add(1)[0]
		r.start()
		namespace, _ := r.scopes()
		slow := copies(1)
		slow.Persistence.AckSaveRate = 2
		r.setPersistence(namespace, slow)
		c := r.subscribe("s")
		sent := r.producer().publish(101)
		state := r.listed(partition.StateLedgers)[0]
		before := len(fake.Entries(state))
		for _, m := range sent[:100] {
			c.ack(false, m)
			time.Sleep(30 * time.Millisecond)
		}
		time.Sleep(time.Second)
		synctest.Wait()
		if saves := len(fake.Entries(state)) - before; saves != 6 {
			t.Fatalf("%d saves in 3 s", saves)
		}
		r.restart()
		r.expect(r.subscribe("s"), sent[100:])
	})
}
