package admission

import (
	"fmt"
	"net"
	"sync"
	"sync/atomic"

	"geminga/internal/topics/policy"
	"geminga/internal/topics/topic"
)

// The limits on connections spare other nodes, which are known only once they have
// said who they are. So a client is refused then, in words that it understands, and
// sockets that have yet to say have a looser limit of their own.

// GreetingSlack is how far those may go beyond a limit.
const GreetingSlack = 128

// Census counts a broker's connections.
type Census struct {
	refused atomic.Int64

	mu sync.Mutex
	// admitted are clients that have connected, and greeting those who have yet to say who they are.
	admitted, greeting tally
}

// Refused counts the connections that a limit has refused.
func (c *Census) Refused() int64 { return c.refused.Load() }

// Seat returns a socket's place in the census, which does not count it yet.
func (c *Census) Seat(socket net.Conn) Seat { return c.SeatAt(socket.RemoteAddr().String()) }

// SeatAt is Seat for the client at HOST:PORT.
func (c *Census) SeatAt(address string) Seat {
	host, _, _ := net.SplitHostPort(address) // Sockets with no address count as one host.
	return Seat{census: c, host: host}
}

// Seat belongs to one connection's reader.
type Seat struct {
	census  *Census
	host    string
	counted *tally
}

// Arrive counts a new socket, if there is room.
func (s *Seat) Arrive(limits policy.BrokerLimits) error {
	return s.move(&s.census.greeting, limits, GreetingSlack)
}

// Admit counts a connection that has said who it is, if there is room.
func (s *Seat) Admit(limits policy.BrokerLimits) error { return s.move(&s.census.admitted, limits, 0) }

// Leave stops counting the connection. It may be called again.
func (s *Seat) Leave() {
	s.census.mu.Lock()
	defer s.census.mu.Unlock()
	s.uncount()
}

func (s *Seat) move(to *tally, limits policy.BrokerLimits, slack int) error {
	s.census.mu.Lock()
	defer s.census.mu.Unlock()
	if err := to.check(s.host, limits, slack); err != nil {
		s.census.refused.Add(1)
		return err
	}
	s.uncount()
	to.add(s.host, +1)
	s.counted = to
	return nil
}

func (s *Seat) uncount() {
	if s.counted != nil {
		s.counted.add(s.host, -1)
		s.counted = nil
	}
}

// tally is a number of connections, in all and from each address.
type tally struct {
	all  int
	from map[string]int
}

func (t *tally) add(host string, n int) {
	if t.from == nil {
		t.from = map[string]int{}
	}
	t.all += n
	if t.from[host] += n; t.from[host] == 0 {
		delete(t.from, host)
	}
}

func (t *tally) check(host string, limits policy.BrokerLimits, slack int) error {
	switch {
	case limits.Connections > 0 && t.all-slack >= limits.Connections:
		return fmt.Errorf("%w: the broker has its limit of %d connections; close one, or raise brokerMaxConnections", topic.ErrNotAllowed, limits.Connections)
	case limits.ConnectionsPerAddress > 0 && t.from[host]-slack >= limits.ConnectionsPerAddress:
		return fmt.Errorf("%w: %s has its limit of %d connections; close one, or raise brokerMaxConnectionsPerIp", topic.ErrNotAllowed, host, limits.ConnectionsPerAddress)
	}
	return nil
}
