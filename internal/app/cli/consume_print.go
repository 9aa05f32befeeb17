package cli

import (
	"bytes"
	"encoding/json"
	"io"
	"time"
	"unicode/utf8"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/internal/app/cli/termtext"
)

// A messagePrinter writes each message with one unbuffered write, so that a
// message is out of the process before it is acknowledged.
type messagePrinter struct {
	w                     io.Writer
	asJSON, raw, terminal bool
}

// jsonMessage has Payload if the bytes are UTF-8, and otherwise PayloadBase64;
// likewise its ordering key.
type jsonMessage struct {
	Topic           string            `json:"topic"`
	ID              string            `json:"id"`
	Key             string            `json:"key,omitempty"`
	Properties      map[string]string `json:"properties,omitempty"`
	PublishTime     time.Time         `json:"publishTime"`
	RedeliveryCount uint32            `json:"redeliveryCount"`
	Payload         *string           `json:"payload,omitempty"`
	PayloadBase64   []byte            `json:"payloadBase64,omitempty"`

	NullValue         bool      `json:"nullValue,omitempty"`
	OrderingKey       string    `json:"orderingKey,omitempty"`
	OrderingKeyBase64 []byte    `json:"orderingKeyBase64,omitempty"`
	EventTime         time.Time `json:"eventTime,omitzero"`
}

func (p messagePrinter) print(m pulsar.Message) error {
	line := m.Payload()
	if p.asJSON {
		var err error
		if line, err = encodeMessage(m); err != nil {
			return err
		}
	}
	if p.terminal {
		line = termtext.Escape(line)
	}
	if !p.raw {
		// The payload may be part of a batch's buffer, which append must not touch.
		line = append(line[:len(line):len(line)], '\n')
	}
	_, err := p.w.Write(line)
	return err
}

func encodeMessage(m pulsar.Message) ([]byte, error) {
	j := jsonMessage{
		Topic: m.Topic(), ID: m.ID().String(), Key: m.Key(), Properties: m.Properties(),
		PublishTime: m.PublishTime().UTC(), RedeliveryCount: m.RedeliveryCount(), NullValue: m.IsNullValue(),
	}
	// The client gives 1970 for a message that has none.
	if m.EventTime().UnixMilli() != 0 {
		j.EventTime = m.EventTime().UTC()
	}
	if utf8.ValidString(m.OrderingKey()) {
		j.OrderingKey = m.OrderingKey()
	} else {
		j.OrderingKeyBase64 = []byte(m.OrderingKey())
	}
	if utf8.Valid(m.Payload()) {
		j.Payload = new(string(m.Payload()))
	} else {
		j.PayloadBase64 = m.Payload()
	}
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(j)
	return bytes.TrimSuffix(line.Bytes(), []byte("\n")), err
}
