package gemingatest_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"geminga/gemingatest"
	"geminga/test/harness"
)

func TestAKilledNodeRefusesClientsAndComesBackWithItsData(t *testing.T) {
	t.Parallel()
	var log strings.Builder
	cluster := gemingatest.StartCluster(t, 1, gemingatest.WithLog(&log), gemingatest.WithSetting("logLevel", "debug"),
		gemingatest.WithSetting("defaultRetentionTimeInMinutes", "-1"), gemingatest.WithSetting("defaultRetentionSizeInMB", "-1"))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	client := must(kgo.NewClient(kgo.SeedBrokers(cluster.KafkaAddrs()...), kgo.AllowAutoTopicCreation(), kgo.DefaultProduceTopic("t")))
	defer client.Close()
	check(client.ProduceSync(ctx, kgo.StringRecord("before")).FirstErr())

	node := must(cluster.Owner("t-partition-0"))
	node.Kill()
	node.Kill()
	if nodes := cluster.Nodes(); len(nodes) != 1 || nodes[0] != node {
		t.Errorf("the nodes are %v, want the dead owner", nodes)
	}
	if _, err := net.Dial("tcp", node.KafkaAddr()); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("a dead node's port gave %v", err)
	}
	if _, err := cluster.Owner("t-partition-0"); err == nil {
		t.Error("a dead cluster named an owner")
	}

	check(node.Restart())
	check(client.ProduceSync(ctx, kgo.StringRecord("after")).FirstErr())
	client.AddConsumeTopics("t")
	var got []string
	for len(got) < 2 && ctx.Err() == nil {
		client.PollFetches(ctx).EachRecord(func(r *kgo.Record) { got = append(got, string(r.Value)) })
	}
	if fmt.Sprint(got) != "[before after]" {
		t.Errorf("got %q", got)
	}
	if _, err := cluster.Owner("no/such/topic"); err == nil || !strings.Contains(err.Error(), "404") {
		t.Errorf("a topic with no namespace gave %v", err)
	}

	check(cluster.Close())
	if err := node.Restart(); err == nil {
		t.Error("a closed cluster's node started")
	}
	if !strings.Contains(log.String(), "node="+node.Name()) {
		t.Errorf("the log has nothing of %s:\n%s", node.Name(), &log)
	}
}

func TestNoNodeOutlivesATestThatDies(t *testing.T) {
	const doomed = "DOOMED_TEST"
	if os.Getenv(doomed) != "" {
		fmt.Println(gemingatest.StartCluster(t, 1).AdminURL())
		must(io.ReadAll(os.Stdin))
		return
	}
	t.Parallel()
	test := exec.CommandContext(t.Context(), must(os.Executable()), "-test.run=^"+t.Name()+"$")
	test.Env = append(os.Environ(), doomed+"=1", "TMPDIR="+t.TempDir())
	must(test.StdinPipe())
	stdout := bufio.NewReader(must(test.StdoutPipe()))
	check(test.Start())
	url := strings.TrimSpace(must(stdout.ReadString('\n')))

	// The node keeps a connection that has had an answer for minutes, unless it dies.
	conn := must(net.Dial("tcp", strings.TrimPrefix(url, "http://")))
	defer func() { _ = conn.Close() }()
	must(io.WriteString(conn, "GET /readyz HTTP/1.1\r\nHost: localhost\r\n\r\n"))
	check(conn.SetReadDeadline(time.Now().Add(harness.Patience)))
	must(conn.Read(make([]byte, 1)))

	check(test.Process.Kill())
	_ = test.Wait() // It reports the kill.
	if _, err := io.ReadAll(conn); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("the node is still running")
	}
}
