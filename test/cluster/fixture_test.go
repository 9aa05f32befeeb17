package cluster

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/backoff"

	"geminga/test/harness"
)

// pollInterval is for checks that ask a server.
const pollInterval = 100 * time.Millisecond

var (
	set = harness.Set
	// keepAll lets a topic be read from its start, whatever was acknowledged.
	keepAll = slices.Concat(set("defaultRetentionTimeInMinutes", "-1"), set("defaultRetentionSizeInMB", "-1"))
	// small saves the time that a node spends on preparing its files.
	small = set("journalMaxSizeMB", "1")
	// favoured puts a bookie in every new ensemble of two or more that it can
	// join, since it is alone in its rack.
	favoured = set("bookieRack", "apart")
)

func rollover(entries int) harness.Option {
	return slices.Concat(set("managedLedgerMaxEntriesPerLedger", fmt.Sprint(entries)), set("managedLedgerMinLedgerRolloverTimeMinutes", "0"))
}

type quorums struct{ ensemble, write, ack int }

func (q quorums) String() string { return fmt.Sprintf("%d-%d-%d", q.ensemble, q.write, q.ack) }

func (q quorums) json() string {
	return fmt.Sprintf(`{"bookkeeperEnsemble":%d,"bookkeeperWriteQuorum":%d,"bookkeeperAckQuorum":%d}`, q.ensemble, q.write, q.ack)
}

func (q quorums) byDefault() harness.Option {
	return slices.Concat(set("managedLedgerDefaultEnsembleSize", fmt.Sprint(q.ensemble)),
		set("managedLedgerDefaultWriteQuorum", fmt.Sprint(q.write)), set("managedLedgerDefaultAckQuorum", fmt.Sprint(q.ack)))
}

// fixture is a test with a cluster, or a standalone server, and a
// stock client of it.
type fixture struct {
	*testing.T
	cluster *harness.Cluster
	// broker takes admin calls, and is nil for standalone. server is its Server, or the standalone one.
	broker *harness.Node
	server *harness.Server
	client pulsar.Client
	// serviceURL is where clients start, if not at server.
	serviceURL string
}

// newCluster has no nodes yet.
func newCluster(t *testing.T, options ...harness.Option) *fixture {
	t.Parallel()
	return &fixture{T: t, cluster: harness.NewCluster(t, slices.Concat([]harness.Option{keepAll, small}, options)...)}
}

// newStorageCluster is for tests that harm only bookies. The other roles share a process.
func newStorageCluster(t *testing.T, bookies int, options ...harness.Option) (*fixture, []*harness.Node) {
	f := newCluster(t, options...)
	f.cluster.Add("front", "meta,broker")
	nodes := f.addBookies(bookies)
	f.start()
	return f, nodes
}

func newStandalone(t *testing.T, options ...harness.Option) *fixture {
	t.Parallel()
	f := &fixture{T: t, server: harness.Start(t, options...)}
	f.connect()
	return f
}

func (f *fixture) addBookie(options ...harness.Option) *harness.Node {
	return f.cluster.Add(fmt.Sprint("bookie", len(f.cluster.Nodes("bookie"))+1), "bookie", options...)
}

func (f *fixture) addBookies(n int) (added []*harness.Node) {
	for range n {
		added = append(added, f.addBookie())
	}
	return added
}

// start starts the nodes that have been added since the last call.
func (f *fixture) start() {
	f.Helper()
	f.cluster.Start(f)
	if f.broker == nil {
		f.broker = f.cluster.Nodes("broker")[0]
		f.server = &f.broker.Server
		f.connect()
	}
	f.awaitBookies()
}

func (f *fixture) connect() {
	// A request that fails is tried again, for which there must be patience left.
	f.client = harness.NewClient(f, pulsar.ClientOptions{URL: cmp.Or(f.serviceURL, f.server.PulsarURL), OperationTimeout: harness.Patience / 2})
}

// run is a step of a test that shares its cluster with the steps after it.
func (f *fixture) run(name string, step func(f *fixture)) {
	if !f.Run(name, func(t *testing.T) {
		own := *f
		own.T = t
		own.connect()
		step(&own)
	}) {
		f.FailNow()
	}
}

// steadyBackoff stands in for the client's own, which grows to a minute.
type steadyBackoff struct{}

func (steadyBackoff) Next() time.Duration       { return 2 * pollInterval }
func (steadyBackoff) IsMaxBackoffReached() bool { return false }
func (steadyBackoff) Reset()                    {}

func quickRetries() backoff.Policy { return steadyBackoff{} }

func (f *fixture) ok(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) eventually(check func() error) {
	f.Helper()
	harness.EventuallyEvery(f, pollInterval, check)
}

func differs[T any](what string, got, want T) error {
	if reflect.DeepEqual(got, want) {
		return nil
	}
	return fmt.Errorf("%s: got %.500s, want %.500s", what, fmt.Sprint(got), fmt.Sprint(want))
}

func lacks(text string, parts ...string) error {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return fmt.Errorf("no %q in %.2000q", part, text)
		}
	}
	return nil
}

// admin makes a request of the broker, again for as long as it is told to. One
// that was answered so may still have been carried out.
func (f *fixture) admin(method, path, body string) (answer string) {
	f.Helper()
	var status, tries int
	f.eventually(func() error {
		tries++
		if status, answer = f.server.Do(f, method, path, body); status == http.StatusServiceUnavailable {
			return fmt.Errorf("%s %s: %s", method, path, answer)
		}
		return nil
	})
	if done := tries > 1 && status == http.StatusConflict; status/100 != 2 && !done {
		f.Fatalf("%s %s: %d %s", method, path, status, answer)
	}
	return answer
}

func decode[T any](f *fixture, text string) (v T) {
	f.Helper()
	f.ok(json.Unmarshal([]byte(text), &v))
	return v
}

// command runs geminga against the broker's HTTP port.
func (f *fixture) command(args ...string) *harness.Command {
	f.Helper()
	return f.server.Run(f, args...)
}
