package kafka

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"geminga/internal/cluster/group/membership"
	"geminga/internal/topics/access"
)

const (
	maxRegexBytes = 4 << 10
	// maxRegexSteps bounds the work for each byte of a name, which counted repeats could multiply by a thousand.
	maxRegexSteps = 4 << 10
	// maxRegexMatches is more topics than any member has room for.
	maxRegexMatches = 8 << 10
)

// regexMatches is what a regular expression matched, and holds until changed is closed.
type regexMatches struct {
	regex   string
	topics  []membership.Topic
	changed <-chan struct{}
}

// resolveSubscription returns the topics of a subscription that exist, and that the
// caller may describe. Only where it differs from what was known does it wait for the store (P6).
func (c *conn) resolveSubscription(ctx context.Context, s, known membership.Subscription) ([]membership.Topic, error) {
	finder := c.topicFinder(access.Lookup)
	if s.Regex != known.Regex {
		finder.catchUp(ctx)
	}
	matched, err := c.matchTopics(ctx, s.Regex)
	if err != nil {
		return nil, err
	}
	topics, renamed := slices.Clone(matched), !slices.Equal(s.Names, known.Names)
	seen := make(map[membership.TopicID]bool, len(matched))
	for _, t := range matched {
		seen[t.ID] = true
	}
	for _, name := range s.Names {
		t, err := finder.cached(name, [16]byte{})
		if err != nil && renamed && !finder.asked && finder.catchUp(ctx) {
			t, err = finder.cached(name, [16]byte{})
		}
		switch {
		case err == nil:
			if !seen[t.ID] {
				topics = append(topics, subscribedTopic(t))
			}
		case errors.Is(err, kerr.TopicAuthorizationFailed):
			if renamed && finder.current {
				return nil, err
			}
		case !errors.Is(err, kerr.UnknownTopicOrPartition) && !errors.Is(err, kerr.InvalidTopicException):
			// A member does not lose a topic because the catalog cannot be read.
			return nil, refusal{kerr.CoordinatorLoadInProgress, err.Error()}
		}
	}
	return topics, nil
}

func subscribedTopic(t kafkaTopic) membership.Topic {
	return membership.Topic{ID: t.ID, Name: t.Name.Local, Partitions: t.count()}
}

// matchTopics looks at the namespace again only if the catalog has changed.
func (c *conn) matchTopics(ctx context.Context, regex string) ([]membership.Topic, error) {
	if regex == "" {
		return nil, nil
	}
	if last := c.grouping.matches; last.regex == regex {
		select {
		case <-last.changed:
		default:
			return last.topics, nil
		}
	}
	whole, err := compileTopicRegex(regex)
	if err != nil {
		return nil, refusal{kerr.InvalidRegularExpression, fmt.Sprintf("the subscription %.200q cannot be used: %v", regex, err)}
	}
	matches := regexMatches{regex: regex, changed: c.server.opts.Catalog.Changed()}
	all, err := c.server.opts.Catalog.CachedTopics(c.namespace)
	if err != nil {
		return nil, err
	}
	for _, t := range all {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		if len(matches.topics) == maxRegexMatches || !c.sees(t) || !whole.MatchString(t.Name.Local) {
			continue
		}
		switch err := c.judgeTopic(t.Name.Local, access.Lookup); {
		case err == nil:
			matches.topics = append(matches.topics, subscribedTopic(kafkaTopic{Topic: t}))
		case !errors.Is(err, kerr.TopicAuthorizationFailed):
			return nil, errGrantsAway
		}
	}
	c.grouping.matches = matches
	return matches.topics, nil
}

// compileTopicRegex takes RE2's syntax, as Kafka does, and matches whole names.
func compileTopicRegex(regex string) (*regexp.Regexp, error) {
	if len(regex) > maxRegexBytes {
		return nil, fmt.Errorf("it is longer than %d bytes", maxRegexBytes)
	}
	parsed, err := syntax.Parse(regex, syntax.Perl)
	if err != nil {
		return nil, err
	}
	if regexSteps(parsed) > maxRegexSteps {
		return nil, errors.New("it repeats too much; use * or + in place of large counts")
	}
	return regexp.Compile(`^(?:` + parsed.String() + `)$`)
}

// regexSteps estimates the size of a program, before memory is spent on it. The
// parser keeps the product of nested counts to 1,000.
func regexSteps(re *syntax.Regexp) int {
	steps := 1
	if re.Op == syntax.OpLiteral {
		steps = len(re.Rune)
	}
	for _, sub := range re.Sub {
		steps += regexSteps(sub)
	}
	return steps * max(1, re.Min, re.Max)
}
