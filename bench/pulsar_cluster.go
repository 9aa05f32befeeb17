package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// installPulsarCluster installs ZooKeeper, bookies and a broker, each a process, in comparedLayout.
func installPulsarCluster(ctx context.Context, _ *rig) (deployer, error) {
	p, err := installPulsar(ctx)
	if err != nil {
		return nil, err
	}
	return p.deployCluster, nil
}

func (p pulsarJars) deployCluster(ctx context.Context, d *deployment) error {
	ports, err := freePorts(3 + comparedLayout.bookies)
	if err != nil {
		return err
	}
	zooKeeperPort, pulsarPort, httpPort, bookiePorts := ports[0], ports[1], ports[2], ports[3:]
	zooKeeper, httpURL := "127.0.0.1:"+zooKeeperPort, "http://127.0.0.1:"+httpPort

	// Each node takes the path of its settings last, and keeps its data under its working directory.
	start := func(name string, ready func(context.Context) error, settings []string, args ...string) error {
		dir := filepath.Join(d.dir, name)
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
		s, err := startServer(ctx, func(dir string) (launch, error) {
			conf, err := writeSettings(dir, "node.conf", settings)
			return launch{name: name, argv: p.command(append(args, conf)...), ready: ready}, err
		}, dir)
		if err != nil {
			return fmt.Errorf("start %s: %w", name, err)
		}
		d.servers = append(d.servers, s)
		return nil
	}

	if err := start("meta", accepts(zooKeeperPort), []string{"dataDir=./data", "clientPortAddress=127.0.0.1", "clientPort=" + zooKeeperPort},
		"-Dzookeeper.admin.enableServer=false", "org.apache.zookeeper.server.ZooKeeperServerMain"); err != nil {
		return err
	}
	argv := p.command("org.apache.pulsar.PulsarClusterMetadataSetup", "--cluster", "standalone",
		"--metadata-store", "zk:"+zooKeeper, "--configuration-metadata-store", "zk:"+zooKeeper,
		"--web-service-url", httpURL, "--broker-service-url", "pulsar://127.0.0.1:"+pulsarPort)
	setUp := exec.CommandContext(ctx, argv[0], argv[1:]...)
	setUp.Dir = d.dir
	if out, err := setUp.CombinedOutput(); err != nil {
		return fmt.Errorf("set up the cluster's metadata: %w\n%s", err, out)
	}
	for i, port := range bookiePorts {
		settings := slices.Concat(p.settings, []string{
			"bookiePort=" + port, "metadataServiceUri=zk+hierarchical://" + zooKeeper + "/ledgers",
			"journalDirectories=data/journal", "ledgerDirectories=data/ledgers",
		})
		if err := start(fmt.Sprintf("bookie-%d", i+1), accepts(port), settings, "org.apache.bookkeeper.server.Main", "--conf"); err != nil {
			return err
		}
	}
	d.newDriver = pulsarDriverAt(pulsarPort)
	return start("broker-1", answersOK(httpURL+pulsarReadyRoute), slices.Concat(p.settings, comparedLayout.quorums.settings(), []string{
		"brokerServicePort=" + pulsarPort, "webServicePort=" + httpPort,
		"metadataStoreUrl=zk:" + zooKeeper, "configurationMetadataStoreUrl=zk:" + zooKeeper,
	}), "org.apache.pulsar.PulsarBrokerStarter", "-c")
}

func accepts(port string) func(context.Context) error {
	return func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", "127.0.0.1:"+port)
		if err != nil {
			return err
		}
		return conn.Close()
	}
}
