package e2e

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/golang-jwt/jwt/v5"

	"geminga/internal/base/trust/trusttest"
	"geminga/internal/base/wire/pulsarwire/pulsarpb"
	front "geminga/internal/front/pulsar"
	"geminga/test/harness"
)

func TestPagesOfOtherSitesNeedAnInvitation(t *testing.T) {
	const invited, stranger = "https://app.example", "https://other.example"
	f := onOwnServer(t, harness.Set("webMessagingAllowedOrigins", "HTTPS://app.example:443/"))
	for origin, want := range map[string]string{invited: "", f.server.HTTPURL: "", stranger: "403", "null": "403"} {
		_, refusal := tryDial(t, f.socketURL("producer", ""), http.Header{"Origin": {origin}})
		equal(t, origin, refusal[:min(len(refusal), 3)], want)
	}
	for _, c := range []struct{ method, path, origin, want string }{
		{"OPTIONS", "/topics/" + f.webPath(), invited, "204 " + invited},
		{"POST", "/topics/" + f.webPath(), invited, "200 " + invited},
		{"OPTIONS", "/topics/" + f.webPath(), stranger, "403 "},
		{"POST", "/topics/" + f.webPath(), stranger, "403 "},
		{"GET", "/admin/v2/tenants", invited, "403 "},
		{"GET", "/topics/../admin/v2/tenants", invited, "405 " + invited},
	} {
		request, err := http.NewRequestWithContext(t.Context(), c.method, f.server.HTTPURL+c.path, strings.NewReader(`{"messages": [{"payload": "a"}]}`))
		f.ok(err)
		request.Header.Set("Origin", c.origin)
		response, err := (&http.Client{Timeout: harness.Patience}).Do(request)
		f.ok(err)
		f.ok(response.Body.Close())
		equal(t, fmt.Sprint(c), fmt.Sprint(response.StatusCode, " ", response.Header.Get("Access-Control-Allow-Origin")), c.want)
	}
}

func TestWebClientsTakeTheirRolesFromCertificates(t *testing.T) {
	t.Parallel()
	authority := trusttest.NewAuthority(t)
	s := harness.Start(t, harness.TLS(authority.Issue(t, "", "127.0.0.1")),
		harness.Set("authenticationEnabled", "true"), harness.Set("authorizationEnabled", "true"), harness.Set("superUserRoles", "root"),
		harness.Set("authenticationProviders", "org.apache.pulsar.broker.authentication.AuthenticationProviderTls"))
	_, https := s.TLSURLs()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	dial := func(kind string, own *trusttest.Certs) (*webSocket, int) {
		client := &http.Client{Transport: &http.Transport{TLSClientConfig: authority.ClientConfig(t, own), DisableKeepAlives: true}}
		url := "wss" + strings.TrimPrefix(https, "https") + "/ws/v2/" + kind + "/persistent/public/default/sealed"
		conn, response, err := websocket.Dial(ctx, url, &websocket.DialOptions{HTTPClient: client})
		if response == nil {
			t.Fatal(err)
		} else if err == nil {
			t.Cleanup(func() { _ = conn.CloseNow() })
		}
		return &webSocket{t, conn}, response.StatusCode
	}
	root := authority.Issue(t, "root")
	_, nobody := dial("reader", nil)
	_, stranger := dial("reader", authority.Issue(t, "stranger"))
	r, reading := dial("reader", root)
	p, producing := dial("producer", root)
	if got := []int{nobody, stranger, reading, producing}; !slices.Equal(got, []int{401, 403, 101, 101}) {
		t.Fatalf("got the statuses %v", got)
	}
	p.publish(0, 1)
	r.expect(0, 1)

	// A standalone server trusts no node, so nobody from outside can act for another.
	raw := harness.Dial(t, s.PulsarAddr())
	raw.Send(&pulsarpb.CommandConnect{ClientVersion: new("raw"), AuthMethodName: new(front.DelegatedMethod), OriginalPrincipal: new("root")})
	equal(t, "error", raw.Expect(pulsarpb.BaseCommand_ERROR).Error.GetError(), pulsarpb.ServerError_AuthenticationError)
}

