package broker_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/audit"
	"geminga/internal/base/meta"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/base/name"
	"geminga/internal/base/removal"
	"geminga/internal/cluster/balance"
	"geminga/internal/cluster/broker"
	"geminga/internal/cluster/doctor"
	"geminga/internal/cluster/group"
	"geminga/internal/cluster/group/membership"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/policy/policypb"
	"geminga/internal/topics/topic"
)

// grouped is a group, on one topic, as one broker reaches it.
type grouped struct {
	r      *rig
	via    func() *broker.Broker
	id     string
	topic  catalog.Topic
	filler string
}

func (r *rig) group(id string) grouped {
	r.t.Helper()
	whole, _ := r.name.SplitPartition()
	found, err := r.Resolve(r.t.Context(), whole, true)
	r.must(err)
	return grouped{r: r, via: func() *broker.Broker { return r.Broker }, id: id, topic: found.Topic}
}

// tryCommit gives every partition the same offset.
func (g grouped) tryCommit(next int64) error {
	commit := &group.TopicCommit{Topic: g.topic, Offsets: map[int32]group.Offset{}}
	for partition := range int32(max(g.topic.Partitions, 1)) {
		commit.Offsets[partition] = group.Offset{Next: next, Metadata: g.filler}
	}
	err := g.via().Groups().Commit(g.r.t.Context(), g.topic.Name.Namespace, g.id, group.Committer{Generation: -1}, []*group.TopicCommit{commit})
	return errors.Join(err, commit.Err)
}

func (g grouped) commit(next int64) {
	g.r.t.Helper()
	g.r.must(g.tryCommit(next))
}

// tryFetch returns the offset on the first partition, or -1.
func (g grouped) tryFetch() (int64, error) {
	found, err := g.via().Groups().Fetch(g.r.t.Context(), g.topic.Name.Namespace, g.id, nil, -1, nil)
	if o, ok := found[g.topic.ID][0]; ok {
		return o.Next, err
	}
	return -1, err
}

func (g grouped) expect(want int64) {
	g.r.t.Helper()
	if got, err := g.tryFetch(); got != want || err != nil {
		g.r.t.Fatalf("group %s is at %d, %v; want %d\n%s", g.id, got, err, want, &g.r.log.text)
	}
}

// expectSegments sleeps, and then goes by the records, so that it loads nothing.
func (g grouped) expectSegments(after time.Duration, segments int) {
	g.r.t.Helper()
	time.Sleep(after)
	if got := g.r.keys(partition.Prefix(g.topic.ID.String(), -1) + segmentRecords); len(got) != segments {
		g.r.t.Fatalf("the topic has %d segments, want %d\n%s", len(got), segments, &g.r.log.text)
	}
}

// stockFor has a group hold 35 messages, in 4 closed segments of a topic that is not loaded.
func (r *rig) stockFor(id string) grouped {
	g := r.group(id)
	g.commit(0)
	r.producer().publish(35)
	r.must(r.Unload(r.t.Context(), r.name))
	return g
}

func (r *rig) keepTrail() {
	r.trail = audit.Open(audit.Options{Store: r.store, Logger: slog.New(slog.DiscardHandler)})
	r.t.Cleanup(r.trail.Close)
}

func (r *rig) freeze(frozen bool) {
	_, err := r.store.Commit(r.t.Context(), meta.Txn{Then: []meta.Op{removal.Freeze(frozen)}})
	r.must(err)
}

