package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/shirou/gopsutil/v4/process"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"geminga/internal/storage/objstore"
	"geminga/test/harness/s3test"
)

const (
	tierTopic        = "cold"
	tierPollInterval = 10 * time.Millisecond
	tierStepTimeout  = 10 * time.Minute
)

// A tierSuite is one run of the measurements of moving a ledger to and from S3.
type tierSuite struct {
	*rig
	ledgerMiB   []int
	messageSize int

	executable string
	s3         *s3test.Server
	// These describe the server of the current step, and its command if it has one.
	server              *server
	serviceURL, httpURL string
	command             chan *process.Process
}

func newTierCommand() *cobra.Command {
	var s tierSuite
	o := options{window: time.Second}
	cmd := &cobra.Command{
		Use:   "tier",
		Short: "Compare offload, cold reads, backup and restore with a plain S3 client",
		Example: `  go run ./bench tier
  go run ./bench tier --ledger-mib 128 --size 1024`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if len(s.ledgerMiB) == 0 || slices.Min(s.ledgerMiB) < 1 || s.messageSize < 1 || s.messageSize > 1<<20 {
				return errors.New("each --ledger-mib must be at least 1, and --size from 1 to 1048576")
			}
			return o.run(cmd, s.run)
		},
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.IntSliceVar(&s.ledgerMiB, "ledger-mib", []int{256, 1024}, "sizes of ledger to measure")
	f.IntVar(&s.messageSize, "size", backlogMessageSize, "bytes in each entry")
	f.StringVar(&o.profileDir, "profile", "", "save a CPU profile of the server's first second of each step in this `directory`")
	o.addServerFlags(cmd)
	return cmd
}

// run returns what it measured, even when some of it failed.
func (s *tierSuite) run(ctx context.Context, r *rig) (_ printable, err error) {
	s.rig, s.command = r, make(chan *process.Process, 1)
	if s.executable, err = r.gemingaBinary(ctx); err != nil {
		return nil, err
	}
	machine, err := describeMachine(r.scratch)
	if err != nil {
		return nil, err
	}
	report := &tierReport{Machine: machine, GemingaSettings: r.settings, MessageSize: s.messageSize}
	for _, mib := range s.ledgerMiB {
		steps, err := s.measureLedger(ctx, mib)
		report.Steps = append(report.Steps, steps...)
		if err != nil {
			return report, fmt.Errorf("a ledger of %d MiB: %w", mib, err)
		}
	}
	return report, nil
}

// A tierStep moves the ledger once. Each of geminga's has a server that has just started.
type tierStep struct {
	name string
	// dir is the server's, or "" for a step in this process. against names the plain client's step.
	dir, against string
	// after, which may be nil, is not measured.
	work, after func(context.Context) error
}

func (s *tierSuite) measureLedger(ctx context.Context, mib int) (results []tierResult, err error) {
	dir, err := os.MkdirTemp(s.scratch, "tier-")
	if err != nil {
		return nil, err
	}
	defer removeAll(dir)
	if s.s3, err = s3test.Start(dir); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, s.s3.Close()) }()
	if err := s3test.SetEnv(s.s3.Endpoint); err != nil {
		return nil, err
	}
	count := int64(mib) << 20 / int64(s.messageSize)
	size, backups := count*int64(s.messageSize), "s3://"+s3test.Bucket+"/backups"
	source, target := filepath.Join(dir, "source"), filepath.Join(dir, "target")
	read := func(ctx context.Context) error {
		return readFromStart(ctx, s.serviceURL, tierTopic, count, func(int) {})
	}
	var layer layerReader
	if layer.store, err = objstore.Open("s3://"+s3test.Bucket+"/tier", objstore.Options{}); err != nil {
		return nil, err
	}
	defer layer.store.Close()
	for _, step := range []tierStep{
		{name: "publish", dir: source, work: func(ctx context.Context) error { return s.writeLedger(ctx, count) }},
		{name: "read from the bookie", dir: source, work: read},
		{work: func(ctx context.Context) error { return s.plainPut(ctx, "warm-up", min(size, 64<<20)) }},
		{name: "plain put", work: func(ctx context.Context) error { return s.plainPut(ctx, "plain", size) }},
		{name: "plain get", work: s.plainGet},
		{name: "backup", dir: source, against: "plain put", work: s.backupCommand("create", backups)},
		{name: "offload", dir: source, against: "plain put", work: s.offload, after: s.awaitRelease},
		{name: "cold read", dir: source, against: "plain get", work: func(ctx context.Context) error { return s.avoidingBookie(ctx, size, read) }},
		{work: layer.find},
		{name: "cold read, storage layer only", against: "plain get", work: layer.read},
		{name: "restore", dir: target, against: "plain get", work: s.backupCommand("restore", backups)},
		{dir: target, work: read}, // The restore brought every message.
	} {
		result, err := s.measureStep(ctx, step, mib)
		if err != nil {
			return results, fmt.Errorf("%s: %w", cmp.Or(step.name, "between steps"), err)
		}
		if step.name != "" {
			results = append(results, result.judged(step.against, results))
			logf("%d MiB, %s: %.0f MiB/s", mib, step.name, result.MiBPerSecond)
		}
	}
	return results, nil
}

