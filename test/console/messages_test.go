//go:build clients

package console_test

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/crypto"
	"github.com/chromedp/chromedp/kb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// seeValues waits for a page of n messages, from one value to another.
func (p *tab) seeValues(first, last string, n int) {
	p.t.Helper()
	p.until(fmt.Sprintf("%d messages from %s to %s", n, first, last), fmt.Sprintf(`((values) => values.length === %d && values[0] === %s && values.at(-1) === %s)(
		[...document.querySelectorAll("summary > :nth-child(4)")].map((value) => value.textContent))`, n, quoted(first), quoted(last)))
}

// openMessage opens a message of the page with the keyboard.
func (p *tab) openMessage(index int) {
	p.t.Helper()
	p.until("the message", fmt.Sprintf(`((line) => (line?.focus(), line))(document.querySelectorAll("main summary")[%d])`, index))
	p.press(kb.Enter)
}

func TestMessagesAreBrowsedFromAnyPosition(t *testing.T) {
	ns := newSpace(t, standalone.Get(t), "browsed")
	ids := ns.fill("log", 45)

	p := ns.open("log", "/messages")
	p.seeValues("m25", "m44", 20)
	p.click("Older")
	p.seeValues("m5", "m24", 20)
	p.press(kb.Enter)
	p.seeValues("m0", "m4", 5)
	p.awaitFocus("Older")
	p.click("Newer")
	p.seeValues("m5", "m24", 20)

	p.fill("Read at", "The start")
	p.click("Show")
	p.seeValues("m0", "m19", 20)

	p.fill("Read at", "A message")
	p.fill("Message id", ids[40])
	p.press(kb.Enter)
	p.seeValues("m40", "m44", 5)
	p.seeFigure("Offset", "40")
	p.fill("Message id", ids[41]+":-1:0")
	p.press(kb.Enter)
	p.seeValues("m41", "m44", 4)
	p.gone("There is no message")
	p.fill("Message id", ids[41]+":7")
	p.press(kb.Enter)
	p.see("There is no message " + ids[41] + ":7 in log")

	p.fill("Read at", "A time")
	p.fill("Local time", time.Now().Add(time.Minute).Format("2006-01-02T15:04:05"))
	p.click("Show")
	p.see("No messages from here on")
	p.click("Older")
	p.seeValues("m25", "m44", 20)
}

func TestPayloadsAreOnlyEverText(t *testing.T) {
	const script = "</pre><script>alert(1)</script>\u202e"
	ns := newSpace(t, standalone.Get(t), "payloads")
	producer := ns.producer(oddTopic, pulsar.ProducerOptions{Name: markupName})
	for _, message := range []pulsar.ProducerMessage{
		{Key: markupName, Payload: []byte(script), Properties: map[string]string{markupName: script}},
		{Payload: []byte("\x00\xff\xfePNG\x80")},
		{Payload: []byte(strings.Repeat("long ", 8000) + "THE END")},
		{Payload: []byte("last"), SequenceID: new(int64(1<<62 + 1))},
	} {
		ns.send(producer, message)
	}

	p := ns.open(oddTopic, "/messages")
	p.openMessage(0)
	p.until("the value", `document.querySelector('[open] [aria-label="Value"]').textContent === `+quoted(script))
	p.seeFigure("Producer", markupName)
	p.seeFigure(markupName, script)
	p.openMessage(1)
	p.see("000000  00 ff fe 50 4e 47 80", "...PNG.")
	p.openMessage(3)
	p.seeFigure("Sequence id", "4611686018427387905")
	p.inspect("messages-odd")

	p.openMessage(2)
	p.see("only its start is shown")
	p.click("Show up to 1 MiB")
	p.see("THE END")
}

type order struct {
	ID       int64   `avro:"id"`
	Customer string  `avro:"customer"`
	Note     *string `avro:"note"`
}

const orderSchema = `{"type": "record", "name": "Order", "fields": [
	{"name": "id", "type": "long"}, {"name": "customer", "type": "string"}, {"name": "note", "type": ["null", "string"], "default": null}]}`

func TestAnAvroTopicIsReadAndWrittenByItsSchema(t *testing.T) {
	ns := newSpace(t, standalone.Get(t), "typed")
	schema := pulsar.NewAvroSchema(orderSchema, nil)
	producer := ns.producer("orders", pulsar.ProducerOptions{Name: "checkout", Schema: schema})
	for i, customer := range []string{`a, {"b": [c]}`, "north", "south"} {
		ns.send(producer, pulsar.ProducerMessage{
			Key: fmt.Sprint("order-", i), Value: order{ID: 1<<53 + 1 + int64(i), Customer: customer}, Properties: map[string]string{"region": "eu"},
		})
	}

	p := ns.open("orders", "")
	p.see("AVRO", `"name": "Order"`)
	p.seeRow("Producers", "checkout")
	p.inspect("topic")
	p.click("Messages")
	p.openMessage(0)
	p.see("{\n  \"id\": 9007199254740993,\n  \"customer\": \"a, {\\\"b\\\": [c]}\",\n")
	p.inspect("messages")
	p.click("Show bytes")
	p.see("000000  82 80 80 80 80 80 80 20")
	p.awaitFocus("Show decoded")

	p.click("Send")
	p.fill("Value", `{"id": "seven", "customer": "west"}`)
	p.click("Send message")
	p.until("a refusal that names the field", `/\bid\b/.test(document.querySelector("form .notice.bad")?.textContent)`)
	p.fill("Value", `{"id": 9223372036854775807, "customer": "west", "note": "by hand"}`)
	p.click("Send message")
	p.see("Stored as")
	p.inspect("send-avro")

	consumer := ns.subscribe("orders", "billing", pulsar.ConsumerOptions{Schema: schema})
	var got order
	for range 4 {
		p.must(ns.receive(consumer).GetSchemaValue(&got))
	}
	if got.ID != 1<<63-1 || got.Customer != "west" || got.Note == nil || *got.Note != "by hand" {
		t.Errorf("the consumer got %+v", got)
	}

	ns.producer("orders", pulsar.ProducerOptions{Schema: pulsar.NewAvroSchema(strings.ReplaceAll(orderSchema, "note", "remark"), nil)})
	p.visit(ns.page("orders", ""))
	p.see(`"remark"`)
	p.fill("Version", "0")
	p.see(`"note"`)
}