func TestConfirmedOffsetsSurviveCrashesAndCompactions(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		rng, at := rand.New(rand.NewPCG(1, 2)), map[string]int64{}
		for round := range int64(3) {
			for next := range int64(800) {
				id := fmt.Sprint("g/", rng.IntN(6))
				g := r.group(id)
				if g.filler, at[id] = strings.Repeat("x", 4000), round*800+next; rng.IntN(50) > 0 {
					g.commit(at[id])
					continue
				}
				at[id] = -1
				if err := r.Groups().DeleteGroup(t.Context(), name.Default(), id, func(catalog.ID) error { return nil }); !errors.Is(err, group.ErrNotFound) {
					r.must(err)
				}
			}
			if round == 1 {
				time.Sleep(3 * time.Minute)
			}
			r.crash(rng)
			r.start()
			for id, want := range at {
				r.group(id).expect(want)
			}
		}
		time.Sleep(5 * time.Minute)
		if compacted := r.listed(partition.Compacted); len(compacted) == 0 {
			t.Fatal("nothing was compacted")
		}
	})
}

func TestGroupLogKeepsUpWithCommitsBetweenChecks(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		r.createPartitioned(25)
		g := r.group("g")
		g.filler = strings.Repeat("x", 4000)
		namespace, _ := r.scopes()
		r.must(r.SetPolicy(t.Context(), namespace, policy.RetentionKind, &policy.Overrides{Retention: &policypb.Retention{Minutes: -1, Megabytes: -1}}))
		g.commit(0)
		var before, after doctor.Snapshot
		r.must(r.Doctor().Inventory(t.Context(), time.Time{}, doctor.Options{}, before.Add))
		for next := range int64(200) { // 20 MB, in no time.
			g.commit(next)
			synctest.Wait()
		}
		if segments := r.listed(partition.Segments); len(segments) > 3 {
			t.Fatalf("the log has %d segments", len(segments))
		}
		r.must(r.Doctor().Inventory(t.Context(), time.Time{}, doctor.Options{}, after.Add))
		if losses, err := doctor.Compare(&before, &after); len(losses) > 0 || err != nil {
			t.Fatalf("doctor finds %+v, %v", losses, err)
		}
		r.restart()
		g.expect(199)
	})
}

func TestOffsetHoldsUnreadDataUntilItExpires(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.keepTrail()
		r.start()
		g, slow := r.stockFor("g"), r.group("slow")
		slow.commit(9)
		g.commit(25)
		g.expectSegments(9*time.Minute, 4)
		slow.commit(10)
		r.restart()
		g.expectSegments(9*time.Minute, 3)
		r.must(r.Groups().DeleteOffsets(t.Context(), name.Default(), "slow", map[catalog.ID]*group.TopicDeletion{
			g.topic.ID: {Topic: g.topic, Partitions: map[int32]bool{0: true}},
		}))
		g.expectSegments(9*time.Minute, 2)

		r.freeze(true)
		g.expectSegments(time.Hour, 2)
		g.expect(25)
		// What was due before a load waits until clients have had time to come back.
		r.freeze(false)
		r.restart()
		g.expectSegments(9*time.Minute, 2)
		g.expect(25)
		g.expectSegments(9*time.Minute, 0)
		g.expect(-1)
		if holds, audited := r.keys("catalog/group-holds/"), r.auditedAs("offsets retention"); len(holds) > 0 || audited != 1 || len(r.Loaded()) > 0 {
			t.Fatalf("holds %v, %d expiries on record, %d topics loaded", holds, audited, len(r.Loaded()))
		}
	})
}

func TestOffsetsOutlastTheLastMemberByTheRetention(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		g, who := r.stockFor("g"), membership.Identity{Instance: "static"}
		on := func(event func(time.Time, *membership.Group)) {
			_, err := r.Groups().Run(t.Context(), name.Default(), g.id, true, event)
			r.must(err)
			time.Sleep(time.Second)
		}
		for range 3 { // It stays for 75 minutes, and commits nothing.
			on(func(now time.Time, m *membership.Group) {
				m.Join(now, membership.JoinRequest{
					Identity: who, SessionTimeout: 30 * time.Minute, RebalanceTimeout: time.Hour, ProtocolType: "other", Protocols: []membership.Protocol{{Name: "p"}},
				}, func(membership.JoinReply) {})
			})
			time.Sleep(25 * time.Minute)
		}
		time.Sleep(30 * time.Minute) // Its session ended after 5.
		r.restart()
		g.expectSegments(30*time.Minute, 4)
		g.expect(0)
		g.expectSegments(15*time.Minute, 0)
		if groups, err := r.Groups().List(t.Context(), name.Default()); len(groups) > 0 || err != nil {
			t.Fatalf("got %v, %v", groups, err)
		}
	})
}

