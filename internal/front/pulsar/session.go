package pulsar

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"geminga/internal/base/auth"
	"geminga/internal/base/config"
	"geminga/internal/base/trust"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
)

const (
	// refreshChallenge is what clients look for before they ask their supplier for new credentials.
	refreshChallenge = "PulsarAuthRefresh"
	maxMethodBytes   = 64
)

// session is who a connection's client has proved to be.
type session struct {
	identity atomic.Pointer[auth.Identity] // Nil until CONNECT is accepted.
	// These are set by CONNECT.
	method    string
	refreshed chan struct{} // Holds a token after a refresh. Nil if none will be asked for.
	// delegated says that a node acts for the web client whose address is delegator.
	delegated bool
	delegator string
}

// identity is safe from any goroutine. Its role never changes once the client is connected.
func (c *conn) identity() auth.Identity {
	if id := c.session.identity.Load(); id != nil {
		return *id
	}
	return auth.Identity{}
}

// authenticate runs on the reader, so nothing that follows CONNECT is read
// until it has succeeded.
func (c *conn) authenticate(cmd *pb.CommandConnect) error {
	method := cmd.GetAuthMethodName()
	c.session.method = strings.Clone(method[:min(len(method), maxMethodBytes)])
	id, err := c.identify(cmd.GetAuthData(), cmd.GetOriginalPrincipal() != "" || cmd.GetOriginalAuthData() != "")
	if err != nil {
		return c.turnAway(err)
	}
	c.session.identity.Store(new(c.delegate(id, cmd)))
	return nil
}

func (c *conn) identify(data []byte, proxied bool) (auth.Identity, error) {
	if _, local := c.socket.(localConn); local {
		return auth.Identity{Node: true}, nil
	}
	defer c.pause()()
	return c.server.opts.Auth.Identify(c.ctx, auth.Credentials{
		Method: c.session.method, Data: config.Secret(data), TLS: trust.StateOf(c.socket), Proxied: proxied,
	})
}

// turnAway tells the client why its connection ends, and whether to try again.
func (c *conn) turnAway(why error) error {
	code := pb.ServerError_AuthenticationError
	if errors.Is(why, auth.ErrUnavailable) {
		code = pb.ServerError_ServiceNotReady
	}
	c.reply(&pb.BaseCommand{Type: pb.BaseCommand_ERROR.Enum(), Error: &pb.CommandError{
		RequestId: new(noRequest), Error: &code, Message: new(why.Error()),
	}})
	return why
}

// handleAuthResponse sends nothing on success: a second CONNECTED would make the Go client hang up.
func (c *conn) handleAuthResponse(cmd *pb.CommandAuthResponse) error {
	if c.session.refreshed == nil {
		return fmt.Errorf("%w: command AUTH_RESPONSE is not one that a client may send here", errViolation)
	}
	id, err := c.identify(cmd.GetResponse().GetAuthData(), false)
	if err == nil && id.Role != c.identity().Role {
		err = fmt.Errorf("%w: the new credentials are those of another role; connect again", auth.ErrRefused)
	}
	if err != nil {
		return c.turnAway(err)
	}
	c.session.identity.Store(&id)
	select {
	case c.session.refreshed <- struct{}{}:
	default:
	}
	return nil
}

// watchExpiry ends the connection with its credentials, unless the client replaces them.
func (c *conn) watchExpiry(canRefresh bool) {
	if c.identity().Expires.IsZero() {
		return
	}
	c.session.refreshed = make(chan struct{}, 1)
	c.requests.Go(func() {
		for interval := c.server.opts.Auth.RefreshInterval(); c.ctx.Err() == nil; {
			expires := c.identity().Expires
			switch left := time.Until(expires); {
			case expires.IsZero():
				c.awaitRefresh(interval)
			case left > 0: // The wall clock may jump meanwhile.
				c.awaitRefresh(min(left, interval))
			case !canRefresh || !c.challenge(expires, interval):
				c.close(fmt.Errorf("%w: the client's credentials have expired, and it showed no new ones", auth.ErrRefused))
			}
		}
	})
}

// challenge asks for new credentials, and reports whether they came in time.
func (c *conn) challenge(expired time.Time, patience time.Duration) bool {
	c.reply(&pb.BaseCommand{Type: pb.BaseCommand_AUTH_CHALLENGE.Enum(), AuthChallenge: &pb.CommandAuthChallenge{
		ProtocolVersion: new(protocolVersion),
		Challenge:       &pb.AuthData{AuthMethodName: &c.session.method, AuthData: []byte(refreshChallenge)},
	}})
	for deadline := time.Now().Add(patience); c.identity().Expires.Equal(expired); c.awaitRefresh(time.Until(deadline)) {
		if c.ctx.Err() != nil || !time.Now().Before(deadline) {
			return false
		}
	}
	return true
}

func (c *conn) awaitRefresh(limit time.Duration) {
	select {
	case <-c.session.refreshed:
	case <-time.After(limit):
	case <-c.ctx.Done():
	}
}
