package sim

import (
	"context"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"google.golang.org/protobuf/proto"

	"geminga/internal/base/meta"
	"geminga/internal/topics/catalog/catalogpb"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/stream/streampb"
	"geminga/test/history"
)

// kafkaVisitor makes one group after another, which goes back to where the next trim
// would cut, stays a while, and is deleted. A trim that is on record before the commit
// is confirmed may win that race, and no other.
type kafkaVisitor struct {
	*kafkaConsumer
	storedID string // The topic's.
	visits   int
	// left are the groups that are yet to be deleted. doubtful are those that a commit of
	// unknown outcome may bring back.
	left, doubtful []string
}

func (v *kafkaVisitor) step() (rest time.Duration, _ error) {
	if !v.stormy() {
		v.left = slices.Compact(slices.Sorted(slices.Values(append(v.left, v.doubtful...))))
	}
	for len(v.left) > 0 {
		if err := v.remove(v.left[0]); err != nil {
			return 0, err
		}
		v.left = v.left[1:]
	}
	if !v.stormy() {
		return 5 * time.Second, nil
	}
	return upTo(v.rng, 3*time.Second), v.visit()
}

func (v *kafkaVisitor) visit() error {
	v.visits++
	v.group, v.coordinator = fmt.Sprint(v.topic.kafkaName(), "-visit-", v.visits), ""
	v.left = append(v.left, v.group)
	index := v.rng.Int32N(int32(len(v.topic.partitionNames())))
	if oneIn(v.rng, 2) { // It lets much go at first.
		if err := v.commitAt(index, v.logStart(index)+1000); err != nil {
			return err
		}
		sleep(v.ctx, upTo(v.rng, 2*time.Second))
	}
	offset := v.logStart(index) + v.rng.Int64N(4)
	if err := v.commitAt(index, offset); err != nil {
		return err
	}
	kept := max(offset, v.logStart(index))
	sleep(v.ctx, upTo(v.rng, 3*time.Second))
	if start := v.logStart(index); start > kept {
		v.cluster.history.Violate(history.Lost, "%s was trimmed from %d to %d after group %s had committed %d", v.partitionName(index), kept, start, v.group, offset)
	}
	return nil
}

func (v *kafkaVisitor) commitAt(index int32, offset int64) error {
	return v.withCoordinator(func(l *kafkaLink) error {
		err := v.store(l, kafkaPosition{index: index, offset: offset, epoch: -1}, "")
		if err != nil {
			v.doubtful = append(v.doubtful, v.group)
		}
		return err
	})
}

func (v *kafkaVisitor) remove(group string) error {
	if v.group != group {
		v.group, v.coordinator = group, ""
	}
	return v.withCoordinator(func(l *kafkaLink) error {
		resp, err := (&kmsg.DeleteGroupsRequest{Version: 2, Groups: []string{group}}).RequestWith(v.ctx, l)
		if err != nil || resp.Groups[0].ErrorCode == kerr.GroupIDNotFound.Code {
			return err
		}
		return v.judge("DeleteGroups", resp.Groups[0].ErrorCode)
	})
}

// logStart reads the store, since a broker's answer may be stale, or count a trim that is then refused.
func (v *kafkaVisitor) logStart(index int32) int64 {
	if v.topic.partitions == 0 {
		index = -1
	}
	var origin streampb.Origin
	v.cluster.load(partition.Prefix(v.storedID, int(index))+"origin", &origin)
	return origin.GetMark().GetIndex()
}

// storedID returns the id of the topic with a domain and local name, or "".
func (c *cluster) storedID(name string) string {
	const prefix = "catalog/names/topics/"
	var link catalogpb.Link
	for _, key := range c.keys(prefix) {
		if strings.HasSuffix(key, "/"+name) {
			c.load(prefix+key, &link)
		}
	}
	return hex.EncodeToString(link.GetId())
}

// load leaves the record empty if the store has none.
func (c *cluster) load(key string, record proto.Message) {
	kv, _ := c.store.Get(context.Background(), key) // The store itself never fails.
	_ = meta.Decode(kv, record)                     // The witness has decoded whatever is there.
}
