package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/topics/catalog"
	"geminga/internal/topics/topic"
)

func (c *conn) deleteTopics(r request, req *kmsg.DeleteTopicsRequest) kmsg.Response {
	var changes []*topicChange
	for _, kafkaName := range req.TopicNames {
		changes = append(changes, &topicChange{asked: topicRef{name: kafkaName}, apply: c.deleteTopic})
	}
	for _, t := range req.Topics {
		changes = append(changes, &topicChange{asked: refOf(t.Topic, t.TopicID), apply: c.deleteTopic})
	}
	resp := kmsg.NewPtrDeleteTopicsResponse()
	for _, change := range (topicAdmin{why: "Delete a topic", timeoutMillis: req.TimeoutMillis}).run(c, r, changes) {
		out := kmsg.DeleteTopicsResponseTopic{TopicID: change.asked.id, ErrorCode: topicAdminCode(change.err), ErrorMessage: messageOf(change.err)}
		if found := change.topic; found.Name.Local != "" {
			out.Topic, out.TopicID = new(found.Name.Local), found.ID
		} else if change.asked.id == [16]byte{} {
			out.Topic = new(change.asked.name)
		}
		resp.Topics = append(resp.Topics, out)
	}
	return resp
}

// deleteTopic uses no force. Kafka's clients are never in the way, and Pulsar's keep
// the protection that their own protocol gives them.
func (c *conn) deleteTopic(ctx context.Context, t kafkaTopic) (any, error) {
	err := c.server.opts.Broker.DeleteResolved(ctx, catalog.Resolved{Namespace: t.namespace, Topic: t.Topic, Partition: -1}, false)
	if errors.Is(err, topic.ErrInUse) {
		err = fmt.Errorf("stop the topic's Pulsar clients, or delete it with force through the REST API: %w", err)
	}
	return nil, err
}
