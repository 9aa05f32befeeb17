package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"geminga/internal/base/name"
	"geminga/internal/topics/access"
	"geminga/internal/topics/catalog"
)

// maxTopicNameBytes is Kafka's limit.
const maxTopicNameBytes = 249

// errCatalogAway answers for a topic or a right that the cache lacks while the store is
// away. Clients would take "unknown" or "not authorized" to be the last word.
var errCatalogAway = refusal{kerr.NotLeaderForPartition, "the metadata store does not answer; try again"}

// kafkaTopic is a topic of the connection's namespace that the caller may use.
type kafkaTopic struct {
	catalog.Topic
	namespace catalog.Namespace
}

// topicFinder looks up the topics of one request. Hits cost no call to the store,
// and all of its misses share one.
type topicFinder struct {
	conn *conn
	need access.Need
	// asked says that the cache has been told to catch up, and current that it has.
	asked, current bool
}

func (c *conn) topicFinder(need access.Need) topicFinder { return topicFinder{conn: c, need: need} }

// find returns the topic with an id or, if that is zero, with a name. An error has
// Kafka's code. A name's rights are judged before anything is said of its topic.
func (f *topicFinder) find(ctx context.Context, kafkaName string, id [16]byte) (kafkaTopic, error) {
	t, err := f.cached(kafkaName, id)
	if err == nil || errors.Is(err, kerr.InvalidTopicException) {
		return t, err
	}
	if !f.asked && f.catchUp(ctx) {
		t, err = f.cached(kafkaName, id)
	}
	if err != nil && !f.current {
		err = errCatalogAway
	}
	return t, err
}

// catchUp reports whether the cache shows all that was stored before the request came.
func (f *topicFinder) catchUp(ctx context.Context) bool {
	if !f.asked {
		f.asked, f.current = true, f.conn.server.opts.Catalog.CaughtUp(ctx)
	}
	return f.current
}

func (f *topicFinder) cached(kafkaName string, id [16]byte) (kafkaTopic, error) {
	t, err := f.shared(kafkaName, id)
	if err != nil {
		return kafkaTopic{}, err
	}
	return *t, nil
}

// recentTopic is the last topic that a connection found, which most ask for again and again.
// It holds until the catalog's next change. Rights are judged afresh each time.
type recentTopic struct {
	kafkaTopic
	changed <-chan struct{}
}

func (r *recentTopic) answers(c *conn, kafkaName string, id [16]byte) bool {
	if r == nil || r.Name.Namespace != c.namespace || r.ID != id && (id != [16]byte{} || r.Name.Local != kafkaName) {
		return false
	}
	select {
	case <-r.changed:
		return false
	default:
		return true
	}
}

// shared is cached with no copy. Its result is read-only.
func (f *topicFinder) shared(kafkaName string, id [16]byte) (*kafkaTopic, error) {
	c := f.conn
	if recent := c.recent.Load(); recent.answers(c, kafkaName, id) {
		if err := c.judgeTopic(recent.Name.Local, f.need); err != nil {
			return nil, err
		}
		return &recent.kafkaTopic, nil
	}
	changed := c.server.opts.Catalog.Changed()
	t, err := f.resolve(kafkaName, id)
	if err != nil {
		return nil, err
	}
	recent := &recentTopic{t, changed}
	c.recent.Store(recent)
	return &recent.kafkaTopic, nil
}

func (f *topicFinder) resolve(kafkaName string, id [16]byte) (kafkaTopic, error) {
	c, unknown := f.conn, kerr.UnknownTopicOrPartition
	byID := id != [16]byte{}
	if byID {
		t, _ := c.server.opts.Catalog.CachedTopic(id) // The zero topic is not visible.
		if unknown, kafkaName = kerr.UnknownTopicID, t.Name.Local; !c.sees(t) {
			return kafkaTopic{}, refusal{unknown, "no topic has this id"}
		}
	}
	if err := c.checkTopicName(kafkaName); err != nil {
		return kafkaTopic{}, err
	}
	if err := c.judgeTopic(kafkaName, f.need); err != nil {
		return kafkaTopic{}, err
	}
	found, err := c.server.opts.Catalog.ResolveCached(c.topicName(kafkaName))
	switch {
	case errors.Is(err, catalog.ErrTopicNotFound), errors.Is(err, catalog.ErrNamespaceNotFound):
		return kafkaTopic{}, refusal{unknown, err.Error()}
	case err != nil:
		return kafkaTopic{}, notServed(err)
	case byID && found.Topic.ID != id:
		return kafkaTopic{}, refusal{unknown, "no topic has this id"}
	}
	return kafkaTopic{found.Topic, found.Namespace}, nil
}

// judgeTopic goes by the cached rights.
func (c *conn) judgeTopic(kafkaName string, need access.Need) error {
	switch err := c.server.opts.Guard.CheckCached(c.caller(), need, access.OnTopic(c.topicName(kafkaName), "")); {
	case err == nil:
		return nil
	case errors.Is(err, access.ErrDenied):
		return refusal{kerr.TopicAuthorizationFailed, err.Error()}
	}
	return errCatalogAway
}

// sees reports whether a topic exists for this connection's client. One whose name
// Kafka forbids does not, since clients would refuse it, or fail on it.
func (c *conn) sees(t catalog.Topic) bool {
	return t.Name.Domain == name.Persistent && t.Name.Namespace == c.namespace && isKafkaName(t.Name.Local)
}

func (c *conn) checkTopicName(kafkaName string) error {
	if !isKafkaName(kafkaName) {
		return refusal{kerr.InvalidTopicException, fmt.Sprintf(
			"%.300q is no name for a Kafka topic; use from 1 to %d ASCII letters, digits, '.', '_' and '-'", kafkaName, maxTopicNameBytes)}
	}
	if whole, index := c.topicName(kafkaName).SplitPartition(); index >= 0 {
		return refusal{kerr.InvalidTopicException, fmt.Sprintf(
			"%q is Pulsar's name for partition %d of %q; use that topic, or choose another name", kafkaName, index, whole.Local)}
	}
	return nil
}

func isKafkaName(text string) bool {
	for i := range len(text) {
		switch b := text[i]; {
		case b >= 'a' && b <= 'z', b >= 'A' && b <= 'Z', b >= '0' && b <= '9', b == '.', b == '_', b == '-':
		default:
			return false
		}
	}
	return text != "" && text != "." && text != ".." && len(text) <= maxTopicNameBytes
}
