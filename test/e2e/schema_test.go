package e2e

import (
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/internal/base/wire/pulsarwire/pulsarpb"
)

func orderSchema(idType string) pulsar.Schema {
	return pulsar.NewAvroSchema(`{"type":"record","name":"Order","fields":[{"name":"id","type":"`+idType+`"}]}`, nil)
}

type order struct {
	ID int `avro:"id"`
}

func TestFirstSchemaIsKeptAndAnotherRefused(t *testing.T) {
	f := onSharedServer(t)
	f.createTopic(2)
	f.createSubscription(subscription)
	p := f.producer(pulsar.ProducerOptions{Schema: orderSchema("int"), BatchingMaxMessages: 10})
	f.send(p, &pulsar.ProducerMessage{Value: order{ID: 7}})
	p.Close()
	f.unload()

	_, err := f.tryProducer(pulsar.ProducerOptions{Schema: orderSchema("string")})
	f.refused(err, "IncompatibleSchema")
	_, err = f.trySubscribe(pulsar.ConsumerOptions{SubscriptionName: "other", Schema: pulsar.NewStringSchema(nil)})
	f.refused(err, "IncompatibleSchema")

	f.send(f.producer(pulsar.ProducerOptions{Schema: orderSchema("int"), BatchingMaxMessages: 10}), &pulsar.ProducerMessage{Value: order{ID: 7}})
	for _, m := range f.receive(f.subscribe(pulsar.ConsumerOptions{Schema: orderSchema("int")}), 2) {
		var got order
		f.ok(m.GetSchemaValue(&got))
		equal(t, "value", got, order{ID: 7})
		equal(t, "schema version", m.SchemaVersion(), make([]byte, 8))
	}
	// A producer with no schema is still admitted.
	f.publish(0)
}

func TestGetSchema(t *testing.T) {
	f := onSharedServer(t)
	f.createTopic(0)
	r := f.server.Raw(t)
	get := func() *pulsarpb.CommandGetSchemaResponse {
		r.Send(&pulsarpb.CommandGetSchema{RequestId: new(uint64(1)), Topic: &f.topic})
		return r.Expect(pulsarpb.BaseCommand_GET_SCHEMA_RESPONSE).GetSchemaResponse
	}
	if got := get(); got.GetErrorCode() != pulsarpb.ServerError_TopicNotFound || got.GetErrorMessage() == "" {
		t.Fatalf("with no schema, got %v", got)
	}
	schema := orderSchema("int")
	f.producer(pulsar.ProducerOptions{Schema: schema})
	got := get()
	equal(t, "type", got.Schema.GetType(), pulsarpb.Schema_Avro)
	equal(t, "definition", string(got.Schema.GetSchemaData()), schema.GetSchemaInfo().Schema)
	equal(t, "version", got.SchemaVersion, make([]byte, 8))
}
