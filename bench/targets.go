package main

import (
	"context"
	"path/filepath"
	"slices"

	"geminga/internal/app/perf"
)

// The names of the targets. The first of each product is also the product's name.
const (
	gemingaName        = "geminga"
	gemingaKafkaName   = "geminga-kafka"
	gemingaClusterName = "geminga-3"
	pulsarName         = "pulsar"
	pulsarBestName     = "pulsar-best"
	pulsarClusterName  = "pulsar-3"
	kafkaName          = "kafka"
	kafkaUnsyncedName  = "kafka-unsynced"
	natsName           = "nats"
	natsUnsyncedName   = "nats-unsynced"
)

// A target is a server or a cluster, with its settings, that can be measured.
type target struct {
	name string
	// product is the same for targets that differ only in settings, and
	// speaks names the product whose protocol and client it is loaded through.
	product, speaks     string
	unsynced, clustered bool
	// install builds or downloads it.
	install func(context.Context, *rig) (deployer, error)
}

// A deployer starts a target in the empty directory of d, and fills in the rest.
// The caller stops d, even after an error.
type deployer func(ctx context.Context, d *deployment) error

// A launcher describes how to start a server in an empty directory.
type launcher func(dir string) (launch, error)

// A driverMaker returns a client for one load.
type driverMaker func(perf.Config) (perf.Driver, error)

type launch struct {
	// name tells apart the nodes of a cluster, and is empty for a lone server.
	name string
	argv []string
	// ready returns nil once the server takes clients.
	ready func(context.Context) error
	// profileURL serves Go CPU profiles, or is empty.
	profileURL string
	// port is where the clients of newDriver connect.
	port      string
	newDriver driverMaker
}

var targets = []target{
	{name: gemingaName, product: gemingaName, speaks: pulsarName, install: alone(gemingaSpeaking(pulsarProtocol))},
	{name: pulsarName, product: pulsarName, speaks: pulsarName, install: alone(pulsarWith())},
	// These settings trade CPU for latency, so neither Pulsar is better everywhere.
	{name: pulsarBestName, product: pulsarName, speaks: pulsarName, install: alone(pulsarWith(
		"journalFlushWhenQueueEmpty=true", "managedLedgerNewEntriesCheckDelayInMillis=0"))},
	{name: gemingaKafkaName, product: gemingaName, speaks: kafkaName, install: alone(gemingaSpeaking(kafkaProtocol))},
	{name: kafkaName, product: kafkaName, speaks: kafkaName, install: alone(kafkaWith("log.flush.interval.messages=1"))},
	{name: kafkaUnsyncedName, product: kafkaName, speaks: kafkaName, unsynced: true, install: alone(kafkaWith())},
	{name: natsName, product: natsName, speaks: natsName, install: alone(natsWith("sync_interval: always"))},
	{name: natsUnsyncedName, product: natsName, speaks: natsName, unsynced: true, install: alone(natsWith(""))},
	{name: gemingaClusterName, product: gemingaName, speaks: pulsarName, clustered: true, install: installGemingaCluster},
	{name: pulsarClusterName, product: pulsarName, speaks: pulsarName, clustered: true, install: installPulsarCluster},
}

func targetNames(among []target) []string {
	var names []string
	for _, t := range among {
		names = append(names, t.name)
	}
	return names
}

func targetsNamed(among []target, names []string) []target {
	return only(among, func(t target) bool { return slices.Contains(names, t.name) })
}

func (t target) jvm() bool { return t.product == pulsarName || t.product == kafkaName }

func (t target) runs(w workload) bool {
	if t.clustered {
		return w.is(onClusters)
	}
	return !w.is(byKafkaTool) || t.speaks == kafkaName
}

// alone makes a target of one server.
func alone(install func(context.Context, *rig) (launcher, error)) func(context.Context, *rig) (deployer, error) {
	return func(ctx context.Context, r *rig) (deployer, error) {
		newLaunch, err := install(ctx, r)
		if err != nil {
			return nil, err
		}
		return func(ctx context.Context, d *deployment) error {
			s, err := startServer(ctx, newLaunch, d.dir)
			if err == nil {
				d.servers, d.newDriver = []*server{s}, s.newDriver
			}
			return err
		}, nil
	}
}

// A protocol is one that geminga serves: the flag of its port, and its client.
type protocol struct {
	portFlag string
	driverAt func(port string) driverMaker
}

var (
	pulsarProtocol = protocol{"--pulsar-port", pulsarDriverAt}
	kafkaProtocol  = protocol{"--kafka-port", kafkaDriverAt}
)

// gemingaSpeaking installs geminga standalone, to be loaded through one protocol.
func gemingaSpeaking(p protocol) func(context.Context, *rig) (launcher, error) {
	return func(ctx context.Context, r *rig) (launcher, error) {
		binary, err := r.gemingaBinary(ctx)
		if err != nil {
			return nil, err
		}
		return func(dir string) (launch, error) {
			ports, err := freePorts(2)
			if err != nil {
				return launch{}, err
			}
			// The last flag prevails, so only the other protocols get any free port.
			l := r.gemingaLaunch(ports[1], binary, "standalone", "--data-dir", filepath.Join(dir, "data"), "--pulsar-port", "0", p.portFlag, ports[0])
			l.port, l.newDriver = ports[0], p.driverAt(ports[0])
			return l, nil
		}, nil
	}
}

// comparedLayout is that of both products' clusters.
var comparedLayout = layout{brokers: 1, bookies: 3, quorums: defaultQuorums}

func installGemingaCluster(ctx context.Context, r *rig) (deployer, error) {
	binary, err := r.gemingaBinary(ctx)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, d *deployment) error {
		c := &cluster{}
		err := site{rig: &rig{options: r.options, scratch: d.dir}, binary: binary, journals: d.dir}.populate(ctx, c, comparedLayout)
		if d.servers = c.servers(); err == nil {
			d.newDriver = pulsarDriverFor(c.serviceURL())
		}
		return err
	}, nil
}

func pulsarDriverAt(port string) driverMaker { return pulsarDriverFor("pulsar://127.0.0.1:" + port) }

func pulsarDriverFor(url string) driverMaker {
	return func(cfg perf.Config) (perf.Driver, error) {
		// The client never stops the timer of a consumer that unsubscribes, so a
		// long run would slow down. Having acknowledged everything, these retain nothing.
		cfg.KeepSubscriptions = true
		return perf.NewPulsarDriver(url, cfg)
	}
}
