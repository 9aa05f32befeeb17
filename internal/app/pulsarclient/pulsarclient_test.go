package pulsarclient

import (
	"slices"
	"testing"
)

func TestAddresses(t *testing.T) {
	for url, want := range map[string][]string{
		"pulsar://a":              {"a:6650"},
		"pulsar+ssl://a,b:1/":     {"a:6651", "b:1"},
		"http://[::1]:8080/admin": {"[::1]:8080"},
		"localhost:6650":          nil,
		"kafka://a":               nil,
		"pulsar://":               nil,
		"pulsar://a:port":         nil,
	} {
		got, err := addresses(url)
		if !slices.Equal(got, want) || (err != nil) != (want == nil) {
			t.Errorf("addresses(%q) = %v, %v; want %v", url, got, err, want)
		}
	}
}
