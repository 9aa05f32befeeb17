package broker_test

import (
	"testing"
	"time"

	"geminga/internal/base/config"
	"geminga/internal/cluster/balance"
	"geminga/internal/storage/objstore"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/policy/policypb"
)

func TestAPartitionThatNobodyLoadsIsOffloadedByAgeAndThenCostsNothing(t *testing.T) {
	store := config.OffloadStore{Driver: config.DirectoryDriver, Directory: "file://" + t.TempDir()}
	run(t, func(t *testing.T, r *rig) {
		r.policies.Retention = policy.Retention{Age: -1, Bytes: -1}
		r.policies.Offload = policy.Offload{Store: store, Bytes: -1, Age: time.Hour, Lag: time.Hour}
		r.start()
		sent := r.producer().publish(12)
		r.stop()
		r.start()
		traffic := r.countPartitionTraffic()
		expect := func(after time.Duration, offloads, releases int64) {
			t.Helper()
			time.Sleep(after)
			if got := r.Offloader().Totals(); got.Offloads != offloads || got.Releases != releases {
				t.Fatalf("got %+v, want %d offloads and %d releases", got, offloads, releases)
			}
		}
		expect(55*time.Minute, 0, 0)
		reads := traffic.reads.Load()
		expect(55*time.Minute, 2, 0)
		expect(time.Hour, 2, 2)
		if more, loads := traffic.reads.Load()-reads, traffic.loads.Load(); more != 0 || loads != 0 || len(r.keys("offload/")) > 0 {
			t.Fatalf("%d more reads, %d loads, and the keys %q", more, loads, r.keys("offload/"))
		}
		r.expect(r.subscribe("s"), sent)
	})
}

func TestNothingIsReleasedUntilEveryBrokerSeesTheStore(t *testing.T) {
	inCluster(t, balance.Config{}, nil, func(t *testing.T, c *cluster) {
		const location = "file:///cold"
		startWith := func(nodeName string, objects *objstore.Memory) *node {
			c.openStore = func(string) (objstore.Store, error) { return objects, nil }
			return c.start(nodeName)
		}
		shared := objstore.NewMemory(location, 1)
		a := startWith("a", shared)
		name := c.topicInNew("cold", &policy.Overrides{Offload: &policypb.Offload{
			Driver: new("filesystem"), Directory: new(location), BySuperuser: true, ThresholdBytes: new(int64(0)), DeletionLagMs: new(time.Hour.Milliseconds()),
		}})
		p, err := c.tryProducer(c.open(name), "p")
		c.must(err)
		p.publish(3)
		c.must(a.Unload(t.Context(), name))
		time.Sleep(10 * time.Minute)

		b := startWith("b", objstore.NewMemory(location, 2))
		time.Sleep(2 * time.Hour)
		if got := a.Offloader().Totals(); got.Offloads != 1 || got.Releases != 0 || got.Failing != 1 {
			t.Fatalf("with a directory that is not shared: %+v", got)
		}
		c.stop(b)
		startWith("c", shared)
		time.Sleep(10 * time.Minute)
		if got := a.Offloader().Totals(); got.Releases != 1 || got.Failing != 0 {
			t.Fatalf("once it is shared: %+v", got)
		}
	})
}
