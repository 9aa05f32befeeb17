package peer

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"syscall"
	"time"

	"geminga/internal/cluster/directory"
)

const (
	pingTimeout = time.Second
	// pulseAge is how long one ping's outcome serves.
	pulseAge = 100 * time.Millisecond
)

// Pulse finds out whether other brokers answer. It also evicts one whose process
// has gone, which spares its clients the wait for its lease. It is safe for
// concurrent use.
type Pulse struct {
	peers     *Peers
	directory *directory.Directory
	log       *slog.Logger

	ctx    context.Context // Ends with Close.
	cancel context.CancelFunc
	pings  sync.WaitGroup

	mu     sync.Mutex
	closed bool
	beats  map[string]*beat
}

// beat is what is known of one broker at one address.
type beat struct {
	url     string
	checked time.Time
	// silentSince is zero if the last ping was answered.
	silentSince time.Time
	// answeredAs is the incarnation that last answered.
	answeredAs uint64
	pending    chan struct{} // Closed when the ping under way ends.
}

// NewPulse starts following the brokers in a directory.
func NewPulse(peers *Peers, dir *directory.Directory, log *slog.Logger) *Pulse {
	p := &Pulse{peers: peers, directory: dir, log: log, beats: map[string]*beat{}}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.pings.Go(p.greet)
	return p
}

// Close waits for the pings under way.
func (p *Pulse) Close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.cancel()
	p.pings.Wait()
}

// Silence returns for how long a broker has been found not to answer, and
// reports whether it answers now. It takes at most about a second.
func (p *Pulse) Silence(ctx context.Context, b directory.Broker) (silence time.Duration, answers bool) {
	if b.Name == p.peers.self {
		return 0, true
	}
	state, pending := p.check(b)
	if pending != nil {
		select {
		case <-pending:
		case <-ctx.Done():
			return 0, false
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if state.silentSince.IsZero() {
		return 0, true
	}
	return time.Since(state.silentSince), false
}

// KnownSilence is Silence as of the last ping. It does not wait for the next.
func (p *Pulse) KnownSilence(b directory.Broker) time.Duration {
	if b.Name == p.peers.self {
		return 0
	}
	state, _ := p.check(b)
	p.mu.Lock()
	defer p.mu.Unlock()
	if state.silentSince.IsZero() {
		return 0
	}
	return state.checked.Sub(state.silentSince)
}

// check starts a ping unless a recent one will do.
func (p *Pulse) check(b directory.Broker) (*beat, <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	state := p.beats[b.Name]
	if state == nil || state.url != b.WebURL {
		state = &beat{url: b.WebURL}
		p.beats[b.Name] = state
	}
	if state.pending == nil && time.Since(state.checked) >= pulseAge && !p.closed {
		state.pending = make(chan struct{})
		p.pings.Go(func() { p.ping(b, state) })
	}
	return state, state.pending
}

func (p *Pulse) ping(b directory.Broker, state *beat) {
	ctx, cancel := context.WithTimeout(p.ctx, pingTimeout)
	incarnation, err := p.peers.PingAt(ctx, b.Address) // Call reads the handlers, which may not all be there yet.
	cancel()

	p.mu.Lock()
	// A port that once answered and now refuses has lost its process. Refusal
	// alone might only mean a firewall, or an address that was never right.
	gone := errors.Is(err, syscall.ECONNREFUSED) && b.Present() && state.answeredAs == b.Incarnation
	if state.checked = time.Now(); err == nil {
		state.silentSince, state.answeredAs = time.Time{}, incarnation
	} else if state.silentSince.IsZero() {
		state.silentSince = state.checked
	}
	if gone {
		state.answeredAs = 0
	}
	close(state.pending)
	state.pending = nil
	p.mu.Unlock()

	if gone {
		p.evict(b, state)
	}
}

// evict leaves a failure to the next refused ping. The broker's process may have
// been the store's leader too, and a write that went there is lost.
func (p *Pulse) evict(b directory.Broker, state *beat) {
	if p.directory.Evict(p.ctx, b) == nil {
		p.log.Warn("a broker's process is gone; its bundles will move", "broker", b.Name)
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if state.answeredAs == 0 {
		state.answeredAs = b.Incarnation
	}
}

// greet pings each incarnation until it has answered once, and forgets brokers
// that the directory has forgotten.
func (p *Pulse) greet() {
	for {
		changed := p.directory.Changed()
		brokers, _ := p.directory.Brokers() // With none, there is nobody to greet.
		var again <-chan time.Time
		known := map[string]bool{}
		for _, b := range brokers {
			p.mu.Lock()
			state := p.beats[b.Name]
			met := state != nil && state.answeredAs == b.Incarnation
			p.mu.Unlock()
			if b.Present() && !met && b.Name != p.peers.self {
				p.check(b)
				again = time.After(directory.LeaseTTL)
			}
			known[b.Name] = true
		}
		p.mu.Lock()
		for broker := range p.beats {
			if !known[broker] {
				delete(p.beats, broker)
			}
		}
		p.mu.Unlock()
		select {
		case <-changed:
		case <-again:
		case <-p.ctx.Done():
			return
		}
	}
}
