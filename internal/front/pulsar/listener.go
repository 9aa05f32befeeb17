package pulsar

import (
	"errors"
	"fmt"

	"geminga/internal/base/name"
	"geminga/internal/cluster/directory"
)

// ErrNoListener means that a broker advertises no listener of some name.
var ErrNoListener = errors.New("check the client's listener name, and the broker's advertisedListeners")

// ServiceURL returns where the clients of a listener reach a broker. The empty
// name stands for the broker's own address.
func ServiceURL(broker directory.Address, listener string) (string, error) {
	if listener == "" {
		return broker.ServiceURL, nil
	}
	url, ok := broker.Listeners[listener]
	if !ok {
		return "", fmt.Errorf("the broker do not have %.100s listener; %w", listener, ErrNoListener) // Clients know these words.
	}
	return url, nil
}

// successorURL returns where this client finds a topic that has left this broker.
// With nil it looks the topic up, which is slower but cannot send it to an
// address on a network other than its own.
func (c *conn) successorURL(t name.Topic) *string {
	next, moved := c.server.opts.Broker.Successor(t)
	listener, known := c.arrivedOn, c.arrivedOn != ""
	if last := c.lookupListener.Load(); last != nil {
		listener, known = *last, true
	}
	if !moved || !known && len(next.Listeners) > 0 {
		return nil
	}
	url, err := ServiceURL(next.Address, listener)
	if err != nil {
		return nil
	}
	return &url
}
