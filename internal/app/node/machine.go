package node

import (
	"context"
	"net"
	"time"

	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/cluster/balance"
	"geminga/internal/storage/bookie"
	"geminga/internal/storage/objstore"
)

// Machine replaces what a node takes from its host besides files, so that it can
// run inside testing/synctest. Every field may be nil.
type Machine struct {
	// Listen and Dial stand for TCP. Addresses are HOST:PORT, and a listener's is a *net.TCPAddr.
	Listen func(ctx context.Context, address string) (net.Listener, error)
	Dial   func(ctx context.Context, address string) (net.Conn, error)
	// Usage stands for the operating system's figures.
	Usage func() balance.Usage
	// ClockError is how far the wall clock is ahead of time.Now.
	ClockError func() time.Duration
	// Intercept returns what is called in the bookie's place, by this node and others.
	Intercept func(*bookie.Bookie) bookiewire.Bookie
	// OpenStore stands for objstore.Open, at a location as offload.Location gives it.
	OpenStore func(location string) (objstore.Store, error)
}

func (m Machine) listen(ctx context.Context, address string) (net.Listener, error) {
	if m.Listen != nil {
		return m.Listen(ctx, address)
	}
	return new(net.ListenConfig).Listen(ctx, "tcp", address)
}

func (m Machine) intercept(b *bookie.Bookie) bookiewire.Bookie {
	if m.Intercept != nil {
		return m.Intercept(b)
	}
	return b
}
