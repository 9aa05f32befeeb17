package etcdstore

import (
	"fmt"
	"strings"
	"testing"
)

func wantText(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got %v, want an error with %q", err, part)
		}
	}
}

func TestURLsInEverySpelling(t *testing.T) {
	for text, want := range map[string]string{
		"etcd://a:1":                        "{[a:1]  }",
		" etcd://a:1, b:2,a:1/ ":            "{[a:1 b:2]  }",
		"etcd://a:1,[::1]:2/x/y":            "{[a:1 [::1]:2]  /x/y/}",
		"etcd:http://a:1":                   "{[a:1] http }",
		"etcd:https://a:1/,https://b:2/pre": "{[a:1 b:2] https /pre/}",
	} {
		if got, err := ParseURL(text); err != nil || fmt.Sprint(got) != want {
			t.Errorf("%q gave %v, %v; want %s", text, got, err, want)
		}
	}
}

func TestBadURLsSayWhatIsWrong(t *testing.T) {
	for text, want := range map[string]string{
		"":                            "does not name an etcd",
		"zk:a:2181":                   "no other store",
		"etcd://":                     "not HOST:PORT",
		"etcd://a":                    "not HOST:PORT",
		"etcd://a:1,":                 "not HOST:PORT",
		"etcd://a:0":                  "1 to 65535",
		"etcd://a:65536":              "1 to 65535",
		"etcd://a:1/x,b:2":            "must come last",
		"etcd://a:1/x?tls=true":       "a ? or a #",
		"etcd:unix://a:1":             "neither http nor https",
		"etcd:http://a:1,https://b:2": "mixes",
		"etcd://root:hunter2@a:1":     "password",
	} {
		_, err := ParseURL(text)
		if wantText(t, err, want); strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the error repeats a password: %v", err)
		}
	}
}

func TestJoinTakesAClientAddressInAnySpelling(t *testing.T) {
	for _, text := range []string{"etcd:1", "etcd://etcd:1", "http://etcd:1/", "etcd:http://etcd:1"} {
		if got, err := parseJoin(text); err != nil || fmt.Sprint(got.Addresses) != "[etcd:1]" {
			t.Errorf("%q gave %v, %v", text, got, err)
		}
	}
}
