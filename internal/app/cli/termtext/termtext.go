// Package termtext writes texts that came from elsewhere, such as names and payloads, so
// that they cannot control a terminal.
package termtext

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf8"
)

// Escape keeps a payload from moving the cursor, changing colours or
// reordering text. Valid JSON stays valid, with the same meaning.
func Escape(text []byte) []byte {
	escaped := make([]byte, 0, len(text)+1)
	for len(text) > 0 {
		r, size := utf8.DecodeRune(text)
		switch {
		case r == utf8.RuneError && size == 1:
			escaped = fmt.Appendf(escaped, `\x%02x`, text[0])
		case r == '\n':
			escaped = append(escaped, `\n`...)
		case r == '\r':
			escaped = append(escaped, `\r`...)
		case r != '\t' && unicode.In(r, unicode.Cc, unicode.Bidi_Control):
			escaped = fmt.Appendf(escaped, `\u%04x`, r)
		default:
			escaped = append(escaped, text[:size]...)
		}
		text = text[size:]
	}
	return escaped
}

// Printable makes a text that came from elsewhere safe for a terminal, and for a table.
func Printable(text string) string {
	return strings.ReplaceAll(string(Escape([]byte(text))), "\t", `\t`)
}

// WriteTable aligns rows, of which the first is the heading.
func WriteTable(w io.Writer, rows [][]string) error {
	var text strings.Builder
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = cmp.Or(Printable(cell), "-")
		}
		text.WriteString(strings.Join(cells, "\t") + "\n")
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if _, err := io.WriteString(table, text.String()); err != nil {
		return err
	}
	return table.Flush()
}

// WriteJSON writes one line.
func WriteJSON(w io.Writer, v any) error {
	line, err := json.Marshal(v)
	if err != nil {
		return err
	}
	_, err = w.Write(append(Escape(line), '\n'))
	return err
}
