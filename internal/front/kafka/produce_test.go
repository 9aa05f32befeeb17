package kafka_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/klauspost/compress/snappy"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/base/entry"
	"geminga/internal/base/entry/entrytest"
	"geminga/internal/base/name"
	"geminga/internal/base/wire/kafkabatch"
	"geminga/internal/front/fronttest"
	"geminga/internal/topics/access"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/policy/policypb"
	"geminga/internal/topics/schema"
	"geminga/internal/topics/topic"
)

// produced is a plain topic, and a socket to its cluster's first broker.
type produced struct {
	socket
	catalog.Topic
	node *fronttest.Node
}

func newProduced(t *testing.T, c *fronttest.Cluster, local string) produced {
	t.Helper()
	n := c.Nodes[0]
	made, err := n.Catalog.CreateTopic(t.Context(), name.Topic{Domain: name.Persistent, Namespace: name.Default(), Local: local}, catalog.TopicSpec{})
	if err != nil {
		t.Fatal(err)
	}
	return produced{openSocket(t, n), made, n}
}

func (p produced) loaded() *topic.Topic {
	p.t.Helper()
	loaded, err := p.node.Broker.Topic(p.t.Context(), p.Name, false)
	if err != nil {
		p.t.Fatal(err)
	}
	return loaded
}

func (p produced) request(acks int16, records []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Acks: acks, TimeoutMillis: 50_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: p.Name.Local, TopicID: p.ID, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: records}}},
	}}
}

func (p produced) write(version int16, requests ...*kmsg.ProduceRequest) {
	p.t.Helper()
	var frames []byte
	for _, req := range requests {
		frames = append(frames, frameOf(req, version)...)
	}
	if _, err := p.Write(frames); err != nil {
		p.t.Fatal(err)
	}
}

func (p produced) reply(version int16) *kmsg.ProduceResponse {
	p.t.Helper()
	resp, body := &kmsg.ProduceResponse{Version: version}, p.readFrame()[4:]
	if resp.IsFlexible() {
		body = body[1:]
	}
	if err := resp.ReadFrom(body); err != nil {
		p.t.Fatal(err)
	}
	return resp
}

// expectNext reads a reply, whose offset is -1 with any code.
func (p produced) expectNext(version int16, offset int64, code *kerr.Error) {
	p.t.Helper()
	if got := p.reply(version).Topics[0].Partitions[0]; kerr.TypedErrorForCode(got.ErrorCode) != code || got.BaseOffset != offset {
		p.t.Errorf("%s got %d and %v, want %d and %v", p.Name.Local, got.BaseOffset, kerr.ErrorForCode(got.ErrorCode), offset, code)
	}
}

func (p produced) expect(version int16, records []byte, offset int64, code *kerr.Error) {
	p.t.Helper()
	p.write(version, p.request(-1, records))
	p.expectNext(version, offset, code)
}

func recordsOf(codec kafkabatch.Codec, value []byte) kafkabatch.Batch {
	return entrytest.Kafka(codec, kafkabatch.Record{Timestamp: 1, Value: value}).Kafka()
}

func sequencedRecords(id int64, epoch int16, sequence int32) kafkabatch.Batch {
	b := recordsOf(kafkabatch.Uncompressed, nil)
	b.SetProducer(id, epoch, sequence)
	return b
}

func withAttributes(attributes byte) []byte {
	b := recordsOf(kafkabatch.Uncompressed, nil)
	b[22] = attributes
	b.SetProducer(-1, -1, -1) // It mends the checksum.
	return b
}

// legacyMessage has magic 0, and no key.
func legacyMessage(codec kafkabatch.Codec, value []byte) []byte {
	message := append([]byte{0, byte(codec), 0xff, 0xff, 0xff, 0xff}, sized(value)...)
	return append(make([]byte, 8), sized(binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(message)), message)...)
}

// storedBatches returns those that the bookie has, by their ledgers' order.
func storedBatches(c *fronttest.Cluster) (batches []kafkabatch.Batch) {
	for _, id := range slices.Sorted(slices.Values(c.Bookie.Ledgers())) {
		for _, stored := range c.Bookie.Entries(id) {
			if e, err := entry.Parse(stored.Payload); err == nil && e.Format() == entry.Kafka {
				batches = append(batches, e.Kafka())
			}
		}
	}
	return batches
}

