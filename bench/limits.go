package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
)

const (
	limitRounds = 3
	// The disk's rate is that of probeMiB, through a journal of probeJournalMiB
	// and a log that is synced every probeFlushMiB.
	probeMiB, probeJournalMiB, probeFlushMiB = 256, 64, 32

	echoConnections, echoBytes = 100, 128
	echoTime                   = 500 * time.Millisecond
)

// limits are what the machine allows any server, beyond the sync that every report has.
type limits struct {
	// These are MiB a second, written 1 MiB at a time with a sync after each.
	Overwriting spread `json:"overwritingMiBPerSecond"`
	Appending   spread `json:"appendingMiBPerSecond"`
	// WritePattern is MiB of messages a second when each is written twice, as a bookie
	// does: over a journal's old blocks and synced, and at the end of a log.
	WritePattern spread `json:"writePatternMiBPerSecond"`

	RoundTripMicros spread `json:"loopbackRoundTripMicros"`
	// EchoCPUMicros is what a server spends on a request when it only reads it and writes it back.
	EchoCPUMicros spread `json:"echoCPUMicrosPerRequest"`
}

func measureLimits(ctx context.Context, dir string) (*limits, error) {
	logf("measuring the machine's limits")
	var l limits
	if err := l.measureDisk(dir); err != nil {
		return nil, fmt.Errorf("time the disk: %w", err)
	}
	if err := l.measureLoopback(ctx, dir); err != nil {
		return nil, fmt.Errorf("time an echo server: %w", err)
	}
	return &l, nil
}

// A diskProbe writes mib, returns to the start of its file every cycle, and syncs every syncEvery.
type diskProbe struct {
	file                  string
	mib, cycle, syncEvery int
}

func (l *limits) measureDisk(parent string) error {
	var overwriting, appending, pattern []float64
	for range limitRounds {
		dir, err := os.MkdirTemp(parent, "disk-")
		if err != nil {
			return err
		}
		// The first probe allocates the journal's blocks.
		journal := diskProbe{filepath.Join(dir, "journal"), probeMiB, probeJournalMiB, 1}
		first := diskProbe{journal.file, probeJournalMiB, probeJournalMiB, 1}
		log := diskProbe{filepath.Join(dir, "log"), probeMiB, probeMiB, probeFlushMiB}
		err = errors.Join(timeProbes(&appending, first), timeProbes(&overwriting, journal), timeProbes(&pattern, journal, log))
		removeAll(dir)
		if err != nil {
			return err
		}
	}
	l.Overwriting, l.Appending, l.WritePattern = spreadOf(overwriting), spreadOf(appending), spreadOf(pattern)
	return nil
}

// timeProbes runs probes of one size side by side, and adds their rate to rates.
func timeProbes(rates *[]float64, probes ...diskProbe) error {
	block := make([]byte, 1<<20)
	_, _ = rand.Read(block) // It never fails.
	syncAll()
	start := time.Now()
	var writing errgroup.Group
	for _, p := range probes {
		writing.Go(func() error { return p.write(block) })
	}
	err := writing.Wait()
	*rates = append(*rates, float64(probes[0].mib)/time.Since(start).Seconds())
	return err
}

func (p diskProbe) write(block []byte) error {
	file, err := os.OpenFile(p.file, os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	for i := 0; i < p.mib && err == nil; i++ {
		if _, err = file.WriteAt(block, int64(i%p.cycle*len(block))); err == nil && (i+1)%p.syncEvery == 0 {
			err = syncData(file)
		}
	}
	return errors.Join(err, file.Close())
}

// measureLoopback runs the echo server as a process of its own, as a broker is.
func (l *limits) measureLoopback(ctx context.Context, dir string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	ports, err := freePorts(1)
	if err != nil {
		return err
	}
	s, err := startServer(ctx, func(string) (launch, error) {
		return launch{argv: []string{self, "echo", ports[0]}, ready: accepts(ports[0])}, nil
	}, dir)
	if err != nil {
		return err
	}
	defer s.stop()
	var roundTrips, costs []float64
	for range limitRounds {
		alone, aloneErr := askEcho(ports[0], 1)
		before, beforeErr := s.cpuTime()
		together, togetherErr := askEcho(ports[0], echoConnections)
		after, afterErr := s.cpuTime()
		if err := errors.Join(aloneErr, beforeErr, togetherErr, afterErr); err != nil {
			return err
		}
		roundTrips = append(roundTrips, float64(echoTime.Microseconds())/alone)
		costs = append(costs, float64((after-before).Microseconds())/together)
	}
	l.RoundTripMicros, l.EchoCPUMicros = spreadOf(roundTrips), spreadOf(costs)
	return nil
}

// askEcho keeps one request in flight on each connection for echoTime, and returns how many were answered.
func askEcho(port string, connections int) (float64, error) {
	var (
		asking   errgroup.Group
		answered atomic.Int64
	)
	for range connections {
		asking.Go(func() error {
			conn, err := net.Dial("tcp", "127.0.0.1:"+port)
			if err != nil {
				return err
			}
			message, end := make([]byte, echoBytes), time.Now().Add(echoTime)
			for err = conn.SetDeadline(end.Add(readTimeout)); err == nil && time.Now().Before(end); answered.Add(1) {
				if _, err = conn.Write(message); err == nil {
					_, err = io.ReadFull(conn, message)
				}
			}
			return errors.Join(err, conn.Close())
		})
	}
	err := asking.Wait()
	return float64(max(1, answered.Load())), err
}

func newEchoCommand() *cobra.Command {
	return &cobra.Command{
		Use: "echo PORT", Short: "Be the echo server that the machine's limits are measured on", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if _, err := strconv.ParseUint(args[0], 10, 16); err != nil {
				return fmt.Errorf("%q is not a port", args[0])
			}
			listener, err := net.Listen("tcp", "127.0.0.1:"+args[0])
			if err != nil {
				return err
			}
			defer context.AfterFunc(cmd.Context(), func() { _ = listener.Close() })() // Accept reports it.
			for {
				conn, err := listener.Accept()
				if err != nil {
					return err
				}
				go echo(conn)
			}
		},
	}
}

// echo does not use io.Copy, which would splice, and so never bring a request into the process.
func echo(conn net.Conn) {
	defer func() { _ = conn.Close() }() // The client reports what it did not get.
	for buffer := make([]byte, 4<<10); ; {
		n, err := conn.Read(buffer)
		if err == nil {
			_, err = conn.Write(buffer[:n])
		}
		if err != nil {
			return
		}
	}
}
