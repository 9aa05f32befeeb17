package cluster

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/internal/base/meta/etcdtest"
	"geminga/test/harness"
)

type member struct {
	Name      string `json:"name"`
	Leader    bool   `json:"leader"`
	Learner   bool   `json:"learner"`
	Reachable bool   `json:"reachable"`
}

// awaitMembers waits until etcd has just these members, all working and with a
// vote. It returns the leader.
func (f *fixture) awaitMembers(names ...string) (leader string) {
	f.Helper()
	f.eventually(func() error {
		listing, err := f.command("meta", "members", "--json").Wait()
		if err != nil {
			return err
		}
		var voters []string
		members := decode[[]member](f, listing)
		for _, m := range members {
			if m.Reachable && !m.Learner {
				voters = append(voters, m.Name)
			}
		}
		i := slices.IndexFunc(members, func(m member) bool { return m.Leader })
		if slices.Sort(voters); i < 0 || len(members) != len(names) || !slices.Equal(voters, slices.Sorted(slices.Values(names))) {
			return fmt.Errorf("want the members %v, and got %s", names, listing)
		}
		leader = members[i].Name
		return nil
	})
	return leader
}

// newMetadataCluster has three members of etcd, and one node for the other roles.
func newMetadataCluster(t *testing.T) (*fixture, []*harness.Node) {
	f := newCluster(t, quorums{1, 1, 1}.byDefault(), rollover(40))
	for i := range 3 {
		f.cluster.Add(fmt.Sprint("meta", i+1), "meta")
	}
	f.cluster.Add("data", "bookie,broker")
	f.start()
	return f, f.cluster.Nodes("meta")
}

func TestMemberOfEtcdIsKilledAndReplaced(t *testing.T) {
	f, members := newMetadataCluster(t)
	leader := f.awaitMembers("meta1", "meta2", "meta3")
	i := slices.IndexFunc(members, func(n *harness.Node) bool { return n.Name == leader })
	dead, second, third := members[i], members[(i+1)%3], members[(i+2)%3]
	all := flows{f.flow("before")}.load()

	dead.Kill(f)
	all = append(all, flows{f.flow("with-two")}.load()...)
	f.ok(lacks(f.command("meta", "members").Succeeds(), dead.Name, "unreachable"))
	f.command("meta", "remove", second.Name).Fails(dead.Name)
	f.eventually(func() error {
		_, err := f.command("meta", "remove", dead.Name).Wait()
		return err
	})
	f.awaitMembers(second.Name, third.Name)

	f.cluster.Add("meta4", "meta")
	f.start()
	f.awaitMembers(second.Name, third.Name, "meta4")
	second.Kill(f) // Now there is no quorum without the newcomer.
	all = append(all, flows{f.flow("with-the-newcomer")}.load()...)
	all.awaitProgress()
	all.verify()
}

func TestMessagesOutliveTheLossOfEtcdsQuorum(t *testing.T) {
	f, members := newMetadataCluster(t)
	survivor := members[0]
	all := flows{f.flow("closed").publish(100).unload(), f.flow("open").publish(10)}
	f.awaitMembers("meta1", "meta2", "meta3")

	// The other nodes keep running.
	loaded := flows{f.flow("loaded")}.load()
	members[1].Wipe(f)
	members[2].Wipe(f)
	survivor.Kill(f)
	harness.Run(f, "meta", "recover", "--data-dir", survivor.DataDir).Succeeds()
	loaded.awaitProgress()
	loaded.allowRepeats()
	survivor.Restart(f)
	f.awaitMembers(survivor.Name)
	loaded.awaitProgress()
	all = append(all, loaded[0], f.flow("after-recovery").publish(100))
	all.verify()

	// A ledger that a snapshot lists as open keeps what it took afterwards.
	snapshot, open := filepath.Join(t.TempDir(), "snapshot"), f.flow("open-in-the-snapshot").publish(5)
	f.command("meta", "snapshot", snapshot).Succeeds()
	open.publish(5).detach()
	f.broker.Kill(f)
	survivor.Wipe(f)
	harness.Run(f, "meta", "recover", "--data-dir", survivor.DataDir, "--snapshot", snapshot).Succeeds()
	f.cluster.Start(f, survivor, f.broker)
	append(all, open.publish(5), f.flow("after-the-snapshot").publish(100)).verify()
	f.awaitRepair()
}

