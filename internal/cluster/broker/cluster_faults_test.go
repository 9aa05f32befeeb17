package broker_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"geminga/internal/base/bundle"
	"geminga/internal/base/meta"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/base/name"
	"geminga/internal/cluster/balance"
	"geminga/internal/cluster/broker"
	"geminga/internal/cluster/directory"
	"geminga/internal/cluster/peer"
	"geminga/internal/topics/dispatch"
)

func (c *cluster) move(t name.Topic, to *node) {
	c.t.Helper()
	c.must(c.any().UnloadBundle(c.t.Context(), name.Default(), c.lookup(t).Bundle, to.name))
}

// snapshot returns the way to restore the store to how it is now. Leases and
// ledger ids do not go back, just as after a real recovery.
func (c *cluster) snapshot() (restore func()) {
	list := func() []meta.KV {
		kvs, _, err := c.store.List(c.t.Context(), "")
		c.must(err)
		return slices.DeleteFunc(kvs, func(kv meta.KV) bool {
			return kv.Key == "ledger-counter" || kv.Key == directory.LeaderKey || strings.HasPrefix(kv.Key, "directory/presence/")
		})
	}
	saved := list()
	return func() {
		for _, n := range c.running() {
			n.link.cut.Store(true)
			defer n.link.cut.Store(false)
		}
		var ops []meta.Op
		for _, kv := range list() {
			ops = append(ops, meta.Delete(kv.Key))
		}
		for _, kv := range saved {
			ops = append(ops, meta.Put(kv.Key, kv.Value))
		}
		for _, op := range ops {
			_, err := c.store.Commit(c.t.Context(), meta.Txn{Then: []meta.Op{op}})
			c.must(err)
		}
		time.Sleep(time.Second)
	}
}

func TestARestoredStoreTakesBackAMove(t *testing.T) {
	inCluster(t, still, two, func(t *testing.T, c *cluster) {
		c.open(topicName)
		first := c.owner(topicName)
		restore := c.snapshot()
		c.move(topicName, c.other(first))
		idle, err := c.trySubscribe(c.open(topicName), "s", false, dispatch.Exclusive)
		c.must(err)
		restore()
		if time.Sleep(10 * time.Second); c.owner(topicName) != first || !idle.wasDropped() {
			t.Errorf("the owner is %s, and the reader has not been sent there", c.owner(topicName).name)
		}
	})
}

func TestNothingIsConfirmedIntoALedgerThatARestoreForgot(t *testing.T) {
	inCluster(t, still, two, func(t *testing.T, c *cluster) {
		untouched, err := c.tryProducer(c.open(numbered(0)), "p")
		c.must(err)
		c.open(topicName)
		time.Sleep(time.Second)
		restore := c.snapshot()
		p, err := c.tryProducer(c.open(topicName), "p")
		c.must(err)
		restore()
		time.Sleep(10 * time.Second)
		if confirmed := p.publish(1); len(confirmed) > 0 || !p.wasDropped() {
			t.Errorf("confirmed %v", confirmed)
		}
		if len(untouched.publish(1)) != 1 {
			t.Error("a partition whose records are whole was closed too")
		}
	})
}

func TestARestoredStoreOverrulesHearsay(t *testing.T) {
	inCluster(t, still, three, func(t *testing.T, c *cluster) {
		c.open(topicName)
		old := c.owner(topicName)
		restore := c.snapshot()
		old.link.cut.Store(true)
		time.Sleep(30 * time.Second)
		restore()
		time.Sleep(5 * time.Second)
		heard, err := old.Lookup(t.Context(), topicName)
		c.must(err)
		recorded, err := c.other(old).Lookup(t.Context(), topicName)
		if c.must(err); heard.Name != recorded.Name {
			t.Errorf("%s sends clients to %s, and the owner is %s", old.name, heard.Name, recorded.Name)
		}
	})
}

func TestABrokerThatWasReplacedWhileAwayLetsGo(t *testing.T) {
	inCluster(t, still, []string{"a"}, func(t *testing.T, c *cluster) {
		old := c.node("a")
		defer c.kill(old)
		idle, err := c.trySubscribe(c.open(topicName), "s", false, dispatch.Exclusive)
		c.must(err)
		old.link.cut.Store(true)
		time.Sleep(2 * directory.LeaseTTL)
		_, err = c.tryStart("a", "elsewhere")
		c.must(err)
		c.open(topicName)
		old.link.cut.Store(false)
		if time.Sleep(5 * time.Second); !idle.wasDropped() {
			t.Error("the reader stays on a log that its namesake has claimed")
		}
	})
}

func TestACutOffBrokerFollowsOthersBundlesToo(t *testing.T) {
	inCluster(t, still, three, func(t *testing.T, c *cluster) {
		c.open(topicName)
		c.move(topicName, c.node("a"))
		time.Sleep(time.Second)
		c.node("c").link.cut.Store(true)
		c.move(topicName, c.node("b"))
		time.Sleep(10 * time.Second)
		if owner, err := c.node("c").Lookup(t.Context(), topicName); owner.Name != "b" {
			t.Errorf("got %q, %v", owner.Name, err)
		}
	})
}

