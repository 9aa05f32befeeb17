package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func (c *conn) createPartitions(r request, req *kmsg.CreatePartitionsRequest) kmsg.Response {
	grow := c.server.opts.Catalog.GrowTopic
	if req.ValidateOnly {
		grow = c.server.opts.Catalog.CheckGrowth
	}
	changes := make([]*topicChange, len(req.Topics))
	for i, asked := range req.Topics {
		changes[i] = &topicChange{asked: topicRef{name: asked.Topic}, apply: func(ctx context.Context, t kafkaTopic) (any, error) {
			switch {
			case len(asked.Assignment) > 0:
				return nil, errAssignedReplicas
			case !t.Partitioned():
				return nil, refuseAs(kerr.InvalidPartitions, "%q is one of Pulsar's non-partitioned topics, which cannot grow; create a new topic", asked.Topic)
			case asked.Count <= t.count():
				return nil, refuseAs(kerr.InvalidPartitions, "%q has %d partitions, so %d would not be an increase", asked.Topic, t.count(), asked.Count)
			}
			return asked.Count, grow(ctx, t.Name, int(asked.Count))
		}}
	}
	resp := kmsg.NewPtrCreatePartitionsResponse()
	admin := topicAdmin{why: "Raise the number of partitions", validateOnly: req.ValidateOnly, timeoutMillis: req.TimeoutMillis}
	for _, change := range admin.run(c, r, changes) {
		resp.Topics = append(resp.Topics, kmsg.CreatePartitionsResponseTopic{
			Topic: change.asked.name, ErrorCode: topicAdminCode(change.err), ErrorMessage: messageOf(change.err),
		})
	}
	return resp
}
