package pulsar

import (
	"context"
	"errors"
	"maps"
	"slices"

	"geminga/internal/base/audit"
	"geminga/internal/base/name"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/topics/access"
	"geminga/internal/topics/topic"
)

// A command that names a topic or a namespace is judged on the reader, before it
// has any effect. One that names a producer, consumer or watcher is not: that was
// judged when it attached, and is taken away when its right is.

// claim is one right that a command needs.
type claim struct {
	need   access.Need
	target access.Target
}

// claimsOf returns what a command needs. A name that cannot be parsed needs
// nothing, since its handler refuses it for that. A command that is not listed
// needs what nobody has, so that a new one cannot be left open.
func claimsOf(cmd *pb.BaseCommand) []claim {
	switch cmd.GetType() {
	case pb.BaseCommand_LOOKUP:
		return onTopic(access.Lookup, cmd.GetLookupTopic().GetTopic(), "")
	case pb.BaseCommand_PARTITIONED_METADATA:
		return onTopic(access.Lookup, cmd.GetPartitionMetadata().GetTopic(), "")
	case pb.BaseCommand_GET_SCHEMA:
		return onTopic(access.Lookup, cmd.GetGetSchema().GetTopic(), "")
	case pb.BaseCommand_GET_OR_CREATE_SCHEMA:
		return onTopic(access.Produce, cmd.GetGetOrCreateSchema().GetTopic(), "")
	case pb.BaseCommand_PRODUCER:
		producer := cmd.GetProducer()
		claims := onTopic(access.Produce, producer.GetTopic(), "")
		if initial := producer.GetInitialSubscriptionName(); initial != "" {
			claims = append(claims, onTopic(access.Consume, producer.GetTopic(), initial)...)
		}
		return claims
	case pb.BaseCommand_SUBSCRIBE:
		return onTopic(access.Consume, cmd.GetSubscribe().GetTopic(), cmd.GetSubscribe().GetSubscription())
	case pb.BaseCommand_GET_TOPICS_OF_NAMESPACE:
		return onNamespace(cmd.GetGetTopicsOfNamespace().GetNamespace())
	case pb.BaseCommand_WATCH_TOPIC_LIST:
		return onNamespace(cmd.GetWatchTopicList().GetNamespace())

	case pb.BaseCommand_CONNECT, pb.BaseCommand_AUTH_RESPONSE, pb.BaseCommand_PING, pb.BaseCommand_PONG,
		pb.BaseCommand_CLOSE_PRODUCER, pb.BaseCommand_CLOSE_CONSUMER, pb.BaseCommand_WATCH_TOPIC_LIST_CLOSE,
		pb.BaseCommand_UNSUBSCRIBE, pb.BaseCommand_SEEK, pb.BaseCommand_GET_LAST_MESSAGE_ID, pb.BaseCommand_CONSUMER_STATS:
		return nil
	}
	return []claim{{}}
}

func onTopic(need access.Need, text, subscription string) []claim {
	t, err := parseTopic(text)
	if err != nil {
		return nil
	}
	return []claim{{need, access.OnTopic(t, subscription)}}
}

func onNamespace(text string) []claim {
	n, err := name.ParseNamespace(text)
	if err != nil {
		return nil
	}
	return []claim{{access.Lookup, access.OnNamespace(n)}}
}

func (c *conn) caller() access.Caller {
	who := c.identity()
	return access.Caller{Role: who.Role, Node: who.Node}
}

// acting names the client for the audit trail.
func (c *conn) acting(ctx context.Context) context.Context {
	return audit.WithActor(ctx, audit.Actor{Role: c.identity().Role, Address: c.clientAddress()})
}

// authorize waits, briefly, only before it refuses.
func (c *conn) authorize(cmd *pb.BaseCommand) error {
	guard := c.server.opts.Guard
	if !guard.Enforced {
		return nil
	}
	for _, claimed := range claimsOf(cmd) {
		if err := guard.Check(c.ctx, c.caller(), claimed.need, claimed.target); err != nil {
			return err
		}
	}
	return nil
}