func TestRewindCallsOffATrimThatWasDecidedBefore(t *testing.T) {
	for how, between := range map[string]func(*rig){
		"same coordinator": func(*rig) {},
		"next coordinator": func(r *rig) { r.must(r.Unload(r.t.Context(), name.GroupLog(name.Default()))) },
	} {
		t.Run(how, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				r.start()
				g := r.stockFor("g")
				g.commit(30)
				loaded := r.topic()
				decided, land := make(chan struct{}), make(chan struct{})
				delay := sync.OnceFunc(func() { close(decided) })
				r.store.SetFault(func(call memstore.Call) memstore.Fault {
					if slices.ContainsFunc(call.Txn.Then, func(op meta.Op) bool { return strings.HasSuffix(op.Key, "/-1/origin") }) {
						delay()
						<-land
					}
					return memstore.Fault{}
				})
				loaded.Maintain()
				<-decided
				between(r)
				synctest.Wait()
				g.commit(12)
				reader := r.readFrom(12)
				defer reader.Close()
				_, err := reader.tryPage(1)
				if close(land); err == nil || errors.Is(err, topic.ErrOutOfRange) {
					t.Errorf("a consumer that must try again, and not be reset, got %v", err)
				}
				if g.expectSegments(5*time.Minute, 3); len(reader.page(1)) == 0 {
					t.Error("it cannot go on")
				}
			})
		})
	}
}

func TestPoliciesTakeDataFromAGroupAsFromASubscription(t *testing.T) {
	for what, c := range map[string]struct {
		set      func(*policy.Policies)
		segments int
	}{
		"ttl": {func(p *policy.Policies) { p.Expiry.Messages = 10 * time.Minute }, 0},
		"eviction": {func(p *policy.Policies) {
			p.Backlog = policy.Backlog{Bytes: 1, OnBytes: policy.EvictBacklog, CheckInterval: time.Minute}
		}, 1},
		"": {func(p *policy.Policies) { p.RetentionOverridesHolds = true }, 0},
	} {
		run(t, func(t *testing.T, r *rig) {
			r.keepTrail()
			r.start()
			g := r.stockFor("g")
			g.expectSegments(5*time.Minute, 4)
			r.changeDefaults(c.set)
			g.expectSegments(15*time.Minute, c.segments)
			if !slices.ContainsFunc(r.keys("audit/routine/"), func(key string) bool {
				kv, err := r.store.Get(t.Context(), key)
				return err == nil && hasAll(string(kv.Value), what, "consumer groups")
			}) != (what == "") {
				t.Fatalf("%q: the audit trail is wrong about what the group lost", what)
			}
		})
	}
}

func TestOffsetHoldsOnceKafkasRetentionIsRemoved(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.policies.Retention, r.policies.RetentionOverridesHolds = policy.Retention{Age: -1, Bytes: -1}, true
		r.start()
		g := r.stockFor("g")
		r.store.SetDown(true)
		g.commit(35)
		g.commit(12)
		r.store.SetDown(false)
		r.changeDefaults(func(p *policy.Policies) { p.Retention, p.RetentionOverridesHolds = policy.Retention{}, false })
		g.expectSegments(9*time.Minute, 3)
	})
}

