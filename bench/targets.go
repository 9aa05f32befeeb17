package main

import (
	"context"
	"path/filepath"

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
	install func(context.Context, *bench) (launcher, error)
}

// A launcher describes how to start a server in an empty directory.
type launcher func(dir string) (launch, error)

// A driverMaker returns a client for one load.
type driverMaker func(perf.Config) (perf.Driver, error)

type launch struct {
	// name tells apart the nodes of a cluster, and is empty for a lone server.
	name string
	argv []string
	// readyURL answers 200 once the server takes clients.
	readyURL string
	// profileURL serves Go CPU profiles, or is empty.
	profileURL string
	newDriver  driverMaker
}

var targets = []target{
	{name: gemingaName, product: gemingaName, install: installGeminga},
	{name: pulsarName, product: pulsarName, jvm: true, install: pulsarWith()},
	// These settings trade CPU for latency, so neither Pulsar is better everywhere.
	{name: "pulsar-best", product: pulsarName, jvm: true, install: pulsarWith(
		"journalFlushWhenQueueEmpty=true", "managedLedgerNewEntriesCheckDelayInMillis=0")},
}

func targetNames() []string {
	var names []string
	for _, t := range targets {
		names = append(names, t.name)
	}
	return names
}

func installGeminga(ctx context.Context, b *bench) (launcher, error) {
	binary, err := b.gemingaBinary(ctx)
	if err != nil {
		return nil, err
	}
	return func(dir string) (launch, error) {
		ports, err := freePorts(2)
		if err != nil {
			return launch{}, err
		}
		pulsarPort, httpPort := ports[0], ports[1]
		l := b.gemingaLaunch(httpPort, binary, "standalone", "--data-dir", filepath.Join(dir, "data"), "--pulsar-port", pulsarPort)
		l.newDriver = pulsarDriverAt(pulsarPort)
		return l, nil
	}, nil
}

func pulsarDriverAt(port string) driverMaker {
	return func(cfg perf.Config) (perf.Driver, error) {
		return perf.NewPulsarDriver("pulsar://127.0.0.1:"+port, cfg)
	}
}
