package compact

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"geminga/internal/base/convert"
	"geminga/internal/base/entry"
	"geminga/internal/base/entry/entrytest"
	"geminga/internal/base/removal"
	"geminga/internal/base/wire/kafkabatch"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/topics/compact/compactpb"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/policy"
)

// records is a Kafka entry. An empty value in a pair is null, and a dash is empty.
func records(codec kafkabatch.Codec, pairs ...string) entry.Entry {
	list := make([]kafkabatch.Record, len(pairs))
	for i, pair := range pairs {
		key, value := splitPair(pair)
		if key != nil {
			list[i].Key = []byte(*key)
		}
		if value != "" {
			list[i].Value = []byte(strings.TrimPrefix(value, "-"))
		}
	}
	return entrytest.Kafka(codec, list...)
}

// fetch reads the log as a Kafka consumer does, and returns each key with its offset.
func (r *rig) fetch(log *Log, index int64, maxBytes int) (list []string) {
	for {
		entries, _, err := log.ReadIndex(context.Background(), index, maxBytes)
		if r.must(err); len(entries) == 0 {
			return list
		}
		for _, e := range entries {
			b, _ := convert.ToKafka(e, 0)
			r.must(b.Records(func(record kafkabatch.Record) error {
				if offset := b.BaseOffset() + int64(record.OffsetDelta); offset >= index {
					list = append(list, fmt.Sprintf("%s@%d", record.Key, offset))
				}
				return nil
			}))
			index = endIndex(e)
		}
	}
}

// shown does the same for a Pulsar reader.
func (r *rig) shown(log *Log) (list []string) {
	for from := int64(0); from < log.Horizon(); {
		survivors, end, err := log.Read(context.Background(), from, 2)
		r.must(err)
		for _, s := range survivors {
			b, _ := convert.ToKafka(s.Entry, 0)
			r.must(b.Records(func(record kafkabatch.Record) error {
				if i := record.OffsetDelta; s.Left == nil || s.Left[i/64]>>(i%64)&1 == 1 {
					list = append(list, fmt.Sprintf("%s@%d", record.Key, b.BaseOffset()+int64(i)))
				}
				return nil
			}))
		}
		from = end
	}
	return list
}

func (r *rig) setCleanup(cleanup policy.Cleanup, retention policy.Retention) {
	r.do(func() { r.host.Policies.Cleanup, r.host.Policies.Retention = cleanup, retention }, func() bool { return true })
}

func TestBothProtocolsReadTheLatestOfEachKey(t *testing.T) {
	type latest struct {
		index int64
		live  bool
	}
	pair := rapid.StringMatching(`[a-e]?=[x-]?`)
	rapid.Check(t, func(t *rapid.T) {
		r := newRig(t, rapid.IntRange(1, 8).Draw(t, "keys a round"))
		defer r.close()
		cleanup := policy.Cleanup{Compact: rapid.Bool().Draw(t, "tombstones stay"), Tombstones: 1000 * time.Hour}
		keys, end := map[string]latest{}, int64(0)
		publish := func(e entry.Entry, pairs ...string) {
			for _, pair := range pairs {
				if key, value := splitPair(pair); key != nil {
					keys[*key] = latest{end, value != ""}
				}
				end++
			}
			r.publishNow(e)
		}
		want := func(from int64, tombstones bool) (list []string) {
			for _, key := range slices.SortedFunc(maps.Keys(keys), func(a, b string) int { return int(keys[a].index - keys[b].index) }) {
				if keys[key].index >= from && (keys[key].live || tombstones) {
					list = append(list, fmt.Sprintf("%s@%d", key, keys[key].index))
				}
			}
			return list
		}
		t.Repeat(map[string]func(*rapid.T){
			"kafka": func(t *rapid.T) {
				pairs := rapid.SliceOfN(pair, 1, 70).Draw(t, "pairs")
				publish(records(kafkabatch.Codec(rapid.IntRange(0, 4).Draw(t, "codec")), pairs...), pairs...)
			},
			"batch": func(t *rapid.T) {
				pairs := rapid.SliceOfN(pair, 1, 5).Draw(t, "pairs")
				publish(batch(pb.CompressionType_LZ4, false, pairs...), pairs...)
			},
			"binary": func(t *rapid.T) { one := pair.Draw(t, "pair"); publish(withBinaryKey(one), one) },
			"compact": func(t *rapid.T) {
				r.setCleanup(cleanup, policy.Retention{})
				log, _ := r.compact()
				if rapid.Bool().Draw(t, "reload") {
					r.unload()
					r.load()
					if log = r.compactor.Log(); rapid.Bool().Draw(t, "an older ledger") {
						log.lastIndexes.Clear()
					}
				}
				from := rapid.Int64Range(0, end).Draw(t, "from")
				if got := r.fetch(log, from, rapid.IntRange(0, 500).Draw(t, "bytes")); !slices.Equal(got, want(from, cleanup.Compact)) {
					t.Fatalf("Kafka reads %v, want %v", got, want(from, cleanup.Compact))
				}
				shown := r.shown(log)
				if !slices.Equal(shown, want(0, false)) || (len(shown) == 0) != (log.Entries() == 0) {
					t.Fatalf("Pulsar reads %v in %d entries, want %v", shown, log.Entries(), want(0, false))
				}
			},
		})
	})
}

