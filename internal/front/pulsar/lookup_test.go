package pulsar_test

import (
	"strings"
	"testing"
	"time"

	"geminga/internal/base/meta/memstore"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/cluster/broker"
	"geminga/internal/front/fronttest"
	"geminga/internal/topics/catalog"
)

const outside = fronttest.Listener

func TestLookupNamesTheOwnerOnTheClientsListener(t *testing.T) {
	r := start(t, fronttest.Options{Listeners: true})
	plain, named := r.dial(r.b.ServiceURL), r.dial(r.b.Listeners[outside])
	equal(t, "by default", lookup(plain, "orders", "").GetBrokerServiceUrl(), r.a.ServiceURL)
	equal(t, "by name", lookup(plain, "orders", outside).GetBrokerServiceUrl(), r.a.Listeners[outside])
	equal(t, "by port", lookup(named, "orders", "").GetBrokerServiceUrl(), r.a.Listeners[outside])

	refusal := lookup(named, "orders", "test")
	equal(t, "an unknown name", refusal.GetError(), pb.ServerError_NotAllowedError)
	equal(t, refusal.GetMessage(), strings.Contains(refusal.GetMessage(), "the broker do not have test listener"), true)

	r.b.OnLookup(func(o *broker.Owner) { o.Listeners = nil })
	equal(t, "an owner without the port's listener", lookup(named, "orders", "").GetError(), pb.ServerError_MetadataError)
}

func TestCloseNamesTheNextBrokerOnlyOnTheClientsListener(t *testing.T) {
	r := start(t, fronttest.Options{Listeners: true})
	unknown, byPort, byName, byDefault := r.dial(r.a.ServiceURL), r.dial(r.a.Listeners[outside]), r.dial(r.a.ServiceURL), r.dial(r.a.ServiceURL)
	lookup(byName, "orders", outside)
	lookup(byDefault, "orders", "")
	produce(unknown, producerCommand())
	produce(byPort, producerCommand())
	produce(byDefault, producerCommand())
	subscribe(byName, subscribeCommand())

	r.Move(orders, r.b)
	equal(t, "unknown", unknown.Expect(pb.BaseCommand_CLOSE_PRODUCER).CloseProducer.AssignedBrokerServiceUrl, nil)
	equal(t, "by port", byPort.Expect(pb.BaseCommand_CLOSE_PRODUCER).CloseProducer.GetAssignedBrokerServiceUrl(), r.b.Listeners[outside])
	equal(t, "by default", byDefault.Expect(pb.BaseCommand_CLOSE_PRODUCER).CloseProducer.GetAssignedBrokerServiceUrl(), r.b.ServiceURL)
	equal(t, "by name", byName.Expect(pb.BaseCommand_CLOSE_CONSUMER).CloseConsumer.GetAssignedBrokerServiceUrl(), r.b.Listeners[outside])
}

func TestPartitionCountIsThatOfATopicMadeAnewElsewhere(t *testing.T) {
	r := start(t, fronttest.Options{})
	ctx, raw := t.Context(), r.dial(r.b.ServiceURL)
	old, err := r.a.Catalog.CreateTopic(ctx, orders, catalog.TopicSpec{Partitions: 1})
	r.ok(err)
	equal(t, "partitions", partitions(raw, "orders").GetPartitions(), 1)

	r.b.DelayCatalog(10 * time.Millisecond)
	r.ok(r.a.Catalog.DeleteTopic(ctx, old))
	_, err = r.a.Catalog.CreateTopic(ctx, orders, catalog.TopicSpec{Partitions: 2})
	r.ok(err)
	equal(t, "partitions", partitions(raw, "orders").GetPartitions(), 2)
}

func TestClientsReconnectWhileTheStoreHangs(t *testing.T) {
	r := start(t, fronttest.Options{})
	producer, consumer := producerCommand(), subscribeCommand()
	producer.Schema = &pb.Schema{Name: new("n"), Type: pb.Schema_Avro.Enum(), SchemaData: []byte(`"int"`)}
	consumer.Schema = producer.Schema
	first := r.dial(r.a.ServiceURL)
	produce(first, producer)
	subscribe(first, consumer)
	first.Close()
	r.ok(r.b.Catalog.Barrier(t.Context()))
	lookup(r.dial(r.b.ServiceURL), "orders", "")

	r.Store.SetFault(func(memstore.Call) memstore.Fault { return memstore.Fault{Delay: 2 * time.Second, Drop: true} })
	entrance, again := r.dial(r.b.ServiceURL), r.dial(r.a.ServiceURL)
	equal(t, "count", partitions(entrance, "orders").GetResponse(), pb.CommandPartitionedTopicMetadataResponse_Success)
	equal(t, "owner", lookup(entrance, "orders", "").GetBrokerServiceUrl(), r.a.ServiceURL)
	equal(t, "version", len(produce(again, producer).GetSchemaVersion()), 8)
	subscribe(again, consumer)
	again.Write(sendFrame(0))
	again.Expect(pb.BaseCommand_SEND_RECEIPT)
	again.Send(&pb.CommandFlow{ConsumerId: new(id), MessagePermits: new(uint32(1))})
	again.Expect(pb.BaseCommand_MESSAGE)

	// Every client retries this code, and none hangs up on it.
	r.Store.SetFault(nil)
	r.Store.SetDown(true)
	equal(t, "lookup", lookup(entrance, "unknown", "").GetError(), pb.ServerError_MetadataError)
	equal(t, "count", partitions(entrance, "unknown").GetError(), pb.ServerError_MetadataError)
	producer.Topic = new("unknown")
	entrance.Send(producer)
	equal(t, "attach", entrance.Expect(pb.BaseCommand_ERROR).Error.GetError(), pb.ServerError_MetadataError)
}
