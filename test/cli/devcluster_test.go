package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"geminga/test/harness"
)

type devCluster struct {
	*command
	url  string
	pids map[string]int
	// http holds each process's HOST:PORT.
	http map[string]string
}

func devClusterArgs(dir string, args ...string) []string {
	return append([]string{"dev-cluster", "--data-dir", dir, "--pulsar-port=0", "--http-port=0"}, args...)
}

func startDevCluster(t *testing.T, dir string, args ...string) devCluster {
	t.Helper()
	c := devCluster{command: launchFor(t, 4*harness.Patience, "", devClusterArgs(dir, args...)...), pids: map[string]int{}, http: map[string]string{}}
	t.Cleanup(func() { _ = c.cmd.Wait() }) // The test's context has killed it.
	harness.Eventually(t, func() error {
		if !strings.Contains(c.stdout.String(), "Try:") {
			return fmt.Errorf("it has printed %q and logged %s", &c.stdout, &c.stderr)
		}
		return nil
	})
	for _, row := range regexp.MustCompile(`(?m)^(\S+) +(\d+) +\S+ +http://(\S+)$`).FindAllStringSubmatch(c.stdout.String(), -1) {
		c.pids[row[1]], _ = strconv.Atoi(row[2])
		c.http[row[1]] = row[3]
	}
	c.url = regexp.MustCompile(`Pulsar +(\S+)`).FindStringSubmatch(c.stdout.String())[1]
	return c
}

func TestDevClusterOutlivesABrokerAndKeepsItsMessages(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "with space")
	c := startDevCluster(t, dir, "--brokers=2", "--bookies=2", "--set=clusterName=mine")
	if len(c.pids) != 5 || strings.Count(c.url, ",") != 1 {
		t.Fatalf("it printed %s", &c.stdout)
	}
	broker := &node{command: c.command, says: map[string]string{"HTTP": "http://" + c.http["broker-2"]}}
	broker.answers("/admin/v2/clusters", 200, "mine")
	user{t, c.url, "topic"}.run("produce", "a")
	refusesServer(t, devClusterArgs(dir), "meta-1 did not start", "locked by another geminga")

	must(t, syscall.Kill(c.pids["broker-1"], syscall.SIGKILL))
	c.notes("broker-1 has exited (signal: killed)")
	user{t, broker.says["HTTP"], "topic"}.run("produce", "b")
	c.interrupt().succeeds()
	var order []string
	for _, line := range regexp.MustCompile(`(?m)^(\w+)-\d +\| .* INFO +stop(?:ping;.*|ped)$`).FindAllStringSubmatch(c.stderr.String(), -1) {
		order = append(order, line[1])
	}
	if got := strings.Join(order, " "); got != "broker broker bookie bookie bookie bookie meta meta" {
		t.Errorf("they began and ended their stops as %q:\n%s", got, &c.stderr)
	}

	refusesServer(t, devClusterArgs(dir, "--bookies=1"), "--bookies 2")
	c = startDevCluster(t, dir, "--brokers=1", "--bookies=2")
	user{t, c.url, "topic"}.run("consume", "-n", "2").prints("a\nb\n")
	c.interrupt().succeeds()
}

func TestKilledDevClusterLeavesNoProcess(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells a child of its parent's death")
	}
	t.Parallel()
	c := startDevCluster(t, t.TempDir(), "--brokers=1", "--bookies=1")
	if len(c.pids) != 3 {
		t.Fatalf("it printed %s", &c.stdout)
	}
	must(t, c.cmd.Process.Kill())
	for name, pid := range c.pids {
		harness.Eventually(t, func() error {
			// An orphan that nobody has reaped has no command line.
			if line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)); strings.Contains(string(line), "--name="+name) {
				return fmt.Errorf("%s still runs", name)
			}
			return nil
		})
	}
}

func TestDevClusterRefusesWhatCannotWork(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	file := writeFile(t, filepath.Join(root, "notes.txt"), "mine")
	_, port := deadAddress(t)
	untouched(t, root, func() {
		for args, want := range map[string]string{
			"--brokers=0": "from 1 to 32", "--bookies=1000000": "from 1 to 32", "--brokers=many": "--brokers",
			"--pulsar-port=" + port: "in use", "--http-port=" + port: "another with --http-port", "--http-port=65536": "from 0 to 65535",
			"--set=maxMessageSize=big": "maxMessageSize", "--set=bookiePort=1": "chooses each process's addresses",
			"--set=ledgerDirectories=" + root: "would share", "--set=managedLedgerDefaultEnsembleSize=4": "--bookies is 3",
			"--data-dir=" + root: "notes.txt", "--data-dir=" + file: "not a directory", "--data-dir=": "is empty",
		} {
			refusesServer(t, devClusterArgs(filepath.Join(root, "data"), args), want)
		}
	})
}
