package leader

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/bundle"
	"geminga/internal/base/meta"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/base/name"
	"geminga/internal/cluster/balance"
	"geminga/internal/cluster/directory"
	"geminga/internal/cluster/isolation"
	"geminga/internal/cluster/peer"
	"geminga/internal/cluster/setup"
	"geminga/internal/topics/catalog"
)

// termRig is a term of the broker "a", which does only what a test asks of it.
type termRig struct {
	*testing.T
	term   *term
	ranges []bundle.Range
}

func withTerm(t *testing.T, test func(*termRig)) {
	synctest.Test(t, func(t *testing.T) {
		store, log := memstore.New(), slog.New(slog.DiscardHandler)
		c := &Candidate{quotas: setup.FollowQuotas(store, log), opts: Options{
			Name: "a", Store: store, Directory: directory.Open(store, log), Catalog: catalog.New(store, catalog.Options{}),
			Isolation: isolation.Open(store, log), Balance: balance.Config{Interval: time.Minute}, Logger: log,
		}}
		for _, stop := range []func(){c.quotas.Close, c.opts.Directory.Close, c.opts.Catalog.Close, c.opts.Isolation.Close} {
			t.Cleanup(stop)
		}
		r := &termRig{T: t}
		r.must(c.opts.Catalog.Bootstrap(t.Context()))
		r.must(c.opts.Isolation.Barrier(t.Context()))
		ns, err := c.opts.Catalog.Namespace(t.Context(), name.Default())
		r.must(err)
		r.ranges = ns.Bundles.Ranges()

		won, ended := make(chan meta.Term), make(chan struct{})
		go func() {
			defer close(ended)
			meta.Campaign(t.Context(), store, directory.LeaderKey, "a", meta.SessionOptions{TTL: directory.LeaseTTL, Logger: log},
				func(ctx context.Context, held meta.Term) {
					won <- held
					<-ctx.Done()
				})
		}()
		t.Cleanup(func() { <-ended })
		r.term = newTerm(c, <-won, nil)
		r.join("a")
		test(r)
	})
}

func (r *termRig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *termRig) join(broker string) *directory.Presence {
	presence, err := r.term.Directory.Join(r.Context(), directory.Address{Name: broker}, 1, func(error) {})
	r.must(err)
	r.Cleanup(func() { r.must(presence.Close(context.Background())) })
	return presence
}

func (r *termRig) edit(plan func(*directory.Change) error) {
	_, err := r.term.Directory.Edit(r.Context(), r.term.Catalog, name.Default(), plan)
	r.must(err)
}

// firstUse does all that the leader does when the next range comes into use.
func (r *termRig) firstUse() {
	_, err := r.term.assign(r.Context(), peer.AssignRequest{Namespace: name.Default(), Hash: r.ranges[0].Low})
	r.must(err)
	r.must(r.term.evacuate(r.Context()))
	r.ranges = r.ranges[1:]
}

func (r *termRig) expectBundles(broker string, want int) {
	r.Helper()
	all, err := r.term.Directory.Ownerships()
	r.must(err)
	got := 0
	for _, o := range all {
		if o.Broker == broker {
			got++
		}
	}
	if got != want {
		r.Fatalf("%s owns %d bundles, want %d", broker, got, want)
	}
}

// The leader allocates at least once for each record that it reads, so allocations count those.
func TestALoneBrokerGetsABundleWithoutReadingTheOthers(t *testing.T) {
	withTerm(t, func(r *termRig) {
		const others = 500
		few := testing.AllocsPerRun(4, r.firstUse)
		for _, whole := range r.ranges[:others/100] {
			var cuts []uint32
			for i := range uint32(99) {
				cuts = append(cuts, whole.Low+16*(i+1))
			}
			r.edit(func(c *directory.Change) error { c.Give(whole, "a", false); return nil })
			r.edit(func(c *directory.Change) error { _, err := c.Split(whole, cuts); return err })
		}
		r.ranges = r.ranges[others/100:]
		many := testing.AllocsPerRun(4, r.firstUse)
		if r.Logf("%v allocations, and %v beside %d more bundles", few, many, others); many > few+others/2 {
			r.Error("a first use reads the other bundles")
		}
		r.expectBundles("a", others+10)
	})
}

func TestAChoiceAmongBrokersWeighsTheirBundles(t *testing.T) {
	withTerm(t, func(r *termRig) {
		for range 4 {
			r.firstUse()
		}
		r.join("b")
		for range 4 {
			r.firstUse()
		}
		r.expectBundles("b", 4)
	})
}

func TestBundlesAreEvacuatedWheneverTheyCameToBeStranded(t *testing.T) {
	withTerm(t, func(r *termRig) {
		r.firstUse()
		b := r.join("b")
		r.firstUse()
		r.expectBundles("b", 1)
		r.must(b.Stop(r.Context()))
		r.must(r.term.evacuate(r.Context()))
		r.expectBundles("a", 2)

		for i, owner := range []string{"b", "stranger"} {
			r.must(r.term.evacuate(r.Context()))
			r.edit(func(c *directory.Change) error { c.Give(r.ranges[i], owner, false); return nil })
			r.must(r.term.evacuate(r.Context()))
			r.expectBundles("a", 3+i)
		}
	})
}
