package main

import (
	"context"
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"geminga/test/jdk"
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
	"managedLedgerDefaultEnsembleSize=1",
	"managedLedgerDefaultWriteQuorum=1",
	"managedLedgerDefaultAckQuorum=1",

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

// pulsarWith installs Apache Pulsar standalone with extra settings.
func pulsarWith(extra ...string) func(context.Context, *rig) (launcher, error) {
	return func(ctx context.Context, _ *rig) (launcher, error) {
		java, err := jdk.Find(ctx, minJava)
		if err != nil {
			return nil, fmt.Errorf("%w, or pass --targets geminga", err)
		}
		jars, err := fetchJars(ctx, "pulsar-"+pulsarVersion, pulsarPOM)
		if err != nil {
			return nil, err
		}
		return func(dir string) (launch, error) { return pulsarLaunch(java, jars, dir, extra) }, nil
	}
}

func pulsarLaunch(java, jars, dir string, extra []string) (launch, error) {
	ports, err := freePorts(3)
	if err != nil {
		return launch{}, err
	}
	loopback, err := loopbackInterface()
	if err != nil {
		return launch{}, err
	}
	pulsarPort, httpPort, bookiePort := ports[0], ports[1], ports[2]
	settings := slices.Concat(pulsarSettings, extra, []string{
		"brokerServicePort=" + pulsarPort, "webServicePort=" + httpPort, "listeningInterface=" + loopback,
	})
	conf := filepath.Join(dir, "standalone.conf")
	if err := os.WriteFile(conf, []byte(strings.Join(settings, "\n")+"\n"), 0o644); err != nil {
		return launch{}, err
	}
	return launch{
		argv: slices.Concat([]string{java}, pulsarJVMFlags(), []string{
			"-cp", filepath.Join(jars, "*"), "org.apache.pulsar.PulsarStandaloneStarter",
			"-c", conf, "--no-functions-worker", "--no-stream-storage", "--bookkeeper-port", bookiePort,
		}),
		ready:     answersOK("http://127.0.0.1:" + httpPort + "/admin/v2/namespaces/public/default/bundles"),
		newDriver: pulsarDriverAt(pulsarPort),
	}, nil
}
