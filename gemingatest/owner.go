package gemingatest

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"geminga/internal/base/name"
)

const (
	lookupPause     = 50 * time.Millisecond
	maxLookupAnswer = 64 << 10
)

// Owner returns the node that serves a topic, which is the one to kill to disturb
// the topic's clients. If that node is dead, Owner waits for another to take over.
//
// The name is as a Pulsar client takes it. Partitions have owners of their own, so name
// one: "orders-partition-0". Owner sends no credentials.
func (c *Cluster) Owner(topic string) (*Node, error) {
	t, err := name.ParseTopic(topic)
	if err != nil {
		return nil, fmt.Errorf("gemingatest: %w", err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for {
		owner, again, err := c.lookUp(ctx, t)
		if err == nil {
			return owner, nil
		}
		if !again || ctx.Err() != nil || !slices.ContainsFunc(c.nodes, (*Node).alive) {
			return nil, fmt.Errorf("gemingatest: find the owner of %s: %w", t, err)
		}
		time.Sleep(lookupPause)
	}
}

// lookUp also reports whether its failure may pass.
func (c *Cluster) lookUp(ctx context.Context, t name.Topic) (_ *Node, again bool, _ error) {
	url := fmt.Sprintf("%s/lookup/v2/topic/%s/%s/%s", c.AdminURL(), t.Domain, t.Namespace, name.Escape(t.Local))
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, false, err
	}
	// The default client is the test's to replace, and an idle connection would look like its leak.
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	resp, err := client.Do(req)
	if err != nil {
		return nil, true, err
	}
	defer func() { _ = resp.Body.Close() }()
	var answer struct{ BrokerURL, Reason string }
	if err := json.NewDecoder(io.LimitReader(resp.Body, maxLookupAnswer)).Decode(&answer); err != nil {
		return nil, true, fmt.Errorf("%s: %w", resp.Status, err)
	}
	if resp.StatusCode != http.StatusOK {
		return nil, resp.StatusCode >= http.StatusInternalServerError, fmt.Errorf("%s: %s", resp.Status, answer.Reason)
	}
	i := slices.IndexFunc(c.nodes, func(n *Node) bool { return n.PulsarURL() == answer.BrokerURL && n.alive() })
	if i < 0 {
		return nil, true, fmt.Errorf("the node at %s is dead", answer.BrokerURL)
	}
	return c.nodes[i], false, nil
}
