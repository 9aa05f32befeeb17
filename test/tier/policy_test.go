package tier

import (
	"testing"

	"geminga/test/harness"
)

func TestAnOffloadPolicyWithJavasDefaultsIsAccepted(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, newDirStore(t).Offload)
	for _, priority := range []string{"TIERED_STORAGE_FIRST", "tiered-storage-first", "BOOKKEEPER_FIRST"} {
		s.MustDo(t, "POST", coldNamespace+"/offloadPolicies", `{"offloadersDirectory":"./offloaders","managedLedgerOffloadMaxThreads":2,
			"managedLedgerOffloadReadThreads":2,"managedLedgerOffloadPrefetchRounds":1,"managedLedgerOffloadThresholdInBytes":1000,
			"s3ManagedLedgerOffloadMaxBlockSizeInBytes":67108864,"s3ManagedLedgerOffloadReadBufferSizeInBytes":1048576,
			"managedLedgerOffloadedReadPriority":"`+priority+`"}`)
	}
}