func TestProduceStoresBatchesAsTheyCameInEveryVersion(t *testing.T) {
	c := fronttest.Start(t, fronttest.Options{Brokers: 1})
	p := newProduced(t, c, "t")
	var sent []kafkabatch.Batch
	for version := range int16(14) {
		for _, size := range []int{1, 100 << 10} { // The second has a frame of its own.
			sent = append(sent, recordsOf(kafkabatch.Uncompressed, bytes.Repeat([]byte{byte(version)}, size)))
			p.expect(version, sent[len(sent)-1], int64(len(sent)-1), nil)
		}
	}
	stored := storedBatches(c)
	for i, want := range sent {
		want.SetBaseOffset(int64(i))
		if want.SetLeaderEpoch(stored[0].LeaderEpoch()); !bytes.Equal(stored[i], want) || want.LeaderEpoch() < 1 {
			t.Errorf("batch %d has changed, or has the leader epoch %d", i, stored[i].LeaderEpoch())
		}
	}

	legacy := legacyMessage(kafkabatch.Uncompressed, []byte("v"))
	p.expect(3, legacy, -1, kerr.InvalidRecord)
	p.expect(0, legacy, 28, nil)

	if _, err := p.loaded().DeleteBelow(t.Context(), 5); err != nil {
		t.Fatal(err)
	}
	p.write(5, p.request(0, sent[0]), p.request(1, sent[0]))
	if got := p.reply(5).Topics[0].Partitions[0]; got.BaseOffset != 30 || got.LogStartOffset != 5 || got.LogAppendTime != -1 {
		t.Errorf("after a request with acks=0: %+v", got)
	}
}

func TestLargeRequestsLeaveEarlierBatchesIntact(t *testing.T) {
	c := fronttest.Start(t, fronttest.Options{Brokers: 1})
	p, other := newProduced(t, c, "t"), newProduced(t, c, "other")
	want := map[uint32]bool{}
	for i, both := range []bool{true, true, false, false, true, false, true} {
		first, second := recordsOf(kafkabatch.Uncompressed, bytes.Repeat([]byte{byte(i)}, 70<<10)), recordsOf(kafkabatch.Uncompressed, []byte{byte(i)})
		req := p.request(1, first)
		if want[first.Checksum()] = true; both {
			req.Topics, want[second.Checksum()] = append(req.Topics, other.request(1, second).Topics...), true
		}
		p.write(9, req)
	}
	for i := range int64(7) {
		p.expectNext(9, i, nil)
	}
	for _, b := range storedBatches(c) {
		if _, _, err := kafkabatch.Check(b); err != nil || !want[b.Checksum()] {
			t.Errorf("a batch was overwritten: %v", err)
		}
		delete(want, b.Checksum())
	}
	if len(want) > 0 {
		t.Errorf("%d batches are missing", len(want))
	}
}

func TestProduceRefusesBadBatchesAndStoresNothingOfThem(t *testing.T) {
	c := fronttest.Start(t, fronttest.Options{Brokers: 1})
	p, good := newProduced(t, c, "t"), recordsOf(kafkabatch.Uncompressed, []byte("v"))
	flipped := slices.Clone(good)
	flipped[len(flipped)-2]++
	for _, bad := range []struct {
		records []byte
		code    *kerr.Error
	}{
		{nil, kerr.CorruptMessage},
		{flipped, kerr.CorruptMessage},
		{slices.Concat(good, good), kerr.InvalidRecord},
		{withAttributes(1 << 4), kerr.InvalidRecord}, // Transactional.
		{withAttributes(1 << 5), kerr.InvalidRecord}, // Control.
		{withAttributes(7), kerr.UnsupportedCompressionType},
		{recordsOf(kafkabatch.Zstd, nil), kerr.UnsupportedCompressionType},
		{sequencedRecords(1, 0, -1), kerr.InvalidRecord},
		{recordsOf(kafkabatch.Uncompressed, make([]byte, 1<<20)), kerr.MessageTooLarge},
	} {
		p.expect(6, bad.records, -1, bad.code)
	}
	p.write(6, p.request(2, good))
	p.expectNext(6, -1, kerr.InvalidRequiredAcks)

	mixed := p.request(1, good)
	mixed.Topics[0].Partitions = append(mixed.Topics[0].Partitions, mixed.Topics[0].Partitions[0], kmsg.ProduceRequestTopicPartition{Partition: 1, Records: good})
	mixed.Topics = append(mixed.Topics, kmsg.ProduceRequestTopic{Topic: "absent", Partitions: mixed.Topics[0].Partitions[:1]})
	p.write(8, mixed)
	var codes []int16
	for _, answer := range p.reply(8).Topics {
		for _, got := range answer.Partitions {
			if codes = append(codes, got.ErrorCode); (got.ErrorMessage == nil) != (got.ErrorCode == 0) {
				t.Errorf("got %+v", got)
			}
		}
	}
	if unknown := kerr.UnknownTopicOrPartition.Code; !slices.Equal(codes, []int16{0, kerr.InvalidRequest.Code, unknown, unknown}) || len(storedBatches(c)) != 1 {
		t.Errorf("got the codes %v, and %d batches are stored", codes, len(storedBatches(c)))
	}
	p.write(8, p.request(0, flipped))
	p.expectHangUp("a bad batch with acks=0")

	guarded := fronttest.Start(t, fronttest.Options{Brokers: 1, Access: access.Rules{Enforced: true}})
	newProduced(t, guarded, "t").expect(8, good, -1, kerr.TopicAuthorizationFailed)
}

