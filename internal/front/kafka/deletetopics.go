package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/topics/catalog"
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

// deleteTopic uses force, since no client stands in the way of a deletion in Kafka.
func (c *conn) deleteTopic(ctx context.Context, t kafkaTopic) (any, error) {
	return nil, c.server.opts.Broker.DeleteResolved(ctx, catalog.Resolved{Namespace: t.namespace, Topic: t.Topic, Partition: -1}, true)
}
