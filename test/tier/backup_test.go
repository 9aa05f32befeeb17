package tier

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"geminga/internal/storage/objstore"
	"geminga/test/harness"
	"geminga/test/harness/s3test"
)

const backupTopic, otherBackupTopic = "public/default/orders", "public/other/stock"

func TestBackupsAreIncrementalAndDamageIsNamed(t *testing.T) {
	t.Parallel()
	eachStore(t, func(t *testing.T, store testStore) {
		source, target := startBackupSource(t), startBackupTarget(t)
		source.MustDo(t, http.MethodPut, "/admin/v2/namespaces/public/other", "")
		source.fill(t, backupTopic, 12)
		source.fill(t, otherBackupTopic, 1)
		first := runBackup(t, source.Server, "create", store.URL)
		source.fill(t, backupTopic, 7)
		second := runBackup(t, source.Server, "create", store.URL)
		if first.Topics != 2 || first.ReusedBytes != 0 || second.ReusedBytes != first.CopiedBytes || second.CopiedBytes == 0 {
			t.Fatalf("made %+v, and then %+v", first, second)
		}
		harness.Run(t, "backup", "verify", store.URL, "--all").Succeeds()

		keys := store.keys(t)
		pieces := keys[slices.IndexFunc(keys, func(key string) bool { return strings.HasPrefix(key, "ledgers/") }):]
		lost, spoilt := pieces[0], pieces[1]
		data, err := objstore.GetBytes(t.Context(), store.Objects, spoilt, 1<<20)
		if err != nil {
			t.Fatal(err)
		}
		data[len(data)/2]++
		if err := objstore.PutBytes(t.Context(), store.Objects, spoilt, data, objstore.PutOptions{}); err != nil {
			t.Fatal(err)
		}
		target.Run(t, "backup", "restore", store.URL).Fails(spoilt + " is damaged")
		target.Run(t, "backup", "restore", "--cancel").Succeeds()
		if err := store.Objects.Delete(t.Context(), lost); err != nil {
			t.Fatal(err)
		}
		verify := harness.Run(t, "backup", "verify", store.URL)
		verify.Fails(lost + " is missing")
		verify.Fails(spoilt + " is damaged")
		target.Run(t, "backup", "restore", store.URL).Fails("was not restored")

		runBackup(t, source.Server, "create", store.URL, "--afresh")
		harness.Run(t, "backup", "delete", store.URL, "--id", first.ID, "--id", second.ID).Succeeds()
		if left := strings.Join(store.keys(t), " "); strings.Contains(left, first.ID) || strings.Contains(left, second.ID) {
			t.Fatalf("left %s", left)
		}
		runBackup(t, target, "restore", store.URL, "--namespace", "public/other")
		source.restoredAt(t, target, otherBackupTopic)
		if topics := target.MustDo(t, http.MethodGet, "/admin/v2/persistent/public/default", ""); strings.Contains(topics, "orders") {
			t.Fatalf("it also restored %s", topics)
		}
		chosen := runBackup(t, source.Server, "create", store.URL, "--namespace", "public/default")
		if got := runBackup(t, target, "restore", store.URL); chosen.Topics != 1 || chosen.CopiedBytes != 0 || got.ID != chosen.ID || len(got.Warnings) == 0 {
			t.Fatalf("made %+v, and restored %+v", chosen, got)
		}
		source.restoredAt(t, target, backupTopic)
	})
}

