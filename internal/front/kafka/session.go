package kafka

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/base/audit"
	"geminga/internal/base/auth"
	"geminga/internal/base/trust"
	"geminga/internal/topics/access"
)

// errNotAdmitted marks a connection that a limit refused.
var errNotAdmitted = errors.New("refused")

func sessionAPIs() []api {
	return []api{on(0, 4, (*conn).apiVersions), on(0, 1, (*conn).saslHandshake), on(0, 2, (*conn).saslAuthenticate)}
}

// session is who a connection's client has proved to be.
type session struct {
	opened   time.Time
	admitted bool
	identity auth.Identity
	// ctx is the connection's, with the client as its actor.
	ctx context.Context
	// mechanism is set between a handshake and its token. bare says that the token
	// comes with no request around it.
	mechanism mechanism
	bare      bool
	// refusal ends the connection, once the client has been told.
	refusal error
}

func (s *session) init(c *conn) { s.opened, s.ctx = time.Now(), c.ctx }

func (s *session) awaitsBareToken() bool { return s.mechanism != nil && s.bare }

// caller is fixed once the client is admitted.
func (c *conn) caller() access.Caller { return access.Caller{Role: c.session.identity.Role} }

// admit decides whether a kind of request may come now. A client that does not log
// in is known by its certificate, or is anonymous.
func (c *conn) admit(key int16) error {
	s := &c.session
	switch k := kmsg.Key(key); {
	case k == kmsg.ApiVersions || k == kmsg.SASLHandshake || k == kmsg.SASLAuthenticate:
		return nil
	case s.mechanism != nil:
		return fmt.Errorf("%w: %s came in the middle of a login", errViolation, k.Name())
	case !s.admitted:
		shown := auth.Credentials{TLS: trust.StateOf(c.socket)}
		if shown.TLS != nil && len(shown.TLS.PeerCertificates) > 0 {
			shown.Method = auth.MethodTLS
		}
		return c.logIn(login{credentials: shown})
	case !s.identity.Expires.IsZero() && !time.Now().Before(s.identity.Expires):
		return fmt.Errorf("%w: the client's credentials have expired, and it showed no new ones", auth.ErrRefused)
	}
	return nil
}

// logIn admits a client, or renews its credentials.
func (c *conn) logIn(l login) error {
	s, namespace := &c.session, c.listener.Namespace
	if l.namespace != nil {
		namespace = *l.namespace
	}
	id, err := c.server.opts.Auth.Identify(c.ctx, l.credentials)
	switch {
	case err != nil:
		return err
	case l.actAs != "" && l.actAs != id.Role && c.server.opts.Auth != nil:
		return fmt.Errorf("%w: acting as another role is not supported; leave out the authorization id", auth.ErrRefused)
	case s.admitted && (id.Role != s.identity.Role || namespace != c.namespace):
		return fmt.Errorf("%w: the new credentials are for another role or namespace; connect again", auth.ErrRefused)
	case s.admitted:
		s.identity.Expires = id.Expires
		return nil
	}
	if err := c.seat.Admit(c.server.opts.Broker.Policies(nil).Broker); err != nil {
		return fmt.Errorf("%w: %w", errNotAdmitted, err)
	}
	s.admitted, s.identity, c.namespace = true, id, namespace
	s.ctx = audit.WithActor(c.ctx, audit.Actor{Role: id.Role, Address: c.socket.RemoteAddr().String()})
	return nil
}

func (c *conn) saslHandshake(r request, req *kmsg.SASLHandshakeRequest) kmsg.Response {
	s, resp := &c.session, kmsg.NewPtrSASLHandshakeResponse()
	resp.SupportedMechanisms = []string{"PLAIN", "OAUTHBEARER"}
	switch {
	case s.mechanism != nil:
		resp.ErrorCode, s.refusal = kerr.IllegalSaslState.Code, fmt.Errorf("%w: a login is already under way", errViolation)
	case req.Mechanism == "PLAIN":
		s.mechanism = plainLogin
	case req.Mechanism == "OAUTHBEARER":
		s.mechanism = bearerLogin
	default:
		resp.ErrorCode = kerr.UnsupportedSaslMechanism.Code
		s.refusal = fmt.Errorf("%w: SASL mechanism %.32q is not supported; use PLAIN or OAUTHBEARER", auth.ErrRefused, req.Mechanism)
	}
	s.bare = r.version == 0
	return resp
}

func (c *conn) authenticate(token []byte) error {
	parse := c.session.mechanism
	if c.session.mechanism = nil; parse == nil {
		return refusal{kerr.IllegalSaslState, "SaslHandshake must come before SaslAuthenticate"}
	}
	l, err := parse(string(token))
	if err != nil {
		return err
	}
	return c.logIn(l)
}

func (c *conn) saslAuthenticate(_ request, req *kmsg.SASLAuthenticateRequest) kmsg.Response {
	err := c.authenticate(req.SASLAuthBytes)
	if errors.Is(err, auth.ErrUnavailable) || errors.Is(err, errNotAdmitted) {
		// Clients take any answer but success as final, and a closed connection as passing.
		c.session.refusal = err
		return nil
	}
	resp := kmsg.NewPtrSASLAuthenticateResponse()
	resp.ErrorCode, resp.ErrorMessage, c.session.refusal = codeOf(err, kerr.SaslAuthenticationFailed), messageOf(err), err
	if expires := c.session.identity.Expires; err == nil && !expires.IsZero() {
		resp.SessionLifetimeMillis = max(time.Until(expires).Milliseconds(), 1)
	}
	return resp
}

// authenticateBare follows version 0 of the handshake, which has no way to say why it refuses.
func (c *conn) authenticateBare(token []byte) error {
	if err := c.authenticate(token); err != nil {
		return err
	}
	return c.replies.writeOwn(binary.BigEndian.AppendUint32(nil, 0))
}
