//go:build clients

package clients

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/test/harness"
)

// kcat runs librdkafka's command with some options.
type kcat struct {
	*testing.T
	options []string
}

func (k kcat) with(options ...string) kcat { return kcat{k.T, slices.Concat(k.options, options)} }

// try returns standard output, and an error that holds the rest.
func (k kcat) try(input, args string) (string, error) {
	ctx, cancel := context.WithTimeout(k.Context(), 2*harness.Patience)
	defer cancel()
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, "kcat", slices.Concat(k.options, strings.Fields(args))...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("kcat %s: %w\n%s%s", args, err, out, &stderr)
	}
	return string(out), err
}

func (k kcat) run(input, args string) string {
	k.Helper()
	out, err := k.try(input, args)
	must(k.T, err)
	return out
}

func (k kcat) prints(args, want string) {
	k.Helper()
	if got := k.run("", args); got != want {
		k.Fatalf("kcat %s printed %q, want %q", args, got, want)
	}
}

func TestKcat(t *testing.T) {
	t.Parallel()
	options := []string{"-b", kafkaAddr(t)}

	t.Run("codecs", func(t *testing.T) {
		k := kcat{t, options}
		var want strings.Builder
		for i, codec := range []string{"none", "gzip", "snappy", "lz4", "zstd"} {
			value := strings.Repeat(codec, 100)
			producer := k.with("-P", "-t", "codecs", "-z", codec, "-X", "enable.idempotence=true", "-K:", "-Z", "-H", "codec="+codec, "-d", "msg")
			cmd := exec.CommandContext(t.Context(), "kcat", producer.options...)
			cmd.Stdin = strings.NewReader("key:" + value + "\ngone:\n")
			// librdkafka judges by the server's versions which codecs it may use, and else sends none.
			if log, err := cmd.CombinedOutput(); err != nil || strings.Contains(string(log), "not compressing") {
				t.Fatalf("produce with %s: %v\n%s", codec, err, log)
			}
			fmt.Fprintf(&want, "%d,key,%s,codec=%s;%d,gone,NULL,codec=%[3]s;", 2*i, value, codec, 2*i+1)
		}
		k.prints("-C -t codecs -e -Z -X check.crcs=true -f %o,%k,%s,%h;", want.String())
		k.prints("-C -t codecs -e -o -3 -f %o;", "7;8;9;")
		must(t, lacks(k.run("", "-L"), "1 brokers:", "(controller)", `topic "codecs" with 1 partitions:`))
	})

	t.Run("time", func(t *testing.T) {
		k := kcat{t, options}
		k.run("early\n", "-P -t times")
		var early int64
		_, err := fmt.Sscan(k.run("", "-C -t times -c 1 -f %T"), &early)
		must(t, err)
		time.Sleep(time.Until(time.UnixMilli(early + 2)))
		k.run("late\n", "-P -t times")
		k.prints(fmt.Sprint("-Q -t times:0:", early), "times [0] offset 0\n")
		k.prints(fmt.Sprint("-Q -t times:0:", early+1), "times [0] offset 1\n")
		k.prints(fmt.Sprint("-Q -t times:0:", early+time.Hour.Milliseconds()), "times [0] offset -1\n")
		k.prints(fmt.Sprint("-C -t times -e -o s@", early+1), "late\n")
	})

	for _, assignor := range []string{"range", "cooperative-sticky"} {
		t.Run("group-"+assignor, func(t *testing.T) {
			k := kcat{t, options}
			consume := fmt.Sprintf("-G %s -e -X auto.offset.reset=earliest -X partition.assignment.strategy=%[1]s %[1]s", assignor)
			for _, lines := range []string{"a\nb\n", "c\n"} {
				k.run(lines, "-P -t "+assignor)
				k.prints(consume, lines)
			}
		})
	}
}

// TestKcatWithPulsar has the two protocols meet on a server with TLS, logins and grants.
func TestKcatWithPulsar(t *testing.T) {
	t.Parallel()
	s := startSecureServer(t)
	login := func(user, token string) kcat {
		return kcat{t, []string{"-b", s.KafkaTLSAddr(), "-X", "security.protocol=SASL_SSL", "-X", "ssl.ca.location=" + s.caFile,
			"-X", "sasl.mechanism=PLAIN", "-X", "sasl.username=" + user, "-X", "sasl.password=" + token}}
	}
	root, app := s.actor(t, adminTool{}, superuser), s.token(t, "app")
	s.Token = root.token
	s.MustDo(t, "PUT", "/admin/v2/namespaces/public/shop", "")
	s.MustDo(t, "POST", "/admin/v2/namespaces/public/shop/permissions/app", `["produce", "consume"]`)

	producer, err := root.CreateProducer(pulsar.ProducerOptions{Topic: "public/shop/both", CompressionType: pulsar.ZLib})
	must(t, err)
	consumer, err := root.Subscribe(pulsar.ConsumerOptions{Topic: "public/shop/both", SubscriptionName: "s"})
	must(t, err)
	_, err = producer.Send(t.Context(), &pulsar.ProducerMessage{Key: "p", Payload: []byte("pulsar"), Properties: map[string]string{"from": "go"}})
	must(t, err)
	k := login("public/shop", app)
	k.run("k:kafka\n", "-P -t both -K: -H from=kcat -z lz4")

	const want = "p,pulsar,from=go;k,kafka,from=kcat;"
	k.prints("-G readers -e -X auto.offset.reset=earliest -X check.crcs=true -f %k,%s,%h; both", want)
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	var got string
	for range 2 {
		m, err := consumer.Receive(ctx)
		must(t, err)
		got += fmt.Sprintf("%s,%s,from=%s;", m.Key(), m.Payload(), m.Properties()["from"])
	}
	if got != want {
		t.Errorf("Pulsar's consumer got %q, want %q", got, want)
	}

	// Each reply has one chunk, which is a gap.
	chunker, err := root.CreateProducer(pulsar.ProducerOptions{Topic: "public/shop/both", DisableBatching: true, EnableChunking: true, ChunkMaxMessageSize: 1000})
	must(t, err)
	for _, payload := range [][]byte{make([]byte, 30_000), []byte("after")} {
		_, err = chunker.Send(ctx, &pulsar.ProducerMessage{Payload: payload})
		must(t, err)
	}
	k.prints("-C -t both -e -o 2 -X check.crcs=true -X message.max.bytes=1000 -X fetch.max.bytes=1000", "after\n")

	_, err = login("public/shop", s.token(t, "stranger")).try("", "-C -t both -e")
	must(t, refusedWith(err, "Topic authorization failed"))
	_, err = login("public/shop", "expired-or-mistyped").try("", "-C -t both -e")
	must(t, refusedWith(err, "SASL authentication error"))
}
