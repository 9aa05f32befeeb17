package main

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/csv"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"geminga/internal/app/perf"
)

//go:embed kafka-tools.pom.xml
var kafkaToolsPOM []byte

const (
	toolRecordSize = 1 << 10
	// The tools take a count and not a time, so each second of the window stands for this many records.
	toolRecordsPerSecond = 60_000
	toolTimeout          = 10 * time.Minute
)

// kafkaTools are kafka-producer-perf-test and kafka-consumer-perf-test, with their default settings.
type kafkaTools struct{ java, classpath string }

func installKafkaTools(ctx context.Context) (kafkaTools, error) {
	java, classpath, err := installJava(ctx, "kafka-tools-"+kafkaVersion, kafkaToolsPOM)
	return kafkaTools{java, classpath}, err
}

func (b *bench) toolRecords() int64 { return int64(b.window.Seconds() * toolRecordsPerSecond) }

// measureProducerTool fills a new topic, and then counts its records at a consumer.
func (b *bench) measureProducerTool(ctx context.Context, d *deployment) (round, error) {
	topic := b.load(workloadNamed(producerToolName), 0, 0).Topic
	if err := retain(ctx, d.newDriver, topic); err != nil {
		return round{}, err
	}
	got, err := b.runTool(ctx, d, parseProducerTool, "ProducerPerformance", "--topic", topic,
		"--record-size", strconv.Itoa(toolRecordSize), "--throughput", "-1")
	if err == nil {
		_, err = replay(ctx, d.newDriver, topic, b.toolRecords(), toolRecordSize, func() {})
	}
	if err == nil {
		d.toolTopic = topic
	}
	return got, err
}

// measureConsumerTool has a new group read what the producer's tool last wrote.
func (b *bench) measureConsumerTool(ctx context.Context, d *deployment) (round, error) {
	if d.toolTopic == "" {
		if _, err := b.measureProducerTool(ctx, d); err != nil {
			return round{}, err
		}
	}
	return b.runTool(ctx, d, parseConsumerTool, "ConsumerPerformance", "--topic", d.toolTopic)
}

// runTool takes the rate and the latency from the tool, and the server's CPU from its whole run.
func (b *bench) runTool(ctx context.Context, d *deployment, parse func(string) (perf.Result, bool), class string, args ...string) (round, error) {
	ctx, cancel := context.WithTimeout(ctx, toolTimeout)
	defer cancel()
	tool := exec.CommandContext(ctx, b.tools.java, append([]string{
		"-Xmx512m", "-XX:+UseG1GC", "-Duser.language=en", "-Duser.country=US", "-cp", b.tools.classpath, "org.apache.kafka.tools." + class,
		"--bootstrap-server", "127.0.0.1:" + d.servers[0].port, "--num-records", strconv.FormatInt(b.toolRecords(), 10),
	}, args...)...)
	var complaints bytes.Buffer
	tool.Stderr = &complaints
	before := markUsage(d.servers)
	out, err := tool.Output()
	after := markUsage(d.servers)
	if err != nil {
		return round{}, fmt.Errorf("run %s: %w\n%s%s", class, err, out, &complaints)
	}
	load, ok := parse(string(out))
	if !ok || load.Consumed.Messages != b.toolRecords() {
		return round{}, fmt.Errorf("%s did not report %d records:\n%s%s", class, b.toolRecords(), out, &complaints)
	}
	after.generator += tool.ProcessState.UserTime() + tool.ProcessState.SystemTime()
	return roundBetween(before, after, load, d.servers)
}

// Only the last of the producer's lines has percentiles.
var producerToolSummary = regexp.MustCompile(`(\d+) records sent, ([\d.]+) records/sec .* (\d+) ms 50th, \d+ ms 95th, (\d+) ms 99th, (\d+) ms 99\.9th`)

func parseProducerTool(out string) (perf.Result, bool) {
	match := producerToolSummary.FindStringSubmatch(out)
	if match == nil {
		return perf.Result{}, false
	}
	n, ok := parseNumbers(match[1:]...)
	load := toolResult(n[0], n[1])
	load.Receipt = perf.Latency{Samples: load.Consumed.Messages, P50: n[2], P99: n[3], P999: n[4]}
	return load, ok && n[1] > 0
}

// parseConsumerTool takes the rate while fetching, which leaves out the wait to join the group.
func parseConsumerTool(out string) (perf.Result, bool) {
	start := strings.Index(out, "start.time")
	if start < 0 {
		return perf.Result{}, false
	}
	table := csv.NewReader(strings.NewReader(out[start:]))
	table.TrimLeadingSpace = true
	rows, err := table.ReadAll()
	if err != nil || len(rows) != 2 {
		return perf.Result{}, false
	}
	count, rate := slices.Index(rows[0], "data.consumed.in.nMsg"), slices.Index(rows[0], "fetch.nMsg.sec")
	if count < 0 || rate < 0 {
		return perf.Result{}, false
	}
	n, ok := parseNumbers(rows[1][count], rows[1][rate])
	return toolResult(n[0], n[1]), ok && n[1] > 0
}

func parseNumbers(texts ...string) (numbers []float64, ok bool) {
	ok = true
	for _, text := range texts {
		n, err := strconv.ParseFloat(text, 64)
		numbers, ok = append(numbers, n), ok && err == nil
	}
	return numbers, ok
}

func toolResult(records, perSecond float64) perf.Result {
	flow := perf.Flow{Messages: int64(records), PerSecond: perSecond, MiBPerSecond: perSecond * toolRecordSize / (1 << 20)}
	return perf.Result{Seconds: records / perSecond, Produced: flow, Consumed: flow}
}