func (r *rig) expectFetched(want string) {
	if log, _ := r.compact(); fmt.Sprint(r.fetch(log, 0, 1<<20)) != want {
		r.t.Fatal("got ", r.fetch(log, 0, 1<<20), ", want ", want)
	}
}

func TestTombstonesAgeFromTheCompactionThatMetThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, maxKeys)
		defer r.close()
		cleanup := policy.Cleanup{Compact: true, Tombstones: time.Hour}
		r.setCleanup(cleanup, policy.Retention{})
		r.publishNow(records(kafkabatch.Uncompressed, "a=1", "b=1", "c=1"), records(kafkabatch.Uncompressed, "a="))
		time.Sleep(5 * time.Hour)
		r.expectFetched("[b@1 c@2 a@3]")
		time.Sleep(59 * time.Minute)
		r.publishNow(plain("b="))
		r.expectFetched("[c@2 a@3 b@4]")
		r.unload()
		r.load()
		r.setCleanup(cleanup, policy.Retention{})
		time.Sleep(time.Minute)
		r.expectFetched("[c@2 b@4]")
		time.Sleep(time.Hour)
		r.expectFetched("[c@2]")
		if r.compactor.TombstonesDue() {
			t.Fatal("it would go on compacting")
		}
	})
}

func TestPassesAreBoundedAndNeverAgeATombstoneEarly(t *testing.T) {
	log := &Log{}
	for i := range int64(1000) {
		log.ages.passes = addPass(log.ages.passes, 0, &compactpb.Pass{Horizon: i + 1, Time: i})
	}
	from := rules{cleanup: policy.Cleanup{Compact: true, Tombstones: 500 * time.Millisecond}, wall: 1000}.tombstonesFrom(log)
	if len(log.ages.passes) != maxPasses || from > 501 || from < 450 {
		t.Fatalf("%d passes keep tombstones from %d", len(log.ages.passes), from)
	}
}

func TestSurvivorsExpireOnlyBehindTheLogAndOnAnOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, maxKeys)
		defer r.close()
		r.host.Name = "t"
		r.setCleanup(policy.Cleanup{Compact: true, Expire: true}, policy.Retention{Age: time.Hour, Bytes: -1})
		r.publishNow(plain("a=1"), plain("b=1"))
		time.Sleep(2 * time.Hour)
		r.publishNow(plain("c=1"))
		r.expectFetched("[a@0 b@1 c@2]")
		if index, found, err := r.compactor.Log().FindIndexByTime(t.Context(), 1); index != 0 || !found || err != nil {
			t.Fatal(index, found, err)
		}
		if r.compactor.ExpiryDue(0) || !r.compactor.ExpiryDue(1) {
			t.Fatal("expiry does not follow the log")
		}
		order := partition.Superseded("expired")
		order.Cause, order.Policy, order.Name = removal.Retention, "retention", "t"
		expire := func() {
			r.do(func() { _ = r.compactor.Start(r.stream.View(), order, func() {}) }, func() bool { return !r.compactor.Status().Running })
			r.must(r.compactor.Status().Err)
		}
		expire()
		r.expectFetched("[a@0 b@1 c@2]")

		r.do(r.stream.Release, r.stream.Idle)
		r.do(func() { r.stream.Truncate(3, order.By) }, r.stream.Idle)
		r.publishNow(plain("d=1"))
		r.expectFetched("[a@0 b@1 c@2 d@3]")
		expire()
		r.expectFetched("[c@2 d@3]")
		if r.compactor.ExpiryDue(3) {
			t.Fatal("it would go on expiring")
		}
	})
}
