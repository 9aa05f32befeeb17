package repair

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/name"
	"geminga/internal/storage/ledger"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/policy/policypb"
)

var single = quorums(1, 1, 1)

// topic creates a topic of three partitions, with quorums of its own unless they
// are zero. It returns the owner of its last partition's ledgers.
func (r *rig) topic(local string, q ledger.Quorums) (owner string) {
	r.t.Helper()
	topics := catalog.New(r.store, catalog.Options{})
	defer topics.Close()
	must(r.t, topics.Bootstrap(r.ctx))
	t, err := topics.CreateTopic(r.ctx, name.Topic{Domain: name.Persistent, Namespace: name.Default(), Local: local}, catalog.TopicSpec{Partitions: 3})
	must(r.t, err)
	if q != (ledger.Quorums{}) {
		own := &policypb.Persistence{Ensemble: int32(q.Ensemble), WriteQuorum: int32(q.Write), AckQuorum: int32(q.Ack)}
		must(r.t, topics.SetPolicy(r.ctx, t.Scope(), policy.Persistence, &policy.Overrides{Persistence: own}))
	}
	return fmt.Sprintf("partitions/%s/2/segments/", t.ID)
}

func (r *rig) closedLedger(owner string, q ledger.Quorums) *log {
	r.t.Helper()
	g := r.createFor(owner, q)
	must(r.t, g.append(10))
	g.close()
	return g
}

func (r *rig) awaitReplication() time.Duration {
	r.t.Helper()
	return r.await("all is raised", func(s Status) bool { return s.Replication.Done && s.UnderReplicatedLedgers == 0 })
}

func (r *rig) checkQuorums(g *log, want ledger.Quorums) {
	r.t.Helper()
	l, err := r.broker.ledgers.Open(r.ctx, g.ID())
	if must(r.t, err); l.Quorums() != want {
		r.t.Fatalf("ledger %d of %s has %v, and should have %v", g.ID(), g.Owner(), l.Quorums(), want)
	}
	r.checkCopies([]*log{g}, want.Write)
}

func TestLedgersAreRaisedToTheQuorumsOfTheirTopics(t *testing.T) {
	inCluster(t, 3, Options{}, func(t *testing.T, r *rig) {
		want := map[*log]ledger.Quorums{
			r.closedLedger(r.topic("plain", ledger.Quorums{}), single):                quorums(3, 3, 2),
			r.closedLedger(r.topic("single", single), single):                         single,
			r.closedLedger(r.topic("double", quorums(2, 2, 2)), single):               quorums(2, 2, 2),
			r.closedLedger(r.topic("lowered", single), quorums(2, 2, 2)):              quorums(2, 2, 2),
			r.closedLedger("partitions/"+catalog.NewID().String()+"/0/gone/", single): single,
		}
		r.awaitRepair()
		must(t, r.monitor.Replicate(r.ctx))
		if s := r.status(); s.UnderReplicatedLedgers == 0 || s.Replication.Done {
			t.Fatalf("straight after the request: %+v", s)
		}
		r.awaitReplication()
		for g, q := range want {
			r.checkQuorums(g, q)
		}

		later := r.closedLedger("test", single)
		time.Sleep(2 * time.Hour)
		r.checkQuorums(later, single)
	})
}

func TestAWishWaitsForBookiesAndFencesNobodyMeanwhile(t *testing.T) {
	inCluster(t, 1, Options{}, func(t *testing.T, r *rig) {
		logs := r.fill(single, 6)
		must(t, r.monitor.Replicate(r.ctx))
		r.add()
		time.Sleep(5 * time.Minute)
		if s := r.status(); s.UnderReplicatedLedgers != 6 || *s.Replication != (Replication{DefaultQuorums: "3/3/2", RemainingLedgers: 6, WaitingForBookies: 6}) {
			t.Fatalf("got %+v and %+v", s, s.Replication)
		}
		for i := 1; i < len(logs); i += 2 {
			must(t, logs[i].append(1))
			logs[i].close()
		}
		r.add()
		if took := r.awaitReplication(); took > 5*time.Second {
			t.Errorf("it took %v once the bookies were there", took)
		}
		r.wipe(r.nodes[0])
		r.checkReadable(logs)
	})
}

