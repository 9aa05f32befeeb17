package main

import (
	"context"
	_ "embed"
	"slices"
)

//go:embed pom.xml
var pulsarPOM []byte

// pulsarVersion is the version that pom.xml names.
const pulsarVersion = "5.0.1"

var pulsarSettings = []string{
	"clusterName=standalone",
	"bindAddress=127.0.0.1",
	"advertisedAddress=127.0.0.1",
	"allowLoopback=true",
	"diskUsageThreshold=0.99",
	"diskUsageWarnThreshold=0.99",

	// The jars alone default to BookKeeper's older storage; these three are as Pulsar ships.
	"ledgerStorageClass=org.apache.bookkeeper.bookie.storage.ldb.DbLedgerStorage",
	"journalMaxGroupWaitMSec=1",
	"nettyMaxFrameSizeBytes=5253120",

	// Pulsar ships its standalone with this off, and its clusters with it on.
	"journalSyncData=true",
}

func pulsarJVMFlags() []string {
	flags := []string{
		"-Xmx2g", "-XX:MaxDirectMemorySize=4g", "-XX:+UseG1GC",
		"-Djava.net.preferIPv4Stack=true",
		"-Dio.netty.tryReflectionSetAccessible=true",
		"-Dio.netty.leakDetection.level=disabled",
		"--sun-misc-unsafe-memory-access=allow",
	}
	for _, pkg := range []string{
		"java.base/java.io", "java.base/java.lang", "java.base/java.nio",
		"java.base/java.util", "java.base/java.util.zip", "java.base/sun.net", "java.base/sun.nio.ch",
		"java.base/jdk.internal.misc", "java.base/jdk.internal.platform",
		"java.management/sun.management", "jdk.management/com.sun.management.internal",
	} {
		flags = append(flags, "--add-opens", pkg+"=ALL-UNNAMED")
	}
	return flags
}

// pulsarReadyRoute answers once the default namespace exists.
const pulsarReadyRoute = "/admin/v2/namespaces/public/default/bundles"

// pulsarJars are an installed Pulsar, with the settings that all its processes get.
type pulsarJars struct {
	java, classpath string
	settings        []string
}

func installPulsar(ctx context.Context) (pulsarJars, error) {
	java, classpath, err := installJava(ctx, "pulsar-"+pulsarVersion, pulsarPOM)
	if err != nil {
		return pulsarJars{}, err
	}
	loopback, err := loopbackInterface()
	return pulsarJars{java, classpath, slices.Concat(pulsarSettings, []string{"listeningInterface=" + loopback})}, err
}

func (p pulsarJars) command(args ...string) []string {
	return slices.Concat([]string{p.java}, pulsarJVMFlags(), []string{"-cp", p.classpath}, args)
}

// pulsarWith installs Apache Pulsar standalone with extra settings.
func pulsarWith(extra ...string) func(context.Context, *rig) (launcher, error) {
	return func(ctx context.Context, _ *rig) (launcher, error) {
		p, err := installPulsar(ctx)
		if err != nil {
			return nil, err
		}
		return func(dir string) (launch, error) { return p.standalone(dir, extra) }, nil
	}
}

func (p pulsarJars) standalone(dir string, extra []string) (launch, error) {
	ports, err := freePorts(3)
	if err != nil {
		return launch{}, err
	}
	pulsarPort, httpPort, bookiePort := ports[0], ports[1], ports[2]
	conf, err := writeSettings(dir, "standalone.conf", slices.Concat(p.settings, quorums{1, 1, 1}.settings(), extra,
		[]string{"brokerServicePort=" + pulsarPort, "webServicePort=" + httpPort}))
	return launch{
		argv: p.command("org.apache.pulsar.PulsarStandaloneStarter",
			"-c", conf, "--no-functions-worker", "--no-stream-storage", "--bookkeeper-port", bookiePort),
		ready: answersOK("http://127.0.0.1:" + httpPort + pulsarReadyRoute),
		port:  pulsarPort, newDriver: pulsarDriverAt(pulsarPort),
	}, err
}
