package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
)

// A dimension is one way in which a server's holdings grow.
type dimension struct {
	name string
	// perThousand is how many of it there are for each 1,000 of --size.
	perThousand int
	// settings come before the user's.
	settings []string
	// build gives an empty server n of it, and returns a topic that takes messages.
	// Whatever it has dialled through the site stays connected while the server rests.
	build func(ctx context.Context, at *scaleSite, n int) (topic string, err error)
}

var dimensions = []dimension{
	{name: "topics", perThousand: 1000, build: buildTopics},
	{name: "catalog", perThousand: 10_000, build: buildCatalog},
	{name: "partitions", perThousand: 1000, build: buildPartitions},
	{name: "producers", perThousand: 1000, build: buildProducers},
	{name: "subscriptions", perThousand: 100, build: buildSubscriptions},
	{name: "backlog", perThousand: 100_000, build: buildBacklog},
	{name: "ledgers", perThousand: 100, build: buildLedgers, settings: []string{
		"managedLedgerMaxEntriesPerLedger=1", "managedLedgerMinLedgerRolloverTimeMinutes=0"}},
}

func dimensionNames() (names []string) {
	for _, d := range dimensions {
		names = append(names, d.name)
	}
	return names
}

type scaleSuite struct {
	*rig
	size       int
	dimensions []string
}

func newScaleCommand() *cobra.Command {
	var (
		s scaleSuite
		o options
	)
	cmd := &cobra.Command{
		Use:   "scale",
		Short: "Measure how time and memory grow with topics, subscriptions, backlog and more",
		Example: `  go run ./bench scale
  go run ./bench scale --dimensions catalog,partitions --size 100000 --window 2m`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if s.size < 100 || s.size > 10_000_000 {
				return errors.New("--size must be from 100 to 10000000")
			}
			if err := checkChoice("dimensions", s.dimensions, dimensionNames()); err != nil {
				return err
			}
			return o.run(cmd, s.run)
		},
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.StringSliceVar(&s.dimensions, "dimensions", dimensionNames(), "what to grow")
	f.IntVar(&s.size, "size", 20_000, "loaded partitions in the larger case; the other dimensions are in proportion")
	f.DurationVar(&o.window, "window", 10*time.Second, "time at rest; 2m takes in a check of retention and a garbage collection")
	f.DurationVar(&o.warmup, "warmup", 5*time.Second, "time to settle before that")
	f.StringVar(&o.profileDir, "profile", "", "save CPU and heap profiles of each case in this `directory`")
	o.addServerFlags(cmd)
	cmd.AddCommand(newOverloadCommand())
	return cmd
}

// A scaleCase is one dimension at one size.
type scaleCase struct {
	Dimension       string  `json:"dimension"`
	Count           int     `json:"count"`
	BuildSeconds    float64 `json:"buildSeconds"`
	BuildCPUSeconds float64 `json:"buildCPUSeconds"`
	EmptyMB         float64 `json:"emptyResidentMB"`
	BuiltMB         float64 `json:"builtResidentMB"`
	RestMB          float64 `json:"restResidentMB"`
	RestCPUPercent  float64 `json:"restCPUPercent"` // of one core
	// These two count from the launch that follows a kill.
	ReadySeconds   float64 `json:"readySeconds"`
	ReceiptSeconds float64 `json:"receiptSeconds"`
	RestartedMB    float64 `json:"restartedResidentMB"`
}

// run returns what it measured, even when some of it failed.
func (s *scaleSuite) run(ctx context.Context, r *rig) (printable, error) {
	s.rig = r
	binary, err := r.gemingaBinary(ctx)
	if err != nil {
		return nil, err
	}
	machine, err := describeMachine(r.scratch)
	if err != nil {
		return nil, err
	}
	report := &scaleReport{Machine: machine, GemingaSettings: r.settings, RestSeconds: r.window.Seconds()}
	for _, d := range dimensions {
		if !slices.Contains(s.dimensions, d.name) {
			continue
		}
		larger := s.size * d.perThousand / 1000
		for _, n := range []int{max(larger/10, 1), larger} {
			logf("%s: %d", d.name, n)
			c, err := s.measureCase(ctx, binary, d, n)
			if err != nil {
				return report, fmt.Errorf("%s at %d: %w", d.name, n, err)
			}
			report.Cases = append(report.Cases, c)
		}
	}
	return report, nil
}