func TestLookupsDoNotKeepWaitingForAnOwnerThatOnlyClientsReach(t *testing.T) {
	for how, down := range map[string]bool{"with the store": false, "without it": true} {
		t.Run(how, func(t *testing.T) {
			inCluster(t, still, two, func(t *testing.T, c *cluster) {
				c.open(topicName)
				owner := c.owner(topicName)
				owner.isolated.Store(true)
				c.store.SetDown(down)
				time.Sleep(5 * time.Second)
				for i := range 3 {
					began := time.Now()
					found, err := c.other(owner).Lookup(t.Context(), topicName)
					if c.must(err); found.Name != owner.name || (down || i > 0) && time.Since(began) > 0 {
						t.Errorf("got %s after %v", found.Name, time.Since(began))
					}
					time.Sleep(time.Second)
				}
			})
		})
	}
}

func TestAnOutageCostsBookiesNothingForTopicsWithoutConsumers(t *testing.T) {
	inCluster(t, still, two, func(t *testing.T, c *cluster) {
		_, err := c.tryProducer(c.open(topicName), "p")
		c.must(err)
		c.store.SetDown(true)
		if time.Sleep(time.Minute); c.bookies.fakes[0].lists.Load() > 0 {
			t.Errorf("%d calls", c.bookies.fakes[0].lists.Load())
		}
	})
}

func TestAStuckLoadHoldsUpNoHandOver(t *testing.T) {
	inCluster(t, still, two, func(t *testing.T, c *cluster) {
		a, b := c.node("a"), c.node("b")
		_, err := c.tryProducer(c.open(topicName), "p")
		c.must(err)
		c.kill(c.owner(topicName)) // So the next load has a ledger to recover.
		if a.gone.Load() {
			a, b = b, a
		}
		time.Sleep(10 * time.Second)
		idle, err := c.trySubscribe(c.open(numbered(0)), "s", false, dispatch.Exclusive)
		c.must(err)
		b = c.start(b.name)
		c.store.SetFault(func(call memstore.Call) (f memstore.Fault) {
			if call.Writes("ledgers/") {
				f.Delay = time.Minute
			}
			return f
		})
		loaded := make(chan error, 1)
		go func() {
			_, err := a.Topic(t.Context(), topicName, false)
			loaded <- err
		}()
		time.Sleep(100 * time.Millisecond)
		c.must(b.SetStanding(t.Context(), a.name, directory.Cordoned))
		go func() { _ = b.UnloadBundle(t.Context(), name.Default(), c.lookup(topicName).Bundle, b.name) }()
		time.Sleep(100 * time.Millisecond)
		c.must(b.SetStanding(t.Context(), a.name, directory.Draining))
		if time.Sleep(time.Second); !idle.wasDropped() {
			t.Error("the reader of another bundle stays on its former owner")
		}
		if err := <-loaded; !errors.Is(err, broker.ErrNotOwner) {
			t.Errorf("the load ends with %v", err)
		}
		time.Sleep(2 * time.Minute) // For the delayed writes.
	})
}

func TestAStopDoublesNoSendThoughItsHandOverIsSlow(t *testing.T) {
	inCluster(t, still, []string{"a"}, func(_ *testing.T, c *cluster) {
		c.bookies.fakes[0].lag.Store(int64(100 * time.Millisecond))
		roamers := c.roam(79, 0)
		c.start("b")
		c.bookies.fakes[0].lag.Store(int64(1900 * time.Millisecond))
		time.Sleep(2 * time.Second)
		c.stop(c.node("a")) // It mostly runs out of time for closing a few at once.
		time.Sleep(5 * time.Second)
		c.check(roamers, false)
	})
}

func TestAStopCutsNoCleanCloseShort(t *testing.T) {
	inCluster(t, still, []string{"a"}, func(t *testing.T, c *cluster) {
		roamers := c.roam(1, 10*time.Millisecond)
		c.bookies.fakes[0].lag.Store(int64(time.Second))
		time.Sleep(100 * time.Millisecond)
		a := c.node("a")
		go func() { _ = a.Unload(t.Context(), numbered(0)) }()
		time.Sleep(100 * time.Millisecond)
		c.stop(a)
		c.bookies.fakes[0].lag.Store(0)
		c.start("a")
		c.check(roamers, false)
	})
}

