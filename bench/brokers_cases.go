package main

import (
	"context"
	"fmt"
	"slices"
	"time"
)

const (
	movePart    = "move"
	restartPart = "restart"
	splitPart   = "split"
	crashPart   = "crash"
)

var brokerParts = []string{movePart, restartPart, splitPart, crashPart}

var (
	rolesApart    = layout{brokers: 3, bookies: 3, quorums: defaultQuorums}
	rolesTogether = layout{brokers: 3, allRoles: true, quorums: defaultQuorums}
)

const (
	splits = 3
	// restartBundles gives every broker some partitions to hand over.
	restartBundles = 16
	// frozenKeepAlive stands in for the client's default, with which it takes over a
	// minute to give up on a silent broker, whatever the cluster does.
	frozenKeepAlive = time.Second
)

// An event is something done to a cluster under load.
type event func() error

// A brokerCase is a series of events on a new cluster.
type brokerCase struct {
	part, name string
	layout     layout
	bundles    int
	keepAlive  time.Duration
	goal       brokerGoal
	// prepare runs before the load starts.
	prepare func(context.Context, *cluster) ([]event, error)
}

type brokerGoal struct {
	text string
	met  func(brokerResult) bool
}

var (
	briefPause = brokerGoal{"under 100 ms", func(r brokerResult) bool { return r.Sends.flawless() && r.Receipts.Longest < 100 }}
	unnoticed  = brokerGoal{"no disconnection", func(r brokerResult) bool { return r.Sends.flawless() && r.Disconnections == 0 }}
	// A send whose receipt died with its broker is sent again, and so may be doubled.
	survived      = brokerGoal{"no loss", func(r brokerResult) bool { return r.Sends.Lost == 0 && r.Sends.Reordered == 0 }}
	quickFailover = brokerGoal{"within 7 s", func(r brokerResult) bool { return survived.met(r) && r.Receipts.Longest <= 7000 }}
)

func (s *brokersSuite) cases() []brokerCase {
	return []brokerCase{
		{part: movePart, name: "a bundle moved", layout: rolesApart, bundles: 1, goal: briefPause, prepare: s.moveRound},
		{part: restartPart, name: "three brokers restarted", layout: rolesApart, bundles: restartBundles, goal: briefPause, prepare: restartEach},
		{part: restartPart, name: "three all-role nodes restarted", layout: rolesTogether, bundles: restartBundles, goal: briefPause, prepare: restartEach},
		{part: splitPart, name: "a bundle split", layout: rolesApart, bundles: 1, goal: unnoticed, prepare: splitFirst},
		{part: crashPart, name: "the owner killed", layout: rolesApart, bundles: 1, goal: quickFailover, prepare: strike(killed, follower)},
		{part: crashPart, name: "the owner and leader killed", layout: rolesApart, bundles: 1, goal: quickFailover, prepare: strike(killed, brokersLeader)},
		{part: crashPart, name: "an all-role node killed", layout: rolesTogether, bundles: 1, goal: quickFailover, prepare: strike(killed, etcdLeader)},
		{part: crashPart, name: "the owner frozen", layout: rolesApart, bundles: 1, goal: survived, prepare: strike(frozen, follower), keepAlive: frozenKeepAlive},
	}
}

// moveRound passes the bundle from each broker to the next.
func (s *brokersSuite) moveRound(ctx context.Context, c *cluster) (events []event, _ error) {
	for i := range s.moves {
		events = append(events, func() error { return c.moveBundle(ctx, c.brokers[(i+1)%len(c.brokers)]) })
	}
	return events, c.moveBundle(ctx, c.brokers[0])
}

func restartEach(ctx context.Context, c *cluster) (events []event, _ error) {
	for _, n := range c.brokers {
		events = append(events, func() error { return n.restart(ctx) })
	}
	return events, nil
}

func splitFirst(ctx context.Context, c *cluster) ([]event, error) {
	return slices.Repeat([]event{func() error {
		before, err := c.bundles(ctx)
		if err != nil {
			return err
		}
		if err := httpPut(ctx, c.bundleURL(before[0].Range)+"/split?unload=false", ""); err != nil {
			return err
		}
		after, err := c.bundles(ctx)
		if err == nil && len(after) <= len(before) {
			err = fmt.Errorf("the namespace still has %d bundles after a split", len(after))
		}
		return err
	}}, splits), nil
}

// strike gives the bundle to a victim, whom its one event takes away for good.
func strike(f fault, choose func(context.Context, *cluster) (*node, error)) func(context.Context, *cluster) ([]event, error) {
	return func(ctx context.Context, c *cluster) ([]event, error) {
		victim, err := choose(ctx, c)
		if err != nil {
			return nil, err
		}
		return []event{func() error { return f.inject(ctx, victim) }}, c.moveBundle(ctx, victim)
	}
}

func brokersLeader(ctx context.Context, c *cluster) (*node, error) {
	return c.leaderAmong(ctx, "brokers")
}

func etcdLeader(ctx context.Context, c *cluster) (*node, error) {
	return c.leaderAmong(ctx, "meta/members")
}

func follower(ctx context.Context, c *cluster) (*node, error) {
	leader, err := brokersLeader(ctx, c)
	return c.brokers[(slices.Index(c.brokers, leader)+1)%len(c.brokers)], err
}

// moveBundle unloads the only bundle, with a destination.
func (c *cluster) moveBundle(ctx context.Context, to *node) error {
	const whole = "0x00000000_0xffffffff"
	if err := httpPut(ctx, c.bundleURL(whole)+"/unload?destinationBroker="+to.httpURL, ""); err != nil {
		return err
	}
	bundles, err := c.bundles(ctx)
	if err == nil && bundles[0].Owner != to.name {
		err = fmt.Errorf("the bundle was sent to %s, and belongs to %q", to.name, bundles[0].Owner)
	}
	return err
}

func (c *cluster) bundleURL(hashes string) string {
	return c.brokers[0].httpURL + "/admin/v2/namespaces/" + trafficNamespace + "/" + hashes
}
