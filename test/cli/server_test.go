package cli

import (
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"geminga/test/harness"
)

const quickRepair = "openLedgerRereplicationGracePeriod=100"

// deadAddress is a port of the test's own, at which no etcd ever answers.
func deadAddress(t *testing.T) (address, port string) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	_, port, err = net.SplitHostPort(listener.Addr().String())
	must(t, err)
	return listener.Addr().String(), port
}

func refusesServer(t *testing.T, args []string, want ...string) {
	t.Helper()
	got := launch(t, "", args...).fails(want[0]).stderr.String()
	for _, part := range want {
		if strings.Count(got, "\n") != 1 || !strings.Contains(got, part) || strings.Contains(got, "hunter2") {
			t.Errorf("%v: got %q, want one line with %q", args, got, part)
		}
	}
}

func TestServerRefusesWhatCannotWork(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	address, port := deadAddress(t)
	url := "--metadata-url=etcd://" + address
	absent := filepath.Join(root, "absent.pem")
	untouched(t, root, func() {
		for _, c := range []struct{ roles, args, want string }{
			{"", "", "--roles"},
			{"meta,proxy", "", `"proxy"`},
			{"bookie", "", "--metadata-url"},
			{"broker", "", "--metadata-url"},
			{"bookie", url + " --pulsar-port=0", "--pulsar-port is for the broker role"},
			{"broker", url + " --bookie-port=0", "--bookie-port is for the bookie role"},
			{"bookie", url + " --join=" + address, "--join is for the meta role"},
			{"bookie", url + " --kafka-port=0", "--kafka-port is for the broker role"},
			{"bookie", url + " --bind=0.0.0.0", "--advertise"},
			{"bookie", url + " --bookie-port=" + port, "--bookie-port"},
			{"meta", "--meta-peer-port=" + port, "--meta-peer-port"},
			{"meta", "--name=a\x1b[2J", `"a\x1b[2J"`},
			{"meta", url, "--join"},
			{"meta", "--name=b --meta-peers=a=" + address, "does not list this node"},
			{"meta", "--meta-peers=a=" + address + " --join=" + address, "only one"},
			{"meta", "--join=nonsense", "--join"},
			{"meta", "--set=metadataStoreUser=root --set=metadataStorePassword=hunter2", "no users"},
			{"bookie", "--metadata-url=zk:" + address, "ZooKeeper"},
			{"bookie", "--metadata-url=oxia://" + address, "Oxia"},
			{"bookie", "--metadata-url=etcd://127.0.0.1", "HOST:PORT"},
			{"bookie", "--metadata-url=etcd://root:hunter2@" + address, "metadataStorePassword"},
			{"bookie", url + " --set=metadataStoreTlsTrustCertsFilePath=" + absent, "no such file"},
			{"broker", url + " --set=managedLedgerDefaultEnsembleSize=2", "quorums 2/3/2: the write quorum must not exceed"},
			{"broker", url + " --set=managedLedgerDefaultAckQuorum=1", "at least 2"},
		} {
			args := append([]string{"--data-dir", filepath.Join(root, "data")}, strings.Fields(c.args)...)
			refusesServer(t, serverArgs(c.roles, args...), c.want)
		}
	})
}

func TestDirectoryKeepsItsKindAndName(t *testing.T) {
	crashedServer(t, func(standalone string) {
		untouched(t, standalone, func() {
			refusesServer(t, serverArgs("meta,broker", "--data-dir", standalone), "geminga standalone", standalone)
		})
		dir := t.TempDir()
		n := startNode(t, "meta", "--data-dir", dir, "--name", "first").ready().stop()
		untouched(t, dir, func() {
			refuses(t, dir, nil, "node first", "geminga server")
			refusesServer(t, serverArgs("meta", "--data-dir", dir, "--name", "second"), "node first, not second")
		})
		n.args = serverArgs("meta", "--data-dir", dir)
		if name := n.restart().ready().stop().says["Name"]; name != "first" {
			t.Errorf("the node is now %q", name)
		}
	})
}

func TestNodeWaitsForMetadataAndStopsMeanwhile(t *testing.T) {
	t.Parallel()
	address, _ := deadAddress(t)
	n := startNode(t, "bookie,broker", "--data-dir", t.TempDir(), "--metadata-url", "etcd://"+address)
	n.answers("/healthz", http.StatusOK, "ok")
	n.answers("/readyz", http.StatusServiceUnavailable, "waiting for the metadata store")
	n.answers("/admin/v2/geminga/repair", http.StatusServiceUnavailable, `{"reason":"waiting for the metadata store`)
	n.answers("/metrics", http.StatusOK, "geminga_build_info")
	n.notes(address)
	if n.stop(); strings.Contains(n.stdout.String(), "ready") {
		t.Errorf("it printed %q", &n.stdout)
	}
}