func TestGroupKeepsAnInactiveTopicAsASubscriptionDoes(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.policies.Inactivity = policy.Inactivity{Delete: true, After: 5 * time.Minute}
		r.start()
		g := r.stockFor("g")
		expectKept := func(want bool) {
			t.Helper()
			time.Sleep(15 * time.Minute)
			if _, err := r.catalog.CachedTopic(g.topic.ID); (err == nil) != want {
				t.Fatalf("got %v, want the topic kept: %v", err, want)
			}
		}
		g.commit(35)
		expectKept(true)
		r.producer().publish(1)
		r.must(r.Unload(t.Context(), r.name))
		r.changeDefaults(func(p *policy.Policies) { p.Inactivity.WhenCaughtUp = true })
		expectKept(true)
		g.commit(36)
		expectKept(false)
		if left := r.keys("catalog/group-holds/"); len(left) > 0 {
			t.Fatalf("left behind: %v", left)
		}
	})
}

func TestOnlyAFirstCommitNeedsTheStoreAndItLoadsNoPartition(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		r.createPartitioned(1000)
		g := r.group("g")
		g.expect(-1)
		traffic := r.countPartitionTraffic()
		g.commit(1)
		if traffic.loads.Load()+traffic.reads.Load() > 0 {
			t.Fatalf("%d loads, %d reads", traffic.loads.Load(), traffic.reads.Load())
		}
		r.name.Local = "other"
		other := r.group("g")
		r.store.SetDown(true)
		time.Sleep(time.Minute)
		start := time.Now()
		g.commit(2)
		g.expect(2)
		if time.Since(start) > time.Second {
			t.Fatalf("waited for %v", time.Since(start))
		}
		r.expectError(other.tryCommit(1), group.ErrUnheld)
		other.expect(-1)
	})
}

func TestGroupCommitsOnAFullDisk(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.start()
		g := r.group("g")
		r.disk.SetCapacity(r.diskUsed() + 768<<10)
		time.Sleep(time.Minute)
		if _, err := r.tryProducer(r.topic(), "p"); err == nil {
			r.t.Fatal("the disk is not full")
		}
		g.commit(1)
	})
}

func TestGroupLogIsUnseenAndGoesWhereItsNamespaceGoes(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		ctx := t.Context()
		r.policies.MaxTopics = 1
		r.startWithTrash()
		ns := r.openShop()
		_, err := r.FindCoordinator(ctx, shop, 0)
		r.must(err)
		r.name.Namespace = shop
		g := r.stockFor("g")
		g.commit(12)
		topics, err := r.catalog.Topics(ctx, shop)
		if totals := r.Totals(); err != nil || len(topics) != 1 || totals.Topics+totals.Producers > 0 || totals.MessagesIn != 35 {
			t.Fatalf("got %v, %v, %+v", topics, err, totals)
		}
		if _, err := name.ParseTopic(name.GroupLog(shop).String()); err == nil {
			t.Fatal("a client can name the log")
		}
		expectHealthy := func() {
			t.Helper()
			if report, err := r.Doctor().Check(ctx, doctor.Options{}); err != nil || report.Damage+report.Warnings > 0 {
				t.Fatalf("got %+v, %v", report, err)
			}
		}
		expectHealthy()

		r.discard(r.name)
		r.restoreItem(r.expectInTrash("/t")[0], "")
		g.expect(12)

		r.expectError(r.DeleteNamespace(ctx, shop), catalog.ErrNotEmpty)
		r.must(r.ForceDeleteNamespace(ctx, ns))
		time.Sleep(time.Second)
		expectHealthy()
		item := r.expectInTrash(shop.String())[0]
		if r.restoreItem(item, shop.Tenant+"/moved"); item.Topics != 1 {
			t.Fatalf("got %+v", item)
		}
		r.name.Namespace.Name = "moved"
		g = r.group("g")
		g.expect(12)
		g.expectSegments(9*time.Minute, 3)

		r.discard(r.name)
		r.group("g").expect(-1) // A namesake starts afresh.
		r.discard(r.name)
		r.must(r.DeleteNamespace(ctx, r.name.Namespace))
		time.Sleep(shortGrace.Grace + 10*time.Minute)
		r.expectNoRemains()
	})
}

