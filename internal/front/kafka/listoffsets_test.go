package kafka_test

import (
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/base/entry/entrytest"
	"geminga/internal/base/wire/kafkabatch"
	"geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/front/fronttest"
)

func (f fetched) list(s socket, timestamp int64) (kmsg.ListOffsetsResponseTopicPartition, error) {
	f.t.Helper()
	got := s.roundTrip(&kmsg.ListOffsetsRequest{Version: 11, Topics: []kmsg.ListOffsetsRequestTopic{{
		Topic: f.name.Local, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{CurrentLeaderEpoch: -1, Timestamp: timestamp}},
	}}}).(*kmsg.ListOffsetsResponse).Topics[0].Partitions[0]
	return got, kerr.ErrorForCode(got.ErrorCode)
}

// expectListed takes the offset and the timestamp that each time should give.
func (f fetched) expectListed(s socket, want map[int64][2]int64) {
	f.t.Helper()
	for timestamp, want := range want {
		if got, err := f.list(s, timestamp); err != nil || [2]int64{got.Offset, got.Timestamp} != want {
			f.t.Errorf("for %d: got offset %d at %d, %v; want %v", timestamp, got.Offset, got.Timestamp, err, want)
		}
	}
}

func (f fetched) deleteBelow(s socket, offset int64) (int64, error) {
	f.t.Helper()
	got := s.roundTrip(&kmsg.DeleteRecordsRequest{Version: 2, Topics: []kmsg.DeleteRecordsRequestTopic{{
		Topic: f.name.Local, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: offset}},
	}}}).(*kmsg.DeleteRecordsResponse).Topics[0].Partitions[0]
	return got.LowWatermark, kerr.ErrorForCode(got.ErrorCode)
}

func TestListOffsetsLooksInsideBatches(t *testing.T) {
	c := fronttest.Start(t, fronttest.Options{Brokers: 1})
	f, s, none := newFetched(t, c, "t"), openSocket(t, c.Nodes[0]), [2]int64{-1, -1}
	f.expectListed(s, map[int64][2]int64{-1: {0, -1}, -2: {0, -1}, -3: none, 0: none})
	f.put(stampedEntry(kafkabatch.Snappy, 10, 30, 20), stampedEntry(kafkabatch.Uncompressed, 15), stampedEntry(kafkabatch.Zstd, 40, 90, 90),
		entrytest.New("", &pulsarpb.MessageMetadata{PublishTime: new(uint64(60))}))
	f.expectListed(s, map[int64][2]int64{
		-1: {8, -1}, -2: {0, -1}, -3: {5, 90}, -4: {0, -1}, -5: none, -6: none,
		0: {0, 10}, 11: {1, 30}, 30: {1, 30}, 31: {4, 40}, 60: {5, 90}, 91: none,
	})
	if _, err := f.list(s, -7); !errors.Is(err, kerr.UnsupportedVersion) {
		t.Errorf("an unknown special time gave %v", err)
	}
	if start, err := f.deleteBelow(s, 2); start != 2 || err != nil {
		t.Fatalf("deleting gave %d, %v", start, err)
	}
	f.expectListed(s, map[int64][2]int64{-2: {2, -1}, 0: {2, 20}, 21: {4, 40}})
	_, err := f.deleteBelow(s, 7)
	f.must(err)
	f.put(entrytest.New("", &pulsarpb.MessageMetadata{PublishTime: new(uint64(100)), EventTime: new(uint64(70))}))
	f.expectListed(s, map[int64][2]int64{-3: {8, 70}, 41: {7, 60}, 61: {8, 70}, 71: none})
	tomorrow := time.Now().Add(24 * time.Hour).UnixMilli()
	f.put(stampedEntry(kafkabatch.Uncompressed, 5, tomorrow), stampedEntry(kafkabatch.Uncompressed, 5))
	f.expectListed(s, map[int64][2]int64{-3: {10, tomorrow}, tomorrow: {10, tomorrow}, tomorrow + 1: none})
}

