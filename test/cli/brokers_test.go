package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"geminga/test/harness"
)

// startBrokers returns a node with meta and a bookie, and the brokers a and b. a leads.
func startBrokers(t *testing.T, args ...string) (store, a, b *node) {
	t.Parallel()
	store = startNode(t, "meta,bookie", "--data-dir", t.TempDir()).ready()
	args = append(quorums(1, 1, 1), args...)
	a = store.peer("broker", append(args, "--name", "a")...).ready()
	a.answers("/metrics", http.StatusOK, `geminga_broker_leader{cluster="geminga"} 1`)
	return store, a, store.peer("broker", append(args, "--name", "b")...).ready()
}

const lookupPath = "/lookup/v2/topic/persistent/public/default/topic"

func TestBrokersAreCordonedAndDrained(t *testing.T) {
	store, a, b := startBrokers(t)
	store.admin("brokers", "list").fails("not a broker")
	a.admin("brokers", "drain", "nobody").fails("no such broker")
	a.admin("brokers", "cordon", "b").succeeds().shows("keeps its bundles")
	b.user().run("produce", "one")
	b.admin("brokers", "list").succeeds().shows(`^NAME .*\na +` + a.says["Pulsar"] + ` +active,leader +1 +1 .*\nb .* cordoned +0 +0 .*\n$`)

	b.admin("brokers", "uncordon", "b").succeeds()
	b.admin("brokers", "drain", "a").succeeds().shows("Broker a is drained")
	a.user().run("produce", "two")
	a.admin("brokers", "list").succeeds().shows(`\na .* draining,leader +0 +0 .*\nb .* active +1 +1 `)
	a.answers("/metrics", http.StatusOK, `geminga_bundle_moves_total{cluster="geminga"} 1`)
	b.answers("/metrics", http.StatusOK, `geminga_broker_bundles{cluster="geminga"} 1`)

	const stuck = "Draining b: 1 bundle and 1 topic left; no other broker can take them"
	a.admin("brokers", "drain", "b").notes(stuck).interrupt().fails("the cluster carries on")
	watching := a.admin("brokers", "drain", "b").notes(stuck)
	a.admin("brokers", "uncordon", "b").succeeds()
	watching.fails("was cancelled")
	watching = a.admin("brokers", "drain", "b").notes(stuck)
	a.admin("brokers", "uncordon", "a").succeeds()
	watching.succeeds()

	b.stop()
	a.admin("brokers", "list").succeeds().shows(`\nb .* down,draining +0( +-){6}\n`)
	a.user().run("consume", "-n", "2").prints("one\ntwo\n")
}

func TestBundlesAreSplitAndUnloaded(t *testing.T) {
	_, a, b := startBrokers(t, "--set", "supportedNamespaceBundleSplitAlgorithms=range_equally_divide,specified_positions_divide")
	const first = "0x00000000_0x10000000"
	a.admin("bundles", "list").succeeds().shows(`^RANGE .*\n` + first + ` +- +0 .*\n(.*\n){15}$`)
	a.admin("bundles", "unload", first, "--to", "b").succeeds()

	b.admin("policies", "lock").succeeds()
	a.admin("policies", "status", "--json").succeeds().prints(`{"locked":true}` + "\n")
	a.admin("bundles", "split", first).fails("geminga policies unlock")
	a.admin("policies", "unlock").succeeds()
	b.admin("policies", "status").succeeds().prints("Policies are unlocked.\n")

	a.admin("bundles", "split", first, "--algorithm", "topic_count_equally_divide").fails("supportedNamespaceBundleSplitAlgorithms")
	a.admin("bundles", "split", "public/default/"+first).succeeds().
		shows(`into 2 bundles.\nRANGE .*\n0x00000000_0x08000000 +b .*\n0x08000000_0x10000000 +b .*\n$`)
	b.answers("/metrics", http.StatusOK, `geminga_bundle_splits_total{cluster="geminga"} 1`)
	b.admin("bundles", "unload", "public/default", "0x00000000_0x08000000").succeeds()
	a.admin("bundles", "list", "public/default").succeeds().shows(`\n0x00000000_0x08000000 +a `)
	b.admin("bundles", "unload", "public/default").succeeds().prints("Unloaded public/default.\n")

	for args, want := range map[string]string{
		"split " + first: "may have been split", "split": "name a range", "split halfway": "neither a namespace",
		"split HOT --at 0x100000000": "--at has", "split HOT --at 1 --algorithm range_equally_divide": "--at is only for",
		"unload": "name a range", "unload public/default --to a": "one bundle", "unload 0x00000000_0x08000000 --to c": "not active",
		"list default": "tenant/namespace", "list public/nothing": "public/nothing",
	} {
		a.admin(append([]string{"bundles"}, strings.Fields(args)...)...).fails(want)
	}
}

func TestABundleIsCutWhereTheOperatorSays(t *testing.T) {
	t.Parallel()
	n := &node{command: &command{t: t}, says: map[string]string{"HTTP": shared.Get(t).HTTPURL}}
	for _, put := range [][2]string{{"namespaces/public/cut", `{"bundles":{"numBundles":1}}`}, {"persistent/public/cut/t/partitions", "4"}} {
		if status, body := request(t, http.MethodPut, n.says["HTTP"]+"/admin/v2/"+put[0], put[1], "Content-Type", "application/json"); status != http.StatusNoContent {
			t.Fatalf("%s: %d %s", put[0], status, body)
		}
	}
	n.admin("bundles", "split", "public/cut", "LARGEST", "--at", "0x10,32").succeeds().
		shows(`into 3 bundles.\n.*\n0x00000000_0x00000010 .*\n0x00000010_0x00000020 .*\n0x00000020_0xffffffff +- +4 `)
	n.admin("bundles", "split", "public/cut", "LARGEST", "--at", "1").succeeds().shows("nothing changed")
}

