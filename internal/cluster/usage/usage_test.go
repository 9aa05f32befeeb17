package usage

import (
	"hash/crc32"
	"testing"
	"testing/fstest"
	"time"

	"geminga/internal/cluster/balance"
)

func files(contents map[string]string) fstest.MapFS {
	root := make(fstest.MapFS)
	for name, text := range contents {
		root[name] = &fstest.MapFile{Data: []byte(text + "\n")}
	}
	return root
}

const (
	v2Mount  = "30 25 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw"
	v1Mounts = "31 30 0:27 /docker/x /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n" +
		"32 30 0:28 /docker/x /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n" +
		`33 30 0:29 / /my\040groups ro - cgroup cgroup rw,memory`
)

func TestCgroupLimits(t *testing.T) {
	for name, c := range map[string]struct {
		files         map[string]string
		cores, memory float64
	}{
		"no cgroups": {},
		"v2 container": {map[string]string{
			"proc/self/cgroup": "0::/", "proc/self/mountinfo": v2Mount,
			"sys/fs/cgroup/cpu.max": "150000 100000", "sys/fs/cgroup/memory.max": "1024",
		}, 1.5, 1024},
		"v2 with a tighter parent": {map[string]string{
			"proc/self/cgroup": "0::/a/b", "proc/self/mountinfo": v2Mount,
			"sys/fs/cgroup/a/b/cpu.max": "max 100000", "sys/fs/cgroup/a/b/memory.max": "4096",
			"sys/fs/cgroup/a/cpu.max": "50000 100000", "sys/fs/cgroup/a/memory.max": "2048",
		}, 0.5, 2048},
		"v2 outside the mount": {map[string]string{
			"proc/self/cgroup": "0::/../other", "proc/self/mountinfo": v2Mount, "sys/fs/cgroup/memory.max": "1024",
		}, 0, 0},
		"v1 container": {map[string]string{
			"proc/self/cgroup":                            "3:cpuset:/docker/x\n2:cpu,cpuacct:/docker/x\n1:memory:/docker/x\n0::/",
			"proc/self/mountinfo":                         v1Mounts,
			"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us":  "200000",
			"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000",
			"my groups/docker/x/memory.limit_in_bytes":    "512",
			"my groups/memory.limit_in_bytes":             "9223372036854771712",
		}, 2, 512},
		"v1 with no quota": {map[string]string{
			"proc/self/cgroup": "2:cpu,cpuacct:/docker/x", "proc/self/mountinfo": v1Mounts,
			"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "-1", "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000",
		}, 0, 0},
		"garbage": {map[string]string{
			"proc/self/cgroup": "x\n0::/", "proc/self/mountinfo": "1 2 - \n" + v2Mount,
			"sys/fs/cgroup/cpu.max": "5 0", "sys/fs/cgroup/memory.max": "NaN",
		}, 0, 0},
	} {
		if cores, memory := cgroupLimits(files(c.files)); cores != c.cores || memory != c.memory {
			t.Errorf("%s: got %v cores and %v bytes", name, cores, memory)
		}
	}
}

func TestSamplesAreSharesOfTheLimitsSinceTheLastCall(t *testing.T) {
	root := files(map[string]string{
		"proc/self/cgroup": "0::/", "proc/self/mountinfo": v2Mount,
		"sys/fs/cgroup/cpu.max": "200000 100000", "sys/fs/cgroup/memory.max": "1000",
		"sys/class/net/eth0/device": "", "sys/class/net/eth0/operstate": "up", "sys/class/net/eth0/speed": "8",
		"sys/class/net/eth1/device": "", "sys/class/net/eth1/operstate": "down", "sys/class/net/eth1/speed": "8",
		"sys/class/net/eth2/device": "", "sys/class/net/eth2/operstate": "up", "sys/class/net/eth2/speed": "-1",
		"sys/class/net/veth/operstate": "up", "sys/class/net/veth/speed": "10000",
	})
	for bits, bandwidth := range map[int64]float64{0: 0.5, 16e6: 0.25} {
		now, in := reading{cpuSeconds: 100, cores: 8, resident: 250, machineMemory: 4000}, int64(5e6)
		s := newSampler(Options{bits, func() (int64, int64) { return in, 100 * in }}, root, func() reading { return now })
		now.at, now.cpuSeconds, in = now.at.Add(2*time.Second), 103, 6e6
		if got := s.Sample(); got != (balance.Usage{CPU: 0.75, Memory: 0.25, BandwidthIn: bandwidth, BandwidthOut: 1, Cores: 2}) {
			t.Errorf("got %+v", got)
		}
		for _, elapsed := range []time.Duration{0, time.Second} {
			if now.at = now.at.Add(elapsed); s.Sample() != (balance.Usage{Memory: 0.25, Cores: 2}) {
				t.Errorf("it is not idle after %v", elapsed)
			}
		}
	}
}

func TestWhatCannotBeMeasuredIsZero(t *testing.T) {
	now := reading{cpuSeconds: -1, cores: 4}
	s := newSampler(Options{}, files(nil), func() reading { return now })
	now.at, now.cpuSeconds = now.at.Add(time.Second), 500
	if got := s.Sample(); got != (balance.Usage{Cores: 4}) {
		t.Errorf("got %+v", got)
	}
}

func TestThisProcessIsMeasured(t *testing.T) {
	s, work := NewSampler(Options{}), make([]byte, 16<<20)
	var got balance.Usage
	for range 1000 { // The kernel counts CPU time in ticks.
		crc32.ChecksumIEEE(work)
		if got = s.Sample(); got.CPU > 0 {
			break
		}
	}
	if got.CPU <= 0 || got.Memory <= 0 || got.Cores <= 0 {
		t.Errorf("got %+v", got)
	}
}
