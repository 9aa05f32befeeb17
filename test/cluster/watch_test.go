package cluster

import (
	"fmt"
	"slices"

	"geminga/test/harness"
)

// This file is what an operator can see of the bookies.

const (
	entriesWritten = "geminga_bookie_entries_written_total"
	damageFound    = "geminga_bookie_damage_found_total"
)

type bookieInfo struct {
	Name  string `json:"name"`
	ID    string `json:"id"`
	State string `json:"state"`
	Live  bool   `json:"live"`
}

// bookie returns the latest to have had a name.
func (f *fixture) bookie(name string) bookieInfo {
	f.Helper()
	all := decode[[]bookieInfo](f, f.admin("GET", "/admin/v2/geminga/bookies", ""))
	i := slices.IndexFunc(all, func(b bookieInfo) bool { return b.Name == name && b.State != "superseded" })
	if i < 0 {
		f.Fatalf("no bookie %s among %v", name, all)
	}
	return all[i]
}

func (f *fixture) awaitState(name, state string) {
	f.Helper()
	f.eventually(func() error { return differs("the state of "+name, f.bookie(name).State, state) })
}

// awaitBookies waits until the broker knows of each bookie that is running.
func (f *fixture) awaitBookies() {
	f.Helper()
	for _, n := range f.cluster.Nodes("bookie") {
		if n.Running() {
			f.eventually(func() error { return differs(n.Name+" is live", f.bookie(n.Name).Live, true) })
		}
	}
}

type repairStatus struct {
	UnderReplicated *int `json:"underReplicatedLedgers"`
	Lost            []struct {
		ID int64 `json:"id"`
	} `json:"lostLedgers"`
	text string
}

func (f *fixture) repair() repairStatus {
	f.Helper()
	text := f.admin("GET", "/admin/v2/geminga/repair", "")
	status := decode[repairStatus](f, text)
	if status.text = text; status.UnderReplicated == nil {
		f.Fatalf("repair says %s", text)
	}
	return status
}

func (f *fixture) awaitRepair() {
	f.Helper()
	f.eventually(func() error {
		if status := f.repair(); *status.UnderReplicated != 0 {
			return fmt.Errorf("repair says %s", status.text)
		}
		return nil
	})
}

func (f *fixture) expectRepairDue(when string) {
	f.Helper()
	if status := f.repair(); *status.UnderReplicated == 0 {
		f.Fatalf("%s, repair says %s", when, status.text)
	}
}

// awaitMetric waits until a node's metric is above a value.
func (f *fixture) awaitMetric(n *harness.Node, name string, above float64) {
	f.Helper()
	f.eventually(func() error {
		if got := n.Metric(f, name); got <= above {
			return fmt.Errorf("%s of %s is %v, want more than %v", name, n.Name, got, above)
		}
		return nil
	})
}

// awaitWrites waits until a bookie takes another entry.
func (f *fixture) awaitWrites(n *harness.Node) {
	f.Helper()
	f.awaitMetric(n, entriesWritten, n.Metric(f, entriesWritten))
}

// verifyFromOnly proves that one bookie holds everything. It closes the ledgers
// first, since that takes a quorum, and leaves the other bookies dead.
func (f *fixture) verifyFromOnly(survivor *harness.Node, all flows) {
	f.Helper()
	all.unload()
	f.awaitRepair()
	for _, n := range f.cluster.Nodes("bookie") {
		if n != survivor && n.Running() {
			n.Kill(f)
		}
	}
	all.verify()
}