func TestAnOpenLedgerIsRaisedOnceItIsClosedOrRecovered(t *testing.T) {
	inCluster(t, 3, Options{}, func(t *testing.T, r *rig) {
		attended, abandoned := r.create(single), r.create(single)
		must(t, abandoned.append(5))
		abandoned.abandon()
		must(t, r.monitor.Replicate(r.ctx))
		r.await("both are found open", func(s Status) bool { return s.Replication.OpenLedgers == 2 })
		must(t, attended.append(5))
		attended.close()
		if took := r.await("one is raised", func(s Status) bool { return s.Replication.RemainingLedgers == 1 }); took > 5*time.Second {
			t.Errorf("the closed one took %v", took)
		}
		if took := r.awaitReplication(); took < 20*time.Second || took > 35*time.Second {
			t.Errorf("the abandoned one took %v", took)
		}
		r.checkQuorums(attended, quorums(3, 3, 2))
		r.checkQuorums(abandoned, quorums(3, 3, 2))
	})
}

func TestRaisingKeepsToTheRateAndOutlivesItsAuditor(t *testing.T) {
	inCluster(t, 3, Options{BytesPerSecond: 10_000, Workers: 2}, func(t *testing.T, r *rig) {
		var logs []*log
		for range 10 { // Each takes 20 kB of copies.
			logs = append(logs, r.closedLedger("test", single))
		}
		must(t, r.monitor.Replicate(r.ctx))
		time.Sleep(7 * time.Second)
		s := r.status()
		if left := s.Replication.RemainingLedgers; left < 6 || left == 10 {
			t.Fatalf("%d ledgers are left", left)
		}
		auditor := r.nodes[slices.IndexFunc(r.nodes, func(n *node) bool { return n.name == s.Auditor })]
		r.kill(auditor)
		r.start(auditor)
		r.awaitReplication()
		for _, g := range logs {
			r.checkQuorums(g, quorums(3, 3, 2))
		}
	})
}

func TestAWishIsNotMetWhileATopicsPoliciesCannotBeRead(t *testing.T) {
	inCluster(t, 3, Options{}, func(t *testing.T, r *rig) {
		doubtful := r.closedLedger(r.topic("doubtful", quorums(2, 2, 2)), single)
		other := r.closedLedger("test", single)
		policies, _, err := r.store.List(r.ctx, "catalog/policies/")
		must(t, err)
		replicate := func(value func(meta.KV) []byte) {
			for _, kv := range policies {
				_, err := r.store.Commit(r.ctx, meta.Txn{Then: []meta.Op{meta.Put(kv.Key, value(kv))}})
				must(t, err)
			}
			must(t, r.monitor.Replicate(r.ctx))
		}
		replicate(func(meta.KV) []byte { return []byte("\xff") })
		time.Sleep(time.Minute)
		if s := r.status(); s.Replication.Done || s.Replication.RemainingLedgers != 1 || s.UnderReplicatedLedgers != 1 {
			t.Fatalf("got %+v and %+v", s, s.Replication)
		}
		r.checkQuorums(other, quorums(3, 3, 2))

		replicate(func(kv meta.KV) []byte { return kv.Value })
		r.awaitReplication()
		r.checkQuorums(doubtful, quorums(2, 2, 2))
	})
}

func TestACancelledWishRaisesNothingMore(t *testing.T) {
	inCluster(t, 2, Options{}, func(t *testing.T, r *rig) {
		g := r.closedLedger("test", single)
		must(t, r.monitor.Replicate(r.ctx))
		r.await("it asks for bookies", func(s Status) bool { return s.Replication.WaitingForBookies == 1 })
		must(t, r.monitor.CancelReplication(r.ctx))
		r.awaitRepair()
		r.add()
		time.Sleep(5 * time.Minute)
		if r.checkQuorums(g, single); r.status().Replication != nil {
			t.Errorf("got %+v", r.status().Replication)
		}
	})
}

func TestALostLedgerIsNamedByItsTopicAndHoldsUpAWishUntilItIsGivenUp(t *testing.T) {
	inCluster(t, 1, Options{}, func(t *testing.T, r *rig) {
		owner := r.topic("orders", ledger.Quorums{})
		g := r.closedLedger(owner, single)
		r.wipe(r.nodes[0])
		r.start(r.nodes[0])
		r.add()
		r.add()
		must(t, r.monitor.Replicate(r.ctx))
		time.Sleep(time.Minute)
		want := []LostLedger{{ID: g.ID(), Owner: owner, Topic: "persistent://public/default/orders-partition-2"}}
		if s := r.status(); !slices.Equal(s.LostLedgers, want) || s.Replication.RemainingLedgers != 1 {
			t.Fatalf("got %+v and %+v", s, s.Replication)
		}
		if accepted, err := r.monitor.AcceptLoss(r.ctx, nil); err != nil || !slices.Equal(accepted, want) {
			t.Fatalf("accepted %+v, %v", accepted, err)
		}
		r.awaitReplication()
	})
}
