package pulsar_test

import (
	"context"
	"strconv"
	"strings"
	"testing"

	client "github.com/apache/pulsar-client-go/pulsar"

	"geminga/internal/base/name"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/front/fronttest"
	"geminga/test/harness"
)

var orders = name.Topic{Domain: name.Persistent, Namespace: name.Default(), Local: "orders"}

// rig is a cluster whose first broker, a, owns the topic orders.
type rig struct {
	*testing.T
	*fronttest.Cluster
	a, b *fronttest.Node
}

func start(t *testing.T, opts fronttest.Options) *rig {
	t.Parallel()
	opts.Brokers = max(opts.Brokers, 2)
	c := fronttest.Start(t, opts)
	c.Move(orders, c.Nodes[0])
	return &rig{t, c, c.Nodes[0], c.Nodes[1]}
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func (r *rig) client(n *fronttest.Node) client.Client {
	return harness.NewClient(r, client.ClientOptions{URL: n.ServiceURL})
}

func (r *rig) receive(c client.Consumer) string {
	r.Helper()
	ctx, cancel := context.WithTimeout(r.Context(), harness.Patience)
	defer cancel()
	m, err := c.Receive(ctx)
	r.ok(err)
	return string(m.Payload())
}

func (r *rig) dial(serviceURL string) *harness.Raw {
	raw := harness.Dial(r, strings.TrimPrefix(serviceURL, "pulsar://"))
	raw.Handshake()
	return raw
}

// A raw connection has at most one producer and one consumer. They and its requests have this id.
const id uint64 = 1

func producerCommand() *pb.CommandProducer {
	return &pb.CommandProducer{Topic: new(orders.String()), ProducerId: new(id), RequestId: new(id)}
}

func subscribeCommand() *pb.CommandSubscribe {
	return &pb.CommandSubscribe{
		Topic: new(orders.String()), Subscription: new("s"), SubType: pb.CommandSubscribe_Exclusive.Enum(),
		ConsumerId: new(id), RequestId: new(id),
	}
}

func produce(raw *harness.Raw, cmd *pb.CommandProducer) *pb.CommandProducerSuccess {
	raw.Send(cmd)
	return raw.Expect(pb.BaseCommand_PRODUCER_SUCCESS).ProducerSuccess
}

func subscribe(raw *harness.Raw, cmd *pb.CommandSubscribe) {
	raw.Send(cmd)
	raw.Expect(pb.BaseCommand_SUCCESS)
}

func sendFrame(sequence int) []byte {
	metadata := &pb.MessageMetadata{ProducerName: new("raw"), SequenceId: new(uint64(sequence)), PublishTime: new(id)}
	return harness.Frame(&pb.CommandSend{ProducerId: new(id), SequenceId: metadata.SequenceId}, harness.Body(metadata, []byte(strconv.Itoa(sequence))))
}

func lookup(raw *harness.Raw, topic, listener string) *pb.CommandLookupTopicResponse {
	raw.Send(&pb.CommandLookupTopic{Topic: &topic, RequestId: new(id), AdvertisedListenerName: &listener})
	return raw.Expect(pb.BaseCommand_LOOKUP_RESPONSE).LookupTopicResponse
}

func partitions(raw *harness.Raw, topic string) *pb.CommandPartitionedTopicMetadataResponse {
	raw.Send(&pb.CommandPartitionedTopicMetadata{Topic: &topic, RequestId: new(id)})
	return raw.Expect(pb.BaseCommand_PARTITIONED_METADATA_RESPONSE).PartitionMetadataResponse
}
