package replay

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"geminga/internal/base/name"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/front/agent"
)

// maxRemembered bounds each memo of the server's answers.
const maxRemembered = 1000

// A leftError says why a message stays where it is. The others go on.
type leftError string

func (e leftError) Error() string { return string(e) }

func leftf(format string, args ...any) error { return leftError(fmt.Sprintf(format, args...)) }

type route struct {
	topic name.Topic
	// schema is nil for plain bytes.
	schema *pb.Schema
}

// A router decides where each message goes, and under which schema.
type router struct {
	Options
	server  server
	origins memo[name.Topic]
	schemas memo[*pb.Schema]
}

func (r *router) route(ctx context.Context, message agent.Received) (to route, err error) {
	if message.Encrypted != nil {
		return to, leftError("encrypted messages are not supported")
	}
	if to.topic = r.To; to.topic == (name.Topic{}) {
		var origin string
		for _, property := range message.Properties {
			if property.GetKey() == "REAL_TOPIC" {
				origin = property.GetValue()
			}
		}
		if to.topic, err = r.origins.get(origin, func() (name.Topic, error) { return r.checkOrigin(ctx, origin) }); err != nil {
			return to, err
		}
	}
	if version := message.SchemaVersion; len(version) > 0 {
		to.schema, err = r.schemas.get(string(version), func() (*pb.Schema, error) { return r.server.schema(ctx, r.Source, version) })
	}
	return to, err
}

// checkOrigin trusts nothing: whoever may produce to the source wrote the
// property, and the copy is sent with the operator's rights.
func (r *router) checkOrigin(ctx context.Context, origin string) (name.Topic, error) {
	topic, err := name.ParseTopic(origin)
	switch {
	case origin == "":
		return topic, leftError("there is no REAL_TOPIC property; name a topic with --to")
	case err != nil:
		return topic, leftError("REAL_TOPIC is not a topic's name; name one with --to")
	case topic.Namespace != r.Source.Namespace && !slices.Contains(r.Namespaces, topic.Namespace):
		return topic, leftf("REAL_TOPIC is in another namespace; to allow that, add --allow-namespace %s", topic.Namespace)
	case strings.HasPrefix(topic.Local, "__"):
		return topic, leftf("REAL_TOPIC is %s, which is named as a system topic; if it is none, name it with --to", topic)
	}
	if err := CheckDestination(r.Source, topic); err != nil {
		return topic, leftf("REAL_TOPIC: %v", err)
	}
	switch _, err = r.server.partitionsOf(ctx, topic); {
	case errors.Is(err, ErrNotFound):
		return topic, leftf("%s does not exist; create it, or name another with --to", topic)
	case errors.Is(err, ErrDenied):
		return topic, leftf("these credentials may not use %s", topic)
	}
	return topic, err
}

// checkTo keeps a misspelt name from becoming a topic that nobody reads.
func (r *router) checkTo(ctx context.Context) error {
	if r.To == (name.Topic{}) {
		return nil
	}
	_, err := r.server.partitionsOf(ctx, r.To)
	return err
}

// CheckDestination says why messages of source can never go to a topic.
func CheckDestination(source, to name.Topic) error {
	from, _ := source.SplitPartition()
	if base, _ := to.SplitPartition(); base == from {
		return fmt.Errorf("%s is the topic that is replayed", to)
	}
	if to.Domain != name.Persistent {
		return fmt.Errorf("%s is not persistent, so its receipts do not mean that a message is safe", to)
	}
	return nil
}

// A memo forgets everything when it is full. Any error but a leftError ends
// the replay, so errors are kept too.
type memo[T any] map[string]answer[T]

type answer[T any] struct {
	value T
	err   error
}

func (m *memo[T]) get(key string, find func() (T, error)) (T, error) {
	known, ok := (*m)[key]
	if ok {
		return known.value, known.err
	}
	if *m == nil || len(*m) >= maxRemembered {
		*m = memo[T]{}
	}
	known.value, known.err = find()
	if len(key) <= 2*name.MaxTopicLen {
		(*m)[key] = known
	}
	return known.value, known.err
}
