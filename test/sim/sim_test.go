package sim

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"

	"geminga/test/history"
)

var (
	seedRange  = flag.String("seeds", "1-17", "the seeds to run: N, or FIRST-LAST")
	onlyKafka  = flag.Bool("kafka", false, "leave out the seeds that have no Kafka clients")
	onlyTier   = flag.Bool("tier", false, "leave out the seeds that offload nothing")
	repeat     = flag.Int("repeat", 1, "how often to run each seed")
	failures   = flag.Int("failures", 5, "stop after this many failed runs")
	verbose    = flag.Bool("debug", false, "log at the debug level, and keep the logs of runs that pass too")
	childSeeds = flag.String("child", "", "run these seeds in this very process, as for a debugger or a profile")
)

const (
	verdictMark = "VERDICT "
	startMark   = "RUN BEGINS\n"
	// batchSize spreads the cost of starting a process.
	batchSize = 10
	// childTimeout is real time, which only a busy loop or a deadlock on a mutex uses up.
	childTimeout = 5 * time.Minute
)

// TestSeeds runs the seeds in child processes, so that a panic or a hang is
// laid at the door of its seed.
func TestSeeds(t *testing.T) {
	from, to, _ := strings.Cut(*seedRange, "-")
	first, err := strconv.ParseUint(from, 10, 63)
	last := first
	if err == nil && to != "" {
		last, err = strconv.ParseUint(to, 10, 63)
	}
	if err != nil || first == 0 || last < first {
		t.Fatalf("-seeds %q: give a number above 0, or a range such as 1-1000", *seedRange)
	}
	var seeds []uint64
	for seed := first; seed <= last; seed++ {
		if (usesKafka(seed) || !*onlyKafka) && (usesTier(seed) || !*onlyTier) {
			seeds = append(seeds, slices.Repeat([]uint64{seed}, *repeat)...)
		}
	}
	tally := &tally{events: map[string]int{}, effects: map[string]int{}}
	var workers errgroup.Group
	workers.SetLimit(runtime.GOMAXPROCS(0))
	for batch := range slices.Chunk(seeds, batchSize) {
		workers.Go(func() error {
			for len(batch) > 0 && !tally.givesUp() {
				batch = batch[runChild(t, batch, tally):]
			}
			return nil
		})
	}
	_ = workers.Wait() // Failures go to t.
	t.Log(tally)
	for effect := range effects {
		if tally.effects[effect] == 0 && tally.runs >= 300 && *repeat == 1 {
			t.Errorf("no run showed %s; has a fault lost its bite, or the log changed its words?", effect)
		}
	}
}

// runChild returns how many of the seeds it got through. A child stops at its first failure.
func runChild(t *testing.T, seeds []uint64, tally *tally) (done int) {
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestChild$", fmt.Sprint("-test.timeout=", childTimeout),
		"-child="+strings.Trim(fmt.Sprint(seeds), "[]"), fmt.Sprint("-debug=", *verbose))
	child.Env = append(os.Environ(), "GOMAXPROCS=1", "GOGC=400")
	output, err := child.CombinedOutput()
	logs := bytes.Split(output, []byte(startMark))[1:]
	if len(logs) == 0 {
		t.Errorf("a child ran no seed: %v\n%s", err, output)
		return len(seeds)
	}
	for i, log := range logs {
		var verdict history.Verdict
		if _, rest, found := bytes.Cut(log, []byte(verdictMark)); found {
			_ = json.NewDecoder(bytes.NewReader(rest)).Decode(&verdict) // Only the report depends on it.
		}
		seed, plan, failed := seeds[i], NewPlan(seeds[i]), err != nil && i == len(logs)-1
		tally.add(plan, verdict, log, failed)
		if failed {
			t.Errorf("seed %d failed\n%s\n%slog: %s\nrun it again: go test ./test/sim -seeds %[1]d -repeat 20", seed, describeFailure(verdict, log), plan, keepLog(seed, log))
		} else if *verbose {
			t.Logf("seed %d passed\n%slog: %s", seed, plan, keepLog(seed, log))
		}
	}
	return len(logs)
}

func describeFailure(verdict history.Verdict, output []byte) string {
	var lines []string
	for _, v := range verdict.Violations {
		lines = append(lines, v.String())
	}
	for line := range strings.Lines(string(output)) {
		if strings.HasPrefix(line, "panic: ") || strings.HasPrefix(line, "fatal error: ") || strings.HasPrefix(line, "WARNING: DATA RACE") {
			return strings.Join(append(lines, line), "\n")
		}
	}
	return strings.Join(lines, "\n")
}

