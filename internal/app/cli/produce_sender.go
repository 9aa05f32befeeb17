package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"sync/atomic"

	"github.com/apache/pulsar-client-go/pulsar"
	"golang.org/x/sync/semaphore"
)

// Reading input pauses while this many messages, or bytes, await a receipt.
const (
	maxUnconfirmed      = 1000
	maxUnconfirmedBytes = maxInputBytes
)

// A sender pipelines messages, and accounts for their receipts in input order.
type sender struct {
	producer   pulsar.Producer
	key        string
	properties map[string]string
	receipts   io.Writer
}

type sendOutcome struct {
	id  pulsar.MessageID
	err error
}

// sendAll returns how many messages were confirmed before the first failure.
func (s *sender) sendAll(ctx context.Context, source messageSource) (confirmed int64, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	pending := make(chan chan sendOutcome, maxUnconfirmed)
	// A read of standard input cannot be interrupted, so nothing waits for this goroutine.
	go s.feed(ctx, source, pending)

	receipts := json.NewEncoder(s.receipts)
	for {
		next, more, err := receiveOrDone(ctx, pending)
		if err != nil || !more {
			return confirmed, err
		}
		outcome, _, err := receiveOrDone(ctx, next)
		if err != nil {
			return confirmed, err
		}
		if outcome.err != nil {
			return confirmed, fmt.Errorf("message %d: %w", confirmed+1, explainSendError(outcome.err))
		}
		confirmed++
		if err := receipts.Encode(map[string]string{"id": outcome.id.String()}); err != nil {
			return confirmed, fmt.Errorf("print a receipt: %w", err)
		}
	}
}

// feed sends messages until one fails, and queues the outcome of each.
func (s *sender) feed(ctx context.Context, source messageSource, pending chan<- chan sendOutcome) {
	defer close(pending)
	room := semaphore.NewWeighted(maxUnconfirmedBytes)
	var failed atomic.Bool
	for message, err := range source {
		size := min(messageBytes(message), maxUnconfirmedBytes)
		if room.Acquire(ctx, size) != nil || failed.Load() {
			return
		}
		outcome := make(chan sendOutcome, 1)
		select {
		case pending <- outcome:
		case <-ctx.Done():
			return
		}
		if err != nil {
			outcome <- sendOutcome{err: err}
			return
		}
		s.applyFlags(message)
		s.producer.SendAsync(ctx, message, func(id pulsar.MessageID, _ *pulsar.ProducerMessage, err error) {
			if err != nil {
				failed.Store(true)
			}
			room.Release(size)
			outcome <- sendOutcome{id, err}
		})
	}
}

// applyFlags lets --key and --property override the input.
func (s *sender) applyFlags(message *pulsar.ProducerMessage) {
	message.Key = cmp.Or(s.key, message.Key)
	if message.Properties == nil {
		message.Properties = s.properties
	} else {
		maps.Copy(message.Properties, s.properties)
	}
}

func messageBytes(message *pulsar.ProducerMessage) int64 {
	if message == nil {
		return 0
	}
	size := len(message.Payload) + len(message.Key) + len(message.OrderingKey)
	for name, value := range message.Properties {
		size += len(name) + len(value)
	}
	return int64(size)
}

func receiveOrDone[T any](ctx context.Context, from <-chan T) (value T, ok bool, err error) {
	select {
	case value, ok = <-from:
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	return value, ok, err
}

func explainSendError(err error) error {
	switch {
	case errors.Is(err, pulsar.ErrMessageTooLarge):
		return errors.New("larger than the server's maxMessageSize; split it, or raise that setting")
	case errors.Is(err, pulsar.ErrSendTimeout):
		return errors.New("no receipt within --timeout, so it and later messages may or may not be stored; check the server")
	}
	return err
}
