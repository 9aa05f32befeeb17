package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"
)

// This file builds each dimension of the scale suite.

const (
	scaleNamespace = "public/default/"
	// scaleWorkers requests are under way at once.
	scaleWorkers = 64
	// scalePartitions is the size of a partitioned topic.
	scalePartitions = 100
	// scaleInFlight messages of a backlog are sent together.
	scaleInFlight = 2000
)

func scaleTopic(number int) string {
	return fmt.Sprintf("persistent://%stopic-%d", scaleNamespace, number)
}

func scalePartition(number int) string {
	return fmt.Sprintf("%s-partition-%d", scaleTopic(number/scalePartitions), number%scalePartitions)
}

// buildTopics creates plain topics, and loads none.
func buildTopics(ctx context.Context, at *scaleSite, n int) (string, error) {
	return scaleTopic(0), at.createTopics(ctx, n, "", "")
}

// buildCatalog creates partitions, and loads none.
func buildCatalog(ctx context.Context, at *scaleSite, n int) (string, error) {
	return scalePartition(0), at.createTopics(ctx, (n+scalePartitions-1)/scalePartitions, "/partitions", strconv.Itoa(scalePartitions))
}

// buildPartitions leaves each partition loaded, with a message in an open ledger.
func buildPartitions(ctx context.Context, at *scaleSite, n int) (string, error) {
	topic, err := buildCatalog(ctx, at, n)
	if err != nil {
		return "", err
	}
	return topic, at.onConnections(ctx, n, func(ctx context.Context, c *scaleConn, i int) error {
		if err := c.produceOnce(ctx, scalePartition(i), uint64(i)); err != nil {
			return err
		}
		return c.closeProducer(ctx, uint64(i))
	})
}

// buildProducers is buildPartitions, but each one's producer stays.
func buildProducers(ctx context.Context, at *scaleSite, n int) (string, error) {
	topic, err := buildCatalog(ctx, at, n)
	if err != nil {
		return "", err
	}
	return topic, at.onConnections(ctx, n, func(ctx context.Context, c *scaleConn, i int) error {
		return c.produceOnce(ctx, scalePartition(i), uint64(i))
	})
}

// buildSubscriptions gives one topic durable subscriptions, each with a consumer and a backlog of one.
func buildSubscriptions(ctx context.Context, at *scaleSite, n int) (string, error) {
	topic := scaleTopic(0)
	err := at.onConnections(ctx, n, func(ctx context.Context, c *scaleConn, i int) error {
		return c.subscribe(ctx, topic, uint64(i))
	})
	if err != nil {
		return "", err
	}
	return topic, at.onConnections(ctx, 1, func(ctx context.Context, c *scaleConn, _ int) error { return c.produceOnce(ctx, topic, 0) })
}

// buildBacklog stores unbatched messages that a subscription has yet to take.
func buildBacklog(ctx context.Context, at *scaleSite, n int) (string, error) {
	c, err := at.dialBacklog(ctx)
	for left := n; left > 0 && err == nil; left -= scaleInFlight {
		_, err = c.send(ctx, 0, min(left, scaleInFlight))
	}
	return scaleTopic(0), err
}

// buildLedgers spreads such a backlog over ledgers. One may take more than its limit
// while the next is being listed, so it goes by the receipts.
func buildLedgers(ctx context.Context, at *scaleSite, n int) (string, error) {
	const mostSendsEach = 1000
	c, err := at.dialBacklog(ctx)
	var last uint64
	for ledgers, sends := 0, 0; ledgers < n && err == nil; sends++ {
		if sends == n*mostSendsEach {
			return "", fmt.Errorf("%d messages went to only %d ledgers; leave the settings for rollover alone", sends, ledgers)
		}
		var ledger uint64
		if ledger, err = c.send(ctx, 0, 1); ledger != last {
			last, ledgers = ledger, ledgers+1
		}
	}
	return scaleTopic(0), err
}

// dialBacklog returns a connection whose producer 0 writes to a topic with a consumer that takes nothing.
func (at *scaleSite) dialBacklog(ctx context.Context) (*scaleConn, error) {
	c, err := at.dial(ctx)
	if err == nil {
		err = c.subscribe(ctx, scaleTopic(0), 0)
	}
	if err == nil {
		err = c.attachProducer(ctx, scaleTopic(0), 0)
	}
	return c, err
}

// onConnections shares the numbers below n among new connections.
func (at *scaleSite) onConnections(ctx context.Context, n int, work func(context.Context, *scaleConn, int) error) error {
	workers, ctx := errgroup.WithContext(ctx)
	for first := range min(n, scaleWorkers) {
		workers.Go(func() error {
			c, err := at.dial(ctx)
			for i := first; i < n && err == nil; i += scaleWorkers {
				err = work(ctx, c, i)
			}
			return err
		})
	}
	return workers.Wait()
}

// createTopics keeps its connections, since there may be more requests than ports.
func (at *scaleSite) createTopics(ctx context.Context, n int, route, document string) error {
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: scaleWorkers}}
	defer client.CloseIdleConnections()
	create := func(ctx context.Context, topic string) error {
		url := at.httpURL + "/admin/v2/" + strings.Replace(topic, "://", "/", 1) + route
		request, err := http.NewRequestWithContext(ctx, http.MethodPut, url, strings.NewReader(document))
		if err != nil {
			return err
		}
		request.Header.Set("Content-Type", "application/json")
		response, err := client.Do(request)
		if err != nil {
			return err
		}
		defer func() { _ = response.Body.Close() }() // It is only read.
		reason, err := io.ReadAll(io.LimitReader(response.Body, logTailBytes))
		if response.StatusCode != http.StatusNoContent {
			return fmt.Errorf("%s answered %s %s", url, response.Status, reason)
		}
		return err
	}
	workers, ctx := errgroup.WithContext(ctx)
	for first := range min(n, scaleWorkers) {
		workers.Go(func() (err error) {
			for i := first; i < n && err == nil; i += scaleWorkers {
				err = create(ctx, scaleTopic(i))
			}
			return err
		})
	}
	return workers.Wait()
}
