package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/internal/app/perf"
	"geminga/internal/app/pulsarclient"
)

const (
	// backlogInFlight is the messages under way, when a backlog is written and when it is read.
	backlogInFlight = 256
	readTimeout     = 30 * time.Second
)

// writeBacklog returns once count unbatched messages of one size are confirmed.
func writeBacklog(ctx context.Context, newDriver driverMaker, topic string, count int64, size int) (err error) {
	cfg := perf.DefaultConfig()
	cfg.Topic, cfg.InFlight, cfg.KeepSubscriptions = topic, backlogInFlight, true
	driver, err := newDriver(cfg)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, driver.Close()) }()
	receipts := make(chan error, backlogInFlight)
	send, err := driver.NewProducer(ctx, []string{topic}, func(_ []byte, err error) { receipts <- err })
	if err != nil {
		return err
	}
	payload := make([]byte, size)
	_, _ = rand.Read(payload) // It never fails.
	for sent, confirmed := int64(0), int64(0); confirmed < count; confirmed++ {
		for ; sent < min(count, confirmed+backlogInFlight); sent++ {
			send(ctx, 0, "", payload)
		}
		select {
		case err = <-receipts:
		case <-ctx.Done():
			err = ctx.Err()
		}
		if err != nil {
			return fmt.Errorf("write the backlog: %w", err)
		}
	}
	return nil
}

// readFromStart reads a topic's first count messages as fast as it can, and
// calls got with the size of each.
func readFromStart(ctx context.Context, url, topic string, count int64, got func(size int)) error {
	client, err := pulsarclient.Connect(ctx, url, topic)
	if err != nil {
		return err
	}
	defer pulsarclient.Close(client)
	reader, err := pulsarclient.Await(ctx, func() (pulsar.Reader, error) {
		return client.CreateReader(pulsar.ReaderOptions{
			Topic: topic, StartMessageID: pulsar.EarliestMessageID(), ReceiverQueueSize: backlogInFlight,
		})
	})
	if err != nil {
		return fmt.Errorf("open a reader on %q: %w", topic, err)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stalled := time.AfterFunc(readTimeout, func() { cancel(fmt.Errorf("none came for %v", readTimeout)) })
	defer stalled.Stop()
	for n := range count {
		m, err := reader.Next(ctx)
		if err != nil {
			return fmt.Errorf("read %d of %d confirmed messages: %w", n, count, cmp.Or(context.Cause(ctx), err))
		}
		stalled.Reset(readTimeout)
		got(len(m.Payload()))
	}
	return nil
}
