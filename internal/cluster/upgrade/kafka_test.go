package upgrade

import (
	"errors"
	"testing"

	"geminga/internal/base/formats"
	"geminga/internal/base/formats/formatspb"
	"geminga/internal/base/meta"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/policy/policypb"
)

// A node of level 2 refuses a record of policies that has them, and so would not load the topic.
func TestKafkasConfigsWaitForLevel3(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.bookie("a", formats.Build{Version: "v1.0.0", Formats: 2})
		_, err := c.store.Commit(c.Context(), meta.Txn{Then: []meta.Op{meta.Put(formats.Key, meta.Encode(&formatspb.Level{Level: 2}))}})
		c.must(err)
		store := Guard(c.store, c.open())
		for _, key := range []string{"catalog/policies/id", "catalog/policies/id/global"} {
			write := func(o *policy.Overrides) error {
				_, err := store.Commit(c.Context(), meta.Txn{Then: []meta.Op{meta.Put(key, meta.Encode(o))}})
				return err
			}
			c.must(write(&policy.Overrides{Retention: &policypb.Retention{}}))
			if err := write(&policy.Overrides{KafkaConfigs: &policypb.KafkaConfigs{}}); !errors.Is(err, formats.ErrNotYet) {
				t.Errorf("%s: got %v", key, err)
			}
		}
	})
}
