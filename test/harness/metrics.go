package harness

import (
	"strconv"
	"strings"
	"testing"
)

// Metric returns the sum of a metric's series. One that has none fails the test.
func (s *Server) Metric(t testing.TB, name string) (sum float64) {
	t.Helper()
	var found bool
	for line := range strings.Lines(s.MustDo(t, "GET", "/metrics", "")) {
		if !strings.HasPrefix(line, name+"{") && !strings.HasPrefix(line, name+" ") {
			continue
		}
		value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
		if err != nil {
			t.Fatal(err)
		}
		sum, found = sum+value, true
	}
	if !found {
		t.Fatalf("%s has no metric %s", s.HTTPURL, name)
	}
	return sum
}
