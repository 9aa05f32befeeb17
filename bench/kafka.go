package main

import (
	"context"
	_ "embed"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
)

//go:embed kafka.pom.xml
var kafkaPOM []byte

// kafkaVersion is the version that kafka.pom.xml names.
const kafkaVersion = "4.4.0"

// kafkaSettings are those that Kafka ships for a single node.
var kafkaSettings = []string{
	"process.roles=broker,controller",
	"node.id=1",
	"controller.listener.names=CONTROLLER",
	"offsets.topic.replication.factor=1",
	"group.initial.rebalance.delay.ms=0",
}

// kafkaJVMFlags are those of Kafka's start script, with the heap that Pulsar gets.
var kafkaJVMFlags = []string{
	"-Xmx2g", "-Xms1g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35", "-XX:+ExplicitGCInvokesConcurrent",
}

// kafkaWith installs one node of Apache Kafka with extra settings.
func kafkaWith(extra ...string) func(context.Context, *rig) (launcher, error) {
	return func(ctx context.Context, _ *rig) (launcher, error) {
		java, classpath, err := installJava(ctx, "kafka-"+kafkaVersion, kafkaPOM)
		if err != nil {
			return nil, err
		}
		return func(dir string) (launch, error) { return kafkaLaunch(ctx, java, classpath, dir, extra) }, nil
	}
}

// kafkaLaunch also formats the directory.
func kafkaLaunch(ctx context.Context, java, classpath, dir string, extra []string) (launch, error) {
	ports, err := freePorts(2)
	if err != nil {
		return launch{}, err
	}
	clients, controller := "127.0.0.1:"+ports[0], "127.0.0.1:"+ports[1]
	settings := slices.Concat(kafkaSettings, extra, []string{
		"listeners=PLAINTEXT://" + clients + ",CONTROLLER://" + controller,
		"controller.quorum.voters=1@" + controller,
		"log.dirs=" + filepath.ToSlash(filepath.Join(dir, "data")),
	})
	conf, err := writeSettings(dir, "server.properties", settings)
	if err != nil {
		return launch{}, err
	}
	format := exec.CommandContext(ctx, java, "-cp", classpath, "kafka.tools.StorageTool", "format", "--cluster-id", "bench", "--config", conf)
	if out, err := format.CombinedOutput(); err != nil {
		return launch{}, fmt.Errorf("format Kafka's directory: %w\n%s", err, out)
	}
	return launch{
		argv:  slices.Concat([]string{java}, kafkaJVMFlags, []string{"-cp", classpath, "kafka.Kafka", conf}),
		ready: func(ctx context.Context) error { return pingKafka(ctx, clients) },
		port:  ports[0], newDriver: kafkaDriverAt(ports[0]),
	}, nil
}