func TestRolesInSeparateProcesses(t *testing.T) {
	t.Parallel()
	meta := startNode(t, "meta", "--data-dir", t.TempDir())
	broker := meta.peer("broker")
	var bookies []*node
	for range 3 {
		bookies = append(bookies, meta.peer("bookie", "--data-dir", t.TempDir(), "--set", "bookieRack=/east"))
	}
	for n, want := range map[*node]string{
		meta: "Data HTTP Meta Name Peer Roles", broker: "HTTP Kafka Name Pulsar Roles", bookies[0]: "Bookie Data HTTP Name Roles",
	} {
		if got := strings.Join(slices.Sorted(maps.Keys(n.says)), " "); got != want {
			t.Errorf("%v names %s, want %s", n.args, got, want)
		}
	}
	for _, n := range append(bookies, meta, broker) {
		n.ready()
	}
	broker.user().run("produce", "a", "b")
	meta.repaired()
	meta.admin("bookies", "list").succeeds().
		shows(`^NAME +ID +ADDRESS .*\n(\S+ +[0-9a-f]{32} +127.0.0.1:\d+ +/east +writable .*iB\n){3}Repair: every ledger has all its copies.\n$`)

	meta.answers("/admin/v2/clusters", http.StatusNotImplemented, "not a broker")
	meta.answers("/metrics", http.StatusOK, "geminga_repair_under_replicated_ledgers{")
	bookies[0].answers("/metrics", http.StatusOK, "geminga_bookie_received_bytes_total{")
	broker.answers("/metrics", http.StatusOK, `geminga_bookie_client_queued_bytes{bookie="`+bookies[0].says["Name"])
	broker.answers("/metrics", http.StatusOK, "geminga_ledger_confirm_seconds_count{")

	// With the same flags, an empty disk takes the same name and a new identity.
	wiped := bookies[0].stop()
	name := wiped.says["Name"]
	must(t, os.RemoveAll(wiped.says["Data"]))
	wiped.restart().ready()
	if states := meta.states(); !slices.Contains(states, name+" writable") || !slices.Contains(states, name+" superseded") {
		t.Errorf("the bookies are %q", states)
	}
	broker.user().run("consume", "-n", "2").prints("a\nb\n")
	for _, n := range append([]*node{broker}, append(bookies, meta)...) {
		n.stop().shows("geminga is ready.\n$")
	}
}

func TestAckQuorumOfOneIsWarnedOf(t *testing.T) {
	t.Parallel()
	address, _ := deadAddress(t)
	startNode(t, "broker", append(quorums(2, 2, 1), "--metadata-url", "etcd://"+address)...).notes("one bookie alone").interrupt().succeeds()
}

func TestDecommissionWaitsForASpareAndSurvivesInterruption(t *testing.T) {
	t.Parallel()
	hub := startNode(t, "meta,broker", append(quorums(1, 1, 1), "--data-dir", t.TempDir())...)
	old := hub.bookie("old", "--set", quickRepair).ready()
	hub.ready().user().run("produce", "a", "b")
	hub.admin("bookies", "decommission", "nobody").fails("no such bookie")

	hub.admin("bookies", "decommission", "old").notes("waiting for a spare bookie").interrupt().fails("the cluster carries on")
	hub.lists("old draining")
	watching := hub.admin("bookies", "decommission", "old").notes("Decommissioning old: ")
	hub.admin("bookies", "decommission", "old", "--cancel").succeeds().shows("stays in the cluster")
	watching.fails("was cancelled")
	hub.lists("old writable")

	watching = hub.admin("bookies", "decommission", "old").notes("Decommissioning old: ")
	hub.bookie("spare", "--set", quickRepair)
	const done = "Bookie old is decommissioned. Its node may be stopped.\n"
	watching.succeeds().prints(done)
	old.stop()
	hub.admin("bookies", "decommission", "old").succeeds().prints(done)
	hub.admin("bookies", "decommission", "old", "--cancel").fails("already decommissioned")
	hub.lists("old decommissioned", "spare writable")
	hub.stop().restart("--meta-port", portOf(hub.says["Meta"])).ready().user().run("consume", "-n", "2").prints("a\nb\n")
}