// groupOn returns a group on a new topic, and a way to reach it that follows its coordinator.
func (c *cluster) groupOn(t name.Topic, partitions int) (g grouped, coordinator func() *node) {
	created, err := c.any().catalog.CreateTopic(c.t.Context(), t, catalog.TopicSpec{Partitions: partitions})
	c.must(err)
	coordinator = func() *node {
		placed, err := c.any().FindCoordinator(c.t.Context(), t.Namespace, group.ShardOf("g"))
		c.must(err)
		return c.node(placed.Name)
	}
	return grouped{r: c.rig, via: func() *broker.Broker { return coordinator().Broker }, id: "g", topic: created}, coordinator
}

func TestCoordinatorThatWasReplacedAnswersNothing(t *testing.T) {
	inCluster(t, balance.Config{}, []string{"a", "b", "c"}, func(t *testing.T, c *cluster) {
		g, coordinator := c.groupOn(numbered(0), 0)
		g.commit(1)
		old := coordinator()
		stale := g
		stale.via = func() *broker.Broker { return c.other(old).Broker }
		_, err := stale.tryFetch()
		c.expectError(err, group.ErrNotCoordinator)

		old.link.cut.Store(true)
		old.isolated.Store(true)
		time.Sleep(time.Minute)
		g.expect(1)
		g.commit(2)
		stale.via = func() *broker.Broker { return old.Broker }
		if got, err := stale.tryFetch(); err == nil {
			t.Fatalf("the old coordinator says %d", got)
		}
		if stale.tryCommit(3) == nil {
			t.Fatal("the old coordinator took a commit")
		}
		g.expect(2)
	})
}

func TestLagAndHoldsReachAcrossBrokers(t *testing.T) {
	inCluster(t, balance.Config{}, []string{"a", "b", "c"}, func(t *testing.T, c *cluster) {
		const partitions = 6
		g, coordinator := c.groupOn(numbered(0), partitions)
		g.commit(2)
		owners := map[*node]bool{}
		for i := range partitions {
			p, err := c.tryProducer(c.open(numbered(0).Partition(i)), "p")
			c.must(err)
			p.publish(5)
			owners[c.owner(numbered(0).Partition(i))] = true
		}
		c.must(c.any().Unload(t.Context(), numbered(0).Partition(0)))
		census := coordinator().Groups().Census(t.Context())
		if want := (group.Lag{Group: "g", Topic: numbered(0), Records: 3 * partitions}); len(owners) < 2 || census.Groups != 1 || !slices.Equal(census.Lags, []group.Lag{want}) {
			t.Fatalf("%d owners; got %+v", len(owners), census)
		}

		c.must(c.any().Unload(t.Context(), numbered(0)))
		c.must(c.any().SetPolicy(t.Context(), g.topic.Scope(), policy.RetentionKind, &policy.Overrides{Retention: &policypb.Retention{}}))
		expectSegments := func(want int) {
			t.Helper()
			time.Sleep(7 * time.Minute)
			kept := slices.DeleteFunc(c.keys("partitions/"+g.topic.ID.String()), func(key string) bool { return !strings.Contains(key, segmentRecords) })
			if len(kept) != want {
				t.Fatalf("got %d segments, want %d", len(kept), want)
			}
		}
		c.kill(coordinator())
		expectSegments(partitions)
		g.commit(5)
		expectSegments(0)
	})
}

func TestStartOffsetsLoadsNothingForACallerThatHasLeft(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		g := r.stockFor("billing")
		loaded := len(r.Loaded())
		left, leave := context.WithCancel(t.Context())
		leave()
		r.StartOffsets(left, g.topic, []int32{0}, true)
		if synctest.Wait(); len(r.Loaded()) != loaded {
			t.Fatal("the partition was loaded")
		}
		if start, found := r.StartOffsets(t.Context(), g.topic, []int32{0}, true)[0]; start != 0 || !found {
			t.Fatalf("got the start %d, %t", start, found)
		}
	})
}
