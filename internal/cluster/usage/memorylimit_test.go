package usage

import "testing"

func TestMemoryLimit(t *testing.T) {
	const none = "9223372036854771712"
	v1 := func(own, inherited string) map[string]string {
		return map[string]string{
			"proc/self/cgroup": "4:memory:/a/b", "proc/self/mountinfo": v1Mounts,
			"my groups/memory.limit_in_bytes": none, "my groups/a/b/memory.limit_in_bytes": own,
			"my groups/a/b/memory.stat": "cache 7\nhierarchical_memory_limit " + inherited + "\nhierarchical_memsw_limit 5",
		}
	}
	v2 := func(ownMax, ownHigh, parentMax string) map[string]string {
		return map[string]string{
			"proc/self/cgroup": "0::/a/b", "proc/self/mountinfo": v2Mount,
			"sys/fs/cgroup/a/b/memory.max": ownMax, "sys/fs/cgroup/a/b/memory.high": ownHigh, "sys/fs/cgroup/a/memory.max": parentMax,
		}
	}
	for name, c := range map[string]struct {
		files map[string]string
		want  int64
	}{
		"no cgroups":             {},
		"v1 with none":           {v1(none, none), 0},
		"v1":                     {v1("4096", "4096"), 4096},
		"v1 with a hidden limit": {v1(none, "2048"), 2048},
		"v2 with none":           {v2("max", "max", "max"), 0},
		"v2":                     {v2("4096", "max", "8192"), 4096},
		"v2 with a parent's":     {v2("max", "max", "2048"), 2048},
		"v2 that throttles":      {v2("4096", "1024", "max"), 1024},
	} {
		if got := memoryLimit(files(c.files)); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}