func TestBackupAndRestoreResume(t *testing.T) {
	t.Parallel()
	eachStore(t, func(t *testing.T, store testStore) {
		source, target := startBackupSource(t), startBackupTarget(t)
		// Rollover waits for a spare ledger, so only this is sure to give several.
		for _, topic := range []string{backupTopic, backupTopic + "2", backupTopic + "3"} {
			source.fill(t, topic, 3)
		}
		killed := stalledBackupCommand(t, source.Server, "create", store.URL)
		if states := backupStates(t, store); states != "running" {
			t.Fatalf("the backups are: %s", states)
		}
		killed.Kill()
		harness.Run(t, "backup", "verify", store.URL).Fails("incomplete")
		target.Run(t, "backup", "restore", store.URL).Fails("incomplete")

		restarting := backupProxy(t, source.Server, func(n int64, _ http.ResponseWriter, _ *http.Request) bool {
			if n <= 2 {
				panic(http.ErrAbortHandler)
			}
			return false
		})
		made := backupJSON[backupReport](t, harness.Run(t, "backup", "create", store.URL, "--json", "--admin-url", restarting).Succeeds())
		if made.ReusedBytes == 0 || made.CopiedBytes == 0 {
			t.Fatalf("made %+v", made)
		}
		interrupted := stalledBackupCommand(t, source.Server, "create", store.URL, "--afresh")
		interrupted.Interrupt()
		interrupted.Fails("run this again")
		if states := backupStates(t, store); states != "incomplete complete incomplete" {
			t.Fatalf("the backups are: %s", states)
		}
		if uploads, err := store.Objects.Uploads(t.Context(), ""); err != nil || len(uploads) > 0 {
			t.Fatalf("left the uploads %v, %v", uploads, err)
		}
		if pins := source.Run(t, "metadata", "ls").Succeeds(); strings.Contains(pins, "pins/") {
			t.Fatalf("left pins:\n%s", pins)
		}

		killed = stalledBackupCommand(t, target, "restore", store.URL)
		killed.AwaitOutput("is incomplete")
		killed.Kill()
		if got := runBackup(t, target, "restore", store.URL); got.ID != made.ID || !got.Resumed || got.CopiedBytes == 0 || got.CopiedBytes >= got.Bytes {
			t.Fatalf("restored %+v", got)
		}
		for topic := range source.sent {
			source.restoredAt(t, target, topic)
		}
	})
}

func TestBackupReadsOffloadedLedgers(t *testing.T) {
	t.Parallel()
	eachStore(t, func(t *testing.T, store testStore) {
		cold := store.another(t)
		source, target := startBackupSource(t, cold.Offload, harness.Set("managedLedgerOffloadDeletionLagMs", "0")), startBackupTarget(t)
		const path = "/admin/v2/persistent/" + backupTopic
		source.fill(t, backupTopic, 3)
		source.MustDo(t, http.MethodPut, path+"/unload", "")
		last := source.fill(t, backupTopic, 1)
		source.MustDo(t, http.MethodPut, path+"/offload", fmt.Sprintf(`{"ledgerId":%d,"entryId":0,"partitionIndex":-1}`, last.LedgerID()))
		harness.Eventually(t, func() error {
			if status := source.MustDo(t, http.MethodGet, path+"/offload", ""); !strings.Contains(status, "SUCCESS") || len(cold.keys(t)) == 0 {
				return fmt.Errorf("offloading is at %s", status)
			}
			return nil
		})
		runBackup(t, source.Server, "create", store.URL)
		// The backup stands alone.
		for _, key := range cold.keys(t) {
			if err := cold.Objects.Delete(t.Context(), key); err != nil {
				t.Fatal(err)
			}
		}
		runBackup(t, target, "restore", store.URL)
		source.restoredAt(t, target, backupTopic)
	})
}

func TestBackupCommandsExplainMistakes(t *testing.T) {
	t.Parallel()
	empty := newDirStore(t).URL
	mistakes := map[string][]string{
		"must be s3://bucket/prefix or file:///dir": {"list", "/backups"},
		"there is no backup at":                     {"verify", empty},
		"TENANT/NAMESPACE":                          {"create", empty, "--namespace", "a/b,c/d"},
		"not a directory":                           {"create", "file://" + harness.Binary(t) + "/backups"},
		"--id is empty":                             {"restore", empty, "--id", ""},
	}
	if againstS3 {
		mistakes["there is no backup at s3:"] = []string{"verify", "s3://" + s3test.Bucket + "/nothing", "--s3-endpoint", s3Server.Endpoint}
		mistakes["bucket"] = []string{"create", "s3://no-such-bucket/x"}
	}
	for want, args := range mistakes {
		harness.Run(t, append([]string{"backup"}, args...)...).Fails(want)
	}
}
