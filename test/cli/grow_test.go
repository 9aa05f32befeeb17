package cli

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"geminga/internal/base/meta/etcdtest"
	"geminga/test/harness"
)

const everyRole = "meta,bookie,broker"

func TestStandaloneDirectoryIsRefusedToANodeThatWouldLoseIt(t *testing.T) {
	address, _ := deadAddress(t)
	crashedServer(t, func(dir string) {
		untouched(t, dir, func() {
			refusesServer(t, serverArgs("bookie", "--data-dir", dir, "--metadata-url", "etcd://"+address), "both meta and bookie")
			refusesServer(t, serverArgs(everyRole, "--data-dir", dir, "--join", address), "leave out --join")
			refusesServer(t, serverArgs(everyRole, "--data-dir", dir, "--meta-peers", "other="+address), "does not list this node")
		})
	})
}

func TestGrowthThatWasCutShortGoesOnAtTheNextStart(t *testing.T) {
	t.Parallel()
	server := harness.Start(t)
	user{t, server.PulsarURL, "topic"}.run("produce", "old")
	server.Stop(t)

	// Disks that are not mounted must not pass for a bookie that was wiped.
	move := func(from, to string) {
		for _, disk := range []string{"journal", "ledgers"} {
			must(t, os.Rename(filepath.Join(from, disk), filepath.Join(to, disk)))
		}
	}
	away := t.TempDir()
	move(server.DataDir, away)
	n := startNode(t, everyRole, "--data-dir", server.DataDir)
	n.fails("cannot open the bookie")
	for _, disk := range []string{"journal", "ledgers"} {
		must(t, os.RemoveAll(filepath.Join(server.DataDir, disk)))
	}
	move(away, server.DataDir)

	n.restart().ready().lists(n.says["Name"] + " writable")
	n.user().run("produce", "new")
	n.stop().restart().ready().user().run("consume", "-n", "2").prints("old\nnew\n")

	// With the bookies for its quorums, the cluster raises its ledgers unasked.
	n.bookie("b").ready()
	n.bookie("c").ready()
	n.answers("/admin/v2/geminga/repair", http.StatusOK, `"growing":false,"replication":{"defaultQuorums":"3/3/2","done":true`)
}

func TestStandalonesSnapshotStillServesOnceItHasGrown(t *testing.T) {
	t.Parallel()
	server, file := harness.Start(t), filepath.Join(t.TempDir(), "meta.db")
	user{t, server.PulsarURL, "topic"}.run("produce", "old")
	launch(t, "", "meta", "snapshot", file, "--admin-url", server.HTTPURL).succeeds()
	server.Stop(t)
	n := startNode(t, everyRole, "--name", "a", "--data-dir", server.DataDir).ready().stop()

	launch(t, "", "meta", "recover", "--data-dir", server.DataDir, "--snapshot", file).succeeds()
	n.restart().ready().lists("a writable")
	n.user().run("produce", "new")
	n.user().run("consume", "-n", "2").prints("old\nnew\n")
}

func TestRestoredEtcdIssuesNoLedgerIDTwice(t *testing.T) {
	t.Parallel()
	certs := etcdtest.NewCerts(t)
	etcd := etcdtest.Start(t, etcdtest.Options{Certs: certs})
	etcd.EnableAuth("geminga", "hunter2", "/ours/")
	access := []string{
		"--metadata-url", etcd.URL() + "/ours", "--set", "metadataStoreUser=geminga", "--set", "metadataStorePassword=hunter2",
		"--set", "metadataStoreTlsTrustCertsFilePath=" + certs.CAFile,
		"--set", "metadataStoreTlsCertificateFilePath=" + certs.CertFile, "--set", "metadataStoreTlsKeyFilePath=" + certs.KeyFile,
	}
	restored := func(args ...string) *command { return launch(t, "", append([]string{"meta", "restored"}, args...)...) }
	restored().fails("--metadata-url")
	restored(access...).fails("no cluster under /ours/")

	n := startNode(t, "bookie,broker", append(append(quorums(1, 1, 1), "--data-dir", t.TempDir()), access...)...).ready()
	n.user().run("produce", "before")
	n.stop()
	restored(access...).succeeds()
	n.restart().ready().user().run("produce", "after")
	n.answers("/admin/v2/persistent/public/default/topic/lastMessageId", http.StatusOK, `"ledgerId":42949`) // From 1<<32 on.
}