func TestAMessageSetMayNotGrowPastTheLimitAsABatch(t *testing.T) {
	p := newProduced(t, fronttest.Start(t, fronttest.Options{Brokers: 1}), "t")
	value, rng := make([]byte, 5<<20), rand.New(rand.NewPCG(1, 1))
	for i := range value {
		value[i] = byte(rng.IntN(2))
	}
	var packed bytes.Buffer
	w, _ := gzip.NewWriterLevel(&packed, gzip.HuffmanOnly)
	if _, err := w.Write(legacyMessage(kafkabatch.Uncompressed, value)); errors.Join(err, w.Close()) != nil || packed.Len() > 1e6 {
		t.Fatal(err, packed.Len())
	}
	// The batch gets the last wrapper's codec, which does far worse on these bytes.
	last := legacyMessage(kafkabatch.Snappy, snappy.Encode(nil, legacyMessage(kafkabatch.Uncompressed, nil)))
	p.expect(2, append(legacyMessage(kafkabatch.Gzip, packed.Bytes()), last...), -1, kerr.MessageTooLarge)
}

type stayingClient struct{}

func (stayingClient) Dropped()                   {}
func (stayingClient) Alive(context.Context) bool { return true }

func TestPoliciesBindKafkaProducers(t *testing.T) {
	c := fronttest.Start(t, fronttest.Options{Brokers: 1})
	records := recordsOf(kafkabatch.Uncompressed, make([]byte, 2000))
	set := func(p produced, to *policy.Overrides) error {
		return p.node.Broker.ChangePolicies(t.Context(), p.Scope(), func(*policy.Overrides) *policy.Overrides { return to })
	}
	attach := func(p produced, mode topic.Access) error {
		_, err := p.loaded().AddProducer(t.Context(), topic.ProducerSpec{Client: stayingClient{}, Access: mode})
		return err
	}
	fillBacklog := func(action string) func(produced) error {
		return func(p produced) error {
			err := p.loaded().CreateInitialSubscription(t.Context(), "s")
			p.socket = openSocket(t, p.node)
			p.expect(8, records, 0, nil)
			return errors.Join(err, set(p, &policy.Overrides{BacklogSize: &policypb.BacklogQuota{Bytes: 1000, Action: action}}))
		}
	}
	for local, test := range map[string]struct {
		arrange func(produced) error
		code    *kerr.Error
	}{
		"exclusive": {func(p produced) error { return attach(p, topic.Exclusive) }, kerr.PolicyViolation},
		"crowded": {func(p produced) error {
			return errors.Join(set(p, &policy.Overrides{MaxProducers: new(int32(1))}), attach(p, topic.SharedAccess))
		}, kerr.PolicyViolation},
		"terminated": {func(p produced) error { _, err := p.loaded().Terminate(t.Context()); return err }, kerr.PolicyViolation},
		"encrypted":  {func(p produced) error { return set(p, &policy.Overrides{EncryptionRequired: new(true)}) }, kerr.PolicyViolation},
		"small":      {func(p produced) error { return set(p, &policy.Overrides{MaxMessageSize: new(int32(1000))}) }, kerr.MessageTooLarge},
		"compacted": {func(p produced) error {
			return set(p, &policy.Overrides{KafkaConfigs: &policypb.KafkaConfigs{CleanupPolicy: new("compact")}})
		}, kerr.InvalidRecord},
		"typed": {func(p produced) error {
			registry := schema.New(c.Store, schema.Options{Rules: schema.RulesFrom(p.node.Catalog, p.node.Broker.Policies)})
			_, err := registry.Register(t.Context(), p.Topic, schema.Schema{Type: 1})
			return errors.Join(err, set(p, &policy.Overrides{SchemaRequired: new(true)}))
		}, kerr.InvalidRecord},
		"held":   {fillBacklog("producer_request_hold"), kerr.KafkaStorageError},
		"failed": {fillBacklog("producer_exception"), kerr.PolicyViolation},
	} {
		p := newProduced(t, c, local)
		if err := test.arrange(p); err != nil {
			t.Fatal(local, err)
		}
		p.expect(8, records, -1, test.code)
	}
}

