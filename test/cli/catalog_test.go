package cli

import (
	"crypto/rand"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"

	"geminga/test/harness"
)

// answering runs an admin command: the words of line, and then more as they are.
func (o operator) answering(answer, line string, more ...string) *command {
	o.t.Helper()
	return launch(o.t, answer, slices.Concat(strings.Fields(line), more, []string{"--admin-url", o.server.HTTPURL})...)
}

func (o operator) tries(line string, more ...string) *command {
	o.t.Helper()
	return o.answering("", line, more...)
}

func (o operator) does(line string, more ...string) *command {
	o.t.Helper()
	return o.tries(line, more...).succeeds()
}

// undoes runs the command that a deletion has suggested.
func (o operator) undoes(deletion *command) {
	o.t.Helper()
	o.does(regexp.MustCompile(`trash restore \S+`).FindString(deletion.shows("to the trash for 24h").stdout.String()))
}

// sends waits for each receipt, so that each message has an entry of its own.
func (o operator) sends(options pulsar.ProducerOptions, messages ...*pulsar.ProducerMessage) (ids []pulsar.MessageID) {
	o.t.Helper()
	options.BatchingMaxMessages = 1
	client := o.server.Client(o.t)
	defer client.Close()
	producer, err := client.CreateProducer(options)
	must(o.t, err)
	for _, m := range messages {
		id, err := producer.Send(o.t.Context(), m)
		must(o.t, err)
		ids = append(ids, id)
	}
	return ids
}

// letters returns messages with one key, and the values a, b, c and so on.
func letters(n int) (messages []*pulsar.ProducerMessage) {
	for i := range n {
		messages = append(messages, &pulsar.ProducerMessage{Key: "k", Payload: []byte{byte('a' + i)}})
	}
	return messages
}

func TestTenantsAndNamespacesByCommand(t *testing.T) {
	o, tenant := newOperator(t), rand.Text()
	ns := tenant + "/shop"
	o.does("tenants create", tenant, "-r", "ann,bob", "-c", "standalone")
	o.does("tenants update", tenant, "--admin-roles", "carol")
	if got, err := o.admin.Tenants().Get(tenant); err != nil || !slices.Equal(got.AdminRoles, []string{"carol"}) || len(got.AllowedClusters) != 1 {
		t.Errorf("the tenant is %+v, %v", got, err)
	}
	o.does("namespaces create --bundles 3", ns)
	o.does("tenants list").shows(tenant + ` +1 +0\n`)
	o.does("namespaces list", tenant).shows(`^NAME .*\n` + ns + ` +0 +3\n$`)
	o.tries("namespaces list", tenant+"x").exits(3, "")
	o.tries("tenants delete", tenant).exits(4, "namespaces")

	const role = "a/b c+%"
	o.does("namespaces grant-permission --actions produce,consume", ns, "--role", role).notes("restrict nobody until authorizationEnabled")
	o.does("namespaces grant", ns, "--role", role, "--subscription", role)
	o.does("namespaces get", ns).shows(`(?s)a/b c\+% +(produce,consume|consume,produce)\n.*a/b c\+% +a/b c\+%\n$`)
	o.tries("namespaces revoke --role nobody", ns).exits(3, "has no grant")
	o.does("namespaces revoke", ns, "--role", role)
	name, err := utils.GetNamespaceName(ns)
	must(t, err)
	if grants, err := o.admin.Namespaces().GetNamespacePermissions(*name); err != nil || len(grants) != 0 {
		t.Errorf("the grants are %v, %v", grants, err)
	}

	o.does("namespaces delete", ns).shows("to the trash")
	o.undoes(o.does("tenants delete", tenant))
	o.does("tenants get", tenant).shows(`Admin roles +carol\n`)
}

