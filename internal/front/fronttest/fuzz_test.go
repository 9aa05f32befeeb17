package fronttest

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	"geminga/internal/base/config"
	"geminga/internal/base/fuzztest"
	"geminga/internal/base/memnet"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/base/wire/pulsarwire"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/cluster/broker"
	"geminga/internal/cluster/directory"
	"geminga/internal/front/admin"
	"geminga/internal/front/kafka"
	"geminga/internal/front/pulsar"
	"geminga/internal/storage/ledger"
	"geminga/internal/storage/ledger/ledgertest"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/schema"
	"geminga/test/harness"
)

// lone is one broker with its fronts, inside a bubble. Its network is empty,
// so no input can make it reach an address.
type lone struct {
	*testing.T
	binary *pulsar.Server
	kafka  *kafka.Server
	rest   *admin.Server
}

func (l lone) must(err error) {
	l.Helper()
	if err != nil {
		l.Fatal(err)
	}
}

func startLone(t *testing.T) lone {
	l, store, log, nowhere := lone{T: t}, memstore.New(), slog.New(slog.DiscardHandler), new(memnet.Network).Dial
	address := directory.Address{Name: "n", ServiceURL: "pulsar://n:1", WebURL: "http://n:2", Kafka: map[string]string{config.KafkaPlain: "n:3"}}
	names := catalog.New(store, catalog.Options{})
	t.Cleanup(names.Close)
	l.must(names.Bootstrap(t.Context(), Name))
	ledgers := ledger.NewClient(store, oneBookie{ledgertest.NewBookie()}, ledger.Options{Logger: log})
	t.Cleanup(ledgers.Close)
	b, err := broker.New(t.Context(), broker.Options{
		Address: address, Store: store, Catalog: names, Ledgers: ledgers, Logger: log, Dial: nowhere, Alone: true,
		Policies: policy.Policies{
			Quorums:  ledger.Quorums{Ensemble: 1, Write: 1, Ack: 1},
			Rollover: policy.Rollover{MaxEntries: 50_000, MaxBytes: 1 << 30, MaxAge: time.Hour}, AutoCreateSubscriptions: true,
			Schemas: policy.Schemas{Compatibility: policy.Full, AutoUpdate: true},
		},
		AutoCreation: policy.AutoCreation{Allowed: true}, CacheBytes: 1 << 20, ReadBytes: 1 << 20, MaintenanceInterval: time.Hour,
	})
	l.must(err)
	schemas := schema.New(store, schema.Options{Rules: schema.RulesFrom(names, b.Policies)})
	l.binary = pulsar.NewServer(pulsar.Options{
		Broker: b, Catalog: names, Schemas: schemas, Logger: log, Cluster: Name, Dial: nowhere,
		KeepAlive: time.Minute, MaxMessageSize: 1 << 20, PublishBufferBytes: 16 << 20,
	})
	l.kafka = kafka.NewServer(kafka.Options{
		Broker: b, Catalog: names, Schemas: schemas, Limits: l.binary.Limits(), Logger: log,
		Name: address.Name, ClusterID: Name, Patience: time.Minute, MaxMessageSize: 1 << 20,
	})
	l.rest = admin.New(admin.Options{
		Broker: b, Catalog: names, Schemas: schemas, Logger: log, Cluster: Name, Dial: nowhere,
		ServiceURL: address.ServiceURL, WebURL: address.WebURL, DefaultBundles: 4, Health: func(context.Context) error { return nil },
	})
	t.Cleanup(func() {
		if err := b.Close(context.Background()); err != nil {
			t.Error(err)
		}
		l.binary.Close()
		l.kafka.Close()
	})
	l.must(b.Join(t.Context()))
	return l
}

