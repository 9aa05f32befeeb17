package broker_test

import (
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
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
	"geminga/internal/topics/topic"
)

var (
	still      = balance.Config{DisableShedding: true, DisableAutoSplit: true}
	two, three = []string{"a", "b"}, []string{"a", "b", "c"}
)

func TestBundlesAreSpreadOnFirstUseAndAllBrokersAgree(t *testing.T) {
	inCluster(t, still, three, func(t *testing.T, c *cluster) {
		for i := range 200 {
			owners := make([]broker.Owner, 3)
			var lookups sync.WaitGroup
			for j, n := range c.running() {
				lookups.Go(func() { owners[j], _ = n.Lookup(t.Context(), numbered(i)) })
			}
			if lookups.Wait(); owners[0].Name == "" || owners[0].Name != owners[1].Name || owners[0].Name != owners[2].Name {
				t.Fatalf("topic %d: %+v", i, owners)
			}
		}
		for _, n := range c.running() {
			if bundles := n.Totals().Bundles; bundles < 5 || bundles > 6 {
				t.Errorf("%s has %d of 16 bundles", n.name, bundles)
			}
		}
		if _, err := c.other(c.owner(numbered(0))).Topic(t.Context(), numbered(0), true); !errors.Is(err, broker.ErrNotOwner) {
			t.Errorf("another broker loads the topic: %v", err)
		}
	})
}

func TestAMovedBundlesClientsGoStraightToItsNewOwner(t *testing.T) {
	inCluster(t, still, three, func(t *testing.T, c *cluster) {
		roamers := c.roam(64, 10*time.Millisecond)
		for range 3 {
			before := c.lookup(numbered(0))
			to := c.other(c.node(before.Name))
			c.must(c.any().UnloadBundle(t.Context(), name.Default(), before.Bundle, "http://"+to.name+":8080"))
			if after := c.lookup(numbered(0)); after.Name != to.name {
				t.Fatalf("it went to %s, not %s", after.Name, to.name)
			}
			time.Sleep(time.Second)
		}
		if err := c.any().UnloadBundle(t.Context(), name.Default(), c.lookup(numbered(0)).Bundle, "z:8080"); !errors.Is(err, peer.ErrInactiveBroker) {
			t.Errorf("an unknown destination: %v", err)
		}
		c.check(roamers, false)
		for _, r := range roamers {
			if moved := r.attachments > 1; r.lookups > 1 || moved != (c.lookup(r.name).Bundle == c.lookup(numbered(0)).Bundle) {
				t.Errorf("%s: %d lookups, %d attachments", r.name, r.lookups, r.attachments)
			}
		}
	})
}

func TestARollingRestartDoublesNoSend(t *testing.T) {
	inCluster(t, balance.Config{Interval: time.Second}, three, func(t *testing.T, c *cluster) {
		roamers := c.roam(48, 50*time.Millisecond)
		for _, nodeName := range three {
			c.stop(c.node(nodeName))
			c.start(nodeName)
			time.Sleep(20 * time.Second)
			if c.node(nodeName).Totals().Bundles < 3 {
				t.Errorf("%s got back %d bundles", nodeName, c.node(nodeName).Totals().Bundles)
			}
		}
		c.check(roamers, false)
		for _, r := range roamers {
			if r.lookups > 1 {
				t.Errorf("%s was looked up %d times, and paused for %v", r.name, r.lookups, r.longestPause)
			}
		}
	})
}

func TestAKilledBrokersBundlesMoveBeforeItsLeaseEnds(t *testing.T) {
	for _, victim := range two {
		t.Run(victim, func(t *testing.T) {
			inCluster(t, still, three, func(t *testing.T, c *cluster) {
				roamers := c.roam(32, 50*time.Millisecond)
				c.kill(c.node(victim))
				time.Sleep(10 * time.Second)
				c.check(roamers, true)
				for _, r := range roamers {
					if r.longestPause > directory.LeaseTTL/2 {
						t.Errorf("%s paused for %v", r.name, r.longestPause)
					}
				}
			})
		})
	}
}

func TestACutOffOwnerLetsGo(t *testing.T) {
	for how, isolated := range map[string]bool{"on its peers' word": false, "on its bookies' word": true} {
		t.Run(how, func(t *testing.T) {
			inCluster(t, still, three, func(t *testing.T, c *cluster) {
				old := c.owner(topicName)
				idle, err := c.trySubscribe(c.open(topicName), "s", true, dispatch.Shared)
				c.must(err)
				stale, err := c.tryProducer(c.open(topicName), "stale")
				c.must(err)
				time.Sleep(time.Second)

				old.link.cut.Store(true)
				old.isolated.Store(isolated)
				time.Sleep(4 * time.Second)
				confirmed := stale.publish(1)
				time.Sleep(20 * time.Second)
				if c.owner(topicName) == old {
					t.Fatal("the bundle has not moved")
				}
				fresh, err := c.trySubscribe(c.open(topicName), "s", true, dispatch.Shared)
				c.must(err)
				time.Sleep(10 * time.Second)
				if !idle.wasDropped() || !stale.wasDropped() {
					t.Error("the old owner keeps its clients")
				}
				if len(confirmed) != 1 || len(stale.publish(1)) > 0 {
					t.Errorf("%v were confirmed before the move, or more after it", confirmed)
				}
				c.expect(fresh, confirmed)
				if owner, _ := old.Lookup(t.Context(), topicName); !isolated && owner.Self {
					t.Error("the old owner sends clients to itself")
				}
			})
		})
	}
}

