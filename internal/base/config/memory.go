package config

import (
	"cmp"
	"fmt"
	"strings"
)

// This file fits caches and buffers to a limit on the process's memory.

const (
	memorySetting = "memoryLimitMB"
	// leastMemory is what a node needs to start and to carry one large message.
	leastMemory = 128 << 20
	// The runtime does not count the binary's pages, etcd's mapped file or Pebble's cache,
	// and a cgroup counts sockets and dirty pages too. They get this, and a tenth of the limit.
	unmanagedMemory = 64 << 20

	// The heap in which each role's default sizes fit under overload, with as much again for garbage.
	brokerHeap, bookieHeap, metaHeap = 1024 << 20, 384 << 20, 128 << 20
	// Caches grow with a heap of over ampleFactor times that, to mostGrowth times their defaults.
	// Buffers never do, since a longer queue only adds delay.
	ampleFactor, mostGrowth = 4, 8
)

var memorySection = section{"Memory", []setting{{
	name: memorySetting, fallback: "0",
	value: number(func(s *Settings) *int64 { return &s.MemoryLimit }, megabytes, 0, 1<<30),
	help: "The memory that the process should stay within, at least 128. 0 means its cgroup's limit or GOMEMLIMIT, whichever is less, if it has either. " +
		"Caches and buffers whose sizes are not set are fitted to it and to the node's roles.",
}}}

// Roles says which parts share a process's memory.
type Roles struct{ Broker, Bookie, Meta bool }

// Host describes the process that settings are for. The zero value has no limit.
type Host struct {
	Roles Roles
	// CgroupLimit and GoLimit, which is GOMEMLIMIT, are in bytes, or 0 for none.
	CgroupLimit, GoLimit int64
}

// HeapLimit returns the part of MemoryLimit that Go's runtime may use, or 0 for no limit.
func (s Settings) HeapLimit() int64 {
	return max(s.MemoryLimit-unmanagedMemory-s.MemoryLimit/10, s.MemoryLimit/2)
}

// BufferSize returns the size within MemoryLimit of a buffer that usually has so many bytes.
func (s Settings) BufferSize(roles Roles, usual int64) int64 {
	return scaleSize(usual, min(s.roominess(roles), 1))
}

// CacheSizeFor is BufferSize for a cache, which also grows where memory is ample.
func (s Settings) CacheSizeFor(roles Roles, usual int64) int64 {
	if growth := s.roominess(roles) / ampleFactor; growth > 1 {
		return scaleSize(usual, min(growth, mostGrowth))
	}
	return s.BufferSize(roles, usual)
}

// roominess is the heap that there is, over what the default sizes call for.
func (s Settings) roominess(roles Roles) float64 {
	var need float64
	if roles.Broker {
		need += brokerHeap
	}
	if roles.Bookie {
		need += bookieHeap
	}
	if roles.Meta {
		need += metaHeap
	}
	if s.MemoryLimit == 0 || need == 0 {
		return 1
	}
	return float64(s.HeapLimit()) / need
}

// scaleSize gives whole MiB, as settings have.
func scaleSize(usual int64, factor float64) int64 {
	return max(int64(float64(usual>>20)*factor), 1) << 20
}

// fittedSize is a setting whose default follows the limit.
type fittedSize struct {
	name        string
	bytes       *int64
	used, cache bool
}

func (s *Settings) fittedSizes(roles Roles) []fittedSize {
	return []fittedSize{
		{"maxMessagePublishBufferSizeInMB", &s.PublishBufferSize, roles.Broker, false},
		{"managedLedgerCacheSizeMB", &s.CacheSize, roles.Broker, true},
		{"managedLedgerMaxReadsInFlightSizeInMB", &s.ReadsInFlightSize, roles.Broker, false},
		{"webSocketPulsarClientMemoryLimitInMB", &s.Web.MemorySize, roles.Broker, false},
		{"dbStorage_writeCacheMaxSizeMb", &s.WriteCacheSize, roles.Bookie, false},
		{"dbStorage_readAheadCacheMaxSizeMb", &s.ReadCacheSize, roles.Bookie, true},
	}
}

// DescribeSizes lists the settings that size the roles' caches and buffers, as NAME=VALUE.
func (s Settings) DescribeSizes(roles Roles) string {
	var texts []string
	for _, size := range s.fittedSizes(roles) {
		if size.used {
			texts = append(texts, fmt.Sprintf("%s=%d", size.name, *size.bytes>>20))
		}
	}
	return strings.Join(texts, " ")
}

// fitMemory settles the limit, and then the sizes that were not given.
func (l *loader) fitMemory(host Host) error {
	if err := l.settleMemoryLimit(host); err != nil || l.settings.MemoryLimit == 0 {
		return err
	}
	s := &l.settings
	// The publish buffer must hold two messages, however little memory there is. One that is too small already is refused later.
	leastBuffer := min(s.PublishBufferSize, (2*int64(s.MaxMessageSize)+1<<20-1)>>20<<20)
	var total int64
	for _, size := range s.fittedSizes(host.Roles) {
		switch {
		case !size.used:
			continue
		case l.sources[size.name] != "":
		case size.cache:
			*size.bytes = s.CacheSizeFor(host.Roles, *size.bytes)
		default:
			*size.bytes = s.BufferSize(host.Roles, *size.bytes)
		}
		if size.bytes == &s.PublishBufferSize {
			*size.bytes = max(*size.bytes, leastBuffer)
		}
		total += *size.bytes
	}
	if l.sources[webClientsSetting] == "" { // Each has buffers and goroutines of its own.
		s.Web.MaxClients = max(int(float64(s.Web.MaxClients)*min(s.roominess(host.Roles), 1)), 1)
	}
	if total > s.HeapLimit()/2 {
		l.warn("a memory limit of %d MiB may not hold under load with %s; lower those or maxMessageSize, or raise the limit",
			s.MemoryLimit>>20, s.DescribeSizes(host.Roles))
	}
	return nil
}

func (l *loader) settleMemoryLimit(host Host) error {
	s := &l.settings
	switch {
	case s.MemoryLimit == 0:
		s.MemoryLimit = min(cmp.Or(host.CgroupLimit, host.GoLimit), cmp.Or(host.GoLimit, host.CgroupLimit))
		if s.MemoryLimit > 0 && s.MemoryLimit < leastMemory {
			l.warn("the cgroup or GOMEMLIMIT allows %d MiB of memory, and geminga needs %d; raise the limit", s.MemoryLimit>>20, leastMemory>>20)
			s.MemoryLimit = leastMemory
		}
	case s.MemoryLimit < leastMemory:
		return fmt.Errorf("%s is too little; allow at least %d, or leave it unset", l.cite(memorySetting, s.MemoryLimit>>20), leastMemory>>20)
	case host.CgroupLimit > 0 && s.MemoryLimit > host.CgroupLimit:
		l.warn("%s is more than the cgroup's %d MiB, at which the kernel ends the process", l.cite(memorySetting, s.MemoryLimit>>20), host.CgroupLimit>>20)
	}
	return nil
}
