package fronttest

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"io"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/base/config"
	"geminga/internal/base/fuzztest"
	"geminga/internal/base/name"
	"geminga/internal/front/kafka"
)

// converseKafka sends a stream of bytes, and returns what the server has said
// once every wait that the stream may have asked for is over.
func (l lone) converseKafka(stream []byte) []byte {
	near, far := net.Pipe()
	l.kafka.ServeConn(far, kafka.Listener{Name: config.KafkaPlain, Namespace: name.Default()})
	received := make(chan []byte, 1)
	go func() {
		all, _ := io.ReadAll(near) // It ends when either side hangs up.
		received <- all
	}()
	_ = near.SetWriteDeadline(time.Now().Add(time.Minute))
	_, _ = near.Write(stream)
	time.Sleep(5 * time.Second)
	l.must(near.Close())
	replies := <-received
	for rest := replies; len(rest) > 0; rest = rest[4+binary.BigEndian.Uint32(rest):] {
		if len(rest) < 8 || int(binary.BigEndian.Uint32(rest)) > len(rest)-4 {
			l.Fatalf("a reply is cut short: %x", rest)
		}
	}
	return replies
}

func kafkaFrames(newest bool, requests ...kmsg.Request) (stream []byte) {
	for i, req := range requests {
		if newest {
			req.SetVersion(min(req.MaxVersion(), 12)) // Later ones name topics by id.
		}
		stream = append(stream, kmsg.NewRequestFormatter().AppendRequest(nil, req, int32(i))...)
	}
	return stream
}

func kafkaBatch() []byte {
	record := kmsg.Record{Key: []byte("k"), Value: []byte("payload"), Headers: []kmsg.Header{{Key: "h"}}}
	record.Length = int32(len(record.AppendTo(nil)) - 1)
	batch := (&kmsg.RecordBatch{Magic: 2, ProducerID: 1, NumRecords: 1, Records: record.AppendTo(nil)}).AppendTo(nil)
	binary.BigEndian.PutUint32(batch[8:], uint32(len(batch)-12))
	binary.BigEndian.PutUint32(batch[17:], crc32.Checksum(batch[21:], crc32.MakeTable(crc32.Castagnoli)))
	return batch
}

// kafkaOpening creates a topic, publishes to it and fetches.
func kafkaOpening(topic string, newest bool) []byte {
	return kafkaFrames(newest,
		&kmsg.MetadataRequest{Version: 4, Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}, AllowAutoTopicCreation: true},
		&kmsg.ProduceRequest{Version: 3, Acks: -1, TimeoutMillis: 1000, Topics: []kmsg.ProduceRequestTopic{
			{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: kafkaBatch()}}},
		}},
		&kmsg.FetchRequest{Version: 4, ReplicaID: -1, SessionEpoch: -1, MaxBytes: 1 << 20, Topics: []kmsg.FetchRequestTopic{
			{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{{CurrentLeaderEpoch: -1, LastFetchedEpoch: -1, PartitionMaxBytes: 1 << 20}}},
		}})
}

// Whatever a client sends, it gets only whole frames, leaves no goroutine behind,
// and costs nobody but itself (P7).
func FuzzKafkaConnection(f *testing.F) {
	for _, rest := range [][]kmsg.Request{{
		&kmsg.ApiVersionsRequest{}, &kmsg.InitProducerIDRequest{ProducerID: -1, ProducerEpoch: -1},
		&kmsg.ListOffsetsRequest{Version: 1, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{
			{Topic: "t", Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Timestamp: 1, CurrentLeaderEpoch: -1}}},
		}},
		&kmsg.OffsetForLeaderEpochRequest{Version: 2, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{
			{Topic: "t", Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: -1}}},
		}},
		&kmsg.DeleteRecordsRequest{TimeoutMillis: 1000, Topics: []kmsg.DeleteRecordsRequestTopic{
			{Topic: "t", Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 1}}},
		}},
	}, {
		&kmsg.FindCoordinatorRequest{CoordinatorKey: "g", CoordinatorKeys: []string{"g"}},
		&kmsg.OffsetCommitRequest{Version: 2, Group: "g", Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{
			{Topic: "t", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: 1}}},
		}},
		&kmsg.OffsetFetchRequest{Version: 2, Group: "g", Groups: []kmsg.OffsetFetchRequestGroup{{Group: "g"}}},
		&kmsg.JoinGroupRequest{Group: "g", SessionTimeoutMillis: 10_000, RebalanceTimeoutMillis: 1000, ProtocolType: "consumer",
			Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range"}}},
		&kmsg.DescribeGroupsRequest{Groups: []string{"g"}}, &kmsg.ListGroupsRequest{}, &kmsg.DeleteGroupsRequest{Groups: []string{"g"}},
	}, {
		&kmsg.FindCoordinatorRequest{CoordinatorKey: "n", CoordinatorKeys: []string{"n"}},
		&kmsg.ConsumerGroupHeartbeatRequest{Group: "n", MemberID: "m", RebalanceTimeoutMillis: 1000, SubscribedTopicNames: []string{"t"},
			Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{}},
		&kmsg.ConsumerGroupDescribeRequest{Groups: []string{"n"}},
	}, {
		&kmsg.CreateTopicsRequest{Version: 2, TimeoutMillis: 1000, Topics: []kmsg.CreateTopicsRequestTopic{{
			Topic: "u", NumPartitions: 2, ReplicationFactor: 1, Configs: []kmsg.CreateTopicsRequestTopicConfig{{Name: "cleanup.policy", Value: new("compact")}},
		}}},
		&kmsg.CreatePartitionsRequest{TimeoutMillis: 1000, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "u", Count: 3}}},
		&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "u",
			Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "retention.ms", Value: new("1")}},
		}}},
		&kmsg.DescribeConfigsRequest{Version: 1, Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "u"}}},
		&kmsg.DeleteTopicsRequest{Version: 1, TopicNames: []string{"t"}, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: new("t")}}},
	}, {
		&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "OAUTHBEARER"},
		&kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("n,a=x,\x01auth=Bearer y\x01namespace=public/default\x01\x01")},
	}} {
		for _, newest := range []bool{false, true} {
			f.Add(slices.Concat(kafkaOpening("t", newest), kafkaFrames(newest, rest...)))
		}
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		synctest.Test(t, func(t *testing.T) {
			l := startLone(t)
			// A few bytes may load a topic, or create one of many partitions.
			fuzztest.AllocatesAtMost(t, 32<<20+16<<10*len(stream), func() { l.converseKafka(stream) })
			if replies := l.converseKafka(kafkaOpening("bystander", false)); !bytes.Contains(replies, []byte("payload")) {
				t.Fatalf("another client got only %q", replies)
			}
			// A join keeps its connection until the rebalance ends.
			for wait := time.Millisecond; l.kafka.Connections() > 0; wait *= 2 {
				if time.Sleep(wait); wait > time.Hour {
					t.Fatal("a connection outlives its client")
				}
			}
		})
	})
}
