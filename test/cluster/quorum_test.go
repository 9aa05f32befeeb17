package cluster

import (
	"fmt"
	"slices"
	"testing"

	"geminga/test/harness"
)

var testedQuorums = []quorums{{2, 2, 2}, {3, 3, 2}, {4, 3, 2}, {5, 3, 2}}

// flowsOfEveryQuorum returns two for each: one has it from its namespace, and
// the other of its own.
func (f *fixture) flowsOfEveryQuorum(name string) (all flows) {
	f.Helper()
	for _, q := range testedQuorums {
		all = append(all, f.flow(fmt.Sprint(q, "/", name)), f.flow(fmt.Sprint(name, "-", q)).create(q))
	}
	return all
}

func (f *fixture) written(bookies []*harness.Node) (entries []int) {
	f.Helper()
	for _, n := range bookies {
		entries = append(entries, int(n.Metric(f, entriesWritten)))
	}
	return entries
}

// expectStripes publishes two turns of the ensemble on an otherwise idle cluster.
// It tries again if a bookie was so slow that it was replaced.
func (f *fixture) expectStripes(fl *flow, q quorums, bookies []*harness.Node) {
	f.Helper()
	want := slices.Concat(make([]int, len(bookies)-q.ensemble), slices.Repeat([]int{2 * q.write}, q.ensemble))
	fl.attach()
	f.eventually(func() error {
		before := f.written(bookies)
		fl.publish(2 * q.ensemble)
		got := f.written(bookies)
		for i := range got {
			got[i] -= before[i]
		}
		slices.Sort(got)
		return differs(fl.topic+": entries on each bookie", got, want)
	})
}

func TestEveryQuorumOutlastsAFailingBookie(t *testing.T) {
	f := newCluster(t, quorums{1, 1, 1}.byDefault())
	f.cluster.Add("meta", "meta")
	f.cluster.Add("broker", "broker")
	victim := f.addBookie(favoured)
	bookies := append(f.addBookies(5), victim)
	f.start()
	for _, q := range testedQuorums {
		namespace := fmt.Sprint("/admin/v2/namespaces/public/", q)
		f.admin("PUT", namespace, "")
		f.admin("POST", namespace+"/persistence", q.json())
	}

	f.run("entries are striped", func(f *fixture) {
		all := f.flowsOfEveryQuorum("striped")
		for i, fl := range all {
			f.expectStripes(fl, testedQuorums[i/2], bookies)
		}
		all.verify()
	})
	f.run("killed", func(f *fixture) {
		all := f.flowsOfEveryQuorum("killed").load()
		f.awaitWrites(victim)
		victim.Kill(f)
		all.awaitProgress()
		all.verify()
	})
	victim.Restart(f)
	f.awaitBookies()

	f.run("frozen", func(f *fixture) {
		all := f.flowsOfEveryQuorum("frozen").load()
		f.awaitWrites(victim)
		victim.Freeze(f)
		all.awaitProgress()
		all.verify()
		victim.Thaw(f)
	})
	victim.Restart(f) // That ends the broker's suspicion of it.
	f.awaitBookies()

	f.run("killed with the broker", func(f *fixture) {
		all := f.flowsOfEveryQuorum("recovered").load()
		f.awaitWrites(victim)
		all.allowRepeats()
		f.broker.Kill(f)
		victim.Kill(f)
		f.broker.Restart(f)
		all.awaitProgress()
		all.verify()
	})
}

func TestThreeBookiesWorkWithOneDownAndItCatchesUp(t *testing.T) {
	f, bookies := newStorageCluster(t, 3, rollover(40))
	absent := bookies[0]
	all := flows{f.flow("before")}.load()
	absent.Kill(f)
	all = append(all, flows{f.flow("while-it-has-a-lease")}.load()...)
	f.awaitState(absent.Name, "down")
	all = append(all, flows{f.flow("while-it-is-down")}.load()...)
	all.awaitProgress()
	all.verify()
	f.expectRepairDue("with a bookie down")

	absent.Restart(f)
	f.verifyFromOnly(absent, all)
}
