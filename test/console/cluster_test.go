//go:build clients

package console_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/internal/base/meta"
	"geminga/internal/base/meta/etcdstore"
	"geminga/test/harness"
)

func TestCluster(t *testing.T) {
	c := harness.NewCluster(t, harness.Set("loadBalancerSheddingEnabled", "false"))
	nodes := []*harness.Node{c.Add("n1", "meta,bookie,broker"), c.Add("n2", "bookie,broker"), c.Add("n3", "bookie,broker")}
	storage := c.Add("n4", "bookie")
	c.Start(t)

	for _, name := range slices.Sorted(maps.Keys(clusterCases)) {
		t.Run(name, func(t *testing.T) { clusterCases[name](t, nodes) })
	}
	t.Run("a bundle is split and moved", func(t *testing.T) { splitAndMove(t, nodes[0]) })
	t.Run("the charts follow the traffic", func(t *testing.T) { chartsFollow(t, nodes[1]) })
	t.Run("a broker is cordoned and drained", func(t *testing.T) { cordonAndDrain(t, nodes[0]) })
	t.Run("doctor makes a repair", func(t *testing.T) { doctorRepairs(t, c.MetadataURL(), nodes[0]) })
	t.Run("a node with no broker shows what it can", func(t *testing.T) {
		p := open(t, storage.HTTPURL, "")
		p.see("This node is not a broker")
		p.click("bookies")
		p.see("n1", "n4", "writable")
		p.visit("#/trash")
		p.see("Not available on this node")
	})
	t.Run("a bookie that is down shows", func(t *testing.T) {
		ns := newSpace(t, &nodes[0].Server, "everywhere")
		ns.server.MustDo(t, http.MethodPost, "/admin/v2/namespaces/"+ns.name+"/persistence", `{"bookkeeperEnsemble": 4, "bookkeeperWriteQuorum": 3, "bookkeeperAckQuorum": 2}`)
		ns.fill("log", 1)
		storage.Stop(t)
		p := open(t, nodes[0].HTTPURL, "")
		p.see("Degraded")
		p.shot("overview-degraded")
		p.click("All about bookies")
		p.see("down", "of 4 bookies")
		p.shot("bookies")
		p.visit(ns.page("log", "/ledgers"))
		p.see("n4 (down)")
		p.shot("ledgers-down")
	})
}

// listed returns one field of each item of a list in the API, by another.
func listed(t *testing.T, n *harness.Node, route, key, field string) map[string]string {
	t.Helper()
	var items []map[string]any
	if err := json.Unmarshal([]byte(n.MustDo(t, http.MethodGet, "/admin/v2/geminga/"+route, "")), &items); err != nil {
		t.Fatal(err)
	}
	fields := map[string]string{}
	for _, item := range items {
		fields[fmt.Sprint(item[key])] = fmt.Sprint(item[field])
	}
	return fields
}

func splitAndMove(t *testing.T, n *harness.Node) {
	const lower, piece = "0x00000000_0x80000000", "0x00000000_0x20000000"
	n.MustDo(t, http.MethodPut, "/admin/v2/namespaces/public/ring", `{"bundles": {"numBundles": 2}}`)
	owners := func() map[string]string { return listed(t, n, "bundles/public/ring", "range", "owner") }
	p := open(t, n.HTTPURL, "#/ring/public/ring")
	p.click("Split " + lower)
	p.click("Cancel")
	p.click("Split " + lower)
	p.fill("Where to cut", "Between its two middle topics")
	p.click("Split")
	p.see("finds no cut")
	if got := owners(); len(got) != 2 {
		t.Fatalf("the bundles are %v", got)
	}

	for i := range 8 {
		n.MustDo(t, http.MethodPut, fmt.Sprint("/admin/v2/persistent/public/ring/t", i), "")
	}
	p.fill("Where to cut", "At given hashes")
	p.fill("Hashes", "soon")
	p.click("Split")
	p.see(`"soon" is not a hash`)
	p.shot("ring-split")
	p.fill("Hashes", "0x20000000, 1073741824")
	p.click("Split")
	p.see("split in 3", "in 4 bundles", "0x20000000_0x40000000")

	// Twice, so that one move is from an owner that the browser does not talk to.
	for range 2 {
		to := "n2"
		if owners()[piece] == to {
			to = "n3"
		}
		p.click("Move " + piece)
		p.fill("New owner", to)
		p.click("Move")
		p.until("the new owner", fmt.Sprintf(`[...document.querySelectorAll("tr")].some((row) => row.textContent.startsWith("%s%s"))`, piece, to))
		if got := owners(); got[piece] != to {
			t.Fatalf("after a move to %s, the owners are %v", to, got)
		}
	}
	p.fill("Bars show", "Topics")
	p.see("8 topics")
	p.eval(`document.querySelector(".ring .bundle").dispatchEvent(new MouseEvent("click"))`, nil)
	p.until("the row of the chosen arc", `document.querySelector("tr[aria-current]")?.textContent.startsWith("`+piece+`")`)
	p.shot("ring")
}