func TestIdempotentProducersAreHeldToTheirOrder(t *testing.T) {
	p := newProduced(t, fronttest.Start(t, fronttest.Options{Brokers: 1}), "t")
	p.expect(8, recordsOf(kafkabatch.Uncompressed, nil), 0, nil)

	// The partition does not know the producer yet, so only the connection can tell that one is missing.
	flipped := sequencedRecords(1, 1, 0)
	flipped[len(flipped)-1]++
	p.expect(8, flipped, -1, kerr.CorruptMessage)
	p.expect(8, sequencedRecords(1, 1, 1), -1, kerr.NotLeaderForPartition)

	for _, sequence := range []int32{0, 1, 0, 3, 2} {
		p.write(8, p.request(-1, sequencedRecords(1, 1, sequence)))
	}
	p.expectNext(8, 1, nil)
	p.expectNext(8, 2, nil)
	p.expectNext(8, 1, nil)
	p.expectNext(8, -1, kerr.OutOfOrderSequenceNumber)
	p.expectNext(8, 3, nil)
	p.expect(8, sequencedRecords(1, 0, 3), -1, kerr.InvalidProducerEpoch)

	init := func(transactionalID *string) *kmsg.InitProducerIDResponse {
		return exchange(p.socket, frameOf(&kmsg.InitProducerIDRequest{TransactionalID: transactionalID}, 1), &kmsg.InitProducerIDResponse{Version: 1})
	}
	if a, b := init(nil), init(nil); a.ErrorCode != 0 || a.ProducerID < 0 || a.ProducerID == b.ProducerID {
		t.Errorf("got %+v and %+v", a, b)
	}
	if got := init(new("x")); got.ErrorCode != kerr.TransactionalIDAuthorizationFailed.Code {
		t.Errorf("a transactional producer got %+v", got)
	}
}

func TestProduceAtAFormerLeaderNamesTheNewOne(t *testing.T) {
	c := fronttest.Start(t, fronttest.Options{Brokers: 2})
	p := newProduced(t, c, "t")
	if _, err := p.node.Broker.Lookup(t.Context(), p.Name); err != nil {
		t.Fatal(err)
	}
	c.Move(p.Name, c.Nodes[0])
	p.expect(13, sequencedRecords(1, 0, 0), 0, nil)
	c.Move(p.Name, c.Nodes[1])
	// The former leader may not have seen yet that the other is alive.
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		p.write(13, p.request(-1, sequencedRecords(1, 0, 1)))
		resp := p.reply(13)
		got := resp.Topics[0].Partitions[0]
		if len(resp.Brokers) == 0 && got.ErrorCode != 0 && time.Now().Before(deadline) {
			continue
		}
		if got.ErrorCode != kerr.NotLeaderForPartition.Code || len(resp.Brokers) != 1 || resp.Brokers[0].NodeID != got.CurrentLeader.LeaderID ||
			fmt.Sprint(resp.Brokers[0].Host, ":", resp.Brokers[0].Port) != c.Nodes[1].KafkaAddr || got.CurrentLeader.LeaderEpoch <= storedBatches(c)[0].LeaderEpoch() {
			t.Fatalf("got %+v", resp)
		}
		break
	}
	p.socket = openSocket(t, c.Nodes[1])
	p.expect(13, sequencedRecords(1, 0, 0), 0, nil)
	p.expect(13, sequencedRecords(1, 0, 1), 1, nil)
}

func TestAStockProducerLosesAndRepeatsNothingThroughMoves(t *testing.T) {
	c := fronttest.Start(t, fronttest.Options{Brokers: 2})
	p := newProduced(t, c, "t")
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	const each = 300
	for round, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		client, err := kgo.NewClient(kgo.SeedBrokers(p.node.KafkaAddr), kgo.ProducerBatchCompression(codec), kgo.ProducerBatchMaxBytes(2048), kgo.ProducerLinger(0),
			kgo.StopProducerOnDataLossDetected(), kgo.MetadataMinAge(10*time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return 10 * time.Millisecond }))
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		var work sync.WaitGroup
		work.Add(each)
		for i := range each {
			client.Produce(ctx, &kgo.Record{Topic: "t", Value: make([]byte, 200)}, func(r *kgo.Record, err error) {
				defer work.Done()
				if want := int64(round*each + i); err != nil || r.Offset != want {
					t.Errorf("record %d got the offset %d: %v", want, r.Offset, err)
				} else if i == 0 {
					work.Go(func() { c.Move(p.Name, c.Nodes[round%2]) })
				}
			})
		}
		if work.Wait(); round < 4 {
			continue
		}
		var described kadm.DescribedProducersTopics
		for len(described["t"].Partitions[0].ActiveProducers) != round+1 { // Its metadata may be from before the move.
			if described, err = kadm.NewClient(client).DescribeProducers(ctx, kadm.TopicsSet{"t": {0: {}}}); ctx.Err() != nil {
				t.Fatalf("got %+v, %v", described, err)
			}
		}
		for _, producer := range described.SortedProducers() {
			if producer.LastSequence != each-1 {
				t.Errorf("got %+v", producer)
			}
		}
	}
}