func (s *tierSuite) launch(dir string) (launch, error) {
	ports, err := freePorts(2)
	if err != nil {
		return launch{}, err
	}
	s.serviceURL, s.httpURL = "pulsar://127.0.0.1:"+ports[0], "http://127.0.0.1:"+ports[1]
	l := s.gemingaLaunch(ports[1], s.executable, "standalone", "--data-dir", filepath.Join(dir, "data"), "--pulsar-port", ports[0],
		"--set", "managedLedgerOffloadDriver=aws-s3", "--set", "s3ManagedLedgerOffloadBucket="+s3test.Bucket+"/tier",
		"--set", "s3ManagedLedgerOffloadServiceEndpoint="+s.s3.Endpoint, "--set", "managedLedgerOffloadDeletionLagMs=0")
	l.newDriver = pulsarDriverAt(ports[0])
	return l, os.MkdirAll(dir, 0o755)
}

func (s *tierSuite) measureStep(ctx context.Context, step tierStep, mib int) (r tierResult, err error) {
	ctx, cancel := context.WithTimeout(ctx, tierStepTimeout)
	defer cancel()
	r = tierResult{Step: step.name, LedgerMiB: mib}
	var serverProcess, command *process.Process
	var cpuBefore time.Duration
	if step.dir != "" {
		if s.server, err = startServer(ctx, s.launch, step.dir); err != nil {
			return r, err
		}
		defer s.server.stop()
		serverProcess = s.server.process
		if cpuBefore, err = s.server.cpuTime(); err != nil {
			return r, err
		}
		if step.against != "" {
			var profiles errgroup.Group
			s.startProfiles(ctx, &profiles, fmt.Sprint(step.name, "-", mib), []*server{s.server})
			defer func() { err = errors.Join(err, profiles.Wait()) }()
		}
	}
	// What earlier steps wrote must not be flushed in this one's time.
	unix.Sync()
	start, done := time.Now(), make(chan error, 1)
	go func() { done <- step.work(ctx) }()
	ticker := time.NewTicker(2 * tierPollInterval)
	defer ticker.Stop()
	for running := true; running; {
		select {
		case command = <-s.command:
		case <-ticker.C:
		case err = <-done:
			running = false
		}
		r.ServerPeakMB, r.CommandPeakMB = max(r.ServerPeakMB, residentOf(serverProcess)), max(r.CommandPeakMB, residentOf(command))
	}
	r.MiBPerSecond = float64(mib) / time.Since(start).Seconds()
	if step.dir == "" {
		return r, err
	} else if err != nil {
		return r, s.server.withLog(err)
	}
	cpuAfter, err := s.server.cpuTime()
	r.ServerCPUSeconds = (cpuAfter - cpuBefore).Seconds()
	if err == nil && step.after != nil {
		err = step.after(ctx)
	}
	return r, err
}

// residentOf is 0 for a process that has not started, or has ended.
func residentOf(p *process.Process) float64 {
	if p != nil {
		if memory, err := p.MemoryInfo(); err == nil {
			return float64(memory.RSS) / 1e6
		}
	}
	return 0
}