func chartsFollow(t *testing.T, n *harness.Node) {
	const topic = "/admin/v2/persistent/public/default/charted"
	n.MustDo(t, http.MethodPut, topic, "")
	n.MustDo(t, http.MethodPut, topic+"/subscription/idle", "")
	producer, err := n.Client(t).CreateProducer(pulsar.ProducerOptions{Topic: "charted", DisableBatching: true})
	if err != nil {
		t.Fatal(err)
	}
	defer producer.Close()
	p := open(t, n.HTTPURL, "")
	p.see("n1", "n2", "n3", "leader")
	harness.EventuallyEvery(t, lookEvery, func() error {
		if _, err := producer.Send(t.Context(), &pulsar.ProducerMessage{Payload: []byte("tick")}); err != nil {
			return err
		}
		var flat []string
		p.eval(`[...document.querySelectorAll(".card:has(.chart)")]
			.filter((card) => !(parseFloat(card.querySelector(".legend strong").textContent) > 0 && card.querySelector(".line")?.getTotalLength() > 0))
			.map((card) => card.querySelector("h2").textContent)`, &flat)
		if flat = slices.DeleteFunc(flat, func(title string) bool { return title == "Disk" }); len(flat) > 0 { // Bookies report their space seldom.
			return fmt.Errorf("%q show nothing", flat)
		}
		return nil
	})
	p.shot("overview")
}

func cordonAndDrain(t *testing.T, n *harness.Node) {
	expect := func(field, want string) {
		t.Helper()
		if got := listed(t, n, "brokers", "name", field)["n2"]; got != want {
			t.Fatalf("the %s of n2 is %s, not %s", field, got, want)
		}
	}
	p := open(t, n.HTTPURL, "#/brokers")
	p.click("Drain n2")
	p.click("Cancel")
	expect("standing", "active")
	p.click("Cordon n2")
	p.click("Cordon")
	p.see("n2 is cordoned")
	expect("standing", "cordoned")
	p.click("Drain n2")
	p.click("Drain")
	p.see("n2 is drained")
	expect("bundles", "0")
	p.shot("brokers")
	p.click("Uncordon n2")
	p.see("n2 is back in service")
	expect("standing", "active")
}

func doctorRepairs(t *testing.T, metadataURL string, n *harness.Node) {
	const topic = "/admin/v2/persistent/public/default/nameless"
	n.MustDo(t, http.MethodPut, topic, "")
	names := n.MustDo(t, http.MethodGet, "/admin/v2/geminga/metadata/records?prefix=catalog/names/topics/", "")
	key := regexp.MustCompile(`catalog/names/topics/[^"]+/nameless`).FindString(names)
	p := open(t, n.HTTPURL, "#/doctor")
	url, err := etcdstore.ParseURL(metadataURL)
	p.must(err)
	store, err := etcdstore.Dial(t.Context(), etcdstore.DialOptions{URL: url})
	p.must(err)
	defer func() { _ = store.Close() }()
	_, err = store.Commit(t.Context(), meta.Txn{Then: []meta.Op{meta.Delete(key)}})
	p.must(err)

	p.click("Run doctor")
	p.see("has lost its name", "Remedy")
	p.click("Repair")
	p.see("give the topic its name again")
	p.shot("doctor-repair")
	p.click("Repair")
	p.see("The repair was made", "No damage was found")
	n.MustDo(t, http.MethodGet, topic+"/subscriptions", "")
}
