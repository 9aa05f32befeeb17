package payload

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"

	"geminga/internal/topics/schema"
	"geminga/internal/topics/schema/avro"
	"geminga/internal/topics/schema/jsontext"
	"geminga/internal/topics/schema/protonative"
)

// Decoder reads the payloads of one schema. The zero value is that of plain bytes.
type Decoder struct {
	kind  string
	write writeFunc
	// flaw says why there is no write.
	flaw error
	// key is set if the message's key has a schema too.
	key *Decoder
}

type writeFunc func(w *jsontext.Writer, data []byte) error

// Failed returns the decoder of a schema that could not be had.
func Failed(why error) *Decoder { return &Decoder{flaw: why} }

// New takes a schema that the registry has accepted, which bounds its size and depth.
func New(s schema.Schema) *Decoder {
	d := &Decoder{}
	switch d.kind, _ = schema.TypeName(s.Type); d.kind {
	case "NONE":
	case "STRING":
		d.write = writeString
	case "JSON":
		d.write = writeDocument
	case "AVRO":
		d.write, d.flaw = avroWriter(s.Data)
	case "PROTOBUF_NATIVE":
		var parsed *protonative.Schema
		if parsed, d.flaw = protonative.Parse(s.Data); d.flaw == nil {
			d.write = parsed.WriteJSON
		}
	case "KEY_VALUE":
		return newPair(s)
	default:
		if d.write = primitiveWriter(d.kind); d.write == nil {
			d.flaw = fmt.Errorf("geminga does not decode the type %s", d.kind)
		}
	}
	return d
}

// Key shows a message's key.
func (d *Decoder) Key(data []byte, limit int) Shown {
	if d.key == nil {
		return Plain(data, limit)
	}
	return d.key.Value(data, limit)
}

// Value shows a message's payload in at most limit bytes.
func (d *Decoder) Value(data []byte, limit int) (shown Shown) {
	w, err := jsontext.Writer{Limit: limit}, d.flaw
	if d.write != nil {
		if err = d.write(&w, data); err != nil {
			err = fmt.Errorf("the payload does not fit its %s schema: %w", d.kind, err)
		}
	}
	switch {
	case err != nil:
		shown = Plain(data, limit)
		shown.Problem, shown.Discarded = err.Error(), len(w.Text())
		return shown
	case d.write == nil:
		return Plain(data, limit)
	case d.kind == "STRING":
		shown = asText(data, limit)
	default:
		shown = Shown{Encoding: JSON, Text: w.Text(), Size: len(data), Truncated: w.Full()}
	}
	shown.Schema = d.kind
	return shown
}

var errNotUTF8 = errors.New("it is not UTF-8")

func writeString(w *jsontext.Writer, data []byte) error {
	if !utf8.Valid(data) {
		return errNotUTF8
	}
	w.StringBytes(data)
	return nil
}

func writeDocument(w *jsontext.Writer, data []byte) error {
	if !utf8.Valid(data) || !json.Valid(data) {
		return errors.New("it is not JSON")
	}
	w.Document(data)
	return nil
}

func avroWriter(definition []byte) (writeFunc, error) {
	var document any
	decoder := json.NewDecoder(bytes.NewReader(definition))
	decoder.UseNumber()
	if err := decoder.Decode(&document); err != nil {
		return nil, fmt.Errorf("the schema is not JSON: %w", err)
	}
	parsed, err := avro.Parse(document)
	if err != nil {
		return nil, fmt.Errorf("the schema is invalid: %w", err)
	}
	return parsed.WriteJSON, nil
}

// newPair returns the decoder of a key-value schema, whose key is in the payload or else is the message's.
func newPair(s schema.Schema) *Decoder {
	definitions, err := schema.SplitPair(s.Data)
	if err != nil {
		return Failed(err)
	}
	var sides [2]*Decoder
	for i, side := range schema.Sides {
		half := schema.Schema{Data: definitions[i]}
		if half.Type, err = schema.ParseType(cmp.Or(s.Properties[side+".schema.type"], "BYTES")); err != nil {
			return Failed(err)
		}
		_ = json.Unmarshal([]byte(s.Properties[side+".schema.properties"]), &half.Properties) // Only a pair within a pair needs any.
		sides[i] = New(half)
	}
	if s.Properties["kv.encoding.type"] == "SEPARATED" {
		sides[1].key = sides[0]
		return sides[1]
	}
	return &Decoder{kind: "KEY_VALUE", write: func(w *jsontext.Writer, data []byte) (err error) {
		w.Raw("{")
		for i, side := range schema.Sides {
			w.Key(side, i == 0)
			if data, err = sides[i].writeSized(w, data); err != nil {
				return fmt.Errorf("in its %s, %w", side, err)
			}
		}
		w.Raw("}")
		return nil
	}}
}

// writeSized writes the side that opens an inline pair. It follows its length, which is -1 for null.
func (d *Decoder) writeSized(w *jsontext.Writer, data []byte) (rest []byte, err error) {
	if len(data) < 4 || int(int32(binary.BigEndian.Uint32(data))) > len(data)-4 {
		return nil, errors.New("it ends too soon")
	}
	size := int(int32(binary.BigEndian.Uint32(data)))
	switch side := data[4 : 4+max(size, 0)]; {
	case size < 0:
		w.Raw("null")
	case d.write != nil:
		err = d.write(w, side)
	case IsText(side):
		w.StringBytes(side)
	default:
		w.Base64(side)
	}
	return data[4+max(size, 0):], err
}
