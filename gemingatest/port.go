package gemingatest

import (
	"fmt"
	"io"
)

const loopback = "127.0.0.1"

// port is a node's for as long as its cluster lasts.
type port struct {
	number int
	// hold keeps others from being given the port while the node is dead. It may be nil.
	hold io.Closer
}

func (p port) address() string { return fmt.Sprint(loopback, ":", p.number) }

func (p port) release() {
	if p.hold != nil {
		_ = p.hold.Close() // Nothing was sent on it.
	}
}
