package main

import (
	"context"

	"golang.org/x/sync/errgroup"

	"geminga/internal/base/wire/pulsarwire"
	"geminga/internal/base/wire/pulsarwire/pulsarpb"
)

// connectionsPerTopic are half producers, and half consumers with a subscription each.
const connectionsPerTopic = 20

func init() {
	dimensions = append(dimensions, dimension{name: "connections", perThousand: 500, build: buildConnections})
}

// buildConnections leaves each connection with a producer that has sent a message, or a consumer that has been sent some.
func buildConnections(ctx context.Context, at *scaleSite, n int) (string, error) {
	consume := func(ctx context.Context, c *scaleConn, topic string, id uint64) error {
		if err := c.subscribe(ctx, topic, id); err != nil {
			return err
		}
		_, err := c.socket.Write(flowFrame(id, connectionsPerTopic))
		return err
	}
	produce := func(ctx context.Context, c *scaleConn, topic string, id uint64) error {
		return c.produceOnce(ctx, topic, id)
	}
	for first, attach := range []func(context.Context, *scaleConn, string, uint64) error{consume, produce} {
		workers, ctx := errgroup.WithContext(ctx)
		workers.SetLimit(scaleWorkers)
		for i := first; i < n && ctx.Err() == nil; i += 2 {
			workers.Go(func() error {
				c, err := at.dial(ctx)
				if err != nil {
					return err
				}
				return attach(ctx, c, scaleTopic(i/connectionsPerTopic), uint64(i))
			})
		}
		if err := workers.Wait(); err != nil {
			return "", err
		}
	}
	return scaleTopic(0), ctx.Err()
}

func flowFrame(consumer uint64, permits uint32) []byte {
	return pulsarwire.AppendCommand(nil, &pulsarpb.BaseCommand{
		Type: pulsarpb.BaseCommand_FLOW.Enum(), Flow: &pulsarpb.CommandFlow{ConsumerId: &consumer, MessagePermits: &permits},
	})
}