// The clients come to a broker that does not own the topic, and stay while it moves, and while its owner crashes.
func TestWebClientsKeepTheirRolesAndPlacesAcrossACluster(t *testing.T) {
	t.Parallel()
	cluster := harness.NewCluster(t, harness.NodeSecret(t),
		harness.Set("authenticationEnabled", "true"), harness.Set("authorizationEnabled", "true"), harness.Set("superUserRoles", "root"),
		harness.Set("authenticationProviders", "org.apache.pulsar.broker.authentication.AuthenticationProviderToken"),
		harness.Set("tokenSecretKey", "data:;base64,"+base64.StdEncoding.EncodeToString([]byte(grantsKey))),
		harness.Set("managedLedgerDefaultEnsembleSize", "1"), harness.Set("managedLedgerDefaultWriteQuorum", "1"), harness.Set("managedLedgerDefaultAckQuorum", "1"),
		harness.Set("brokerDeduplicationEnabled", "true"), harness.Set("defaultNumberOfNamespaceBundles", "1"), harness.Set("logLevel", "debug"))
	cluster.Add("storage", "meta,bookie")
	far, near := cluster.Add("far", "broker"), cluster.Add("near", "broker", harness.Set("webSocketServiceEnabled", "true"))
	cluster.Start(t)
	g := &guarded{&fixture{T: t, server: &near.Server, topic: "persistent://public/web/orders"}}
	const namespace = "/admin/v2/namespaces/public/web"
	moveTo := func(owner *harness.Node) {
		far.Token = g.token("root")
		far.MustDo(t, "PUT", namespace+"/0x00000000_0xffffffff/unload?destinationBroker="+owner.Name, "")
	}
	g.must("root", "PUT", namespace, `{"auth_policies": {"namespace_auth": {"writer": ["produce"], "reader": ["consume"]}}}`)
	g.must("root", "PUT", g.topicPath()+"/partitions", "2")
	g.must("root", "PUT", g.topicPath()+"/subscription/keeper", "")
	moveTo(near)
	moveTo(far)
	as := func(role string) string { return "token=" + g.token(role) }

	for _, c := range []struct{ url, want string }{
		{g.socketURL("producer", ""), "401"},
		{g.socketURL("producer", "token=wrong"), "401"},
		{g.socketURL("producer", as("reader")), "403"},
		{g.socketURL("reader", as("writer")), "403"},
		{g.socketURL("consumer", "subscriptionType=Shared&maxRedeliverCount=1&"+as("reader")), "403"},
		{near.HTTPURL + "/ws/v3/consumer/s?topics=" + g.topic + ",elsewhere&" + as("reader"), "403"},
		{far.HTTPURL + "/ws/v2/producer/" + g.webPath() + "?" + as("writer"), "webSocketServiceEnabled"},
	} {
		mentions(t, g.judged(func() string {
			_, refusal := tryDial(t, c.url, nil)
			return refusal
		}), c.want)
	}

	p, c, r := g.socket("producer", "sendTimeoutMillis=0&"+as("writer")), g.socket("consumer", as("reader")), g.socket("reader", as("reader"))
	for i, owner := range []*harness.Node{near, far} {
		p.offer(span(100*i, 100*i+100)...)
		moveTo(owner)
		p.confirmed(100)
	}
	g.must("writer", "POST", "/topics/"+g.webPath(), `{"messages": [{"payload": "200"}]}`)
	read, last := r.take(201), map[int32]int{0: -1, 1: -1}
	equal(t, "what was read", sorted(webNumbers(read)), span(0, 201))
	for i, n := range webNumbers(read) {
		partition := g.stockID(read[i]).PartitionIdx()
		if n < last[partition] {
			t.Errorf("%d came after %d", n, last[partition])
		}
		last[partition] = n
	}
	for seen := map[string]bool{}; len(seen) < 201; { // What was not acknowledged came again after each move.
		seen[string(c.next().Payload)] = true
	}

	// The owner knows who acts.
	c.say(`{"type": "unsubscribe"}`)
	for _, err := c.tryNext(); err == nil; _, err = c.tryNext() {
		continue
	}
	harness.Eventually(t, func() error {
		trail := g.must("root", "GET", "/admin/v2/geminga/audit", "")
		return differs("the trail names the role", strings.Contains(trail, `"role":"reader"`), true)
	})

	// Only a node can act for another.
	raw := harness.Dial(t, far.PulsarAddr())
	raw.Send(&pulsarpb.CommandConnect{ClientVersion: new("raw"), AuthMethodName: new(front.DelegatedMethod), OriginalPrincipal: new("root")})
	equal(t, "error", raw.Expect(pulsarpb.BaseCommand_ERROR).Error.GetError(), pulsarpb.ServerError_AuthenticationError)

	g.must("root", "DELETE", namespace+"/permissions/reader", "")
	r.expectClose(4006, "reader")

	far.Kill(t)
	p.publish(span(201, 210)...)
	equal(t, "what was stored", sorted(webNumbers(g.socket("reader", "messageId=earliest&"+as("root")).take(210))), span(0, 210))

	var brief *webSocket
	harness.Eventually(t, func() error {
		token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.MapClaims{"sub": "writer", "exp": time.Now().Unix() + 2}).SignedString([]byte(grantsKey))
		g.ok(err)
		brief, _ = tryDial(t, g.socketURL("producer", "token="+token), nil)
		return differs("connected", brief != nil, true)
	})
	brief.expectClose(4005, "expired")
	equal(t, "a token is in the log", strings.Contains(near.Logs()+far.Logs(), g.token("writer")), false)
}
