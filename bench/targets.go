package main

import (
	"context"
	"path/filepath"
	"slices"

	"geminga/internal/app/perf"
)

const (
	gemingaName = "geminga"
	pulsarName  = "pulsar"
)

// A target is a server, with its settings, that can be measured.
type target struct {
	name string
	// product is the same for targets that differ only in settings.
	product string
	jvm     bool
	// install builds or downloads the server.
	install func(context.Context, *rig) (launcher, error)
}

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
	newDriver  driverMaker
}

var targets = []target{
	{name: gemingaName, product: gemingaName, install: gemingaSpeaking(pulsarProtocol)},
	{name: pulsarName, product: pulsarName, jvm: true, install: pulsarWith()},
	// These settings trade CPU for latency, so neither Pulsar is better everywhere.
	{name: "pulsar-best", product: pulsarName, jvm: true, install: pulsarWith(
		"journalFlushWhenQueueEmpty=true", "managedLedgerNewEntriesCheckDelayInMillis=0")},
}

func targetNames(among []target) []string {
	var names []string
	for _, t := range among {
		names = append(names, t.name)
	}
	return names
}

func targetsNamed(among []target, names []string) []target {
	return slices.DeleteFunc(slices.Clone(among), func(t target) bool { return !slices.Contains(names, t.name) })
}

// A protocol is one that geminga serves: the flag of its port, and its client.
type protocol struct {
	portFlag string
	driverAt func(port string) driverMaker
}

var pulsarProtocol = protocol{"--pulsar-port", pulsarDriverAt}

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
			l.newDriver = p.driverAt(ports[0])
			return l, nil
		}, nil
	}
}

func pulsarDriverAt(port string) driverMaker {
	return func(cfg perf.Config) (perf.Driver, error) {
		return perf.NewPulsarDriver("pulsar://127.0.0.1:"+port, cfg)
	}
}