// converse sends a stream of bytes, and returns the server's frames, which must
// be well formed. If patient, it lets the server finish with each frame first.
func (l lone) converse(stream []byte, patient bool) (replies []harness.Received) {
	near, far := net.Pipe()
	l.binary.ServeConn(far, nil)
	received := make(chan []byte, 1)
	go func() {
		all, _ := io.ReadAll(near) // It ends when either side hangs up.
		received <- all
	}()
	for err := error(nil); len(stream) > 0 && err == nil; synctest.Wait() {
		n := len(stream)
		if patient && n >= 4 {
			n = min(n, 4+int(binary.BigEndian.Uint32(stream)))
		}
		_, err = near.Write(stream[:n])
		stream = stream[n:]
	}
	l.must(near.Close())
	for rest := <-received; len(rest) > 0; {
		frame, after, err := pulsarwire.SplitFrame(rest) // A stream is cut as a frame is.
		l.must(err)
		command, body, err := pulsarwire.SplitFrame(frame)
		reply := harness.Received{BaseCommand: new(pb.BaseCommand), Body: body}
		l.must(errors.Join(err, proto.Unmarshal(command, reply.BaseCommand)))
		if reply.Message != nil {
			checked, _, err := pulsarwire.OpenBody(body)
			l.must(errors.Join(err, new(pulsarwire.Metadata).Scan(checked)))
		}
		replies, rest = append(replies, reply), after
	}
	return replies
}

// checkServes sends a message through a topic.
func (l lone) checkServes(topic string) {
	delivered := func(r harness.Received) bool { return bytes.HasSuffix(r.Body, []byte("payload")) }
	if replies := l.converse(opening(topic, pb.CommandSubscribe_Exclusive), true); !slices.ContainsFunc(replies, delivered) {
		l.Fatalf("another client got only %v", replies)
	}
}

const one uint64 = 1

func frames(commands ...proto.Message) (stream []byte) {
	for _, command := range commands {
		stream = append(stream, harness.Frame(command, nil)...)
	}
	return stream
}

// send leaves out the checksum, so that the fuzzer can change the body.
func send(metadata *pb.MessageMetadata) []byte {
	metadata.ProducerName, metadata.SequenceId, metadata.PublishTime = new("p"), new(one), new(one)
	const magicAndChecksum = 6
	return harness.Frame(&pb.CommandSend{ProducerId: new(one), SequenceId: new(one)}, harness.Body(metadata, []byte("payload"))[magicAndChecksum:])
}

// opening connects, subscribes, and publishes a batch.
func opening(topic string, kind pb.CommandSubscribe_SubType) []byte {
	return append(frames(
		&pb.CommandConnect{ClientVersion: new("v"), ProtocolVersion: new(int32(pb.ProtocolVersion_v20))},
		&pb.CommandSubscribe{Topic: &topic, Subscription: new("s"), SubType: &kind, ConsumerId: new(one), RequestId: new(one)},
		&pb.CommandFlow{ConsumerId: new(one), MessagePermits: new(uint32(20))},
		&pb.CommandProducer{Topic: &topic, ProducerId: new(one), RequestId: new(one), Schema: &pb.Schema{
			Name: new("s"), Type: pb.Schema_Json.Enum(), SchemaData: []byte(`{"type":"int"}`),
		}},
	), send(&pb.MessageMetadata{NumMessagesInBatch: new(int32(3)), PartitionKey: new("k")})...)
}

