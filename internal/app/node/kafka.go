package node

import (
	"context"
	"errors"
	"net"
	"sync"
	"syscall"

	"geminga/internal/base/config"
	"geminga/internal/base/name"
	"geminga/internal/base/trust"
	"geminga/internal/front/kafka"
)

// kafkaPort is a bound listener of Kafka's protocol.
type kafkaPort struct {
	net.Listener
	as  kafka.Listener
	tls bool
	// advertised is HOST:PORT.
	advertised string
}

// bindKafka binds the ports of Kafka's protocol. secure is what those with TLS admit.
func (n *Node) bindKafka(ctx context.Context, secure trust.Port) error {
	s := n.opts.Settings
	for _, l := range s.KafkaPorts() {
		hostFlag, portFlag := "--bind", "--kafka-port"
		if _, listed := config.FindKafkaListener(s.Kafka.Listeners, l.Name); listed {
			hostFlag, portFlag = "kafkaListeners", "kafkaListeners"
		} else if l.TLS() {
			portFlag = "kafkaPortTls"
		}
		listener, err := n.listen(ctx, l.Host, l.Port, "Kafka's protocol", hostFlag, portFlag)
		// Several servers on one machine need not each be told of a protocol that they may not use.
		if portFlag == "--kafka-port" && !s.Kafka.PortGiven && errors.Is(err, syscall.EADDRINUSE) {
			if listener, err = n.listen(ctx, l.Host, 0, "Kafka's protocol", hostFlag, portFlag); err == nil {
				n.log.Warn("the usual port of Kafka's protocol is in use, so a free one stands in; choose one with --kafka-port",
					"usual", l.Port, "address", listener.Addr())
			}
		}
		if err != nil {
			return err
		}
		namespace, err := name.ParseNamespace(l.Namespace)
		if err != nil {
			return err
		}
		port := kafkaPort{
			Listener: listener, tls: l.TLS(), advertised: addressOf(s.AdvertisedAddress, listener),
			as: kafka.Listener{Name: l.Name, Namespace: namespace, Reflect: n.standalone() && s.AdvertisedAddress == ""},
		}
		if mapped, ok := config.FindKafkaListener(s.Kafka.Advertised, l.Name); ok {
			port.advertised, port.as.Reflect = mapped.Address(), false
		}
		shown := &n.addresses.Kafka
		if port.tls {
			port.Listener, shown = trust.Listen(listener, secure), &n.addresses.KafkaTLS
		}
		if *shown == "" {
			*shown = addressOf(s.AdvertisedAddress, listener)
		}
		n.listeners.kafka = append(n.listeners.kafka, port)
	}
	return nil
}

// kafkaAddresses returns where clients reach each listener, by its name.
func (n *Node) kafkaAddresses() (addresses map[string]string) {
	for _, port := range n.listeners.kafka {
		if addresses == nil {
			addresses = map[string]string{}
		}
		addresses[port.as.Name] = port.advertised
	}
	return addresses
}

// acceptKafka gives a server its ports, until it is closed.
func (n *Node) acceptKafka(server *kafka.Server, accepting *sync.WaitGroup) {
	for _, port := range n.listeners.kafka {
		accepting.Go(func() { server.Serve(port, port.as) })
	}
}
