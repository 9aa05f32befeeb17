package amount

import (
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestParse(t *testing.T) {
	for _, c := range []struct {
		unit    Unit
		text    string
		want    int64
		refusal string
	}{
		{Bytes, "512", 512, ""},
		{Bytes, "10G", 10 << 30, ""},
		{Bytes, "10 GiB", 10 << 30, ""},
		{Bytes, "1.5kb", 1536, ""},
		{Megabytes, "1T", 1 << 20, ""},
		{Seconds, "1h30m", 5400, ""},
		{Seconds, "1.5d", 129600, ""},
		{Minutes, "2w", 20160, ""},
		{Milliseconds, "1m500ms", 60500, ""},
		{Minutes, "0", 0, ""},

		{Megabytes, "100", 0, "not a whole number of MiB"},
		{Minutes, "90s", 0, "not a whole number of minutes"},
		{Seconds, "3600", 0, "not a time"},
		{Seconds, "1M", 0, "not a time"},
		{Seconds, "1mo", 0, "not a time"},
		{Seconds, "-5s", 0, "not a time"},
		{Bytes, "1,5G", 0, "not a size"},
		{Bytes, "7d", 0, "not a size"},
		{Bytes, "", 0, "not a size"},
		{Bytes, "8192P", 0, "too large"},
	} {
		got, err := c.unit.Parse(c.text)
		if got != c.want || (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%q in %s: got %d, %v; want %d, %q", c.text, c.unit.name, got, err, c.want, c.refusal)
		}
	}
}

func TestWhatIsWrittenIsReadBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		unit := rapid.SampledFrom([]Unit{Bytes, Megabytes, Milliseconds, Seconds, Minutes}).Draw(t, "unit")
		n := rapid.Int64Range(0, 1<<32).Draw(t, "n") * rapid.SampledFrom([]int64{1, 60, 1 << 10, 86400, 1 << 30}).Draw(t, "factor")
		if got, err := unit.Parse(unit.Format(n)); got != n || err != nil {
			t.Fatalf("%d is written as %s, and read as %d, %v", n, unit.Format(n), got, err)
		}
	})
}