// Whatever a client sends, it gets only well-formed frames, leaves no goroutine
// behind, and costs nobody but itself (P7).
func FuzzPulsarConnection(f *testing.F) {
	id := func(ackSet ...int64) []*pb.MessageIdData {
		return []*pb.MessageIdData{{LedgerId: new(one), EntryId: new(uint64(0)), AckSet: ackSet}}
	}
	first := id()[0]
	for i, rest := range [][]byte{
		frames(&pb.CommandAck{ConsumerId: new(one), AckType: pb.CommandAck_Cumulative.Enum(), MessageId: id(), RequestId: new(one)},
			&pb.CommandSeek{ConsumerId: new(one), RequestId: new(one), MessageId: first}),
		frames(&pb.CommandAck{ConsumerId: new(one), AckType: pb.CommandAck_Individual.Enum(), MessageId: id(5)},
			&pb.CommandRedeliverUnacknowledgedMessages{ConsumerId: new(one), MessageIds: id()}),
		frames(&pb.CommandGetLastMessageId{ConsumerId: new(one), RequestId: new(one)}, &pb.CommandConsumerStats{ConsumerId: new(one), RequestId: new(one)},
			&pb.CommandSeek{ConsumerId: new(one), RequestId: new(one), MessagePublishTime: new(one)}),
		slices.Concat(send(&pb.MessageMetadata{DeliverAtTime: new(int64(1 << 50))}),
			send(&pb.MessageMetadata{Uuid: new("u"), ChunkId: new(int32(0)), NumChunksFromMsg: new(int32(2))})),
		frames(&pb.CommandLookupTopic{Topic: new("t"), RequestId: new(one)}, &pb.CommandPartitionedTopicMetadata{Topic: new("t"), RequestId: new(one)},
			&pb.CommandGetTopicsOfNamespace{Namespace: new("public/default"), RequestId: new(one), TopicsPattern: new(".*t")},
			&pb.CommandGetSchema{Topic: new("t"), RequestId: new(one), SchemaVersion: make([]byte, 8)}, &pb.CommandPing{}),
		frames(&pb.CommandUnsubscribe{ConsumerId: new(one), RequestId: new(one)}, &pb.CommandCloseProducer{ProducerId: new(one), RequestId: new(one)},
			&pb.CommandSubscribe{
				Topic: new("t"), Subscription: new("r"), SubType: pb.CommandSubscribe_Exclusive.Enum(), ConsumerId: new(one), RequestId: new(one),
				Durable: new(false), StartMessageId: first,
			}, &pb.CommandCloseConsumer{ConsumerId: new(one), RequestId: new(one)}),
	} {
		stream := append(opening("t", pb.CommandSubscribe_SubType(i%4)), rest...)
		f.Add(stream, true)
		f.Add(stream, false)
	}
	f.Fuzz(func(t *testing.T, stream []byte, patient bool) {
		synctest.Test(t, func(t *testing.T) {
			l := startLone(t)
			// A few bytes may load a topic.
			fuzztest.AllocatesAtMost(t, 16<<10*len(stream), func() { l.converse(stream, patient) })
			l.checkServes("bystander")
			if synctest.Wait(); l.binary.Connections() > 0 {
				t.Fatal("a connection outlives its client")
			}
		})
	})
}

// No request is the server's fault, and each refusal gives a reason.
func FuzzAdminRequest(f *testing.F) {
	const namespace, topic = "/admin/v2/namespaces/public/default", "/admin/v2/persistent/public/default/t"
	for _, seed := range [][3]string{
		{"PUT", "/admin/v2/tenants/a", `{"adminRoles":["r"],"allowedClusters":["test"]}`},
		{"PUT", namespace + "2", `{"bundles":{"boundaries":["0x00000000","0x00000010","0xffffffff"],"numBundles":2}}`},
		{"POST", namespace + "/persistence", `{"bookkeeperEnsemble":1,"bookkeeperWriteQuorum":1,"bookkeeperAckQuorum":1,"managedLedgerMaxMarkDeleteRate":0.5}`},
		{"PUT", namespace + "/0x00000000_0x40000000/split?splitAlgorithmName=specified_positions_divide&unload=true", `[5,9]`},
		{"PUT", namespace + "/0x00000000_0x40000000/unload?destinationBroker=n:2", ""},
		{"GET", namespace + "/0x00000000_0x40000000/topicHashPositions?topics=t", ""},
		{"PUT", topic + "%2B2/partitions", "3"},
		{"PUT", topic + "2", `{"k":"v"}`},
		{"PUT", topic + "/subscription/a%252Fb", `{"ledgerId":1,"entryId":0,"partitionIndex":-1}`},
		{"GET", topic + "/stats?getPreciseBacklog=true", ""},
		{"DELETE", topic + "?force=true", ""},
		{"GET", "/admin/v2/schemas/public/default/t/schema/0", ""},
		{"GET", "/lookup/v2/topic/persistent/public/default/t?listenerName=", ""},
	} {
		f.Add(seed[0], seed[1], seed[2])
	}
	f.Fuzz(func(t *testing.T, method, target, body string) {
		synctest.Test(t, func(t *testing.T) {
			request, err := http.NewRequestWithContext(t.Context(), method, "http://n:2"+target, strings.NewReader(body))
			if err != nil {
				return
			}
			l, response := startLone(t), httptest.NewRecorder()
			l.checkServes("t")
			l.rest.ServeHTTP(response, request)
			var refusal struct{ Reason string }
			if response.Code >= http.StatusBadRequest {
				l.must(json.Unmarshal(response.Body.Bytes(), &refusal))
				if response.Code == http.StatusInternalServerError || refusal.Reason == "" {
					t.Fatalf("got %d: %s", response.Code, response.Body)
				}
				l.checkServes("t")
			}
		})
	})
}
