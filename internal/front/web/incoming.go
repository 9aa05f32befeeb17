package web

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"geminga/internal/front/agent"
)

const (
	// maxListed limits the messages or ids of one request.
	maxListed = agent.MaxPending
	// maxPropertiesBytes limits a message's properties, which take many times that once decoded.
	maxPropertiesBytes = 256 << 10
	// maxProperties limits those of all a request's messages, for the same reason.
	maxProperties = 32 << 10
	// localOnly is how Pulsar marks a message that is not to be replicated.
	localOnly = "__local__"
)

// incoming is a message as a producer writes it, on a socket or in a request.
type incoming struct {
	Payload             *scalar      `json:"payload"`
	Key                 *scalar      `json:"key"`
	Properties          properties   `json:"properties"`
	Context             *scalar      `json:"context"`
	EventTime           scalar       `json:"eventTime"`
	SequenceID          *int64       `json:"sequenceId"`
	DeliverAt           int64        `json:"deliverAt"`
	DeliverAfterMs      int64        `json:"deliverAfterMs"`
	ReplicationClusters list[string] `json:"replicationClusters"`
	DisableReplication  bool         `json:"disableReplication"`

	// Pulsar's own clients send these as null.
	EncryptionParam         *scalar `json:"encryptionParam"`
	CompressionType         *scalar `json:"compressionType"`
	UncompressedMessageSize *scalar `json:"uncompressedMessageSize"`
}

// outgoing converts all but the payload and the sequence id.
func (in *incoming) outgoing() (m agent.Outgoing, err error) {
	switch {
	case in.EncryptionParam != nil || in.CompressionType != nil || in.UncompressedMessageSize != nil:
		return m, errors.New("encryptionParam, compressionType and uncompressedMessageSize are not supported in a message; encrypt with a Pulsar client")
	case in.DeliverAt < 0 || in.DeliverAfterMs < 0 || in.DeliverAfterMs > math.MaxInt64/2 || in.SequenceID != nil && *in.SequenceID < 0:
		return m, errors.New("deliverAt, deliverAfterMs or sequenceId is out of range")
	}
	m.Key, m.DeliverAt, m.ReplicateTo = (*string)(in.Key), in.DeliverAt, in.ReplicationClusters
	if in.DeliverAfterMs > 0 {
		m.DeliverAt = time.Now().UnixMilli() + in.DeliverAfterMs
	}
	if in.DisableReplication {
		m.ReplicateTo = []string{localOnly}
	}
	m.Properties = pairsOf(in.Properties)
	m.EventTime, err = parseEventTime(string(in.EventTime))
	return m, err
}

// parseEventTime takes the form of either of Pulsar's APIs.
func parseEventTime(text string) (int64, error) {
	if millis, err := strconv.ParseUint(text, 10, 63); err == nil || text == "" {
		return int64(millis), nil
	}
	if at, err := time.Parse(time.RFC3339, text); err == nil && at.UnixMilli() >= 0 {
		return at.UnixMilli(), nil
	}
	return 0, fmt.Errorf("eventTime must be milliseconds since 1970, or such as 2030-01-02T15:04:05Z, not %.40q", text)
}

// scalar is a string for which a number or a boolean may stand, as in Pulsar.
type scalar string

func (s *scalar) UnmarshalJSON(data []byte) error {
	switch data[0] {
	case '"', 'n':
		return json.Unmarshal(data, (*string)(s))
	case '{', '[':
		return fmt.Errorf("%.40q must be a string; quote JSON that is to be a value", data)
	}
	*s = scalar(data)
	return nil
}

type properties map[string]scalar

func (p *properties) UnmarshalJSON(data []byte) error {
	if len(data) > maxPropertiesBytes {
		return fmt.Errorf("a message's properties may take %d KiB at most", maxPropertiesBytes>>10)
	}
	return json.Unmarshal(data, (*map[string]scalar)(p))
}

// list is an array that is refused as soon as it is too long.
type list[T any] []T

func (l *list[T]) UnmarshalJSON(data []byte) error {
	return l.decode(data, func(*T) error { return nil })
}

func (l *list[T]) decode(data []byte, check func(*T) error) error {
	decoder := strictDecoder(data)
	if first, err := decoder.Token(); err != nil || first == nil {
		return err
	} else if first != json.Delim('[') {
		return fmt.Errorf("%.40q must be a list", data)
	}
	for *l = nil; decoder.More(); {
		var item T
		if err := decoder.Decode(&item); err != nil {
			return err
		}
		if err := check(&item); err != nil {
			return err
		}
		if *l = append(*l, item); len(*l) > maxListed {
			return fmt.Errorf("a list may have %d items at most", maxListed)
		}
	}
	return nil
}

// messageList is a list that is also refused as soon as it has too many properties.
type messageList list[incoming]

func (l *messageList) UnmarshalJSON(data []byte) error {
	total := 0
	return (*list[incoming])(l).decode(data, func(in *incoming) error {
		if total += len(in.Properties); total > maxProperties {
			return fmt.Errorf("a request may have %d properties in all; send fewer messages in each", maxProperties)
		}
		return nil
	})
}

func strictDecoder(data []byte) *json.Decoder {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	return decoder
}

func decodeStrictly(data []byte, into any) error {
	if !utf8.Valid(data) { // The decoder would change the text without a word.
		return invalid("the JSON is not UTF-8; convert it, and send binary payloads in Base64")
	}
	data = bytes.TrimPrefix(data, []byte("\ufeff")) // Windows may start a file so.
	decoder := strictDecoder(data)
	err := decoder.Decode(into)
	if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return invalid("the JSON has a %.40s in the wrong place, at %.100q", mistyped.Value, "."+mistyped.Field)
	}
	switch {
	case len(bytes.TrimSpace(data)) == 0:
		return invalid("a JSON object is needed, and there is nothing")
	case err != nil:
		return invalid("cannot read the JSON: %.200s", strings.TrimPrefix(err.Error(), "json: "))
	case len(bytes.TrimSpace(data[decoder.InputOffset():])) > 0:
		return invalid("there is text after the JSON object")
	}
	return nil
}
