package node

import (
	"geminga/internal/base/config"
	"geminga/internal/storage/tier"
)

// The sizes that have no setting, where memory has no limit.
const (
	usualIndexCache   = 16 << 20
	usualListingBytes = 64 << 20
	usualAddBytes     = 128 << 20
	usualQueueBytes   = 256 << 20
)

// Sharing returns the roles as they matter to the division of memory.
func (r Roles) Sharing() config.Roles {
	return config.Roles{Broker: r.Has(Broker), Bookie: r.Has(Bookie), Meta: r.Has(Meta)}
}

// allowances are the bytes of the caches and buffers that follow the memory limit and have no setting.
type allowances struct {
	indexCache, coldCache int64
	// listings are Kafka's answers about topics, and adds what other nodes send the bookie.
	listings, adds int64
	// queue bounds what waits for another node's bookie, which may have fallen behind the quorum.
	queue int64
	// outgoing bounds the messages that wait for consumers' sockets. With no limit it is 0, and only each connection has a bound.
	outgoing int64
}

func allowancesOf(s config.Settings, roles Roles) allowances {
	sharing := roles.Sharing()
	return allowances{
		indexCache: max(s.CacheSizeFor(sharing, usualIndexCache), usualIndexCache/2), // Its memtables come out of it.
		coldCache:  s.CacheSizeFor(sharing, tier.DefaultCacheBytes),
		listings:   s.BufferSize(sharing, usualListingBytes),
		adds:       s.BufferSize(sharing, usualAddBytes),
		// It has room for a full publish buffer and as much again of cursors.
		queue: max(s.BufferSize(sharing, usualQueueBytes), 2*s.PublishBufferSize),
		// A consumer may be cut off at this bound, so it is generous.
		outgoing: s.HeapLimit() / 5,
	}
}
