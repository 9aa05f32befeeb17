package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

const (
	// Each of these is how many clients there are of one kind.
	overloadSubscriptions  = 500 // On the backlog. Every other one stops reading.
	overloadSmallProducers = 40
	overloadLargeProducers = 20
	overloadKafkaProducers = 8  // Of each size.
	overloadKafkaFetchers  = 40 // On the backlog. Every other one stops reading.

	overloadLargeSize = 1000 << 10
	// overloadTopics of each size and protocol share the flood.
	overloadTopics = 4
)

type overloadSuite struct {
	scaleSuite
	limitMiB, backlogMiB, messageKiB int
	producers                        bool
}

func newOverloadCommand() *cobra.Command {
	var (
		s overloadSuite
		o options
	)
	cmd := &cobra.Command{
		Use:   "overload",
		Short: "Measure peak memory under more load than a server with a memory limit can take",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if s.messageKiB < 1 || s.messageKiB > 5000 || s.backlogMiB < 5 {
				return errors.New("--message must be from 1 to 5000, and --backlog at least 5")
			}
			return o.run(cmd, s.run)
		},
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.IntVar(&s.limitMiB, "limit", 512, "the server's memoryLimitMB; 0 sets none")
	f.IntVar(&s.backlogMiB, "backlog", 1024, "`MiB` stored first, for consumers to catch up on")
	f.IntVar(&s.messageKiB, "message", 100, "`KiB` in each message of the backlog")
	f.BoolVar(&s.producers, "producers", true, "flood other topics meanwhile")
	f.DurationVar(&o.window, "window", 15*time.Second, "time under overload")
	f.DurationVar(&o.warmup, "rest", 15*time.Second, "time at rest afterwards")
	f.StringVar(&o.profileDir, "profile", "", "save a heap profile from the end of the overload in this `directory`")
	o.addServerFlags(cmd)
	return cmd
}

type overloadReport struct {
	Machine         machine  `json:"machine"`
	GemingaSettings []string `json:"gemingaSettings,omitempty"`
	LimitMiB        int      `json:"limitMiB"`
	PeakMiB         float64  `json:"peakResidentMiB"`
	RestMiB         float64  `json:"restResidentMiB"`
	// These are a second.
	PulsarReceipts float64 `json:"pulsarReceipts"`
	KafkaReceipts  float64 `json:"kafkaReceipts"`
	DeliveredMiB   float64 `json:"deliveredMiB"`
	// Starved counts the consumers that kept reading and got no message.
	Starved int `json:"starvedConsumers"`
	// SlowestSendSeconds is of a producer that sends one message at a time to a topic of its own.
	SlowestSendSeconds float64 `json:"slowestSendSeconds"`
	// KafkaStartSeconds is how long it took until each Kafka producer had had a receipt, or the whole window.
	KafkaStartSeconds float64 `json:"kafkaStartSeconds"`
}

func (rep *overloadReport) text() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s, %d cores, shared with the clients.\n", rep.Machine.CPU, rep.Machine.Cores)
	writeConditions(&b, rep.Machine, rep.GemingaSettings)
	writeTable(&b, "Consumers catch up or stop reading, while any producers send without pause:",
		"Limit MiB|Peak MiB|At rest MiB|Pulsar receipts/s|Kafka receipts/s|Delivered MiB/s|Starved consumers|Slowest lone send s|Slowest Kafka start s",
		[]*overloadReport{rep}, func(r *overloadReport) string {
			return fmt.Sprintf("%d|%.0f|%.0f|%.0f|%.0f|%.0f|%d|%.2f|%.2f", r.LimitMiB, r.PeakMiB, r.RestMiB,
				r.PulsarReceipts, r.KafkaReceipts, r.DeliveredMiB, r.Starved, r.SlowestSendSeconds, r.KafkaStartSeconds)
		})
	return b.String()
}

