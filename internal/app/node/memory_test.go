package node

import (
	"testing"

	"geminga/internal/base/config"
)

func TestAllowancesFollowTheLimit(t *testing.T) {
	const mib = 1 << 20
	for limit, want := range map[int64]allowances{
		0:         {indexCache: 16 * mib, coldCache: 64 * mib, listings: 64 * mib, adds: 128 * mib, queue: 256 * mib},
		640 * mib: {indexCache: 8 * mib, coldCache: 21 * mib, listings: 21 * mib, adds: 42 * mib, queue: 85 * mib, outgoing: 512 * mib / 5},
	} {
		s, _, err := config.Load(config.Standalone, config.Sources{Host: config.Host{Roles: AllRoles.Sharing(), CgroupLimit: limit}})
		if got := allowancesOf(s, AllRoles); err != nil || got != want {
			t.Errorf("within %d MiB: got %+v, %v; want %+v", limit/mib, got, err, want)
		}
	}
}
