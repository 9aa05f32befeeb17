package tier

import (
	"net/http"
	"strings"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/internal/cluster/backup"
	"geminga/test/harness"
)

func TestOnlyTheStartAndEndOfABackupAreInTheAuditTrail(t *testing.T) {
	t.Parallel()
	server, ctx := harness.Start(t), t.Context()
	ok := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	producer, err := server.Client(t).CreateProducer(pulsar.ProducerOptions{Topic: "live", Schema: pulsar.NewStringSchema(nil)})
	ok(err)
	_, err = producer.Send(ctx, &pulsar.ProducerMessage{Value: "one"})
	ok(err)

	source := backup.NewClient(http.DefaultClient, server.HTTPURL)
	_, err = source.Begin(ctx, "nightly", backup.Scope{Namespaces: []string{"public/default"}})
	ok(err)
	var entries, schemas int
	ok(backup.Walk(ctx, source, "nightly", nil, func(item backup.Item, points []backup.Point) error {
		schemas += len(item.Schemas)
		for _, point := range points {
			entries += int(point.Segments[0].Entries)
		}
		return nil
	}))
	if entries != 1 || schemas == 0 {
		t.Errorf("the walk found %d entries and %d records of schemas", entries, schemas)
	}
	ok(source.Renew(ctx, "nightly"))
	ok(source.End(ctx, "nightly"))

	trail := server.MustDo(t, "GET", "/admin/v2/geminga/audit?kind=backup", "")
	if strings.Count(trail, `"route"`) != 2 || !strings.Contains(trail, "Begin a backup") || !strings.Contains(trail, "public/default") {
		t.Errorf("the trail has %s", trail)
	}
}