func (s *overloadSuite) run(ctx context.Context, r *rig) (printable, error) {
	s.rig = r
	binary, err := r.gemingaBinary(ctx)
	if err != nil {
		return nil, err
	}
	rep := &overloadReport{GemingaSettings: r.settings, LimitMiB: s.limitMiB}
	if rep.Machine, err = describeMachine(r.scratch); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(s.scratch, "overload")
	if err != nil {
		return nil, err
	}
	defer removeAll(dir)
	ports, err := freePorts(1)
	if err != nil {
		return nil, err
	}
	// The flood's clients answer no ping.
	at, err := s.startSite(ctx, binary, dir, []string{"memoryLimitMB=" + strconv.Itoa(s.limitMiB), "kafkaPort=" + ports[0], "keepAliveIntervalSeconds=3600"})
	if err != nil {
		return nil, err
	}
	defer at.leave()

	f := newFlood(ctx, at.pulsarAddress, "127.0.0.1:"+ports[0])
	err = s.overload(ctx, at, f, rep)
	if err = cmp.Or(f.stop(), err, sleep(ctx, s.warmup)); err == nil {
		rep.PeakMiB, rep.RestMiB, err = at.peakAndResidentMiB()
	}
	if err != nil {
		return nil, at.withLog(err)
	}
	return rep, nil
}

func (s *overloadSuite) overload(ctx context.Context, at *scaleSite, f *flood, rep *overloadReport) error {
	logf("storing %d MiB", s.backlogMiB)
	if err := f.store("backlog", s.messageKiB<<10, s.backlogMiB<<10/s.messageKiB); err != nil {
		return err
	}
	lone, err := at.dial(ctx)
	if err == nil {
		err = lone.produceOnce(ctx, scaleTopic(0), 0)
	}
	if err != nil {
		return err
	}
	for i := range overloadSubscriptions {
		f.consume("backlog", i, i%2 == 0)
	}
	for i := range overloadKafkaFetchers {
		f.fetch("backlog", i%2 == 0)
	}
	if s.producers {
		attachFloodedTopics(f)
	}

	logf("overloading for %v", s.window)
	start := f.begin()
	for time.Since(start) < s.window {
		sent := time.Now()
		if _, err := lone.send(f.ctx, 0, 1); err != nil {
			return err
		}
		rep.SlowestSendSeconds = max(rep.SlowestSendSeconds, time.Since(sent).Seconds())
		if err := sleep(f.ctx, 50*time.Millisecond); err != nil {
			return err
		}
	}
	seconds := time.Since(start).Seconds()
	rep.PulsarReceipts, rep.KafkaReceipts = float64(f.pulsarReceipts.Load())/seconds, float64(f.kafkaReceipts.Load())/seconds
	rep.DeliveredMiB, rep.Starved = float64(f.delivered.Load()>>20)/seconds, int(f.starved.Load())
	if rep.KafkaStartSeconds = seconds; f.kafkaUnserved.Load() == 0 {
		rep.KafkaStartSeconds = time.Duration(f.kafkaServed.Load()).Seconds()
	}
	if s.profileDir == "" {
		return nil
	}
	if err := os.MkdirAll(s.profileDir, 0o755); err != nil {
		return err
	}
	heap, err := os.Create(filepath.Join(s.profileDir, "overload-heap.prof"))
	if err != nil {
		return err
	}
	return errors.Join(httpGet(ctx, at.httpURL+"/debug/pprof/heap", heap), heap.Close())
}

// attachFloodedTopics gives each its producers, a consumer that reads and one that does not.
func attachFloodedTopics(f *flood) {
	for _, kind := range []struct{ size, producers int }{{scaleMessageSize, overloadSmallProducers}, {overloadLargeSize, overloadLargeProducers}} {
		topic := func(protocol string, i int) string {
			return fmt.Sprintf("%s-%d-%d", protocol, kind.size, i%overloadTopics)
		}
		for i := range 2 * overloadTopics {
			f.consume(topic("pulsar", i), i, i < overloadTopics)
			f.consume(topic("kafka", i), i, i < overloadTopics)
		}
		for i := range kind.producers {
			f.produce(topic("pulsar", i), kind.size)
		}
		for i := range overloadKafkaProducers {
			f.produceKafka(topic("kafka", i), kind.size)
		}
	}
}

// peakAndResidentMiB has the peak from the kernel, which misses no moment. Only Linux tells it.
func (s *server) peakAndResidentMiB() (peak, now float64, err error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.process.Pid))
	if err != nil {
		return 0, 0, fmt.Errorf("read the server's peak memory: %w", err)
	}
	_, figures, _ := strings.Cut(string(status), "VmHWM:")
	if _, err := fmt.Sscanf(figures, "%f kB\nVmRSS: %f", &peak, &now); err != nil {
		return 0, 0, fmt.Errorf("read the server's peak memory: %w", err)
	}
	return peak / 1024, now / 1024, nil
}