func keepLog(seed uint64, output []byte) string {
	file, err := os.CreateTemp("", fmt.Sprintf("geminga-sim-%d-*.log", seed))
	if err == nil {
		defer func() { _ = file.Close() }()
		_, err = file.Write(output)
	}
	if err != nil {
		return err.Error()
	}
	return file.Name()
}

func TestChild(t *testing.T) {
	if *childSeeds == "" {
		t.Skip("TestSeeds runs this with -child")
	}
	level := slog.LevelInfo
	if *verbose {
		level = slog.LevelDebug
	}
	for text := range strings.FieldsSeq(*childSeeds) {
		seed, err := strconv.ParseUint(text, 10, 64)
		if err != nil {
			t.Fatal(err)
		}
		fmt.Print(startMark)
		synctest.Test(t, func(t *testing.T) {
			verdict := NewPlan(seed).Run(os.Stdout, level)
			encoded, _ := json.Marshal(verdict)
			fmt.Printf("%s%s\n", verdictMark, encoded)
			for _, v := range verdict.Violations {
				t.Error(v)
			}
			if verdict.Confirmed == 0 {
				t.Error("no send was confirmed")
			}
		})
		if t.Failed() {
			return
		}
	}
}

type tally struct {
	mu           sync.Mutex
	runs, failed int
	total        history.Verdict
	events       map[string]int
	effects      map[string]int // Runs that showed each.
}

// effects are words of the log that prove that faults bite.
var effects = map[string]string{
	"a crash at a write":    "a trap springs",
	"a failed disk":         "the bookie's storage failed",
	"a full disk":           "so the bookie refuses messages",
	"rot":                   "an entry log is damaged",
	"limbo":                 "may have lost acknowledged data",
	"a rebuilt index":       "rebuilding the bookie's index",
	"compaction":            "has compacted entry logs",
	"repair":                "ledgers have too few copies",
	"a restore":             "geminga/trash/restore error=<nil>",
	"a purge":               "geminga/trash/purge error=<nil>",
	"a freeze":              freezePath + "/true error=<nil>",
	"a released ledger":     "a ledger is only in the tier",
	"a requested offload":   "/offload error=<nil>",
	"a swept store":         "swept the object stores",
	"a cold read":           coldReadMark,
	"a backup":              `"a backup ends" error=<nil>`,
	"a fenced writer":       "ledger is fenced",
	"an expired session":    "metadata session expired",
	"an unanswered hold":    "until the coordinators of consumer groups answer",
	"a compacted group log": "the group log has been compacted",
	"a refusal of writers":  "cannot get a new ledger",
}

func (t *tally) add(plan *Plan, v history.Verdict, log []byte, failed bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for effect, words := range effects {
		if bytes.Contains(log, []byte(words)) {
			t.effects[effect]++
		}
	}
	if t.runs++; failed {
		t.failed++
	}
	t.total.Confirmed += v.Confirmed
	t.total.Deliveries += v.Deliveries
	t.total.ThroughKafka += v.ThroughKafka
	t.total.Commits += v.Commits
	t.total.Doubled += v.Doubled
	t.total.Lost += v.Lost
	for kind, count := range plan.Events() {
		t.events[kind] += count
	}
}

func (t *tally) givesUp() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.failed >= *failures
}

func (t *tally) String() string {
	var kinds []string
	events := 0
	for _, kind := range slices.Sorted(maps.Keys(t.events)) {
		kinds, events = append(kinds, fmt.Sprintf("%s %d", kind, t.events[kind])), events+t.events[kind]
	}
	return fmt.Sprintf("%d runs, %d failed; %d sends confirmed, %d of them through Kafka, %d stored twice, %d lost; %d deliveries; %d commits; %d events: %s; runs with each effect: %v",
		t.runs, t.failed, t.total.Confirmed, t.total.ThroughKafka, t.total.Doubled, t.total.Lost, t.total.Deliveries, t.total.Commits, events, strings.Join(kinds, ", "), t.effects)
}

func TestPlanDependsOnlyOnItsSeed(t *testing.T) {
	used := map[string]bool{}
	for seed := range uint64(300) {
		plan := NewPlan(seed)
		if again := NewPlan(seed); plan.String() != again.String() {
			t.Fatalf("seed %d gave\n%s\nand then\n%s", seed, plan, again)
		}
		for kind := range plan.Events() {
			used[kind] = true
		}
	}
	names := slices.Concat(themes...)
	for _, kind := range slices.Concat(faults, operations, undoings, tierEvents) {
		names = append(names, kind.name)
	}
	for _, name := range names {
		if !used[name] {
			t.Errorf("no plan has %q", name)
		}
	}
}