func portOf(address string) string { return address[strings.LastIndex(address, ":")+1:] }

func TestLossIsAcceptedOnlyWithYes(t *testing.T) {
	t.Parallel()
	hub := startNode(t, "meta,broker", append(quorums(1, 1, 1), "--data-dir", t.TempDir())...)
	only := hub.bookie("only", "--set", quickRepair).ready()
	hub.ready().user().run("produce", "lost")
	hub.admin("bookies", "accept-loss", "--yes").succeeds().prints("").notes("No ledger is")
	if status, body := request(t, http.MethodPut, hub.says["HTTP"]+"/admin/v2/persistent/public/default/topic/unload", ""); status != http.StatusNoContent {
		t.Fatalf("unload: %d %s", status, body)
	}
	must(t, os.RemoveAll(only.stop().says["Data"]))
	only.restart().ready()

	const table = `^LEDGER +TOPIC +OWNER\n\d+ +persistent://public/default/topic +\S+\n$`
	hub.answers("/admin/v2/geminga/repair", http.StatusOK, `"lostLedgerCount":1,`)
	hub.admin("bookies", "accept-loss").fails("nothing was given up").shows(table)
	hub.admin("bookies", "accept-loss", "--yes", "999999").fails("does not list ledger 999999")
	hub.admin("bookies", "accept-loss", "--yes", "one").fails("not a ledger's id")
	hub.admin("bookies", "list").succeeds().shows("1 ledger with lost entries")
	hub.admin("bookies", "accept-loss", "--yes").succeeds().shows(table)
	hub.repaired()
	hub.user().run("produce", "kept")
	hub.user().run("consume", "-n", "1").prints("kept\n")
}

func TestMembersAreListedAndRemoved(t *testing.T) {
	t.Parallel()
	a := startNode(t, "meta", "--name", "a", "--data-dir", t.TempDir()).ready()
	a.admin("meta", "remove", "a").fails("only voting member")
	b := startNode(t, "meta", "--name", "b", "--data-dir", t.TempDir(), "--join", a.says["Meta"]).ready()
	a.admin("meta", "members").succeeds().shows(`^NAME .*\na .*` + a.says["Peer"] + ` +leader .*\nb .* follower .*\n$`)

	b.stop()
	a.answers("/readyz", http.StatusServiceUnavailable, "no quorum")
	b.restart("--meta-peer-port", portOf(b.says["Peer"])).ready()

	a.ready().admin("meta", "remove", "c").fails("no such metadata member")
	a.admin("meta", "remove", "b").succeeds()
	b.fails("no longer a member")
	a.admin("meta", "members", "--json").succeeds().shows(`^\[\{"name":"a",[^{]*\}\]\n$`)
}

func TestSnapshotBringsBackLostMetadata(t *testing.T) {
	t.Parallel()
	file, dir := filepath.Join(t.TempDir(), "meta.db"), filepath.Join(t.TempDir(), "new")
	meta := startNode(t, "meta", "--data-dir", t.TempDir())
	store := meta.peer("bookie,broker", append(quorums(1, 1, 1), "--data-dir", t.TempDir())...).ready()
	store.user().run("produce", "precious")
	store.admin("meta", "snapshot", file).succeeds().shows("^Saved revision")
	launch(t, "", "meta", "recover", "--data-dir", meta.says["Data"]).fails("locked by another geminga")
	store.stop()
	meta.stop()

	garbled := writeFile(t, file+".garbled", "not a snapshot")
	untouched(t, filepath.Dir(dir), func() {
		launch(t, "", "meta", "recover").fails("--data-dir")
		launch(t, "", "meta", "recover", "--data-dir", dir).fails("holds no metadata")
		launch(t, "", "meta", "recover", "--data-dir", dir, "--snapshot", garbled).fails("not a whole metadata snapshot")
	})
	launch(t, "", "meta", "recover", "--data-dir", dir, "--snapshot", file).succeeds().shows("^Recovered revision")
	meta = startNode(t, "meta", "--name", "heir", "--data-dir", dir)
	store.restart("--metadata-url", meta.says["Meta"]).ready().user().run("consume", "-n", "1").prints("precious\n")
}

func TestStandaloneRefusesAnEmptyBookie(t *testing.T) {
	t.Parallel()
	server := harness.Start(t)
	server.Stop(t)
	for _, dir := range []string{"journal", "ledgers"} {
		must(t, os.RemoveAll(filepath.Join(server.DataDir, dir)))
	}
	refuses(t, server.DataDir, nil, "missing", "mount its disk")
}
