package node

import (
	"net"
	"slices"
)

// warnOfRisks is about what works, and may not be what was meant.
func (n *Node) warnOfRisks() {
	s := n.opts.Settings
	if q := defaultQuorums(s); n.roles.Has(Broker) && q.Ack == 1 && q.Write > 1 {
		n.log.Warn("a message may be confirmed on one bookie alone, so one dead bookie blocks the recovery of a topic; "+
			"set managedLedgerDefaultAckQuorum=2", "quorums", q)
	}
	if n.roles.Has(Broker) && s.DeleteInactive {
		n.log.Warn("topics that nobody uses will be deleted, with their schemas and policies; set brokerDeleteInactiveTopicsEnabled=false to keep them",
			"after", defaultPolicies(s).Inactivity.After)
	}
	const everyTopic = "anyone who can reach this address can read, write and delete every topic"
	l := &n.listeners
	for i, listener := range l.named {
		n.warnIfOpen(listener, s.BindAddresses[i].TLS, everyTopic)
	}
	for _, port := range l.kafka {
		n.warnIfOpen(port, port.tls, everyTopic)
	}
	n.warnIfOpen(l.pulsar, false, everyTopic)
	n.warnIfOpen(l.pulsarTLS, true, everyTopic)
	if isLoopback(l.anyHTTP()) {
		elsewhere := slices.ContainsFunc(n.metadataURL.Addresses, isElsewhere)
		if !n.standalone() && (elsewhere || !isLocalHost(ownHost(s))) {
			n.log.Warn("this node listens only on loopback, so nothing on another machine can reach it; widen that with --bind")
		}
		return
	}
	httpRisk := "anyone who can reach the HTTP port can decommission bookies and give up lost entries"
	if n.standalone() {
		httpRisk = everyTopic
	}
	n.warnIfOpen(l.http, false, httpRisk)
	n.warnIfOpen(l.httpTLS, true, httpRisk)
	if n.standalone() || n.nodes != nil {
		return
	}
	if n.roles.Has(Bookie) {
		n.warnOpen(l.bookie, "anyone who can reach the bookie's port can read, write and delete its ledgers; nodeSecretFilePath would guard it")
	}
	if n.roles.Has(Meta) && s.MetadataCAFile == "" {
		n.warnOpen(l.meta, "anyone who can reach etcd's ports can read and change the metadata; nodeSecretFilePath or TLS certificates would guard them")
	}
}

// warnIfOpen is for a port of clients, which may be nil.
func (n *Node) warnIfOpen(listener net.Listener, secure bool, risk string) {
	switch s := n.opts.Settings; {
	case listener == nil || isLoopback(listener):
	case secure && s.TLS.RequireClientCert:
	case s.Auth.OpenToAll():
		n.warnOpen(listener, risk)
	case !secure:
		n.log.Warn("tokens and passwords that are sent to this port can be read on the way; "+
			"set brokerServicePortTls, webServicePortTls and kafkaPortTls, and leave the plain ports empty", "address", listener.Addr())
	}
}

func (n *Node) warnOpen(listener net.Listener, risk string) {
	n.log.Warn("there is no authentication: "+risk, "address", listener.Addr())
}
