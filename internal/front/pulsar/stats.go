package pulsar

import (
	"context"
	"time"

	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/topics/topic"
)

func (c *conn) consumerStats(_ context.Context, cmd *pb.CommandConsumerStats) {
	var sub topic.SubscriptionStats
	err := errNoConsumer
	if _, handle := c.attached(cmd.GetConsumerId()); handle != nil {
		sub, err = handle.Stats()
	}
	response := &pb.CommandConsumerStatsResponse{}
	if err != nil {
		response.ErrorCode, response.ErrorMessage = describe(err)
	} else {
		s := sub.Consumers[0]
		response = &pb.CommandConsumerStatsResponse{
			ConsumerName: &s.Name, Address: &s.Address, ConnectedSince: new(s.Since.Format(time.RFC3339Nano)),
			Type: new(sub.Type.String()), MsgBacklog: new(uint64(sub.Backlog)),
			MsgRateOut: &s.Out.MessageRate, MsgThroughputOut: &s.Out.ByteRate,
			AvailablePermits: new(uint64(s.Permits)), UnackedMessages: new(uint64(s.Unacked)), BlockedConsumerOnUnackedMsgs: &s.Blocked,
		}
	}
	response.RequestId = cmd.RequestId
	c.reply(&pb.BaseCommand{Type: pb.BaseCommand_CONSUMER_STATS_RESPONSE.Enum(), ConsumerStatsResponse: response})
}
