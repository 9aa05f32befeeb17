package termtext

import "testing"

func TestEscapeControls(t *testing.T) {
	for text, want := range map[string]string{
		"plain\ttext, grüße 世界": "plain\ttext, grüße 世界",
		"two\r\nlines":          `two\r\nlines`,
		"\x1b[2J\x7f\u009b":     `\u001b[2J\u007f\u009b`,
		"left\u202eright":       `left\u202eright`,
		"\xff\x9b":              `\xff\x9b`,
	} {
		if got := string(Escape([]byte(text))); got != want {
			t.Errorf("Escape(%q) = %q, want %q", text, got, want)
		}
	}
}
