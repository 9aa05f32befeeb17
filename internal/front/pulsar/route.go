package pulsar

import (
	"context"
	"fmt"

	"geminga/internal/base/wire/pulsarwire"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
)

// handle decodes the frequent commands in place, and the rest in full.
func (c *conn) handle(frame []byte) error {
	command, body, err := pulsarwire.SplitFrame(frame)
	if err != nil {
		return err
	}
	kind, inner, err := pulsarwire.PeekCommand(command)
	if err != nil {
		return err
	}
	if c.connected == (kind == pb.BaseCommand_CONNECT) {
		return fmt.Errorf("%w: got %s, but CONNECT must come first, and only once", errViolation, kind)
	}
	if kind == pb.BaseCommand_SEND {
		return c.handleSend(inner, body)
	}
	if err := c.publishRun(); err != nil {
		return err
	}
	switch kind {
	case pb.BaseCommand_ACK:
		return c.handleAck(inner)
	case pb.BaseCommand_FLOW:
		return c.handleFlow(inner)
	case pb.BaseCommand_REDELIVER_UNACKNOWLEDGED_MESSAGES:
		return c.handleRedeliver(inner)
	}
	if len(command) > maxRequestBytes {
		return fmt.Errorf("%w: a %s of %d bytes is over the limit of %d", errViolation, kind, len(command), maxRequestBytes)
	}
	cost := requestCost + 64*int64(len(command))
	if err := c.take(c.asking, cost); err != nil {
		return err
	}
	var rest request
	cmd, err := pulsarwire.DecodeCommand(command)
	if err == nil {
		rest, err = c.route(cmd)
	}
	if rest == nil {
		c.asking.Release(cost)
		return err
	}
	c.requests.Go(func() {
		defer c.asking.Release(cost)
		ctx, cancel := context.WithTimeoutCause(c.ctx, requestTimeout, errTimeout)
		defer cancel()
		rest(ctx)
		c.review(cmd)
	})
	return nil
}

// request is the part of a command's handling that may wait. What must keep the
// order of the connection's commands is done before it, on the reader.
type request func(context.Context)

func (c *conn) route(cmd *pb.BaseCommand) (request, error) {
	if err := c.authorize(cmd); err != nil {
		return nil, c.refuse(cmd, err)
	}
	switch cmd.GetType() {
	case pb.BaseCommand_CONNECT:
		return nil, c.handleConnect(cmd.GetConnect())
	case pb.BaseCommand_AUTH_RESPONSE:
		return nil, c.handleAuthResponse(cmd.GetAuthResponse())
	case pb.BaseCommand_PING:
		c.pong()
	case pb.BaseCommand_PONG:
		c.handlePong()
	case pb.BaseCommand_LOOKUP:
		return with(c.lookup, cmd.GetLookupTopic()), nil
	case pb.BaseCommand_PARTITIONED_METADATA:
		return with(c.partitionedMetadata, cmd.GetPartitionMetadata()), nil
	case pb.BaseCommand_GET_TOPICS_OF_NAMESPACE:
		return with(c.topicsOfNamespace, cmd.GetGetTopicsOfNamespace()), nil
	case pb.BaseCommand_WATCH_TOPIC_LIST:
		return c.handleWatch(cmd.GetWatchTopicList()), nil
	case pb.BaseCommand_WATCH_TOPIC_LIST_CLOSE:
		c.handleCloseWatch(cmd.GetWatchTopicListClose())
	case pb.BaseCommand_PRODUCER:
		return c.handleProducer(cmd.GetProducer()), nil
	case pb.BaseCommand_CLOSE_PRODUCER:
		return c.handleCloseProducer(cmd.GetCloseProducer()), nil
	case pb.BaseCommand_SUBSCRIBE:
		return c.handleSubscribe(cmd.GetSubscribe()), nil
	case pb.BaseCommand_CLOSE_CONSUMER:
		c.handleCloseConsumer(cmd.GetCloseConsumer())
	case pb.BaseCommand_UNSUBSCRIBE:
		return with(c.unsubscribe, cmd.GetUnsubscribe()), nil
	case pb.BaseCommand_SEEK:
		return with(c.seek, cmd.GetSeek()), nil
	case pb.BaseCommand_GET_LAST_MESSAGE_ID:
		return with(c.lastMessageID, cmd.GetGetLastMessageId()), nil
	case pb.BaseCommand_CONSUMER_STATS:
		return with(c.consumerStats, cmd.GetConsumerStats()), nil
	case pb.BaseCommand_GET_SCHEMA:
		return with(c.getSchema, cmd.GetGetSchema()), nil
	case pb.BaseCommand_GET_OR_CREATE_SCHEMA:
		return with(c.getOrCreateSchema, cmd.GetGetOrCreateSchema()), nil
	default:
		return nil, c.refuseUnsupported(cmd)
	}
	return nil, nil
}

func with[Command any](handler func(context.Context, Command), cmd Command) request {
	return func(ctx context.Context) { handler(ctx, cmd) }
}

func (c *conn) reply(cmd *pb.BaseCommand) {
	c.out.reply(func(dst []byte) []byte { return pulsarwire.AppendCommand(dst, cmd) })
}

// answer replies with SUCCESS, or with ERROR if err is not nil.
func (c *conn) answer(requestID uint64, err error) {
	if err == nil {
		c.reply(&pb.BaseCommand{Type: pb.BaseCommand_SUCCESS.Enum(), Success: &pb.CommandSuccess{RequestId: &requestID}})
		return
	}
	code, message := describe(err)
	c.reply(&pb.BaseCommand{Type: pb.BaseCommand_ERROR.Enum(), Error: &pb.CommandError{RequestId: &requestID, Error: code, Message: message}})
}
