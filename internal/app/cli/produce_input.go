package cli

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"unicode/utf8"

	"github.com/apache/pulsar-client-go/pulsar"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"geminga/internal/app/cli/termtext"
)

// maxInputBytes bounds the memory spent on one message of the input. The
// server's own limit on a message, 5 MiB by default, usually comes first.
const maxInputBytes = 64 << 20

var errInputTooLong = fmt.Errorf("it takes over %d MiB of input; split it", maxInputBytes>>20)

// A messageSource ends at its first error.
type messageSource = iter.Seq2[*pulsar.ProducerMessage, error]

// inputFormats are the values of produce's --input.
var inputFormats = map[string]struct {
	read   func(io.Reader) messageSource
	prompt string
}{
	"lines": {lineMessages, "Type a message on each line, and Ctrl-D to finish."},
	"json":  {jsonMessages, "Type a JSON object for each message, and Ctrl-D to finish."},
	"raw":   {wholeMessage, "Type the message, and Ctrl-D to finish."},
}

func argumentMessages(payloads []string) messageSource {
	return func(yield func(*pulsar.ProducerMessage, error) bool) {
		for _, payload := range payloads {
			if !yield(&pulsar.ProducerMessage{Payload: []byte(payload)}, nil) {
				return
			}
		}
	}
}

func lineMessages(in io.Reader) messageSource {
	return func(yield func(*pulsar.ProducerMessage, error) bool) {
		lines := bufio.NewScanner(in)
		lines.Buffer(nil, maxInputBytes)
		// After a failed read, the scanner offers what it has as if it were a line.
		for lines.Scan() && lines.Err() == nil {
			if !yield(&pulsar.ProducerMessage{Payload: bytes.Clone(lines.Bytes())}, nil) {
				return
			}
		}
		if err := lines.Err(); errors.Is(err, bufio.ErrTooLong) {
			yield(nil, fmt.Errorf("a line of input is over %d MiB; split it", maxInputBytes>>20))
		} else if err != nil {
			yield(nil, fmt.Errorf("read standard input: %w", err))
		}
	}
}

func wholeMessage(in io.Reader) messageSource {
	return func(yield func(*pulsar.ProducerMessage, error) bool) {
		switch payload, err := io.ReadAll(io.LimitReader(in, maxInputBytes+1)); {
		case err != nil:
			yield(nil, fmt.Errorf("read standard input: %w", err))
		case len(payload) > maxInputBytes:
			yield(nil, errInputTooLong)
		default:
			yield(&pulsar.ProducerMessage{Payload: payload}, nil)
		}
	}
}

// jsonMessages reads what consume --json prints, also once jq has indented it.
func jsonMessages(in io.Reader) messageSource {
	return func(yield func(*pulsar.ProducerMessage, error) bool) {
		bounded := &io.LimitedReader{R: transform.NewReader(in, unicode.BOMOverride(encoding.Nop.NewDecoder()))}
		values := json.NewDecoder(bounded)
		for {
			bounded.N = maxInputBytes
			var value json.RawMessage
			var message *pulsar.ProducerMessage
			err := values.Decode(&value)
			switch {
			case err == nil:
				message, err = decodeMessage(value)
			case bounded.N == 0:
				err = errInputTooLong
			case errors.Is(err, io.EOF):
				return
			default:
				err = fmt.Errorf("cannot read it as JSON: %w", err)
			}
			if !yield(message, err) || err != nil {
				return
			}
		}
	}
}

// decodeMessage reverses encodeMessage, but for what a server assigns.
func decodeMessage(text []byte) (*pulsar.ProducerMessage, error) {
	if !utf8.Valid(text) {
		return nil, errors.New("its JSON is not UTF-8; convert it, or put bytes in payloadBase64")
	}
	var j jsonMessage
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&j); err != nil {
		return nil, fmt.Errorf(`it is not an object like those of consume --json, such as {"key":"k","payload":"text"}: %s`, termtext.Printable(err.Error()))
	}
	message := &pulsar.ProducerMessage{
		Payload: j.PayloadBase64, Key: j.Key, OrderingKey: j.OrderingKey + string(j.OrderingKeyBase64),
		Properties: j.Properties, EventTime: j.EventTime,
	}
	if j.Payload != nil {
		message.Payload = []byte(*j.Payload)
	}
	switch {
	case j.Payload != nil && j.PayloadBase64 != nil, j.OrderingKey != "" && j.OrderingKeyBase64 != nil:
		return nil, errors.New("it has a field both as text and in base64; keep one")
	case j.NullValue && len(message.Payload) > 0:
		return nil, errors.New("it has both nullValue and a payload; keep one")
	case j.NullValue:
		message.Payload = nil
	case message.Payload == nil:
		return nil, errors.New("it needs payload, payloadBase64 or nullValue")
	}
	return message, nil
}
