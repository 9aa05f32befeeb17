package pulsar

// RefusedConnections counts the connections that a limit has refused.
func (s *Server) RefusedConnections() int64 { return s.limits.Census.Refused() }

// countArrival is for a new socket.
func (c *conn) countArrival() error { return c.seat.Arrive(c.server.opts.Broker.Policies(nil).Broker) }

// countClient is for a connection that has said who it is. It tells a client that it refuses.
func (c *conn) countClient() error {
	if c.identity().Node || c.session.delegated { // A web client is counted where it came in.
		c.seat.Leave()
		return nil
	}
	err := c.seat.Admit(c.server.opts.Broker.Policies(nil).Broker)
	if err != nil {
		c.log.Warn("refused a Pulsar connection", "cause", err)
		c.answer(noRequest, err)
		c.linger()
	}
	return err
}
