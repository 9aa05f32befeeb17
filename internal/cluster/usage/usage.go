// Package usage measures what this process takes of the CPU, memory and network
// that it may use. It never fails: whatever cannot be measured is 0.
//
// Only this process counts, so a busy neighbour on the host does not make it
// look loaded.
package usage

import (
	"io/fs"
	"os"
	"runtime"
	"time"

	"github.com/shirou/gopsutil/v4/mem"
	"github.com/shirou/gopsutil/v4/process"

	"geminga/internal/cluster/balance"
)

// Options configures a Sampler.
type Options struct {
	// NICBitsPerSecond is the network's speed in each direction. With 0 it is
	// that of the machine's physical interfaces, if they tell.
	NICBitsPerSecond int64
	// Bytes returns the bytes received and sent so far. It may be nil.
	Bytes func() (in, out int64)
}

// Sampler measures usage between calls. It is not safe for concurrent use.
type Sampler struct {
	opts Options
	root fs.FS
	read func() reading
	last reading
}

// reading is the state of the process and the machine at one moment.
type reading struct {
	at                      time.Time
	cpuSeconds              float64 // Negative if unknown.
	cores                   float64
	resident, machineMemory float64
	in, out                 int64
}

// NewSampler starts measuring.
func NewSampler(opts Options) *Sampler { return newSampler(opts, os.DirFS("/"), readProcess) }

func newSampler(opts Options, root fs.FS, read func() reading) *Sampler {
	s := &Sampler{opts: opts, root: root, read: read}
	s.last = s.take()
	return s
}

func (s *Sampler) take() reading {
	r := s.read()
	if s.opts.Bytes != nil {
		r.in, r.out = s.opts.Bytes()
	}
	return r
}

// Sample returns the usage since the last call, or since NewSampler. Limits are
// read each time, because a container can be resized while it runs.
func (s *Sampler) Sample() balance.Usage {
	last, now := s.last, s.take()
	s.last = now
	seconds := now.at.Sub(last.at).Seconds()
	quota, memoryLimit := cgroupLimits(s.root)
	bits := float64(s.opts.NICBitsPerSecond)
	if bits <= 0 {
		bits = nicBitsPerSecond(s.root)
	}

	u := balance.Usage{
		Cores:        tighter(now.cores, quota),
		Memory:       share(now.resident, tighter(now.machineMemory, memoryLimit)),
		BandwidthIn:  share(8*float64(now.in-last.in), bits*seconds),
		BandwidthOut: share(8*float64(now.out-last.out), bits*seconds),
	}
	if last.cpuSeconds >= 0 {
		u.CPU = share(now.cpuSeconds-last.cpuSeconds, u.Cores*seconds)
	}
	return u
}

func readProcess() reading {
	// NumCPU follows the affinity mask.
	r := reading{at: time.Now(), cpuSeconds: -1, cores: float64(min(runtime.NumCPU(), runtime.GOMAXPROCS(0)))}
	self := &process.Process{Pid: int32(os.Getpid())}
	if times, err := self.Times(); err == nil {
		r.cpuSeconds = times.User + times.System
	}
	if info, err := self.MemoryInfo(); err == nil {
		r.resident = float64(info.RSS)
	}
	if machine, err := mem.VirtualMemory(); err == nil {
		r.machineMemory = float64(machine.Total)
	}
	return r
}

func share(used, capacity float64) float64 {
	if used <= 0 || capacity <= 0 {
		return 0
	}
	return min(used/capacity, 1)
}

// tighter returns the lower of two limits, where 0 is no limit.
func tighter(a, b float64) float64 {
	if a == 0 || b == 0 {
		return max(a, b)
	}
	return min(a, b)
}
