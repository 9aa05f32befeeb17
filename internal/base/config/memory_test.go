package config

import (
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

var everyRole = Roles{Broker: true, Bookie: true, Meta: true}

func TestNoLimitLeavesTheDefaults(t *testing.T) {
	s, warnings := mustLoad(t, Sources{Host: Host{Roles: everyRole}})
	if !reflect.DeepEqual(s, Default(Standalone)) || len(warnings) > 0 || s.HeapLimit() != 0 {
		t.Errorf("got %s, a heap of %d, %q", s.DescribeSizes(everyRole), s.HeapLimit(), warnings)
	}
	if buffer, cache := s.BufferSize(everyRole, 64<<20), s.CacheSizeFor(everyRole, 64<<20); buffer != 64<<20 || cache != 64<<20 {
		t.Errorf("64 MiB became a buffer of %d and a cache of %d", buffer, cache)
	}
}

func TestSizesFollowTheLimit(t *testing.T) {
	const mib = 1 << 20
	for name, c := range map[string]struct {
		host Host
		sets []string
		// The limit, publish buffer, tails, reads, write cache and read cache, in MiB.
		want    [6]int64
		warning string
	}{
		"a cgroup":         {host: Host{everyRole, 512 * mib, 0}, want: [6]int64{512, 33, 16, 16, 16, 8}},
		"GOMEMLIMIT":       {host: Host{everyRole, 0, 512 * mib}, want: [6]int64{512, 33, 16, 16, 16, 8}},
		"the less of both": {host: Host{everyRole, 512 * mib, 4096 * mib}, want: [6]int64{512, 33, 16, 16, 16, 8}},
		"the setting":      {Host{everyRole, 4096 * mib, 0}, []string{"memoryLimitMB=512"}, [6]int64{512, 33, 16, 16, 16, 8}, ""},
		"a broker alone":   {host: Host{Roles{Broker: true}, 512 * mib, 0}, want: [6]int64{512, 49, 24, 24, 64, 32}},
		"a bookie alone":   {host: Host{Roles{Bookie: true}, 256 * mib, 0}, want: [6]int64{256, 128, 64, 64, 27, 13}},
		"enough":           {host: Host{everyRole, 4096 * mib, 0}, want: [6]int64{4096, 128, 64, 64, 64, 32}},
		"ample":            {host: Host{everyRole, 1 << 40, 0}, want: [6]int64{1 << 20, 128, 512, 64, 64, 256}},
		"a default that is given": {
			Host{everyRole, 512 * mib, 0}, []string{"managedLedgerCacheSizeMB=64"}, [6]int64{512, 33, 64, 16, 16, 8}, ""},
		"large messages": {
			Host{everyRole, 512 * mib, 0}, []string{"maxMessageSize=30000000"}, [6]int64{512, 58, 16, 16, 16, 8}, ""},
		"given too much": {
			Host{everyRole, 512 * mib, 0}, []string{"dbStorage_writeCacheMaxSizeMb=300"}, [6]int64{512, 33, 16, 16, 300, 8}, "may not hold"},
		"above the cgroup": {
			Host{everyRole, 256 * mib, 0}, []string{"memoryLimitMB=512"}, [6]int64{512, 33, 16, 16, 16, 8}, "cgroup's 256 MiB"},
		"a tiny cgroup": {host: Host{everyRole, 64 * mib, 0}, want: [6]int64{128, 10, 2, 2, 2, 1}, warning: "needs 128"},
	} {
		s, warnings := mustLoad(t, Sources{Sets: c.sets, Host: c.host})
		got := [6]int64{s.MemoryLimit, s.PublishBufferSize, s.CacheSize, s.ReadsInFlightSize, s.WriteCacheSize, s.ReadCacheSize}
		for i := range got {
			got[i] /= mib
		}
		if said := strings.Join(warnings, "\n"); got != c.want || (said == "") != (c.warning == "") || !strings.Contains(said, c.warning) {
			t.Errorf("%s: got %v, %q; want %v, %q", name, got, said, c.want, c.warning)
		}
	}
}

func TestALimitDoesNotExcuseBadSizes(t *testing.T) {
	for set, want := range map[string]string{
		"memoryLimitMB=100":                 "at least 128",
		"maxMessagePublishBufferSizeInMB=5": "at least two messages",
		"maxMessageSize=100000000":          "at least two messages",
	} {
		_, _, err := Load(Standalone, Sources{Sets: []string{set}, Host: Host{Roles: everyRole, CgroupLimit: 512 << 20}})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", set, err, want)
		}
	}
}

func TestAnyLimitGivesSizesThatFit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		host := Host{Roles: rapid.Make[Roles]().Draw(t, "roles"), CgroupLimit: rapid.Int64Range(leastMemory, 1<<36).Draw(t, "limit")}
		s, warnings, err := Load(Server, Sources{Host: host})
		if err != nil || len(warnings) > 0 || s.HeapLimit() <= 0 || s.HeapLimit() > host.CgroupLimit-unmanagedMemory {
			t.Fatalf("a heap of %d, %q, %v", s.HeapLimit(), warnings, err)
		}
	})
}
