package pulsar

import (
	"cmp"
	"context"
	"net"
	"strings"

	"geminga/internal/base/auth"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/cluster/broker"
)

// A broker that has authenticated a web client connects to a topic's owner as a node,
// and gives up a node's rights for that client's. From then on the connection is
// judged, audited and cut off as the client's own would be.

const (
	// DelegatedMethod is the auth_method_name of such a CONNECT. Its original_principal
	// is the client's role, and its auth_data the client's address.
	DelegatedMethod = "geminga-delegated"
	// DelegatedMark ends the server_version of a broker that has taken the client's
	// role. An older one would leave the connection a node's rights.
	DelegatedMark = " (delegated)"
	// JoinOnly is the key, in a SUBSCRIBE's metadata, that forbids creating a durable subscription.
	JoinOnly = "geminga.joinOnly"
)

// localConn comes from this process, and so from a node.
type localConn struct{ net.Conn }

// DialOwner connects to a broker's Pulsar protocol as this node.
func (s *Server) DialOwner(ctx context.Context, owner broker.Owner) (net.Conn, error) {
	if !owner.Self {
		return s.opts.Dial(ctx, nodeAddress(owner))
	}
	near, far := net.Pipe()
	s.ServeConn(localConn{far}, nil)
	return near, nil
}

func nodeAddress(owner broker.Owner) string {
	return cmp.Or(owner.NodeAddress, strings.TrimPrefix(owner.ServiceURL, "pulsar://"))
}

// delegate returns the identity that a connection is to have. Only a node may choose one.
func (c *conn) delegate(proved auth.Identity, cmd *pb.CommandConnect) auth.Identity {
	if !proved.Node || cmd.GetAuthMethodName() != DelegatedMethod {
		return proved
	}
	c.session.delegated, c.session.delegator = true, string(cmd.GetAuthData())
	return auth.Identity{Role: cmd.GetOriginalPrincipal()}
}

func (c *conn) clientAddress() string {
	if c.session.delegated {
		return c.session.delegator
	}
	return c.socket.RemoteAddr().String()
}

func (c *conn) serverVersion() string {
	version := "geminga " + c.server.opts.Version
	if c.session.delegated {
		version += DelegatedMark
	}
	return version
}

// Code returns what the protocol calls an error.
func Code(err error) pb.ServerError {
	code, _ := describe(err)
	return *code
}