func TestUnusualMessagesAreDecodedOrSayWhyNot(t *testing.T) {
	ns := newSpace(t, standalone.Get(t), "unusual")
	key, err := rsa.GenerateKey(rand.Reader, 1024)
	if err != nil {
		t.Fatal(err)
	}
	keyFile := filepath.Join(t.TempDir(), "key.pem")
	public, err := x509.MarshalPKIXPublicKey(&key.PublicKey)
	p := open(t, ns.server.HTTPURL, "#/doctor")
	p.must(errors.Join(err, os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: public}), 0o600)))
	p.see("Doctor")

	for _, c := range []struct {
		topic, schema string
		options       pulsar.ProducerOptions
		message       pulsar.ProducerMessage
		want          string
	}{
		{
			topic:   "encrypted",
			options: pulsar.ProducerOptions{Encryption: &pulsar.ProducerEncryptionInfo{KeyReader: crypto.NewFileKeyReader(keyFile, ""), Keys: []string{"key"}}},
			message: pulsar.ProducerMessage{Payload: []byte("secret")}, want: "as it was stored: it is encrypted.",
		},
		{
			topic: "chunked", options: pulsar.ProducerOptions{EnableChunking: true, ChunkMaxMessageSize: 100},
			message: pulsar.ProducerMessage{Payload: bytes.Repeat([]byte("chunk "), 40)}, want: "as it was stored: it is chunk 1 of 3.",
		},
		{
			topic: "protobuf", options: pulsar.ProducerOptions{Schema: pulsar.NewProtoNativeSchemaWithMessage(&wrapperspb.StringValue{}, nil)},
			message: pulsar.ProducerMessage{Value: wrapperspb.String("north")}, want: `"value": "north"`,
		},
		{
			topic:   "pair",
			schema:  `{"type": "KEY_VALUE", "schema": "{\"key\": \"\", \"value\": \"\"}", "properties": {"key.schema.type": "STRING", "value.schema.type": "INT8"}}`,
			message: pulsar.ProducerMessage{Payload: []byte("\x00\x00\x00\x01k\x00\x00\x00\x01\x07")}, want: "\"key\": \"k\",\n  \"value\": 7",
		},
		{
			topic: "misfit", schema: `{"type": "INT64", "schema": ""}`,
			message: pulsar.ProducerMessage{Payload: []byte("odd")}, want: "not decoded: the payload does not fit its INT64 schema",
		},
	} {
		ns.send(ns.producer(c.topic, c.options), c.message)
		if c.schema != "" {
			ns.server.MustDo(t, http.MethodPost, "/admin/v2/schemas/"+ns.name+"/"+c.topic+"/schema", c.schema)
		}
		p.visit(ns.page(c.topic, "/messages"))
		p.openMessage(0)
		p.see(c.want)
		p.shot("messages-" + c.topic)
	}
}

func TestAConsumerReceivesWhatIsSent(t *testing.T) {
	ns := newSpace(t, standalone.Get(t), "sent")
	ns.put(oddTopic, "/partitions", "3")
	consumer := ns.subscribe(oddTopic, "billing", pulsar.ConsumerOptions{})

	p := ns.open(oddTopic, "/send")
	p.fill("Key", markupName)
	p.fill("Partition", "2")
	p.fill("Value", "two\nlines é")
	p.click("Add a property")
	p.press("__proto__", kb.Tab, "a=b", kb.Enter)
	p.see("on partition 2")
	p.inspect("send")
	got := ns.receive(consumer)
	if string(got.Payload()) != "two\nlines é" || got.Key() != markupName || got.ID().PartitionIdx() != 2 ||
		!maps.Equal(got.Properties(), map[string]string{"__proto__": "a=b"}) {
		t.Errorf("the consumer got %q with the key %q and %v, as %v", got.Payload(), got.Key(), got.Properties(), got.ID())
	}

	p.click("Remove")
	p.fill("Partition", "")
	p.fill("Format", "Bytes, in hex")
	p.fill("Value", "00 f")
	p.click("Send message")
	p.see("two hex digits, as in")
	p.fill("Value", "00 FF\n1a")
	p.click("Send message")
	if got = ns.receive(consumer); !bytes.Equal(got.Payload(), []byte{0, 0xff, 0x1a}) || len(got.Properties()) > 0 {
		t.Errorf("the consumer got %x and %v", got.Payload(), got.Properties())
	}
	p.click(fmt.Sprintf("%d:%d", got.ID().LedgerID(), got.ID().EntryID()))
	p.see("000000  00 ff 1a")

	p.click("Send")
	p.fill("Format", "Null")
	p.click("Send message")
	got = ns.receive(consumer)
	p.click(fmt.Sprintf("%d:%d", got.ID().LedgerID(), got.ID().EntryID()))
	p.see("The value is null.")
}