func (s *tierSuite) topicURL() string {
	return s.httpURL + "/admin/v2/persistent/public/default/" + tierTopic
}

// writeLedger leaves one closed ledger, which a subscription retains.
func (s *tierSuite) writeLedger(ctx context.Context, count int64) error {
	if err := errors.Join(httpPut(ctx, s.topicURL(), ""), httpPut(ctx, s.topicURL()+"/subscription/retain", "")); err != nil {
		return err
	}
	if err := writeBacklog(ctx, s.server.newDriver, tierTopic, count, s.messageSize); err != nil {
		return err
	}
	return httpPut(ctx, s.topicURL()+"/unload", "")
}

func (s *tierSuite) offload(ctx context.Context) error {
	if err := httpPut(ctx, s.topicURL()+"/offload", fmt.Sprintf(`{"ledgerId": %d, "entryId": 0}`, int64(math.MaxInt64))); err != nil {
		return err
	}
	for {
		got, err := httpGetJSON[struct{ Status, LastError string }](ctx, s.topicURL()+"/offload")
		switch {
		case err != nil:
			return err
		case got.Status == "SUCCESS":
			return nil
		case got.Status != "RUNNING":
			return fmt.Errorf("its status is %s: %s", got.Status, got.LastError)
		}
		if err := sleep(ctx, tierPollInterval); err != nil {
			return err
		}
	}
}

// awaitRelease waits until only the store has the ledger.
func (s *tierSuite) awaitRelease(ctx context.Context) error {
	for {
		counts, err := scrape(ctx, &node{server: s.server, httpURL: s.httpURL})
		if err != nil || counts["geminga_offload_released_ledgers_total"] > 0 {
			return err
		}
		if err := sleep(ctx, repairPollInterval); err != nil {
			return fmt.Errorf("wait for the bookie to give up the ledger: %w", err)
		}
	}
}

// avoidingBookie fails a read of size bytes that did not come from the store.
func (s *tierSuite) avoidingBookie(ctx context.Context, size int64, read func(context.Context) error) error {
	moved, err := increaseDuring(ctx, []*node{{server: s.server, httpURL: s.httpURL}}, func() error { return read(ctx) })
	if err != nil {
		return err
	}
	if warm := moved.of(bytesRead); warm > float64(size)/100 {
		return fmt.Errorf("%.0f bytes came from the bookie", warm)
	}
	return moved.err
}

func (s *tierSuite) backupCommand(args ...string) func(context.Context) error {
	return func(ctx context.Context) error {
		var said bytes.Buffer
		cmd := exec.CommandContext(ctx, s.executable, slices.Concat([]string{"backup"}, args, []string{"--admin-url", s.httpURL})...)
		cmd.Stderr = &said
		if err := cmd.Start(); err != nil {
			return err
		}
		s.command <- &process.Process{Pid: int32(cmd.Process.Pid)}
		if err := cmd.Wait(); err != nil {
			return fmt.Errorf("%w: %s", err, &said)
		}
		return nil
	}
}

// repeated is endless bytes that cost only a copy.
type repeated []byte

func (r repeated) ReadAt(p []byte, offset int64) (n int, _ error) {
	for n < len(p) {
		n += copy(p[n:], r[(offset+int64(n))%int64(len(r)):])
	}
	return n, nil
}

// plainPut has the library's defaults, but hashes no payload, as it would not over TLS.
func (s *tierSuite) plainPut(ctx context.Context, key string, size int64) error {
	payload := make(repeated, s.messageSize)
	_, _ = rand.Read(payload) // It never fails.
	_, err := s.s3.Client.PutObject(ctx, s3test.Bucket, key, io.NewSectionReader(payload, 0, size), size, minio.PutObjectOptions{DisableContentSha256: true})
	return err
}

func (s *tierSuite) plainGet(ctx context.Context) error {
	object, err := s.s3.Client.GetObject(ctx, s3test.Bucket, "plain", minio.GetObjectOptions{})
	if err != nil {
		return err
	}
	// The wrapper keeps io.Discard from reading in small pieces.
	_, err = io.CopyBuffer(struct{ io.Writer }{io.Discard}, object, make([]byte, 1<<20))
	return errors.Join(err, object.Close())
}
