package kafka

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"geminga/test/harness"
)

func TestLeaderEpochsRiseThroughARestoreOfTheMetadata(t *testing.T) {
	t.Parallel()
	s, snapshot := harness.Start(t), filepath.Join(t.TempDir(), "meta.db")
	geminga := func(args ...string) {
		if out, err := exec.CommandContext(t.Context(), harness.Binary(t), args...).CombinedOutput(); err != nil {
			t.Fatalf("%v: %v: %s", args, err, out)
		}
	}
	epochAbove := func(last int32) (epoch int32) {
		harness.Eventually(t, func() error {
			client := loginClient(t, s.KafkaAddr())
			sent := sendOne(t, client, "t")
			topics, err := kadm.NewClient(client).ListTopics(t.Context(), "t")
			if epoch = topics["t"].Partitions[0].LeaderEpoch; epoch <= last {
				err = errors.Join(err, fmt.Errorf("the epoch is %d, and was %d", epoch, last))
			}
			return errors.Join(sent, err)
		})
		return epoch
	}
	first := epochAbove(0)
	geminga("meta", "snapshot", snapshot, "--admin-url", s.HTTPURL)
	s.Stop(t)
	geminga("meta", "recover", "--data-dir", s.DataDir, "--snapshot", snapshot)
	s.Restart(t)
	const movesSinceTheSnapshot = 1000 // That a cluster might have made.
	epochAbove(first + movesSinceTheSnapshot)
}
