package kafka

import (
	"errors"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"geminga/test/harness"
)

func TestOffsetsSurviveAKillAndShowAsLag(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	client := loginClient(t, s.KafkaAddr())
	for range 5 {
		if err := sendOne(t, client, "t"); err != nil {
			t.Fatal(err)
		}
	}
	const id = `a "group"`
	if err := kadm.NewClient(client).CommitAllOffsets(t.Context(), id, kadm.OffsetsList{{Topic: "t", At: 2}}.Offsets()); err != nil {
		t.Fatal(err)
	}
	s.Kill(t)
	s.Restart(t)
	if got, err := kadm.NewClient(loginClient(t, s.KafkaAddr())).FetchOffsets(t.Context(), id); err != nil || got["t"][0].At != 2 {
		t.Fatalf("got %v, %v", got, err)
	}
	// A scrape does not wait long for the partition's recovery.
	harness.Eventually(t, func() error {
		if !strings.Contains(s.MustDo(t, "GET", "/metrics", ""), `group="a \"group\"",namespace="public/default",topic="t"} 3`) {
			return errors.New("the metrics show no lag of 3")
		}
		return nil
	})
	if groups := s.Metric(t, "geminga_kafka_groups"); groups != 1 {
		t.Fatalf("got %v groups", groups)
	}
	if listed := s.MustDo(t, "GET", "/admin/v2/namespaces/public/default/topics?mode=ALL", ""); strings.Contains(listed, "groups") {
		t.Fatalf("the group log is listed: %s", listed)
	}
}
