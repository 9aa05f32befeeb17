package broker_test

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"geminga/internal/base/bundle"
	"geminga/internal/base/meta"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/cluster/directory"
)

// A node with all roles takes etcd's leader with it, and so the first eviction.
func TestAnEvictionThatTheStoreDropsIsTriedAgain(t *testing.T) {
	inCluster(t, still, three, func(t *testing.T, c *cluster) {
		roamers := c.roam(8, 50*time.Millisecond)
		victim := c.owner(numbered(0))
		elected := time.Now().Add(time.Second)
		c.store.SetFault(func(call memstore.Call) memstore.Fault {
			return memstore.Fault{Drop: call.Kind == memstore.Commit && time.Now().Before(elected)}
		})
		c.kill(victim)
		time.Sleep(10 * time.Second)
		c.check(roamers, true)
		if pause := roamers[0].longestPause; pause > directory.LeaseTTL/2 {
			t.Errorf("publishing paused for %v, as if until the lease ran out", pause)
		}
	})
}

func TestALoadDoesNotOpenClosedLedgersOneByOne(t *testing.T) {
	const segments, roundTrip = 12, 100 * time.Millisecond
	inCluster(t, still, []string{"a"}, func(t *testing.T, c *cluster) {
		for range segments {
			p, err := c.tryProducer(c.open(topicName), "p")
			c.must(err)
			p.publish(1)
			c.must(c.any().Unload(t.Context(), topicName))
		}
		kvs, _, err := c.store.List(t.Context(), "partitions/")
		c.must(err)
		if kvs = slices.DeleteFunc(kvs, func(kv meta.KV) bool { return !strings.Contains(kv.Key, "/segments/") }); len(kvs) != segments {
			t.Fatalf("there are %d segments, want %d", len(kvs), segments)
		}
		c.store.SetFault(func(call memstore.Call) (f memstore.Fault) {
			if call.Kind == memstore.Get {
				f.Delay = roundTrip
			}
			return f
		})
		start := time.Now()
		c.open(topicName)
		if trips := time.Since(start) / roundTrip; trips > 1 {
			t.Errorf("the load waited for %d reads in a row", trips)
		}
	})
}

// Partitions that are between owners together share the store and the CPU, so each
// would pause for the work of all.
func TestFewOfABundlesPartitionsAreBetweenOwnersAtOnce(t *testing.T) {
	inCluster(t, still, three, func(t *testing.T, c *cluster) {
		var roamers []*roamer
		moving := c.lookup(numbered(0))
		for i := 0; len(roamers) < 50; i++ {
			if moving.Bundle.Contains(bundle.Hash(numbered(i))) {
				roamers = append(roamers, c.startRoamer(numbered(i), 10*time.Millisecond))
			}
		}
		time.Sleep(time.Second)
		from := c.node(moving.Name)
		to := c.other(from)
		var unload sync.WaitGroup
		unload.Go(func() { c.move(numbered(0), to) })
		fewest := int64(len(roamers))
		for range 1000 {
			time.Sleep(time.Millisecond)
			fewest = min(fewest, from.Totals().Producers+to.Totals().Producers)
		}
		unload.Wait()
		if between := int64(len(roamers)) - fewest; between > 4 || to.Totals().Producers != int64(len(roamers)) {
			t.Errorf("%d producers had no broker at once, and %d have arrived", between, to.Totals().Producers)
		}
		c.check(roamers, false)
	})
}

// A node with every role may take the store's leader with it.
func TestLookupsWaitForAFailoverThroughAnElectionOfTheStore(t *testing.T) {
	inCluster(t, still, three, func(t *testing.T, c *cluster) {
		c.open(topicName)
		time.Sleep(time.Second)
		dead := c.owner(topicName)
		c.kill(dead)
		for _, n := range c.running() {
			n.link.cut.Store(true)
			time.AfterFunc(3*time.Second, func() { n.link.cut.Store(false) })
		}
		time.Sleep(2 * time.Second)
		if c.owner(topicName) == dead {
			t.Error("the client is sent to the dead broker, and will back off")
		}
	})
}
