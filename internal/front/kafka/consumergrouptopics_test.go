package kafka

import (
	"regexp"
	"testing"
)

// FuzzTopicRegex holds a pattern to what it means alone, whatever anchoring it could break out of.
func FuzzTopicRegex(f *testing.F) {
	for _, regex := range []string{"log-.*", "a|ab", `\Qa`, "(?i)AB", "(a{30}){30}", "a)|(b"} {
		f.Add(regex, "ab")
	}
	f.Fuzz(func(t *testing.T, regex, topic string) {
		whole, err := compileTopicRegex(regex)
		if err != nil || !isKafkaName(topic) {
			return
		}
		plain := regexp.MustCompile(regex)
		plain.Longest()
		if got, want := whole.MatchString(topic), plain.FindString(topic) == topic; got != want {
			t.Errorf("%q on %q: got %v, want %v", regex, topic, got, want)
		}
	})
}
