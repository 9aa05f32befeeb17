package tier

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"geminga/test/harness"
)

func TestALostObjectIsNamedAndCanBeGivenUp(t *testing.T) {
	t.Parallel()
	eachStore(t, func(t *testing.T, store testStore) {
		s := startBackupSource(t, store.Offload, harness.Set("managedLedgerOffloadDeletionLagMs", "0"))
		const path = "/admin/v2/persistent/" + backupTopic
		lost := s.fill(t, backupTopic, 3).LedgerID()
		s.MustDo(t, http.MethodPut, path+"/unload", "")
		kept := s.fill(t, backupTopic, 1).LedgerID()
		s.MustDo(t, http.MethodPut, path+"/offload", fmt.Sprintf(`{"ledgerId":%d,"entryId":0,"partitionIndex":-1}`, kept))
		harness.Eventually(t, func() error { return checkOnlyInTier(t, s.Server, lost) })
		s.Run(t, "doctor").Succeeds()

		key := store.keys(t)[0]
		if err := store.Objects.Delete(t.Context(), key); err != nil {
			t.Fatal(err)
		}
		doctor := s.Run(t, "doctor")
		if _, err := doctor.Wait(); err == nil || !strings.Contains(doctor.Stdout(), key) {
			t.Fatalf("doctor ended with %v, and should name %s:\n%s", err, key, doctor.Stdout())
		}
		if status, answer := s.Do(t, http.MethodGet, fmt.Sprintf("%s/ledger/%d/entry/0", path, lost), ""); status == http.StatusOK || !strings.Contains(answer, key) {
			t.Fatalf("a read gave %d, and should name %s: %s", status, key, answer)
		}
		harness.Eventually(t, func() error {
			if report := s.MustDo(t, http.MethodGet, "/admin/v2/geminga/repair", ""); !strings.Contains(report, backupTopic) {
				return fmt.Errorf("no loss is reported: %s", report)
			}
			return nil
		})
		s.Run(t, "bookies", "accept-loss", "--yes").Succeeds()
		s.sent[backupTopic] = s.sent[backupTopic][3:]
		s.restoredAt(t, s.Server, backupTopic)
		s.Run(t, "doctor").Succeeds()
	})
}
