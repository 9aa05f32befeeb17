package kafka

import (
	"context"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"geminga/internal/cluster/group"
	"geminga/internal/cluster/group/membership"
)

var errNoSuchMember = refusal{kerr.UnknownMemberID, "the group does not exist, or has expired; join again"}

// askGroup runs an event on a group, and waits for the group to answer, which for a
// join or sync lasts as long as the rebalance. The caller has judged the client.
// An event that may make the group, or make it larger, is refused by a full coordinator.
func askGroup[R any](c *conn, r request, id string, grows bool, event func(now time.Time, g *membership.Group, reply func(R))) (none R, _ error) {
	ctx, cancel := r.bounded()
	defer cancel()
	replies, found := make(chan R, 1), false
	stopped, err := c.server.opts.Broker.Groups().Run(ctx, c.namespace, id, grows, func(now time.Time, g *membership.Group) {
		if found = g != nil; found {
			event(now, g, func(reply R) { replies <- reply })
		}
	})
	switch {
	case err != nil:
		return none, err
	case !found:
		return none, errNoSuchMember
	}
	select {
	case reply := <-replies:
		return reply, nil
	case <-stopped:
	case <-r.ctx.Done():
	}
	return none, group.ErrNotCoordinator
}

// readGroup returns what read makes of a group, or group.ErrNotFound.
func readGroup[R any](ctx context.Context, c *conn, id string, read func(*membership.Group) R) (result R, _ error) {
	missing := group.ErrNotFound
	_, err := c.server.opts.Broker.Groups().Run(ctx, c.namespace, id, false, func(_ time.Time, g *membership.Group) {
		if g != nil {
			result, missing = read(g), nil
		}
	})
	if err != nil {
		return result, err
	}
	return result, missing
}

// groupClient describes the client as Kafka's tools expect, with a slash before its address.
func (c *conn) groupClient(r request) membership.Client {
	host, _, _ := net.SplitHostPort(c.socket.RemoteAddr().String())
	return membership.Client{ID: r.clientID, Host: "/" + host}
}

func memberIdentity(member string, instance *string) membership.Identity {
	return membership.Identity{Member: member, Instance: emptyIfNull(instance)}
}

func emptyIfNull(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}

func nullIfEmpty(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

// groupOutcome returns the code of what askGroup has returned.
func groupOutcome(code membership.Code, err error) int16 {
	if err != nil {
		return coordinatorCode(err)
	}
	return int16(code)
}
