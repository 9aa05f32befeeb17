package harness

// Expose gives a broker an advertised listener, from its next launch on. The
// relay is its address on that network, and leads to a port of the listener's own.
func (n *Node) Expose(listener string) *Relay {
	n.cluster.t.Helper()
	bound := n.ports.address(listenerPort)
	relay := NewRelay(n.cluster.t, bound)
	n.options = append(n.options, Set("internalListenerName", "internal"),
		Set("advertisedListeners", listener+":"+relay.PulsarURL()), Set("bindAddresses", listener+":pulsar://"+bound))
	return relay
}
