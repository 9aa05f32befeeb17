package cluster

import (
	"fmt"
	"testing"

	"geminga/test/harness"
)

var shortGrace = set("openLedgerRereplicationGracePeriod", "3000")

func TestEachBookieIsReplacedInTurnUnderLoad(t *testing.T) {
	f, bookies := newStorageCluster(t, 3, rollover(100), shortGrace)
	var loaded, all flows
	for _, q := range []quorums{{3, 3, 2}, {2, 2, 2}, {3, 2, 2}} {
		loaded = append(loaded, f.flow(fmt.Sprint("loaded-", q)).create(q))
		all = append(all, f.flow(fmt.Sprint("closed-", q)).create(q).publish(50).unload(), f.flow(fmt.Sprint("idle-", q)).create(q).publish(50))
	}
	loaded.load().allowRepeats() // Repair may fence a writer that is slow to move.
	f.awaitRepair()

	// Each is destroyed the moment that repair says 0, so a 0 too soon loses messages.
	for _, n := range bookies {
		old := f.bookie(n.Name).ID
		n.Kill(f)
		f.expectRepairDue("straight after a kill")
		n.Wipe(f)
		f.expectRepairDue("straight after a wipe")
		n.Launch(f)
		f.awaitRepair()
		if b := f.bookie(n.Name); b.ID == old || !b.Live {
			f.Fatalf("repair says 0, and %s is %+v; it was %s", n.Name, b, old)
		}
	}
	loaded.awaitProgress()
	append(all, loaded...).verify()
}

func TestNodesThatLoseTheirWholeDirectoryRejoin(t *testing.T) {
	f := newCluster(t, quorums{2, 2, 2}.byDefault(), shortGrace)
	var nodes []*harness.Node
	for i := range 3 {
		nodes = append(nodes, f.cluster.Add(fmt.Sprint("node", i+1), "meta,bookie"))
	}
	f.cluster.Add("broker", "broker")
	f.start()
	// Some ledgers are empty, and some of each kind are still open.
	var all flows
	for i := range 100 {
		fl := f.flow(fmt.Sprint("topic-", i)).publish(i % 5)
		if all = append(all, fl); i%2 == 0 {
			fl.unload()
		}
	}

	nodes[0].Wipe(f)
	f.expectRepairDue("straight after a wipe")
	nodes[0].Restart(f)
	f.awaitRepair()
	nodes[1].Wipe(f)
	all.verify()

	nodes[1].Restart(f)
	f.awaitRepair()
	f.awaitMembers("node1", "node2", "node3")
}
