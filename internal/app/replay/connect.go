package replay

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"time"

	"geminga/internal/app/pulsarclient"
	"geminga/internal/base/name"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/cluster/broker"
	"geminga/internal/front/agent"
	"geminga/internal/topics/access"
)

// ErrUnreachable means that a broker which a lookup named took no connection.
var ErrUnreachable = errors.New("cannot reach the topic's broker")

const (
	// Permits bound what is received. A limit on its bytes would stop the reading of
	// a connection, and so hold up the answer to an acknowledgement.
	unlimited = 1 << 40
	keepAlive = 30 * time.Second
)

// newClient returns a client of our own. The stock one turns binary keys into text, and
// cannot name "t-partition-0-s-DLQ", which is where Java puts a partition's dead letters.
func (s server) newClient(abort func(error)) *agent.Client {
	options := &agent.Options{
		Broker: s, Dial: s.dial, Introduce: s.introduce, KeepAlive: keepAlive, Budget: agent.NewBudget(unlimited), QueuedBytes: unlimited,
	}
	return agent.NewClient(options, access.Caller{}, "", abort)
}

// Lookup names an owner by its URL. It never gives up TLS.
func (s server) Lookup(ctx context.Context, t name.Topic) (owner broker.Owner, err error) {
	var urls struct{ BrokerURL, BrokerURLTLS string }
	if err := s.Get(ctx, "/lookup/v2/topic/"+string(t.Domain)+"/"+localPath(t), &urls); err != nil {
		return owner, final(err)
	}
	if owner.Name = urls.BrokerURL; s.Credentials.TLS != nil || owner.Name == "" {
		owner.Name = urls.BrokerURLTLS
	}
	if owner.Name == "" {
		return owner, &agent.Refusal{Code: pb.ServerError_NotAllowedError,
			Message: "the admin URL uses TLS, and the topic's broker has no TLS port for messages; give it a brokerServicePortTls"}
	}
	return owner, nil
}

// PartitionCount creates nothing.
func (s server) PartitionCount(ctx context.Context, t name.Topic, _ bool) (int, error) {
	partitions, err := s.partitionsOf(ctx, t)
	if err != nil || partitions[0] == t {
		return 0, final(err)
	}
	return len(partitions), nil
}

// final keeps the client from asking again in vain.
func final(err error) error {
	switch {
	case errors.Is(err, ErrNotFound):
		return &agent.Refusal{Code: pb.ServerError_TopicNotFound, Message: err.Error()}
	case errors.Is(err, ErrDenied):
		return &agent.Refusal{Code: pb.ServerError_AuthorizationError, Message: err.Error()}
	}
	return err
}

func (s server) dial(ctx context.Context, owner broker.Owner) (socket net.Conn, err error) {
	address, err := url.Parse(owner.Name)
	if err != nil {
		return nil, err
	}
	if pulsarclient.UsesTLS(owner.Name) {
		socket, err = (&tls.Dialer{Config: s.Credentials.TLS}).DialContext(ctx, "tcp", address.Host)
	} else {
		socket, err = new(net.Dialer).DialContext(ctx, "tcp", address.Host)
	}
	if refusal := pulsarclient.ExplainTLS(err); refusal != nil {
		return nil, &agent.Refusal{Code: pb.ServerError_AuthenticationError, Message: refusal.Error()}
	} else if err != nil {
		return nil, fmt.Errorf("%w: %w; run this where clients run", ErrUnreachable, err)
	}
	return socket, nil
}

// introduce reads the token anew, since a connection ends when its token expires.
func (s server) introduce(hello *pb.CommandConnect) error {
	hello.ClientVersion = new("geminga-replay")
	switch c := s.Credentials; {
	case c.Token != nil:
		token, err := c.Token()
		hello.AuthMethodName, hello.AuthData = new("token"), []byte(token)
		return err
	case c.User != "":
		hello.AuthMethodName, hello.AuthData = new("basic"), []byte(c.User+":"+string(c.Password))
	case c.TLS != nil && len(c.TLS.Certificates) > 0:
		hello.AuthMethodName = new("tls")
	}
	return nil
}