func (s *scaleSuite) measureCase(ctx context.Context, binary string, d dimension, n int) (scaleCase, error) {
	c := scaleCase{Dimension: d.name, Count: n}
	dir, err := os.MkdirTemp(s.scratch, d.name)
	if err != nil {
		return c, err
	}
	defer removeAll(dir)

	at, err := s.startSite(ctx, binary, dir, d.settings)
	if err != nil {
		return c, err
	}
	topic, err := s.buildAndRest(ctx, at, d, &c)
	if at.leave(); err != nil {
		return c, at.withLog(err)
	}

	if at, err = s.startSite(ctx, binary, dir, d.settings); err != nil {
		return c, err
	}
	defer at.leave()
	c.ReadySeconds = time.Since(at.launched).Seconds()
	conn, err := at.dial(ctx)
	if err == nil {
		err = conn.produceOnce(ctx, topic, 0)
	}
	if err != nil {
		return c, at.withLog(fmt.Errorf("after the restart: %w", err))
	}
	c.ReceiptSeconds = time.Since(at.launched).Seconds()
	c.RestartedMB, err = at.residentMB()
	return c, err
}

func (s *scaleSuite) buildAndRest(ctx context.Context, at *scaleSite, d dimension, c *scaleCase) (topic string, err error) {
	label := fmt.Sprintf("%s-%d", d.name, c.Count)
	if c.EmptyMB, err = at.residentMB(); err != nil {
		return "", err
	}
	c.BuildSeconds, c.BuildCPUSeconds, err = s.timeStep(ctx, at, label+"-build", func() (err error) {
		if topic, err = d.build(ctx, at, c.Count); err == nil {
			c.BuiltMB, err = at.residentMB()
		}
		return err
	})
	if err = cmp.Or(err, sleep(ctx, s.warmup)); err != nil {
		return "", err
	}
	seconds, cpu, err := s.timeStep(ctx, at, label+"-rest", func() error { return sleep(ctx, s.window) })
	if err != nil {
		return "", err
	}
	c.RestCPUPercent = 100 * cpu / seconds
	if c.RestMB, err = at.residentMB(); err != nil || s.profileDir == "" {
		return topic, err
	}
	heap, err := os.Create(filepath.Join(s.profileDir, label+"-heap.prof"))
	if err != nil {
		return "", err
	}
	return topic, errors.Join(httpGet(ctx, at.httpURL+"/debug/pprof/heap?gc=1", heap), heap.Close())
}

// timeStep returns how long a step took, and the server's CPU time meanwhile.
func (s *scaleSuite) timeStep(ctx context.Context, at *scaleSite, label string, step func() error) (seconds, cpu float64, err error) {
	var profiling errgroup.Group
	s.startProfiles(ctx, &profiling, label, []*server{at.server})
	before, beforeErr := at.cpuTime()
	start := time.Now()
	err = step()
	seconds = time.Since(start).Seconds()
	after, afterErr := at.cpuTime()
	return seconds, (after - before).Seconds(), errors.Join(err, beforeErr, afterErr, profiling.Wait())
}

func (s *scaleSuite) startSite(ctx context.Context, binary, dir string, settings []string) (*scaleSite, error) {
	ports, err := freePorts(2)
	if err != nil {
		return nil, err
	}
	argv := []string{binary, "standalone", "--data-dir", filepath.Join(dir, "data"), "--pulsar-port", ports[0]}
	for _, setting := range settings {
		argv = append(argv, "--set", setting)
	}
	at := &scaleSite{pulsarAddress: "127.0.0.1:" + ports[0], httpURL: "http://127.0.0.1:" + ports[1]}
	at.server, err = startServer(ctx, func(string) (launch, error) {
		l := s.gemingaLaunch(ports[1], argv...)
		l.newDriver = pulsarDriverAt(ports[0])
		return l, nil
	}, dir)
	return at, err
}

type scaleReport struct {
	Machine         machine     `json:"machine"`
	GemingaSettings []string    `json:"gemingaSettings,omitempty"`
	RestSeconds     float64     `json:"restSeconds"`
	Cases           []scaleCase `json:"cases"`
}

func (rep *scaleReport) text() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s, %d cores, shared with the client. Each server rests for %v s.\n", rep.Machine.CPU, rep.Machine.Cores, rep.RestSeconds)
	writeConditions(&b, rep.Machine, rep.GemingaSettings)
	writeTable(&b, "Each case builds on an empty server, rests, and is killed and launched again:",
		"Dimension|Count|Build s|CPU s|CPU µs each|Built MB|At rest MB|Bytes each|CPU at rest|Ready s|Receipt s|Restarted MB",
		rep.Cases, scaleCase.row)
	return b.String()
}

func (c scaleCase) row() string {
	each := 1e6 / float64(c.Count)
	return fmt.Sprintf("`%s`|%d|%.2f|%.2f|%.1f|%.0f|%.0f|%.0f|%.1f%%|%.2f|%.2f|%.0f", c.Dimension, c.Count,
		c.BuildSeconds, c.BuildCPUSeconds, c.BuildCPUSeconds*each, c.BuiltMB, c.RestMB, (c.RestMB-c.EmptyMB)*each,
		c.RestCPUPercent, c.ReadySeconds, c.ReceiptSeconds, c.RestartedMB)
}
