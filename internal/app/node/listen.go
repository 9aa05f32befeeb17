package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"geminga/internal/base/config"
	"geminga/internal/base/trust"
	"geminga/internal/front/pulsar"
)

// Addresses says where others reach a node. Those of roles that it lacks are empty.
type Addresses struct {
	// Pulsar is pulsar://HOST:PORT, and HTTP is http://HOST:PORT.
	Pulsar, HTTP string
	// PulsarTLS and HTTPS are their twins. A node may have either of a pair, or both.
	PulsarTLS, HTTPS string
	// Kafka and KafkaTLS are HOST:PORT of the first listener of each kind.
	Kafka, KafkaTLS string
	// Meta is etcd://HOST:PORT, with the prefix if there is one.
	Meta string
	// MetaPeer and Bookie are HOST:PORT.
	MetaPeer, Bookie string
}

// Web returns HTTP, or if there is none, HTTPS.
func (a Addresses) Web() string { return cmp.Or(a.HTTP, a.HTTPS) }

// listeners holds nil for the ports that the node lacks.
type listeners struct {
	pulsar, pulsarTLS, http, httpTLS, meta, metaPeer, bookie net.Listener
	// named are those of bindAddresses, in order.
	named []net.Listener
	kafka []kafkaPort
}

func (l *listeners) anyHTTP() net.Listener { return cmp.Or(l.http, l.httpTLS) }

// bindPorts listens until the node stops. Other nodes call the bookie's port and
// the HTTP ones; etcd guards its own.
func (n *Node) bindPorts(ctx context.Context) error {
	s, l, a := n.opts.Settings, &n.listeners, &n.addresses
	offers := func(role Roles) bool { return n.roles.Has(role) && !n.standalone() }
	plain := trust.Port{Plain: true}
	secure := trust.Port{Clients: n.clients, Versions: s.TLS.Pulsar.Versions, Ciphers: s.TLS.Pulsar.Ciphers, Logger: n.log}
	for _, p := range []struct {
		wanted         bool
		port           int
		protocol, flag string
		listener       *net.Listener
		address        *string
		scheme         string
		admits         trust.Port
	}{
		{n.roles.Has(Broker), s.PulsarPort, "the Pulsar protocol", "--pulsar-port", &l.pulsar, &a.Pulsar, "pulsar://", plain},
		{n.roles.Has(Broker), s.TLS.PulsarPort, "the Pulsar protocol over TLS", "brokerServicePortTls", &l.pulsarTLS, &a.PulsarTLS, "pulsar+ssl://", secure},
		{true, s.HTTPPort, "HTTP", "--http-port", &l.http, &a.HTTP, "http://", trust.Port{Plain: true, Nodes: n.nodes, Logger: n.log}},
		{true, s.TLS.HTTPPort, "HTTPS", "webServicePortTls", &l.httpTLS, &a.HTTPS, "https://",
			trust.Port{Clients: n.clients, Versions: s.TLS.HTTP.Versions, Ciphers: s.TLS.HTTP.Ciphers, Nodes: n.nodes, Logger: n.log}},
		{offers(Meta), s.MetaPort, "metadata clients", "--meta-port", &l.meta, &a.Meta, "etcd://", plain},
		{offers(Meta), s.MetaPeerPort, "metadata peers", "--meta-peer-port", &l.metaPeer, &a.MetaPeer, "", plain},
		{offers(Bookie), s.BookiePort, "the bookie protocol", "--bookie-port", &l.bookie, &a.Bookie, "", trust.Port{Plain: n.nodes == nil, Nodes: n.nodes, Logger: n.log}},
	} {
		if !p.wanted || p.port == config.NoPort {
			continue
		}
		listener, err := n.listen(ctx, s.BindAddress, p.port, p.protocol, "--bind", p.flag)
		if err != nil {
			return err
		}
		*p.listener, *p.address = trust.Listen(listener, p.admits), p.scheme+addressOf(s.AdvertisedAddress, listener)
	}
	if a.Meta != "" {
		a.Meta += strings.TrimSuffix(n.metadataURL.Prefix, "/")
	}
	if !n.roles.Has(Broker) {
		return nil
	}
	for _, bound := range s.BindAddresses {
		listener, err := n.listen(ctx, bound.Host, bound.Port, "the clients of listener "+bound.Name, "bindAddresses", "bindAddresses")
		if err != nil {
			return err
		}
		if bound.TLS {
			listener = trust.Listen(listener, secure)
		}
		l.named = append(l.named, listener)
	}
	return n.bindKafka(ctx, secure)
}

// acceptPulsar gives a server the ports of the Pulsar protocol, until it is closed.
func (n *Node) acceptPulsar(server *pulsar.Server, accepting *sync.WaitGroup) {
	for _, listener := range []net.Listener{n.listeners.pulsar, n.listeners.pulsarTLS} {
		if listener != nil {
			accepting.Go(func() { server.Serve(listener) })
		}
	}
	for i, listener := range n.listeners.named {
		accepting.Go(func() { server.ServeOn(listener, n.opts.Settings.BindAddresses[i].Name) })
	}
}

// listen binds a port until the node stops, and explains a failure in terms of
// the flag to change.
func (n *Node) listen(ctx context.Context, host string, port int, protocol, hostFlag, portFlag string) (net.Listener, error) {
	address := net.JoinHostPort(host, strconv.Itoa(port))
	listener, err := n.opts.Machine.listen(ctx, address)
	if err == nil {
		n.stops.add(func() error { return closeListener(listener) })
		return listener, nil
	}
	remedy := "choose an address of this machine with " + hostFlag
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		remedy = "stop what is using it, or choose another port with " + portFlag
	case errors.Is(err, os.ErrPermission):
		remedy = "choose a port above 1023 with " + portFlag
	}
	if syscallErr, ok := errors.AsType[*os.SyscallError](err); ok {
		err = syscallErr.Err
	}
	return nil, fmt.Errorf("cannot listen for %s on %s: %w; %s", protocol, address, err, remedy)
}

// closeListener tolerates a listener that its server has closed already.
func closeListener(listener net.Listener) error {
	if err := listener.Close(); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}

// addressOf returns HOST:PORT of a listener under the advertised host. Without
// one, it is an address that works on this machine.
func addressOf(advertised string, listener net.Listener) string {
	addr := listener.Addr().(*net.TCPAddr)
	host := advertised
	switch {
	case host != "":
	case addr.IP.IsUnspecified():
		host = "127.0.0.1"
	default:
		host = addr.IP.String()
	}
	return net.JoinHostPort(host, strconv.Itoa(addr.Port))
}

func isLoopback(listener net.Listener) bool { return listener.Addr().(*net.TCPAddr).IP.IsLoopback() }

func withoutScheme(url string) string {
	_, address, _ := strings.Cut(url, "://")
	return address
}
