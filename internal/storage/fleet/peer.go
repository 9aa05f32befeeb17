package fleet

import (
	"sync/atomic"

	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/bookienet"
)

// peer is this process's dealings with a bookie, which outlast any one view.
type peer struct {
	// client is nil until first use. It changes only under Fleet.mu.
	client atomic.Pointer[bookienet.Client]
	// suspectUntil is in nanoseconds since Fleet.epoch, or 0.
	suspectUntil atomic.Int64
}

func (p *peer) kick() {
	if client := p.client.Load(); client != nil {
		client.Kick()
	}
}

// connect makes a bookie's client, which dials by itself. It looks at the view
// again under the lock, or it could make a client that nobody would close.
func (f *Fleet) connect(id bookiewire.BookieID) (bookiewire.Bookie, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	m := f.view.Load().byID[id]
	switch {
	case f.ctx.Err() != nil:
		return nil, errClosed
	case m == nil:
		return nil, unknownBookie(id)
	case m.unreachable != nil:
		return nil, m.unreachable
	}
	if client := m.peer.client.Load(); client != nil {
		return client, nil
	}
	client := bookienet.NewClient(bookienet.ClientOptions{
		ClusterID: f.opts.ClusterID, ID: id, Dial: f.opts.Dial, MaxQueuedBytes: f.opts.MaxQueuedBytes,
		Logger: f.opts.Logger.With("name", m.Name),
		Address: func() string {
			if current := f.view.Load().byID[id]; current != nil {
				return current.Address
			}
			return m.Address
		},
	})
	m.peer.client.Store(client)
	return client, nil
}

// ClientStats describes this process's client of one remote bookie.
type ClientStats struct {
	ID   bookiewire.BookieID
	Name string
	bookienet.ClientStats
}

// Stats lists the clients that are open, sorted by id. A name may come twice,
// while a decommissioned bookie still runs.
func (f *Fleet) Stats() []ClientStats {
	var stats []ClientStats
	for _, m := range f.view.Load().members {
		if client := m.peer.client.Load(); client != nil {
			stats = append(stats, ClientStats{ID: m.ID, Name: m.Name, ClientStats: client.Stats()})
		}
	}
	return stats
}
