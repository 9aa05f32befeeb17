package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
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

type launch struct {
	argv []string
	// readyURL answers 200 once the server takes clients.
	readyURL string
	// profileURL serves Go CPU profiles, or is empty.
	profileURL string
	// newDriver returns a client for the server's protocol.
	newDriver func(perf.Config) (perf.Driver, error)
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
	binary, err := gemingaBinary(ctx, b)
	if err != nil {
		return nil, err
	}
	return func(dir string) (launch, error) {
		ports, err := freePorts(2)
		if err != nil {
			return launch{}, err
		}
		pulsarPort, httpPort := ports[0], ports[1]
		l := launch{
			argv: []string{
				binary, "standalone", "--data-dir", filepath.Join(dir, "data"),
				"--pulsar-port", pulsarPort, "--http-port", httpPort,
			},
			readyURL:  "http://127.0.0.1:" + httpPort + "/readyz",
			newDriver: pulsarDriverAt(pulsarPort),
		}
		if b.profileDir != "" {
			l.argv = append(l.argv, "--set", "enableProfiling=true")
			l.profileURL = "http://127.0.0.1:" + httpPort + "/debug/pprof/profile"
		}
		for _, setting := range b.settings {
			l.argv = append(l.argv, "--set", setting)
		}
		return l, nil
	}, nil
}

func gemingaBinary(ctx context.Context, b *bench) (string, error) {
	if b.binary != "" {
		return filepath.Abs(b.binary)
	}
	logf("building geminga")
	binary := filepath.Join(b.scratch, "geminga")
	build := exec.CommandContext(ctx, "go", "build", "-o", binary, "geminga/cmd/geminga")
	build.Stderr = os.Stderr
	if err := build.Run(); err != nil {
		return "", fmt.Errorf("build geminga: %w; run this from the checkout, or pass --binary", err)
	}
	return binary, nil
}

func pulsarDriverAt(port string) func(perf.Config) (perf.Driver, error) {
	return func(cfg perf.Config) (perf.Driver, error) {
		return perf.NewPulsarDriver("pulsar://127.0.0.1:"+port, cfg)
	}
}
