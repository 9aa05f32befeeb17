package replay

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"geminga/internal/base/name"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/front/agent"
)

const (
	// quietAfter is how long a partition is silent before the server is asked whether more will come.
	quietAfter = 100 * time.Millisecond
	// The server may send ahead this many messages, and fewer once they are seen to be large.
	maxPrefetch, prefetchBytes = 100, 32 << 20
)

// An inbox is the subscription at one partition of the source.
type inbox struct {
	partition name.Topic
	client    *agent.Client
	consumer  *agent.Consumer
	// messages has each once, in order. It is closed when receiving ends, for which ctx has the cause.
	messages chan agent.Received
	ctx      context.Context
	stop     context.CancelCauseFunc
	receiver sync.WaitGroup

	// held counts the entries that were received, and stay in the backlog.
	held     int64
	lastHeld agent.ID
}

func (s server) subscribe(ctx context.Context, partition name.Topic, subscription string, durable bool) (_ *inbox, err error) {
	in := &inbox{partition: partition, messages: make(chan agent.Received)}
	in.ctx, in.stop = context.WithCancelCause(ctx)
	in.client = s.newClient(in.stop)
	in.consumer, err = in.client.Consume(ctx, agent.ConsumerOptions{
		Topics: []name.Topic{partition}, Subscription: subscription, Type: pb.CommandSubscribe_Exclusive,
		Durable: durable, Earliest: true, Name: "replay",
	})
	if err != nil {
		in.close()
		if agent.Code(err) == pb.ServerError_ConsumerBusy {
			err = fmt.Errorf("%w; stop the consumer, or choose another --subscription", err)
		}
		return nil, fmt.Errorf("subscribe to %s: %w", partition, err)
	}
	in.receiver.Go(in.receive)
	return in, nil
}

func (in *inbox) receive() {
	defer close(in.messages)
	var last *agent.ID
	for prefetch := 1; ; {
		message, err := in.consumer.Next(in.ctx, prefetch)
		if err != nil {
			in.stop(err)
			return
		}
		prefetch = min(prefetch+1, maxPrefetch, 1+prefetchBytes/(1+len(message.Payload)))
		// What is not acknowledged comes again when the topic moves.
		if id := message.ID; last == nil || cmp.Or(id.Compare(last.ID), cmp.Compare(id.BatchIndex, last.BatchIndex)) > 0 {
			select {
			case in.messages <- message:
				last = &id
			case <-in.ctx.Done():
			}
		}
		in.consumer.Passed()
	}
}

// hold counts the messages of a batch once, if they are held one after another. A
// count that is too high can only end a run early, and that run reports what it left.
func (in *inbox) hold(id agent.ID) {
	if in.held == 0 || id.ID != in.lastHeld.ID {
		in.held, in.lastHeld = in.held+1+int64(len(id.EarlierChunks)), id
	}
}

func (in *inbox) close() {
	in.stop(nil)
	in.receiver.Wait()
	_ = in.client.Close() // Every acknowledgement was confirmed.
}
