package upgrade

import (
	"flag"
	"fmt"
	"os"
	"testing"

	"geminga/test/harness"
)

// backedUp gives, for each of the contents that a backup holds, the first backup in
// testdata that has it. Those are never written again, and every later version must
// restore them all. To add one, raise backups and run
//
//	go test ./test/upgrade -run TestWriteBackup -write-backup NUMBER
var backedUp = map[string]int{
	"catalog": 1, "partitions": 1, "gaps": 1, "batch": 1, "delays": 1, "schema": 1, "evolution": 1,
	"deduplication": 1, "compaction": 1, "growth": 1, "terminated": 1, "volatile": 1, "kafka": 1,
}

const backups = 1

var writeBackup = flag.Int("write-backup", 0, "the number of the backup to write")

func backupOf(number int) string { return fmt.Sprintf("testdata/backup-%d.tar.gz", number) }

func inBackup(c content, number int) bool { return backedUp[c.name] > 0 && backedUp[c.name] <= number }

// TestWriteBackup makes two backups, so that the newest has a ledger in two pieces, of
// which it shares one.
func TestWriteBackup(t *testing.T) {
	if *writeBackup == 0 {
		t.Skip("no -write-backup")
	}
	if _, err := os.Stat(backupOf(*writeBackup)); err == nil {
		t.Fatalf("%s exists, and must stay as it is", backupOf(*writeBackup))
	}
	s, dir := attach(t, harness.Start(t, usual)), t.TempDir()
	for _, c := range contents {
		if inBackup(c, *writeBackup) {
			c.write(s.at(t, c.name))
		}
	}
	s.at(t, "pieces").keep("ab")
	s.Run(t, "backup", "create", "file://"+dir).Succeeds()
	s.at(t, "pieces").send("cd")
	s.Run(t, "backup", "create", "file://"+dir).Succeeds()
	s.ok(pack(dir, backupOf(*writeBackup)))
}

func TestEveryBackupIsRestored(t *testing.T) {
	for number := 1; number <= backups; number++ {
		t.Run(fmt.Sprint(number), func(t *testing.T) {
			t.Parallel()
			s, dir := attach(t, harness.Start(t, usual)), t.TempDir()
			s.ok(unpack(backupOf(number), dir))
			harness.Run(t, "backup", "verify", "--all", "file://"+dir).Succeeds()
			s.Run(t, "backup", "restore", "file://"+dir).Succeeds()
			for _, c := range contents {
				if inBackup(c, number) {
					t.Run(c.name, func(t *testing.T) { c.check(s.at(t, c.name)) })
				}
			}
			s.at(t, "pieces").holds(plain, "abcd")
			s.Run(t, "doctor").Succeeds()
		})
	}
}