func TestTheLeaderPublishesItsAdvice(t *testing.T) {
	_, a, b := startBrokers(t, "--set", "loadBalancerIntervalMillis=100", "--set", "managedLedgerDefaultEnsembleSize=2")
	b.admin("balance", "plan").succeeds().shows(`^BROKER .*\na +open .*\nb +open .*\n(.*\n)+Brokers needed: \d+, of 2 now`)
	b.answers("/admin/v2/geminga/capacity", http.StatusOK, `"current":1,"needed":2,`)
	a.answers("/metrics", http.StatusOK, `geminga_capacity_needed_nodes{cluster="geminga",role="bookie"} 2`)
	a.answers("/metrics", http.StatusOK, `geminga_capacity_current_nodes{cluster="geminga",role="broker"} 2`)
	if _, metrics := request(t, http.MethodGet, b.says["HTTP"]+"/metrics", ""); strings.Contains(metrics, "geminga_capacity_") {
		t.Error("a broker that does not lead gives advice too")
	}
	harness.Eventually(t, func() error {
		var plan struct {
			Brokers []struct {
				Usage struct{ Memory, Cores float64 }
			}
		}
		must(t, json.Unmarshal([]byte(b.admin("balance", "plan", "--json").succeeds().stdout.String()), &plan))
		if usage := plan.Brokers[1].Usage; usage.Memory == 0 || usage.Cores == 0 {
			return fmt.Errorf("the leader has heard of %+v", usage)
		}
		return nil
	})
}

func TestThePlanSaysWhatWouldMoveAndWhy(t *testing.T) {
	t.Parallel()
	n := mockNode(t, func(w http.ResponseWriter, _, _ string) {
		_, _ = io.WriteString(w, `{"brokers":[{"name":"a","state":"open","bundles":2,"share":1.5,"plannedShare":1},{"name":"b","state":"cordoned"}],
			"moves":[{"bundle":"t/n/0x00000000_0x00000010","from":"a","to":"c","reason":"Too much."}],
			"splits":[{"bundle":"t/n/0x00000010_0xffffffff","reason":"Too hot."}],
			"advice":{"current":3,"needed":4,"reason":"Busy.","overloaded":[{"name":"a","reason":"No CPU."}]}}`)
	})
	n.admin("balance", "plan").succeeds().shows(`\na +open +2 .* 150% +100%\nb +cordoned .* - +-
Move t/n/0x00000000_0x00000010 from a to c: Too much.
Split t/n/0x00000010_0xffffffff: Too hot.
Brokers needed: 4, of 3 now. Busy.
a is overloaded: No CPU.
$`)
}

func TestAStoppingBrokerIsNotReadyButAnswersUntilItHasHandedOver(t *testing.T) {
	_, a, b := startBrokers(t)
	a.admin("brokers", "cordon", "a").succeeds()
	b.user().run("produce", "kept")
	a.admin("brokers", "uncordon", "a").succeeds()

	must(t, harness.Freeze(a.cmd.Process)) // Nothing moves until the leader's lease ends.
	b.interrupt().notes("stopping")
	b.answers("/readyz", http.StatusServiceUnavailable, "stopping")
	b.answers(lookupPath, http.StatusOK, b.says["Pulsar"])
	b.answers("/admin/v2/geminga/policies/lock", http.StatusOK, "false")
	must(t, a.cmd.Process.Signal(syscall.SIGCONT))
	b.succeeds()
	a.answers(lookupPath, http.StatusOK, a.says["Pulsar"])
	a.user().run("consume", "-n", "1").prints("kept\n")
}

func TestABrokerStopsAfterItsStorage(t *testing.T) {
	store, a, b := startBrokers(t)
	a.user().run("produce", "kept")
	store.stop()
	a.interrupt()
	for _, c := range []*command{b.interrupt(), a.command} {
		c.succeeds().notes("will recover its topics")
	}
	store.restart("--meta-port", portOf(store.says["Meta"]))
	a.restart().ready()
	b.restart().ready().user().run("consume", "-n", "1").prints("kept\n")
}

func TestAListenersPortSendsClientsToThatListener(t *testing.T) {
	t.Parallel()
	// The relay stands for a mapped port. Its target is taken once it is closed.
	reserved, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	bound := reserved.Addr().String()
	outside := harness.NewRelay(t, bound)
	advertised := "pulsar://" + outside.Addr
	args := []string{
		"--data-dir", t.TempDir(), "--set", "internalListenerName=inside",
		"--set", "advertisedListeners=outside:" + advertised, "--set", "bindAddresses=outside:pulsar://" + bound,
	}
	refusesServer(t, serverArgs("meta,bookie,broker", args...), "listener outside", "another port with bindAddresses")
	must(t, reserved.Close())

	n := startNode(t, "meta,bookie,broker", append(quorums(1, 1, 1), args...)...).ready()
	n.answers(lookupPath, http.StatusOK, n.says["Pulsar"])
	n.answers(lookupPath+"?listenerName=outside", http.StatusOK, advertised)
	user{t, "pulsar://" + bound, "topic"}.run("produce", "a")
	if outside.Forwarded() == 0 {
		t.Error("the client was not sent to its listener's address")
	}
	n.user().run("consume", "-n", "1").prints("a\n")
}