func TestClusterRunsOnAnExternalEtcdWithTLSAndAPassword(t *testing.T) {
	const user, password, prefix = "geminga", "a-long-password", "/ours"
	f := newCluster(t)
	certs := etcdtest.NewCerts(t)
	etcd := etcdtest.Start(t, etcdtest.Options{Certs: certs})
	etcd.EnableAuth(user, password, prefix+"/")
	file := filepath.Join(t.TempDir(), "geminga.conf")
	f.ok(os.WriteFile(file, fmt.Appendf(nil, `
metadataStoreTlsTrustCertsFilePath=%s
metadataStoreTlsCertificateFilePath=%s
metadataStoreTlsKeyFilePath=%s
metadataStoreUser=%s
metadataStorePassword=%s
`, certs.CAFile, certs.CertFile, certs.KeyFile, user, password), 0o600))
	// This cluster ends before its etcd.
	f.cluster = harness.NewCluster(t, keepAll, small, rollover(40), quorums{2, 2, 2}.byDefault(),
		harness.Args("--metadata-url", etcd.URL()+prefix, "--config", file))
	f.cluster.Add("broker", "broker")
	bookies := f.addBookies(2)

	bookies[0].Launch(f, set("metadataStorePassword", "mistyped"))
	status, log := bookies[0].AwaitExit(f)
	f.ok(differs("exit status", status, 1))
	f.ok(lacks(log, "password"))
	bookies[0].Launch(f)
	bookies[0].AwaitReady(f)
	f.start()

	all := flows{f.flow("before")}.load()
	etcd.Members[0].Restart() // It forgets the tokens that it gave out.
	all = append(all, flows{f.flow("after")}.load()...)
	all.awaitProgress()
	f.verifyFromOnly(bookies[0], all)
	for _, n := range append(bookies, f.broker) {
		if lacks(n.Logs(), password) == nil {
			f.Errorf("%s logged the password", n.Name)
		}
	}
}

// producerAddress changes when the producer's client connects anew.
func (fl *flow) producerAddress() string {
	fl.f.Helper()
	stats := decode[struct{ Publishers []struct{ Address string } }](fl.f, fl.f.admin("GET", fl.path()+"/stats", ""))
	if len(stats.Publishers) != 1 || stats.Publishers[0].Address == "" {
		fl.f.Fatalf("%s has the producers %v", fl.topic, stats.Publishers)
	}
	return stats.Publishers[0].Address
}

// P6.
func TestAttachedClientsCarryOnWhileEtcdIsFrozen(t *testing.T) {
	// outage is longer than any lease.
	const outage = 12 * time.Second
	f := newCluster(t, rollover(100))
	etcd := f.cluster.Add("meta", "meta")
	f.cluster.Add("broker", "broker")
	victim := f.addBookie(favoured)
	f.addBookies(3) // With a spare, writers start changes that they cannot record.
	f.start()
	killVictim := func(f *fixture, all flows) {
		f.Helper()
		all.awaitProgress()
		f.awaitWrites(victim)
		victim.Kill(f)
		all.awaitProgress()
	}

	f.run("and a bookie dies", func(f *fixture) {
		all := flows{f.flow("first"), f.flow("second")}.load()
		connection := all[0].producerAddress()
		etcd.Freeze(f)
		end := time.Now().Add(outage)
		killVictim(f, all)
		if status, answer := f.server.Do(f, "PUT", f.flow("refused").path(), ""); status != http.StatusServiceUnavailable {
			f.Fatalf("creating a topic gave %d %s", status, answer)
		}
		// The refusal must not cost the client the connection that its producers share.
		if _, err := f.client.CreateProducer(pulsar.ProducerOptions{Topic: f.flow("refused").topic}); err == nil {
			f.Fatal("a producer created a topic")
		}
		for all.awaitProgress(); time.Now().Before(end); {
			all.awaitProgress()
		}

		etcd.Thaw(f)
		all = append(all, flows{f.flow("new").create(quorums{})}.load()...)
		all.awaitProgress()
		f.ok(differs("the producer's connection", all[0].producerAddress(), connection))
		all.verify()
	})
	victim.Restart(f)
	f.awaitBookies()

	f.run("and then the broker", func(f *fixture) {
		sending, parked := f.flow("sending"), f.flow("parked")
		all := flows{sending, parked}.load()
		etcd.Freeze(f)
		killVictim(f, all)
		parked.detach()
		flows{sending}.allowRepeats()
		f.broker.Kill(f)
		etcd.Thaw(f)
		f.broker.Restart(f)

		flows{sending}.awaitProgress()
		c := parked.publish(1).subscribe()
		if first := parked.drain(c)[0].number; first != parked.acked {
			f.Fatalf("%d messages were acknowledged, and the subscription resumes at %d", parked.acked, first)
		}
		c.Close()
		all.verify()
	})
}
