package node

import (
	"cmp"

	"geminga/internal/cluster/directory"
)

// brokerAddress is where lookups send clients, and where other brokers call.
func (n *Node) brokerAddress() directory.Address {
	s, own := n.opts.Settings, n.addresses
	plain, secure := map[string]string{}, map[string]string{}
	internal := s.InternalListener
	if internal != "" && own.Pulsar != "" {
		plain[internal] = own.Pulsar
	}
	if internal != "" && own.PulsarTLS != "" {
		secure[internal] = own.PulsarTLS
	}
	for _, l := range s.AdvertisedListeners {
		if internal = cmp.Or(internal, l.Name); l.TLS {
			secure[l.Name] = l.URL()
		} else {
			plain[l.Name] = l.URL()
		}
	}
	a := directory.Address{
		Name: n.name, Build: n.build(), Listeners: plain, ListenersTLS: secure, Kafka: n.kafkaAddresses(),
		ServiceURLTLS: cmp.Or(secure[internal], own.PulsarTLS), WebURL: cmp.Or(own.HTTP, own.HTTPS), WebURLTLS: own.HTTPS,
	}
	a.ServiceURL = cmp.Or(plain[internal], own.Pulsar, a.ServiceURLTLS)
	if n.nodes != nil {
		a.NodeAddress = withoutScheme(a.WebURL)
	}
	return a
}