// refuse answers a command that was not authorized, in the form that its client expects.
func (c *conn) refuse(cmd *pb.BaseCommand, why error) error {
	code, message := describe(why)
	switch cmd.GetType() {
	case pb.BaseCommand_LOOKUP:
		c.reply(&pb.BaseCommand{Type: pb.BaseCommand_LOOKUP_RESPONSE.Enum(), LookupTopicResponse: &pb.CommandLookupTopicResponse{
			RequestId: cmd.GetLookupTopic().RequestId, Response: pb.CommandLookupTopicResponse_Failed.Enum(), Error: code, Message: message,
		}})
	case pb.BaseCommand_PARTITIONED_METADATA:
		c.reply(&pb.BaseCommand{Type: pb.BaseCommand_PARTITIONED_METADATA_RESPONSE.Enum(), PartitionMetadataResponse: &pb.CommandPartitionedTopicMetadataResponse{
			RequestId: cmd.GetPartitionMetadata().RequestId, Response: pb.CommandPartitionedTopicMetadataResponse_Failed.Enum(), Error: code, Message: message,
		}})
	case pb.BaseCommand_GET_SCHEMA:
		c.reply(&pb.BaseCommand{Type: pb.BaseCommand_GET_SCHEMA_RESPONSE.Enum(), GetSchemaResponse: &pb.CommandGetSchemaResponse{
			RequestId: cmd.GetGetSchema().RequestId, ErrorCode: code, ErrorMessage: message,
		}})
	case pb.BaseCommand_GET_OR_CREATE_SCHEMA:
		c.reply(&pb.BaseCommand{Type: pb.BaseCommand_GET_OR_CREATE_SCHEMA_RESPONSE.Enum(), GetOrCreateSchemaResponse: &pb.CommandGetOrCreateSchemaResponse{
			RequestId: cmd.GetGetOrCreateSchema().RequestId, ErrorCode: code, ErrorMessage: message,
		}})
	case pb.BaseCommand_PRODUCER:
		c.answer(cmd.GetProducer().GetRequestId(), why)
	case pb.BaseCommand_SUBSCRIBE:
		c.answer(cmd.GetSubscribe().GetRequestId(), why)
	case pb.BaseCommand_GET_TOPICS_OF_NAMESPACE:
		c.answer(cmd.GetGetTopicsOfNamespace().GetRequestId(), why)
	case pb.BaseCommand_WATCH_TOPIC_LIST:
		c.answer(cmd.GetWatchTopicList().GetRequestId(), why)
	default:
		return c.refuseUnsupported(cmd)
	}
	return nil
}

// dropRevoked takes away, on every connection, what its role may no longer have.
func (s *Server) dropRevoked() {
	for _, c := range s.connections() {
		c.mu.Lock()
		producers, consumers, watchers := slices.Collect(maps.Keys(c.producers)), slices.Collect(maps.Keys(c.consumers)), slices.Collect(maps.Keys(c.watchers))
		c.mu.Unlock()
		for _, id := range producers {
			c.reviewProducer(id)
		}
		for _, id := range consumers {
			c.reviewConsumer(id)
		}
		for _, id := range watchers {
			c.reviewWatcher(id)
		}
	}
}

// review follows a request, whose right may have gone while it was attaching,
// when dropRevoked could not see it.
func (c *conn) review(cmd *pb.BaseCommand) {
	switch {
	case !c.server.opts.Guard.Enforced:
	case cmd.GetType() == pb.BaseCommand_PRODUCER:
		c.reviewProducer(cmd.GetProducer().GetProducerId())
	case cmd.GetType() == pb.BaseCommand_SUBSCRIBE:
		c.reviewConsumer(cmd.GetSubscribe().GetConsumerId())
	case cmd.GetType() == pb.BaseCommand_WATCH_TOPIC_LIST:
		c.reviewWatcher(cmd.GetWatchTopicList().GetWatcherId())
	}
}

func (c *conn) revoked(need access.Need, target access.Target) error {
	err := c.server.opts.Guard.CheckCached(c.caller(), need, target)
	if !errors.Is(err, access.ErrDenied) {
		return nil
	}
	c.log.Info("cut off a client whose grant is gone", "cause", err)
	return err
}

func (c *conn) reviewProducer(id uint64) {
	c.mu.Lock()
	p := c.producers[id]
	if p == nil {
		c.mu.Unlock()
		return
	}
	attached, queued := p.handle.Load(), p.queued
	c.mu.Unlock()
	if attached == nil && queued == nil || c.revoked(access.Produce, access.OnTopic(p.topic, "")) == nil {
		return
	}
	p.Dropped()
	for _, handle := range []*topic.Producer{attached, queued} {
		if handle != nil {
			handle.Detach()
		}
	}
}

func (c *conn) reviewConsumer(id uint64) {
	if s, handle := c.attached(id); s != nil && c.revoked(access.Consume, access.OnTopic(s.topicName, handle.Subscription().Name)) != nil {
		handle.Detach()
		s.Dropped()
	}
}

// reviewWatcher closes the connection, since nothing else tells a client that a watcher has ended.
func (c *conn) reviewWatcher(id uint64) {
	c.mu.Lock()
	w := c.watchers[id]
	c.mu.Unlock()
	if w == nil {
		return
	}
	if err := c.revoked(access.Lookup, access.OnNamespace(w.wanted.namespace)); err != nil {
		c.close(err)
	}
}
