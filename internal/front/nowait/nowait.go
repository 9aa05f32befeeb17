// Package nowait lets one goroutine write for many connections, with calls that cannot block.
package nowait

import (
	"runtime"
	"sync/atomic"

	"geminga/internal/base/loop"
	"geminga/internal/base/rawsock"
)

// MaxCourierBytes is the most that a courier writes to one socket while others wait.
const MaxCourierBytes = rawsock.MaxOffer

// Couriers make the small writes of a server's connections, so that the receipts of
// one sync start one goroutine and not one each. They never wait for a socket: what it
// does not take at once is left to a goroutine of that connection (P7).
type Couriers struct {
	loops []loop.Loop
	next  atomic.Uint32
}

// NewCouriers returns one for every two processors. An idle one has no goroutine.
func NewCouriers() *Couriers {
	return &Couriers{loops: make([]loop.Loop, (runtime.GOMAXPROCS(0)+1)/2)}
}

// Assign returns the courier of a new connection.
func (c *Couriers) Assign() *loop.Loop { return &c.loops[c.next.Add(1)%uint32(len(c.loops))] }
