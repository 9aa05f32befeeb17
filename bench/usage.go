package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/shirou/gopsutil/v4/cpu"
	"github.com/shirou/gopsutil/v4/process"

	"geminga/internal/app/perf"
)

// A usageMark is what had been spent by one moment.
type usageMark struct {
	at      time.Time
	servers []time.Duration
	// generator is the CPU time of this process, and machine that of all cores.
	generator, machine time.Duration
	residentMB         float64
	err                error
}

func markUsage(servers []*server) usageMark {
	m := usageMark{at: time.Now()}
	m.servers, m.err = cpuTimes(servers)
	for _, s := range servers {
		resident, err := s.residentMB()
		m.residentMB, m.err = m.residentMB+resident, errors.Join(m.err, err)
	}
	own, ownErr := (&process.Process{Pid: int32(os.Getpid())}).Times()
	all, allErr := cpu.Times(false)
	if err := errors.Join(ownErr, allErr); err != nil {
		m.err = errors.Join(m.err, fmt.Errorf("read the machine's CPU time: %w", err))
		return m
	}
	m.generator = time.Duration((own.User + own.System) * float64(time.Second))
	for _, t := range all {
		m.machine += time.Duration((t.User + t.Nice + t.System + t.Irq + t.Softirq) * float64(time.Second))
	}
	return m
}

// roundBetween charges a load with what was spent from one mark to the next.
func roundBetween(before, after usageMark, load perf.Result, servers []*server) (round, error) {
	if err := errors.Join(before.err, after.err); err != nil {
		return round{}, err
	}
	if load.Consumed.Messages == 0 {
		return round{}, errors.New("no message arrived in the window")
	}
	seconds := after.at.Sub(before.at).Seconds()
	r := round{Load: load, ResidentMB: after.residentMB, NodeCPUMicros: map[string]float64{}}
	for i, s := range servers {
		spent := after.servers[i] - before.servers[i]
		micros := float64(spent.Microseconds()) / float64(load.Consumed.Messages)
		r.CPUMicros += micros
		r.Cores += spent.Seconds() / seconds
		if s.name != "" {
			r.NodeCPUMicros[s.name] = micros
		}
	}
	r.GeneratorCores = (after.generator - before.generator).Seconds() / seconds
	r.OtherCores = max(0, (after.machine-before.machine).Seconds()/seconds-r.Cores-r.GeneratorCores)
	return r, nil
}

func cpuTimes(servers []*server) ([]time.Duration, error) {
	times := make([]time.Duration, len(servers))
	for i, s := range servers {
		var err error
		if times[i], err = s.cpuTime(); err != nil {
			return nil, err
		}
	}
	return times, nil
}
