package kafka

import (
	"net"
	"strconv"

	"geminga/internal/base/name"
	"geminga/internal/cluster/directory"
)

// topicName returns the topic that a client's name means. It checks nothing.
func (c *conn) topicName(kafkaName string) name.Topic {
	return name.Topic{Domain: name.Persistent, Namespace: c.namespace, Local: kafkaName}
}

// addressOf returns where this client reaches a broker, and reports whether it can.
func (c *conn) addressOf(broker directory.Address) (host string, port int32, ok bool) {
	address := broker.Kafka[c.listener.Name]
	if c.listener.Reflect && broker.Name == c.server.opts.Name {
		address = c.socket.LocalAddr().String()
	}
	host, portText, err := net.SplitHostPort(address)
	number, _ := strconv.ParseUint(portText, 10, 16)
	return host, int32(number), err == nil
}
