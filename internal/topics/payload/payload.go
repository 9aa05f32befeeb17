// Package payload makes a message's bytes readable, by its schema if it has one. It does no I/O.
//
// Invariants:
//   - Any bytes can be shown. Those that do not fit their schema are shown as if they had none, with the reason.
//   - The text stays within its limit, and the work grows only with that and with the payload's size.
package payload

import (
	"bytes"
	"encoding/base64"
	"unicode"
	"unicode/utf8"

	"geminga/internal/topics/schema/jsontext"
)

// The encodings of a Shown.
const (
	JSON   = "json"
	Text   = "text"
	Base64 = "base64"
)

// Shown is a payload as people read it.
type Shown struct {
	Encoding string
	Text     string
	// Size is that of the payload, and Truncated says that Text covers only its start.
	Size      int
	Truncated bool
	// Schema is the type that decoded it, and Problem why its schema did not.
	Schema, Problem string
	// Discarded counts the text that was written before the problem showed.
	Discarded int
}

// Exact shows bytes in Base64.
func Exact(data []byte, limit int) Shown {
	start := data[:min(len(data), limit/4*3)]
	return Shown{Encoding: Base64, Text: base64.StdEncoding.EncodeToString(start), Size: len(data), Truncated: len(start) < len(data)}
}

// Plain shows bytes as text if that is what they look like.
func Plain(data []byte, limit int) Shown {
	if !IsText(jsontext.Clip(data, limit)) {
		return Exact(data, limit)
	}
	return asText(data, limit)
}

func asText(data []byte, limit int) Shown {
	start := jsontext.Clip(data, limit)
	return Shown{Encoding: Text, Text: string(start), Size: len(data), Truncated: len(start) < len(data)}
}

// IsText reports whether bytes are UTF-8 with no control character but tabs and the ends of lines.
func IsText(data []byte) bool {
	return utf8.Valid(data) && !bytes.ContainsFunc(data, func(r rune) bool { return unicode.IsControl(r) && r != '\t' && r != '\n' && r != '\r' })
}