func TestDeleteRecordsThroughAnAdminClient(t *testing.T) {
	c := fronttest.Start(t, fronttest.Options{Brokers: 1})
	f, s := newFetched(t, c, "t"), openSocket(t, c.Nodes[0])
	f.put(stampedEntry(kafkabatch.Uncompressed, 1, 2, 3), stampedEntry(kafkabatch.Uncompressed, 4))
	client, err := kgo.NewClient(kgo.SeedBrokers(c.Nodes[0].KafkaAddr))
	f.must(err)
	defer client.Close()
	admin := kadm.NewClient(client)
	deleted, err := admin.DeleteRecords(t.Context(), kadm.Offsets{"t": {0: {Topic: "t", At: 2}}})
	f.must(errors.Join(err, deleted.Error()))
	starts, err := admin.ListStartOffsets(t.Context(), "t")
	if f.must(errors.Join(err, starts.Error())); starts["t"][0].Offset != 2 || deleted["t"][0].LowWatermark != 2 {
		t.Fatalf("got %+v, and then %+v", deleted, starts)
	}
	s.expectFetched(s.roundTrip(fetchRequest(f.from(1, 1<<20))), kerr.OffsetOutOfRange)
	if got := s.expectFetched(s.roundTrip(fetchRequest(f.from(2, 1<<20))), []int64{0, 3}); got.LogStartOffset != 2 {
		t.Fatalf("the log starts at %d", got.LogStartOffset)
	}
	for _, offset := range []int64{-2, 5} {
		if _, err := f.deleteBelow(s, offset); !errors.Is(err, kerr.OffsetOutOfRange) {
			t.Errorf("deleting below %d gave %v", offset, err)
		}
	}
	if start, err := f.deleteBelow(s, -1); start != 4 || err != nil {
		t.Fatalf("deleting all gave %d, %v", start, err)
	}
	f.eventually("the space", func() bool { return len(c.Bookie.Ledgers()) == 0 })
	f.put(sizedEntries(1, 1)...)
	s.expectFetched(s.roundTrip(fetchRequest(f.from(4, 1<<20))), []int64{4})
}

// Whatever offset and epoch a client has been given, no later leader's answer lies below it.
func TestNoLeaderEpochEndsBelowWhereAClientCanBe(t *testing.T) {
	c := fronttest.Start(t, fronttest.Options{Brokers: 2})
	f := newFetched(t, c, "t")
	reached := map[int32]int64{}
	check := func(s socket, start int64) {
		t.Helper()
		for epoch, offset := range reached {
			got := s.roundTrip(&kmsg.OffsetForLeaderEpochRequest{Version: 4, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{
				Topic: "t", Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: -1, LeaderEpoch: epoch}},
			}}}).(*kmsg.OffsetForLeaderEpochResponse).Topics[0].Partitions[0]
			if got.ErrorCode != 0 || got.LeaderEpoch != epoch || got.EndOffset != max(offset, start) {
				t.Fatalf("epoch %d reached %d, and the answer is %+v", epoch, offset, got)
			}
		}
	}
	var s socket
	for _, entries := range []int{0, 2, 0, 3, 1, 0} {
		_, next := f.owner()
		c.Move(f.name, next)
		f.loaded()
		for range entries {
			f.put(entrytest.New("", nil))
		}
		s = openSocket(t, next)
		latest, err := f.list(s, -1)
		f.must(err)
		reached[latest.LeaderEpoch] = latest.Offset
		check(s, 0)
	}
	for _, b := range fetchedBatches(t, s.expectFetched(s.roundTrip(fetchRequest(f.from(0, 1<<20))), []int64{0, 1, 2, 3, 4, 5})) {
		if end, known := reached[b.LeaderEpoch()]; !known || b.BaseOffset() >= end || b.BaseOffset() < reached[b.LeaderEpoch()-1] {
			t.Fatalf("offset %d has epoch %d, and the epochs ended at %v", b.BaseOffset(), b.LeaderEpoch(), reached)
		}
	}
	for _, start := range []int64{3, 6} {
		_, err := f.deleteBelow(s, start)
		f.must(err)
		check(s, start)
	}
}