func TestABundlesFirstLookupsShareOneAssignment(t *testing.T) {
	inCluster(t, still, two, func(t *testing.T, c *cluster) {
		_, err := c.any().Resolve(t.Context(), topicName, true)
		c.must(err)
		time.Sleep(time.Second)
		var barriers, failures atomic.Int64
		c.store.SetFault(func(call memstore.Call) memstore.Fault {
			if call.Kind == memstore.Revision {
				barriers.Add(1)
			}
			return memstore.Fault{}
		})
		var lookups sync.WaitGroup
		for i := range 1000 {
			lookups.Go(func() {
				if _, err := c.node(two[i%2]).Lookup(t.Context(), topicName); err != nil {
					failures.Add(1)
				}
			})
		}
		if lookups.Wait(); failures.Load() > 0 || barriers.Load() > 20 {
			t.Errorf("%d lookups failed, and the store had %d calls", failures.Load(), barriers.Load())
		}
	})
}

func TestALeaderThatNobodyReachesStepsDown(t *testing.T) {
	inCluster(t, still, three, func(t *testing.T, c *cluster) {
		if time.Sleep(5 * time.Minute); !c.node("a").Totals().Leader {
			t.Fatal("the first broker does not lead")
		}
		c.node("a").isolated.Store(true)
		time.Sleep(time.Minute)
		for _, n := range []*node{c.node("b"), c.node("c")} {
			if _, err := n.Plan(t.Context()); err != nil {
				t.Error(err)
			}
		}
	})
}

func TestAnyMixOfMovesAndFaultsKeepsEverySendAndEndsWithOneLiveOwnerEach(t *testing.T) {
	for seed := range uint64(8) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			inCluster(t, balance.Config{Interval: 4 * time.Second}, three, func(_ *testing.T, c *cluster) {
				rng, faults := rand.New(rand.NewPCG(seed, 0)), seed%2 == 1
				c.bookies.fakes[0].lag.Store(int64(100 * time.Millisecond)) // So that most moves meet a send.
				roamers := c.roam(12, 100*time.Millisecond)
				for range 16 {
					c.disturb(rng, faults)
					time.Sleep(time.Duration(rng.ExpFloat64() * float64(500*time.Millisecond)))
				}
				time.Sleep(20 * time.Second)
				c.checkOwners()
				c.check(roamers, faults)
			})
		})
	}
}

// disturb does one thing to the cluster. A request may be refused.
func (c *cluster) disturb(rng *rand.Rand, faults bool) {
	ctx, cancel := context.WithTimeout(c.t.Context(), 10*time.Second)
	defer cancel()
	n, other := c.node(three[rng.IntN(3)]), c.node(three[rng.IntN(3)])
	owner, _ := n.Lookup(ctx, numbered(rng.IntN(12)))
	lasting, kinds := time.Duration(rng.Int64N(int64(25*time.Second))), 5
	if faults {
		kinds = 10
	}
	switch rng.IntN(kinds) {
	case 0:
		_ = n.UnloadBundle(ctx, name.Default(), owner.Bundle, other.name)
	case 1:
		_, _ = n.SplitBundle(ctx, peer.SplitRequest{Namespace: name.Default(), Range: owner.Bundle}, rng.IntN(2) == 0)
	case 2:
		_ = n.SetStanding(ctx, other.name, directory.Standing(rng.IntN(3)))
	case 3:
		c.stop(n)
		c.start(n.name)
	case 4:
		var stops sync.WaitGroup
		for _, n := range c.running() {
			stops.Go(func() { c.stop(n) })
		}
		stops.Wait()
		for _, nodeName := range three {
			c.start(nodeName)
		}
	case 5:
		c.kill(n)
		time.Sleep(lasting / 8)
		c.start(n.name)
	case 6, 7:
		n.link.cut.Store(true)
		n.isolated.Store(rng.IntN(2) == 0)
		time.Sleep(lasting)
		n.link.cut.Store(false)
		n.isolated.Store(false)
	case 8:
		n.isolated.Store(true)
		_ = other.UnloadBundle(ctx, name.Default(), owner.Bundle, "")
		n.isolated.Store(false)
	case 9:
		c.store.SetDown(true)
		time.Sleep(lasting)
		c.store.SetDown(false)
	}
}

// checkOwners expects each record to be for a range of the ring, and each loaded
// partition to be on its owner.
func (c *cluster) checkOwners() {
	c.t.Helper()
	ns, err := c.any().catalog.Namespace(c.t.Context(), name.Default())
	c.must(err)
	brokers, err := c.any().Brokers(c.t.Context())
	c.must(err)
	for _, b := range brokers {
		for _, o := range b.Bundles {
			if !ns.Bundles.Has(o.Range) || !b.Present() {
				c.t.Errorf("%s has %s; it is present: %v", b.Name, o, b.Present())
			}
		}
		for _, loaded := range c.node(b.Name).Loaded() {
			if !slices.ContainsFunc(b.Bundles, func(o directory.Ownership) bool { return o.Range.Contains(bundle.Hash(loaded.Name())) }) {
				c.t.Errorf("%s holds %s, and does not own it", b.Name, loaded.Name())
			}
		}
	}
}