func TestABundleThatLeftAndCameBackIsLoadedAfresh(t *testing.T) {
	inCluster(t, still, two, func(t *testing.T, c *cluster) {
		old, span := c.owner(topicName), c.lookup(topicName).Bundle
		idle, err := c.trySubscribe(c.open(topicName), "s", false, dispatch.Exclusive)
		c.must(err)
		old.isolated.Store(true)
		dir := directory.Open(c.store, nil)
		defer dir.Close()
		old.link.cut.Store(true)
		for _, to := range []string{c.other(old).name, old.name} {
			_, err := dir.Edit(t.Context(), c.other(old).catalog, name.Default(), func(change *directory.Change) error {
				if o, _ := change.Owned(span); o.Broker != to {
					change.Give(span, to, false)
				}
				return nil
			})
			c.must(err)
		}
		old.link.cut.Store(false)
		old.isolated.Store(false)
		if time.Sleep(3 * time.Second); !idle.wasDropped() {
			t.Error("the reader stays on a log that may have grown elsewhere")
		}
	})
}

func TestAnOutageOfTheStoreStopsNothingAndMovesNothing(t *testing.T) {
	inCluster(t, balance.Config{}, three, func(t *testing.T, c *cluster) {
		roamers := c.roam(16, 20*time.Second)
		quiet, err := c.tryProducer(c.open(numbered(100)), "quiet")
		c.must(err)
		listener, err := c.trySubscribe(c.open(numbered(100)), "s", true, dispatch.Shared)
		c.must(err)
		time.Sleep(10 * time.Minute)
		moves := c.moves()

		c.store.SetDown(true)
		time.Sleep(time.Hour)
		sent := quiet.publish(1)
		c.expect(listener, sent)
		c.must(<-listener.ack(true, sent...))
		again, err := c.tryProducer(c.open(numbered(100)), "again")
		c.must(err)
		c.expect(listener, again.publish(1))
		began := time.Now()
		if _, err := c.any().Topic(t.Context(), numbered(101), true); !errors.Is(err, meta.ErrUnavailable) || time.Since(began) > 6*time.Second {
			t.Errorf("a new topic: %v after %v", err, time.Since(began))
		}

		c.store.ExpireLeases()
		c.store.SetDown(false)
		time.Sleep(10 * time.Second)
		c.open(numbered(101))
		time.Sleep(30 * time.Second)
		if c.moves() != moves {
			t.Errorf("%d moves", c.moves()-moves)
		}
		c.check(roamers, false)
	})
}

func TestASplitDisconnectsNobody(t *testing.T) {
	inCluster(t, still, two, func(t *testing.T, c *cluster) {
		roamers := c.roam(64, 50*time.Millisecond)
		whole := bundle.Range{High: 0x10000000}
		pieces, err := c.any().SplitBundle(t.Context(), peer.SplitRequest{Namespace: name.Default(), Range: whole}, false)
		if c.must(err); !slices.Equal(pieces, []bundle.Range{{High: 0x08000000}, {Low: 0x08000000, High: 0x10000000}}) {
			t.Errorf("got %v", pieces)
		}
		for _, n := range c.running() {
			if _, err := n.SplitBundle(t.Context(), peer.SplitRequest{Namespace: name.Default(), Range: whole}, false); !errors.Is(err, peer.ErrStaleBundle) {
				t.Errorf("the old range: %v", err)
			}
		}
		time.Sleep(time.Second)
		c.check(roamers, false)
		for _, r := range roamers {
			if r.attachments != 1 {
				t.Errorf("%s was disconnected", r.name)
			}
		}
	})
}

func TestConcurrentSplitsAndMovesKeepOneOwnerForEachHash(t *testing.T) {
	inCluster(t, still, three, func(t *testing.T, c *cluster) {
		roamers := c.roam(48, 20*time.Millisecond)
		var admins sync.WaitGroup
		for i := range 6 {
			admins.Go(func() {
				n := c.running()[i%3]
				for round := range 6 {
					owner, err := n.Lookup(t.Context(), numbered(round*7+i/2))
					if err == nil && i%3 == 0 {
						err = n.UnloadBundle(t.Context(), name.Default(), owner.Bundle, "")
					} else if err == nil {
						_, err = n.SplitBundle(t.Context(), peer.SplitRequest{Namespace: name.Default(), Range: owner.Bundle}, round%2 == 0)
					}
					if err != nil && !errors.Is(err, peer.ErrStaleBundle) {
						t.Error(err)
					}
				}
			})
		}
		admins.Wait()
		time.Sleep(time.Second)
		c.check(roamers, false)

		ring, err := c.any().Bundles(t.Context(), name.Default())
		c.must(err)
		brokers, err := c.any().Brokers(t.Context())
		c.must(err)
		for _, b := range brokers {
			for _, o := range b.Bundles {
				if !slices.ContainsFunc(ring, func(s broker.BundleStatus) bool { return s.Range == o.Range && s.Owner == b.Name }) {
					t.Errorf("%s owns %s, which is not in the ring", b.Name, o)
				}
			}
		}
		if len(ring) < 24 {
			t.Errorf("only %d bundles", len(ring))
		}
	})
}

