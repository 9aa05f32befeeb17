// Package jsontext writes the start of a JSON document. It does no I/O.
//
// Invariant: a writer holds little more than its limit, however much it is given. A
// caller that writes something at each step, and stops once it is full, is bounded too.
package jsontext

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"
)

// MaxDepth bounds the values within one another that a caller should follow.
const MaxDepth = 100

// ErrTooDeep is for a caller that reaches MaxDepth.
var ErrTooDeep = fmt.Errorf("it is nested more than %d deep", MaxDepth)

// Writer drops what comes after its Limit of bytes.
type Writer struct {
	Limit int
	text  []byte
}

// Full reports whether something has been dropped.
func (w *Writer) Full() bool { return len(w.text) > w.Limit }

// Text returns what fits, cut between characters.
func (w *Writer) Text() string { return string(Clip(w.text, w.Limit)) }

// Clip cuts text to a limit, without splitting a character.
func Clip[T string | []byte](text T, limit int) T {
	if len(text) <= limit {
		return text
	}
	for i := 1; i < utf8.UTFMax && limit > 0 && !utf8.RuneStart(text[limit]); i++ {
		limit--
	}
	return text[:limit]
}

// room is enough bytes to fill the writer.
func (w *Writer) room() int { return max(w.Limit+utf8.UTFMax-len(w.text), 0) }

// Raw writes punctuation, a number, or other JSON as it is.
func (w *Writer) Raw(text string) { w.text = append(w.text, text[:min(len(text), w.room())]...) }

// Document is Raw for bytes.
func (w *Writer) Document(text []byte) { w.text = append(w.text, text[:min(len(text), w.room())]...) }

// String writes text in quotes. Bytes that are not UTF-8 become U+FFFD.
func (w *Writer) String(text string) {
	var quoted strings.Builder
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(Clip(text, w.room())) // Any string can be encoded.
	w.Raw(strings.TrimSuffix(quoted.String(), "\n"))
}

// StringBytes is String for bytes.
func (w *Writer) StringBytes(text []byte) { w.String(string(Clip(text, w.room()))) }

// Key starts the member of an object, which others may have preceded.
func (w *Writer) Key(name string, first bool) {
	w.Element(first)
	w.String(name)
	w.Raw(":")
}

// Element starts the element of a list, which others may have preceded.
func (w *Writer) Element(first bool) {
	if !first {
		w.Raw(",")
	}
}

// Base64 writes bytes as a string.
func (w *Writer) Base64(data []byte) {
	w.Raw(`"` + base64.StdEncoding.EncodeToString(data[:min(len(data), w.room())]) + `"`)
}

// Int writes all the digits of a number.
func (w *Writer) Int(n int64) { w.Raw(strconv.FormatInt(n, 10)) }

// Float writes a number of 32 or 64 bits, or a string for one that JSON lacks.
func (w *Writer) Float(f float64, bits int) {
	if text := strconv.FormatFloat(f, 'g', -1, bits); math.IsNaN(f) || math.IsInf(f, 0) {
		w.String(text)
	} else {
		w.Raw(text)
	}
}
