package name

import (
	"errors"
	"math"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestParseTopicExpandsShortNames(t *testing.T) {
	for input, want := range map[string]string{
		"t":                           "persistent://public/default/t",
		"a/b/t":                       "persistent://a/b/t",
		"non-persistent://a/b/t":      "non-persistent://a/b/t",
		"persistent://a=1/b:2.x_/é ?": "persistent://a=1/b:2.x_/é ?",
		"%2F":                         "persistent://public/default/%2F",
	} {
		if got, err := ParseTopic(input); err != nil || got.String() != want {
			t.Errorf("ParseTopic(%q) = %q, %v; want %q", input, got, err, want)
		}
	}
}

func TestBadTopicsAreRefusedInOneShortLine(t *testing.T) {
	for _, input := range []string{
		"", " ", "a/b", "a/b/", "/b/t", "a//t", "a/c/b/t", "persistent://t", "persistent://a/b", "://a/b/t",
		"http://a/b/t", "a b/c/t", "é/b/t", "../b/t", "a/./t", "t\n", "t\x00", "t\u0085", "\xff",
		strings.Repeat("t", MaxTopicLen+1),
		strings.Repeat("t", MaxTopicLen+1) + "-partition-0",
		strings.Repeat("a", MaxTenantLen+1) + "/b/t",
		"a/" + strings.Repeat("b", MaxNamespaceLen+1) + "/t",
		strings.Repeat("/", 1<<20),
	} {
		_, err := ParseTopic(input)
		if !errors.Is(err, ErrInvalid) || len(err.Error()) > 300 || strings.Contains(err.Error(), "\n") {
			t.Errorf("ParseTopic(%.40q): %v", input, err)
		}
	}
}

func TestParseNamespace(t *testing.T) {
	if got, err := ParseNamespace("public/default"); err != nil || got != Default() {
		t.Errorf("got %v, %v", got, err)
	}
	for _, input := range []string{"", "a", "a/", "/b", "a/b/c", "a/b c"} {
		if _, err := ParseNamespace(input); !errors.Is(err, ErrInvalid) {
			t.Errorf("ParseNamespace(%q): %v", input, err)
		}
	}
}

func TestValidateSubscription(t *testing.T) {
	if err := ValidateSubscription("s t/u"); err != nil {
		t.Error(err)
	}
	for _, input := range []string{"", "  ", "a\tb", "\xc3", strings.Repeat("s", MaxSubscriptionLen+1)} {
		if err := ValidateSubscription(input); !errors.Is(err, ErrInvalid) {
			t.Errorf("ValidateSubscription(%.40q): %v", input, err)
		}
	}
}

func TestOnlyCanonicalDigitsNameAPartition(t *testing.T) {
	for local, want := range map[string]int{
		"t": -1, "t-partition-0": 0, "t-partition-10": 10, "t-partition-1-partition-2": 2,
		"t-partition-2147483647": math.MaxInt32, "t-partition-2147483648": -1,
		"t-partition-": -1, "t-partition-01": -1, "t-partition-+1": -1, "t-partition--1": -1,
		"t-partition-1_0": -1, "t-partition-0-sub-DLQ": -1, "-partition-0": -1,
	} {
		topic := Topic{Domain: Persistent, Namespace: Default(), Local: local}
		if base, index := topic.SplitPartition(); index != want || base.Partition(index) != topic {
			t.Errorf("%q split into %q, %d; want index %d", local, base.Local, index, want)
		}
	}
}

func TestLongestTopicHasValidPartitions(t *testing.T) {
	topic, err := ParseTopic(strings.Repeat("t", MaxTopicLen))
	if err != nil {
		t.Fatal(err)
	}
	if err := topic.Partition(math.MaxInt32).Validate(); err != nil {
		t.Error(err)
	}
}

func TestPrintedTopicsParseToThemselves(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		input := rapid.StringMatching(`((non-)?persistent://)?([ab:]{1,2}/[ab:]{1,2}/)?[a:/% é]{1,4}(-partition-[01]{1,2})?`).Draw(t, "input")
		topic, err := ParseTopic(input)
		if err != nil {
			return
		}
		if again, err := ParseTopic(topic.String()); err != nil || again != topic {
			t.Fatalf("%#v came back as %#v, %v", topic, again, err)
		}
	})
}

func TestEscapeGivesOneReversibleSegment(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := string(rapid.SliceOf(rapid.SampledFrom([]byte("/%2F+ .\x00\xffa"))).Draw(t, "text"))
		segment := Escape(text)
		if back, err := Unescape(segment); err != nil || back != text || strings.Contains(segment, "/") {
			t.Fatalf("%q became %q, then %q, %v", text, segment, back, err)
		}
	})
}

// Escaped names are stored in keys, so the escaping can never change.
func TestEscapeIsStable(t *testing.T) {
	if got, want := Escape("aZ0-_.~$&+=:@ /%,;?é"), "aZ0-_.~$&+=:@%20%2F%25%2C%3B%3F%C3%A9"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
