package cluster

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"geminga/test/harness"
)

func (f *fixture) expectListed(n *harness.Node, state string) {
	f.Helper()
	listing := f.command("bookies", "list").Succeeds()
	row := fmt.Sprintf(`(?m)^%s +%s +%s .*\b%s\b`, n.Name, f.bookie(n.Name).ID, regexp.QuoteMeta(n.BookieAddr()), state)
	if !regexp.MustCompile(row).MatchString(listing) {
		f.Fatalf("want %s to be %s in:\n%s", n.Name, state, listing)
	}
}

func TestDecommissioningSurvivesAnInterruption(t *testing.T) {
	f, bookies := newStorageCluster(t, 3, rollover(100), shortGrace)
	leaving := bookies[0]
	all := flows{f.flow("closed").publish(250).unload(), f.flow("idle").publish(10), f.flow("empty").attach()}
	loaded := flows{f.flow("loaded")}.load()
	loaded.allowRepeats() // Repair may fence a writer that is slow to move.
	f.expectListed(leaving, "writable")

	// With nowhere to move the copies, the command cannot end before it is interrupted.
	first := f.command("bookies", "decommission", leaving.Name)
	first.AwaitOutput("waiting for a spare bookie")
	first.Interrupt()
	first.Fails("interrupted")
	f.expectListed(leaving, "draining")
	loaded.awaitProgress()

	second := f.command("bookies", "decommission", leaving.Name)
	second.AwaitOutput("waiting for a spare bookie")
	heir := f.addBookie()
	heir.Launch(f)
	f.ok(lacks(second.Succeeds(), "may be stopped"))
	leaving.Stop(f)
	f.expectListed(leaving, "decommissioned")

	loaded.awaitProgress()
	f.verifyFromOnly(heir, append(all, loaded...))
}

func digestOf(f *fixture, dir string) map[string][32]byte {
	f.Helper()
	digests := map[string][32]byte{}
	f.ok(filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		digests[path] = sha256.Sum256(content)
		return err
	}))
	return digests
}

func TestJoiningBookies(t *testing.T) {
	f, bookies := newStorageCluster(t, 2, quorums{2, 2, 2}.byDefault())
	old := f.flow("old").publish(50).unload()

	f.run("a new one takes new ledgers at once, and no old ones", func(f *fixture) {
		newcomer := f.addBookie(favoured)
		f.start()
		fl := f.flow("new").publish(20)
		f.awaitRepair()
		if entries := newcomer.Metric(f, entriesWritten); entries == 0 || entries > 20 {
			f.Fatalf("it took %v entries", entries)
		}
		fl.verify()
	})

	f.run("the directory of another cluster is refused", func(f *fixture) {
		victim := bookies[0]
		other := harness.NewCluster(f, small)
		other.Add("meta", "meta")
		namesake := other.Add(victim.Name, "bookie")
		other.Start(f)
		namesake.Stop(f)
		victim.Stop(f)
		id, before := f.bookie(victim.Name).ID, digestOf(f, namesake.DataDir)

		victim.Launch(f, harness.Args("--data-dir", namesake.DataDir))
		status, log := victim.AwaitExit(f)
		f.ok(differs("exit status", status, 1))
		f.ok(lacks(log, namesake.DataDir, "belongs to cluster"))
		f.ok(differs("the directory", digestOf(f, namesake.DataDir), before))

		victim.Restart(f)
		f.ok(differs("its id", f.bookie(victim.Name).ID, id))
		f.verifyFromOnly(victim, flows{old})
	})
}