func TestTopicsByCommand(t *testing.T) {
	o := newOperator(t)
	name, u := o.topic("Clicks")
	o.tries("topics create-partitioned-topic", u.topic).exits(2, "--partitions")
	o.does("topics create -p 2 --property a=1 --property b=2", o.namespace+"/Clicks")
	o.does("topics properties", u.topic, "c=x=y", "--remove", "a")
	if got, err := o.admin.Topics().GetProperties(name); err != nil || !maps.Equal(got, map[string]string{"b": "2", "c": "x=y"}) {
		t.Errorf("the properties are %v, %v", got, err)
	}
	o.answering("n\n", "topics grow -p 4", u.topic).exits(1, "nothing was changed").notes("cannot shrink")
	o.answering("y\n", "topics grow -p 3", u.topic).succeeds()
	o.does("topics list --search", o.namespace+"/click").shows(`^NAME .*\n` + u.topic + ` +3 +20\S+\n$`)
	o.tries("topics list", o.namespace+"x").exits(3, "")

	must(t, o.admin.Subscriptions().Create(name, "s", utils.Earliest))
	o.sends(pulsar.ProducerOptions{Topic: u.topic}, letters(3)...)
	o.does("topics describe", u.topic).shows(`(?s)PARTITION +OWNER.*\n2 +\S+ +0x\w+ +ok .*BOOKIES.*\n\d +\d+ +open +3 .* 1/1/1 +\w`)
	o.does("topics peek -n 2", u.topic).shows(`^PARTITION .*\n\d .* k +- +b\n\d .* c\n$`)
	o.does("topics compact", u.topic).shows("^Compacted")
	if got, err := o.admin.Topics().CompactStatus(name); err != nil || got.Status != utils.SUCCESS {
		t.Errorf("the compaction is %+v, %v", got, err)
	}
	o.tries("topics offload", u.topic).exits(4, "managedLedgerOffloadDriver")

	o.undoes(o.does("topics delete", u.topic))
	o.tries("topics truncate", u.topic).exits(1, "give --yes").notes("do not go to the trash")
	o.does("topics stats", u.topic).shows(`\ns +\w+ +3 +\d+s +0 +0 +0 +no consumer is attached\n`)
	o.does("topics truncate --yes", u.topic)
	if got, err := o.admin.Topics().GetPartitionedStats(name, false); err != nil || got.Subscriptions["s"].MsgBacklog != 0 {
		t.Errorf("after truncation the stats are %+v, %v", got, err)
	}
	o.does("topics terminate --yes", u.topic).shows(`-partition-2 `)
	if _, err := o.server.Client(t).CreateProducer(pulsar.ProducerOptions{Topic: u.topic}); err == nil || !strings.Contains(err.Error(), "erminated") {
		t.Errorf("a producer gets %v", err)
	}
}

func TestOddNamesReachOnlyTheirOwnTopic(t *testing.T) {
	o := newOperator(t)
	for _, local := range []string{"..", "a+b c%2F?#\u202e"} {
		topic, subscription := "persistent://"+o.namespace+"/"+local, "../"+local
		o.does("subscriptions create", topic, subscription)
		o.hasTopics(topic)
		o.sends(pulsar.ProducerOptions{Topic: topic}, &pulsar.ProducerMessage{Payload: []byte("\x1b[2J\n")})
		// The subscription was there before the message, or this would find neither.
		o.does("subscriptions peek --json", topic, subscription).shows(`"id":"\d+:0[:"]`)
		for _, c := range []*command{o.does("topics stats", topic), o.does("topics peek", topic), o.does("topics delete", topic)} {
			if text := c.stdout.String(); strings.ContainsAny(text, "\x1b\u202e") {
				t.Errorf("%v printed %q", c.cmd.Args[1:], text)
			}
		}
		o.hasTopics()
	}
}

func TestCommandsOnAGuardedServer(t *testing.T) {
	t.Parallel()
	const key = "data:,a key that is long enough to sign with"
	store := t.TempDir()
	server := harness.Start(t, harness.Args("--config", writeFile(t, filepath.Join(t.TempDir(), "broker.conf"),
		"authenticationEnabled=true\nauthenticationProviders=token\nauthorizationEnabled=true\nsuperUserRoles=root\ntokenSecretKey="+key+"\n"+
			"managedLedgerOffloadDriver=filesystem\nfileSystemURI=file://"+store+"\n")))
	server.Token = mint(t, "--secret-key", key, "-s", "root")
	o, root, ann := operator{t: t, server: server}, "--token="+server.Token, "--token="+mint(t, "--secret-key", key, "-s", "ann")

	server.MustDo(t, "PUT", "/admin/v2/persistent/public/default/orders/subscription/s", "")
	launch(t, "", "produce", "orders", "a", "--url", server.PulsarURL, root).succeeds()
	o.does("topics unload orders", root)
	o.tries("topics offload orders", ann).exits(5, "")
	o.does("topics offload orders --size-threshold 1M", root).shows("no closed ledger")
	o.does("topics offload orders", root).shows(`^Offloaded 1 ledger of persistent://public/default/orders`)
	if internals := server.MustDo(t, "GET", "/admin/v2/persistent/public/default/orders/internalStats", ""); !strings.Contains(internals, `"offloaded":true`) {
		t.Errorf("after the offload the topic is %s", internals)
	}

	// A tenant's admin cannot see the trash, nor the one policy that takes a superuser.
	server.MustDo(t, "POST", "/admin/v2/tenants/public", `{"adminRoles": ["ann"]}`)
	if listed := o.does("policies list orders", ann).shows("retention").stdout.String(); strings.Contains(listed, "bookie-affinity") {
		t.Errorf("a tenant's admin sees %s", listed)
	}
	o.answering("y\n", "subscriptions delete orders s", ann).succeeds().notes("Only a superuser can see").shows("If the trash has kept it")

	o.does("brokers settings set trashgraceperiodseconds 0 --yes", root).shows("trashGracePeriodSeconds")
	o.does("brokers settings list --set", root).shows(`^SETTING .*\ntrashGracePeriodSeconds +dynamic +0\n$`)
	o.tries("topics delete orders", root).exits(1, "nothing was changed").notes("The trash is off")
	o.does("topics delete orders --yes", root).shows("for good")
	o.does("brokers settings remove trashGracePeriodSeconds --yes", root).shows("86400")
}
