package web

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"

	"geminga/internal/base/lanes"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/front/agent"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/schema"
)

// encoding bounds the requests whose payloads are being parsed, which takes many times their size.
var encoding lanes.Lanes

// schemaFor returns the schema of a request's messages, or nil for plain bytes.
func (c *session) schemaFor(request *produceRequest) (*schema.Schema, error) {
	numbered := request.SchemaVersion != nil && *request.SchemaVersion != noVersion
	if !numbered && request.KeySchema+request.ValueSchema != "" {
		return givenSchema(request.KeySchema, request.ValueSchema)
	}
	registry := c.server.opts.Schemas
	var stored schema.Stored
	found, err := c.server.opts.Broker.Resolve(c.ctx, c.topic, false)
	if err == nil && numbered {
		stored, err = registry.Get(c.ctx, found.Topic, schema.Version(*request.SchemaVersion))
	} else if err == nil {
		stored, err = registry.Latest(c.ctx, found.Topic)
	}
	if !numbered && (errors.Is(err, catalog.ErrTopicNotFound) || errors.Is(err, schema.ErrNotFound)) {
		return nil, nil
	}
	return &stored.Schema, err
}

// givenSchema makes a key-value schema if there is one for keys.
func givenSchema(keyText, valueText string) (*schema.Schema, error) {
	value, err := parseSchema("valueSchema", cmp.Or(valueText, `{"type": "STRING"}`))
	if err != nil || keyText == "" {
		return &value, err
	}
	key, err := parseSchema("keySchema", keyText)
	if err != nil {
		return nil, err
	}
	pair := &schema.Schema{
		Type: schema.TypeKeyValue, Name: "KeyValue", Data: schema.JoinPair([2][]byte{key.Data, value.Data}),
		Properties: map[string]string{"kv.encoding.type": "SEPARATED"},
	}
	for i, half := range []schema.Schema{key, value} {
		prefix := schema.Sides[i] + ".schema."
		properties, _ := json.Marshal(half.Properties) // Strings always can be.
		pair.Properties[prefix+"name"], pair.Properties[prefix+"properties"] = half.Name, string(properties)
		pair.Properties[prefix+"type"], _ = schema.TypeName(half.Type)
	}
	return pair, nil
}

func parseSchema(field, text string) (s schema.Schema, err error) {
	var info struct {
		Name, Type string
		Schema     []byte
		Properties map[string]string
	}
	info.Properties = map[string]string{}
	if len(text) > 2*schema.MaxBytes || json.Unmarshal([]byte(text), &info) != nil {
		return s, invalid(`%s must be a string of at most %d KiB that holds JSON, with a "type", and the definition in Base64 as "schema"`, field, 2*schema.MaxBytes>>10)
	}
	s = schema.Schema{Name: cmp.Or(info.Name, info.Type), Data: info.Schema, Properties: info.Properties}
	if s.Type, err = schema.ParseType(info.Type); err != nil {
		return s, invalid("%s: %v", field, err)
	}
	return s, nil
}

func wireSchema(s *schema.Schema) *pb.Schema {
	if s == nil {
		return nil
	}
	return &pb.Schema{Name: &s.Name, Type: pb.Schema_Type(s.Type).Enum(), SchemaData: append([]byte{}, s.Data...), Properties: pairsOf(s.Properties)}
}

// filler sets a message's payload from its text, which is nil for a null value.
type filler func(m *agent.Message, payload *scalar) error

func payloadFiller(typed *schema.Schema, payloadEncoding string) (fill filler, err error) {
	switch {
	case payloadEncoding == "base64":
		return fillWith(func(text string) ([]byte, error) { return decodeBase64((*scalar)(&text)) }), nil
	case payloadEncoding != "":
		return nil, invalid(`payloadEncoding may be "base64", or left out`)
	case typed != nil && typed.Type == schema.TypeKeyValue:
		fill, err = pairFiller(*typed)
	default:
		var encode schema.Encoder
		encode, err = schema.NewEncoder(*cmp.Or(typed, &schema.Schema{}))
		fill = fillWith(encode)
	}
	if errors.Is(err, schema.ErrInvalid) {
		return nil, invalid("%v", err)
	} else if err != nil {
		return nil, invalid(`%v; encode them yourself, and set "payloadEncoding": "base64"`, err)
	}
	return fill, nil
}

func fillWith(encode schema.Encoder) filler {
	return func(m *agent.Message, payload *scalar) (err error) {
		if m.Null = payload == nil; m.Null {
			return nil
		}
		if m.Payload, err = encode(string(*payload)); err != nil {
			return fmt.Errorf("cannot encode the payload: %w", err)
		}
		return nil
	}
}

func pairFiller(s schema.Schema) (filler, error) {
	sides, separated, err := schema.NewPairEncoders(s)
	fillValue := fillWith(sides[1])
	return func(m *agent.Message, payload *scalar) (err error) {
		if !separated && (m.Key == nil || payload == nil) {
			return errors.New("an INLINE key-value schema needs both key and payload")
		}
		if err := fillValue(m, payload); err != nil || m.Key == nil {
			return err
		}
		key, err := sides[0](*m.Key)
		switch {
		case err != nil:
			return fmt.Errorf("cannot encode the key: %w", err)
		case separated:
			m.Key, m.KeyIsBase64 = new(base64.StdEncoding.EncodeToString(key)), true
		default:
			m.Key, m.Payload = nil, schema.JoinPair([2][]byte{key, m.Payload})
		}
		return nil
	}, err
}
