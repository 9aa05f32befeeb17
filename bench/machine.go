package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/shirou/gopsutil/v4/cpu"
)

// A machine is what the figures depend on. No receipt can beat its disk's sync.
type machine struct {
	CPU   string `json:"cpu"`
	Cores int    `json:"cores"`
	// Each is the time to write 4 KiB and sync it.
	SyncAppending   syncLatency `json:"syncAppending"`
	SyncOverwriting syncLatency `json:"syncOverwriting"`
}

type syncLatency struct {
	P50 float64 `json:"p50Ms"`
	P99 float64 `json:"p99Ms"`
}

func describeMachine(dir string) (machine, error) {
	m := machine{CPU: runtime.GOARCH, Cores: runtime.NumCPU()}
	if cpus, err := cpu.Info(); err == nil && len(cpus) > 0 && cpus[0].ModelName != "" {
		m.CPU = cpus[0].ModelName
	}
	file, err := os.Create(filepath.Join(dir, "sync-probe"))
	if err != nil {
		return m, err
	}
	// The second pass finds the blocks that the first allocated.
	if m.SyncAppending, err = timeSyncs(file); err == nil {
		m.SyncOverwriting, err = timeSyncs(file)
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return m, fmt.Errorf("time the disk's syncs: %w", err)
	}
	return m, nil
}

func timeSyncs(file *os.File) (syncLatency, error) {
	block := make([]byte, 4<<10)
	millis := make([]float64, 500)
	for i := range millis {
		start := time.Now()
		if _, err := file.WriteAt(block, int64(i*len(block))); err != nil {
			return syncLatency{}, err
		}
		if err := syncData(file); err != nil {
			return syncLatency{}, err
		}
		millis[i] = time.Since(start).Seconds() * 1000
	}
	slices.Sort(millis)
	return syncLatency{P50: millis[len(millis)/2], P99: millis[len(millis)*99/100]}, nil
}
