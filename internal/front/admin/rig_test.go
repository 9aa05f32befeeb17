package admin_test

import (
	"encoding/json"
	"io"
	"net/http"
	"reflect"
	"strings"
	"testing"

	"github.com/apache/pulsar-client-go/pulsaradmin"

	"geminga/internal/base/name"
	"geminga/internal/front/fronttest"
)

const (
	namespacePath = "/admin/v2/namespaces/public/default"
	ordersPath    = "/admin/v2/persistent/public/default/orders"
)

func topicNamed(local string) name.Topic {
	return name.Topic{Domain: name.Persistent, Namespace: name.Default(), Local: local}
}

var orders = topicNamed("orders")

// rig is a cluster of three, whose first broker owns the bundle of the topic orders.
type rig struct {
	*testing.T
	*fronttest.Cluster
	a, b, c *fronttest.Node
}

func start(t *testing.T, opts fronttest.Options) *rig {
	t.Parallel()
	opts.Brokers = 3
	c := fronttest.Start(t, opts)
	c.Move(orders, c.Nodes[0])
	return &rig{t, c, c.Nodes[0], c.Nodes[1], c.Nodes[2]}
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func (r *rig) admin(n *fronttest.Node) pulsaradmin.Client {
	client, err := pulsaradmin.NewClient(&pulsaradmin.Config{WebServiceURL: n.WebURL})
	r.ok(err)
	return client
}

// try follows no redirect. Headers come as names and values.
func (r *rig) try(method, url, body string, headers ...string) (status int, answer []byte, location string) {
	r.Helper()
	request, err := http.NewRequestWithContext(r.Context(), method, url, strings.NewReader(body))
	r.ok(err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	r.ok(err)
	answer, err = io.ReadAll(response.Body)
	r.ok(err)
	r.ok(response.Body.Close())
	return response.StatusCode, answer, response.Header.Get("Location")
}

// call is try, and expects a status.
func (r *rig) call(want int, method, url, body string, headers ...string) (answer []byte, location string) {
	r.Helper()
	status, answer, location := r.try(method, url, body, headers...)
	if status != want {
		r.Fatalf("%s %s: got %d, want %d: %s", method, url, status, want, answer)
	}
	return answer, location
}

func get[T any](r *rig, url string, headers ...string) (value T) {
	r.Helper()
	answer, _ := r.call(http.StatusOK, "GET", url, "", headers...)
	r.ok(json.Unmarshal(answer, &value))
	return value
}
