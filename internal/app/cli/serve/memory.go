package serve

import (
	"context"
	"math"
	"os"
	"runtime/debug"

	"geminga/internal/app/node"
	"geminga/internal/base/config"
	"geminga/internal/base/gcpace"
	"geminga/internal/cluster/usage"
)

// This file applies a node's memory limit to the process, which the node does not own.

func (c *nodeCommand) describeHost() config.Host {
	host := config.Host{Roles: node.AllRoles.Sharing(), CgroupLimit: usage.MemoryLimit()}
	if c.opts.Cluster != nil {
		host.Roles = c.opts.Cluster.Roles.Sharing()
	}
	if limit := debug.SetMemoryLimit(-1); limit < math.MaxInt64 {
		host.GoLimit = limit
	}
	return host
}

// governMemory leaves to GOMEMLIMIT and GOGC what each of them sets.
func (c *nodeCommand) governMemory(ctx context.Context) {
	if s, host := c.opts.Settings, c.sources.Host; s.MemoryLimit > 0 {
		if os.Getenv("GOMEMLIMIT") == "" {
			debug.SetMemoryLimit(s.HeapLimit())
		}
		source := "memoryLimitMB"
		switch s.MemoryLimit {
		case host.CgroupLimit:
			source = "cgroup"
		case host.GoLimit:
			source = "GOMEMLIMIT"
		}
		c.opts.Logger.Info("caches and buffers are fitted to the memory limit", "limitMiB", s.MemoryLimit>>20, "from", source,
			"runtimeMiB", debug.SetMemoryLimit(-1)>>20, "sizes", s.DescribeSizes(host.Roles))
	}
	if os.Getenv("GOGC") == "" {
		go gcpace.Run(ctx)
	}
}
