package cli

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"
)

func TestPoliciesSayWhereTheyComeFrom(t *testing.T) {
	o := newOperator(t)
	name, u := o.topic("orders")
	must(t, o.admin.Topics().Create(name, 0))
	o.does("policies get", u.topic, "retention").shows(`Value +time=0 size=0\nFrom +broker\n`)
	o.does("policies set", o.namespace, "retention", "7d").shows("from the namespace: time=7d size=unlimited")
	o.does("policies set --yes", u.topic, "retention", "size=1G").shows("from the topic: time=7d size=1G")
	if got, err := o.admin.Topics().GetRetention(name, false); err != nil || *got != (utils.RetentionPolicies{RetentionTimeInMinutes: 7 * 24 * 60, RetentionSizeInMB: 1024}) {
		t.Errorf("the retention is %+v, %v", got, err)
	}
	o.does("policies set --global --yes", u.topic, "retention", "1h").shows("from the topic: time=7d size=1G")
	o.does("policies get", u.topic, "retention").shows(`\ntopic +time=7d size=1G\nglobal +time=1h size=unlimited\nnamespace +time=7d size=unlimited\n$`)
	o.answering("y\n", "policies remove", u.topic, "retention").succeeds().shows("from its global policy: time=1h")
	o.tries("policies set", u.topic, "max-topics", "5").exits(2, "policy of namespaces; name "+o.namespace)
	o.tries("policies set", u.topic, "schema-compatibility", "SIDEWAYS").exits(2, "FULL_TRANSITIVE")
	o.tries("policies set", u.topic, "retention", "-1").exits(2, "-- -1")
	launch(t, "", "__complete", "policies", "set", "--admin-url", o.server.HTTPURL, o.namespace+"/ord").succeeds().shows(o.namespace + "/orders\n")
}

func TestPolicyThatRemovesMoreAsksFirst(t *testing.T) {
	o := newOperator(t)
	o.does("policies set", o.namespace, "retention", "6w")
	o.tries("policies set", o.namespace, "retention", "6m").exits(1, "nothing was changed").notes("from time=42d size=unlimited to time=6m size=unlimited")
	o.tries("policies remove", o.namespace, "retention").exits(1, "nothing was changed").notes("to time=0 size=0")
	o.does("policies get", o.namespace, "retention").shows("time=42d")
	o.tries("policies set", o.namespace, "message-ttl", "1h").exits(1, "nothing was changed")
	o.answering("y\n", "policies set", o.namespace, "message-ttl", "1h").succeeds()
	o.does("policies remove", o.namespace, "message-ttl")
	o.tries("brokers settings remove defaultretentiontimeinminutes").exits(1, "nothing was changed")
}

func TestSchemasByCommand(t *testing.T) {
	const first = `{"type":"record","name":"Order","fields":[{"name":"id","type":"long"}]}`
	o := newOperator(t)
	_, u := o.topic("orders")
	o.does("schemas upload", u.topic, "-f", writeFile(t, filepath.Join(t.TempDir(), "order.avsc"), first)).shows("AVRO schema is version 0")
	o.answering(strings.Replace(first, "long", "string", 1), "schemas check -f -", u.topic).exits(4, "field id")
	second := strings.Replace(first, "}]", `},{"name":"note","type":"string","default":""}]`, 1)
	o.answering(second, "schemas compatibility -f -", u.topic).succeeds().shows("strategy FULL")
	o.answering(second, "schemas upload -f -", u.topic).succeeds().shows("version 1")
	for _, flags := range []string{"--version 0", "--version 0 --json"} {
		o.answering(o.does("schemas get "+flags, u.topic).stdout.String(), "schemas upload -f -", u.topic).succeeds().shows("version 0")
	}
	o.does("schemas versions", u.topic).shows(`^VERSION .*\n0 +AVRO .*\n1 +AVRO .*\n$`)

	o.server.MustDo(t, "PUT", "/admin/v2/persistent/"+o.namespace+"/orders/subscription/keeper", "")
	o.sends(pulsar.ProducerOptions{Topic: u.topic, Schema: pulsar.NewAvroSchema(first, nil)}, &pulsar.ProducerMessage{Value: map[string]any{"id": int64(42)}})
	o.does("topics peek", u.topic).shows(`\{"id": ?42\}\n$`)

	o.tries("schemas delete", "non-"+u.topic).exits(4, "only its schema can be reached")
	o.answering("yes\n", "schemas delete", u.topic).succeeds().notes("Delete 2 versions")
	if _, err := o.admin.Schemas().GetSchemaInfo(u.topic); err == nil {
		t.Error("the schema is still there")
	}
}
