package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

const natsVersion = "2.15.3"

// natsWith installs one NATS server, with a further line for JetStream's settings.
func natsWith(setting string) func(context.Context, *rig) (launcher, error) {
	return func(ctx context.Context, _ *rig) (launcher, error) {
		binary, err := installNATS(ctx)
		if err != nil {
			return nil, err
		}
		return func(dir string) (launch, error) {
			ports, err := freePorts(2)
			if err != nil {
				return launch{}, err
			}
			conf, err := writeSettings(dir, "nats.conf", []string{
				"listen: 127.0.0.1:" + ports[0], "http: 127.0.0.1:" + ports[1],
				"jetstream {", fmt.Sprintf("store_dir: %q", filepath.Join(dir, "data")), setting, "}",
			})
			return launch{
				argv: []string{binary, "--config", conf}, ready: answersOK("http://127.0.0.1:" + ports[1] + "/healthz"),
				port: ports[0], newDriver: natsDriverAt(ports[0]),
			}, err
		}, nil
	}
}

func installNATS(ctx context.Context) (string, error) {
	cache, err := cacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "nats-"+natsVersion)
	if binary, err := exec.LookPath(filepath.Join(dir, "nats-server")); err == nil {
		return binary, nil
	}
	logf("building NATS %s, once, into %s", natsVersion, dir)
	install := exec.CommandContext(ctx, "go", "install", "github.com/nats-io/nats-server/v2@v"+natsVersion)
	install.Env = append(os.Environ(), "GOBIN="+dir)
	if out, err := install.CombinedOutput(); err != nil {
		return "", fmt.Errorf("go install: %w\n%s", err, out)
	}
	return exec.LookPath(filepath.Join(dir, "nats-server"))
}
