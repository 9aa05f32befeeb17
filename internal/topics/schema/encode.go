package schema

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// An Encoder turns the text of a value into a message's bytes, as Pulsar's Java client writes them.
type Encoder func(text string) ([]byte, error)

// NewEncoder fails for a schema whose values have no text. A key-value schema needs NewPairEncoders.
func NewEncoder(s Schema) (Encoder, error) {
	d := parse(s)
	if err := d.validate(); err != nil {
		return nil, err
	}
	if charset := cmp.Or(s.Properties["__charset"], "UTF-8"); !strings.EqualFold(charset, "UTF-8") {
		return nil, fmt.Errorf("the schema's character set is %.40q, and not UTF-8", charset)
	}
	return d.encoder()
}

// NewPairEncoders is NewEncoder for a key-value schema. If separated is set, the key
// goes in the message's key, and otherwise both go through JoinPair.
func NewPairEncoders(s Schema) (sides [2]Encoder, separated bool, err error) {
	d := parse(s)
	if err = d.validate(); err == nil && d.kind != TypeKeyValue {
		err = fmt.Errorf("%w: %s has no sides", ErrInvalid, d.typeName())
	}
	for i := 0; i < len(sides) && err == nil; i++ {
		sides[i], err = d.sides[i].encoder()
	}
	return sides, d.encoding == "SEPARATED", err
}

func (d *definition) encoder() (Encoder, error) {
	switch name := d.typeName(); {
	case name == "NONE" || name == "STRING":
		return func(text string) ([]byte, error) { return []byte(text), nil }, nil
	case d.kind == typeJSON:
		return func(text string) ([]byte, error) {
			var compact bytes.Buffer
			err := json.Compact(&compact, []byte(text))
			return compact.Bytes(), err
		}, nil
	case d.kind == typeAvro:
		return func(text string) ([]byte, error) {
			if !json.Valid([]byte(text)) {
				return nil, errors.New("it is not JSON text")
			}
			value, err := decodeJSON([]byte(text))
			if err != nil {
				return nil, fmt.Errorf("it is nested more than %d deep", maxNesting)
			}
			return d.avro.Encode(value)
		}, nil
	case fixedParsers[name] != nil:
		return func(text string) ([]byte, error) {
			value, err := fixedParsers[name](text)
			if err != nil {
				return nil, fmt.Errorf("%.60q is no %s", text, name)
			}
			return binary.Append(nil, binary.BigEndian, value)
		}, nil
	}
	return nil, fmt.Errorf("values of the type %s cannot be given as text", d.typeName())
}

// fixedParsers return values of a fixed size, which are written big-endian.
var fixedParsers = map[string]func(string) (any, error){
	"BOOLEAN": func(text string) (any, error) { return strconv.ParseBool(text) },
	"INT8":    parseInteger[int8], "INT16": parseInteger[int16], "INT32": parseInteger[int32], "INT64": parseInteger[int64],
	"DATE": parseInteger[int64], "TIME": parseInteger[int64], "TIMESTAMP": parseInteger[int64], // In milliseconds.
	"FLOAT": func(text string) (any, error) {
		f, err := strconv.ParseFloat(text, 32)
		return float32(f), err
	},
	"DOUBLE": func(text string) (any, error) { return strconv.ParseFloat(text, 64) },
	"INSTANT": parseTime(time.RFC3339, func(t time.Time) any {
		return struct {
			Seconds int64
			Nanos   int32
		}{t.Unix(), int32(t.Nanosecond())}
	}),
	"LOCAL_DATE":      parseTime(time.DateOnly, func(t time.Time) any { return dayAndNanos(t)[0] }),
	"LOCAL_TIME":      parseTime(time.TimeOnly, func(t time.Time) any { return dayAndNanos(t)[1] }),
	"LOCAL_DATE_TIME": parseTime("2006-01-02T15:04:05", func(t time.Time) any { return dayAndNanos(t) }),
}

func parseInteger[T int8 | int16 | int32 | int64](text string) (any, error) {
	i, err := strconv.ParseInt(text, 10, 8*binary.Size(T(0)))
	return T(i), err
}

func parseTime(layout string, value func(time.Time) any) func(string) (any, error) {
	return func(text string) (any, error) {
		t, err := time.Parse(layout, text)
		return value(t), err
	}
}

// dayAndNanos returns the days since 1970, and the time of day.
func dayAndNanos(t time.Time) [2]int64 {
	const day = 24 * time.Hour
	midnight := t.Truncate(day)
	return [2]int64{midnight.Unix() / int64(day/time.Second), int64(t.Sub(midnight))}
}