func TestAHotBundleSplitsAndSpreadsByItself(t *testing.T) {
	inCluster(t, balance.Config{Interval: time.Second, MaxMessageRate: 100}, three, func(t *testing.T, c *cluster) {
		ring, err := bundle.Even(1)
		c.must(err)
		c.must(c.any().DeleteNamespace(t.Context(), name.Default()))
		_, err = c.any().catalog.CreateNamespace(t.Context(), name.Default(), ring, nil)
		c.must(err)
		time.Sleep(time.Second)
		roamers := c.roam(48, 100*time.Millisecond)
		time.Sleep(3 * time.Minute)
		for _, n := range c.running() {
			if topics := n.Totals().Topics; topics < 10 {
				t.Errorf("%s has %d of 48 topics", n.name, topics)
			}
		}
		moves := c.moves()
		if time.Sleep(time.Minute); c.moves() != moves {
			t.Errorf("%d moves in a steady cluster", c.moves()-moves)
		}
		c.check(roamers, false)
	})
}

func TestCordonAndDrain(t *testing.T) {
	inCluster(t, balance.Config{Interval: time.Second}, two, func(t *testing.T, c *cluster) {
		a, b := c.node("a"), c.node("b")
		c.must(a.SetStanding(t.Context(), "b", directory.Cordoned))
		roamers := c.roam(32, 100*time.Millisecond)
		if time.Sleep(time.Minute); b.Totals().Bundles > 0 {
			t.Error("a cordoned broker got bundles")
		}
		c.must(a.SetStanding(t.Context(), "b", directory.InService))
		c.must(b.SetStanding(t.Context(), "a", directory.Draining))
		if time.Sleep(time.Second); a.Totals().Bundles+a.Totals().Topics > 0 {
			t.Errorf("a drained broker has %+v", a.Totals())
		}
		c.stop(a)
		a = c.start("a")
		if time.Sleep(time.Minute); a.Totals().Bundles > 0 {
			t.Error("a restart ended the drain")
		}
		c.kill(b)
		if time.Sleep(10 * time.Second); a.Totals().Topics != 32 {
			t.Errorf("the last broker has %d topics", a.Totals().Topics)
		}
		c.check(roamers, true)
	})
}

// The nodes that hold its storage wait for a broker that is stopping.
func TestABrokerWithNobodyToHandOverToSaysThatItStops(t *testing.T) {
	inCluster(t, still, []string{"a"}, func(t *testing.T, c *cluster) {
		seen := directory.Open(c.store, slog.New(slog.DiscardHandler))
		defer seen.Close()
		c.store.SetFault(func(memstore.Call) (none memstore.Fault) {
			time.Sleep(time.Millisecond) // So that each step can be seen.
			return none
		})
		c.must(seen.Barrier(t.Context()))
		changed := seen.Changed()
		var stopping sync.WaitGroup
		defer stopping.Wait()
		stopping.Go(func() { c.stop(c.node("a")) })
		<-changed
		if a, err := seen.Broker("a"); !a.Stopping {
			t.Errorf("its first step left %+v, %v", a, err)
		}
	})
}

func TestDeletionReachesAnotherBrokersClients(t *testing.T) {
	inCluster(t, still, two, func(t *testing.T, c *cluster) {
		p, err := c.tryProducer(c.open(topicName), "p")
		c.must(err)
		elsewhere := c.other(c.owner(topicName))
		if err := elsewhere.DeleteTopic(t.Context(), topicName, false); !errors.Is(err, topic.ErrInUse) || p.wasDropped() {
			t.Fatalf("without force: %v", err)
		}
		if c.must(elsewhere.DeleteTopic(t.Context(), topicName, true)); !p.wasDropped() {
			t.Error("the producer is still attached")
		}
		if time.Sleep(time.Minute); len(c.keys("partitions/"))+len(c.keys("ledgers/")) > 0 {
			t.Errorf("left behind: %v %v", c.keys("partitions/"), c.keys("ledgers/"))
		}
	})
}

func TestASecondBrokerOfOneNameIsRefused(t *testing.T) {
	inCluster(t, still, two, func(t *testing.T, c *cluster) {
		if _, err := c.tryStart("a", "elsewhere"); err == nil || !strings.Contains(err.Error(), "--name") {
			t.Errorf("got %v", err)
		}
		c.kill(c.node("a"))
		_, err := c.tryStart("a", "elsewhere")
		c.must(err)
	})
}
