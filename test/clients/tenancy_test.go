//go:build clients

package clients

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsaradmin"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"

	"geminga/internal/base/trust/trusttest"
	"geminga/test/harness"
)

const (
	superuser = "root"
	// These are in pulsar-admin's and in a client's refusals for want of a role or a grant.
	denied, deniedCode = "not authorized", "AuthorizationError"
)

// secureServer has only TLS ports, and admits only the holders of its tokens.
type secureServer struct {
	*harness.Server
	caFile, keyFile string
}

func startSecureServer(t *testing.T) secureServer {
	authority := trusttest.NewAuthority(t)
	own := authority.Issue(t, "", "127.0.0.1", "localhost")
	s := secureServer{caFile: own.CAFile, keyFile: filepath.Join(t.TempDir(), "secret.key")}
	harness.Run(t, "tokens", "create-secret-key", "--output", s.keyFile).Succeeds()
	s.Server = harness.Start(t, harness.TLS(own), harness.NoPlainPorts(), harness.Set("kafkaPortTls", "0"),
		harness.Set("authenticationEnabled", "true"), harness.Set("authorizationEnabled", "true"), harness.Set("superUserRoles", superuser),
		harness.Set("authenticationProviders", "org.apache.pulsar.broker.authentication.AuthenticationProviderToken"),
		harness.Set("tokenSecretKey", "file://"+s.keyFile), harness.Set("backlogQuotaCheckIntervalInSeconds", "1"),
		harness.Set("brokerDeleteInactiveTopicsEnabled", "false"))
	s.TLS = authority.ClientConfig(t, nil)
	return s
}

func (s secureServer) token(t *testing.T, role string) string {
	return strings.TrimSpace(harness.Run(t, "tokens", "create", "--secret-key", s.keyFile, "--subject", role).Succeeds())
}

// actor is a role, with pulsar-admin and a client that show its token.
type actor struct {
	adminTool
	pulsar.Client
	token string
}

func (s secureServer) actor(t *testing.T, tool adminTool, role string) actor {
	token := s.token(t, role)
	tool.options = "--auth-plugin org.apache.pulsar.client.impl.auth.AuthenticationToken --auth-params token:" + token + " "
	return actor{tool, harness.NewClient(t, pulsar.ClientOptions{
		URL: s.PulsarURL, TLSTrustCertsFilePath: s.caFile, TLSValidateHostname: true, Authentication: pulsar.NewAuthenticationToken(token),
	}), token}
}

func (a actor) tryProducer(topic string) error {
	producer, err := a.CreateProducer(pulsar.ProducerOptions{Topic: topic})
	if err == nil {
		producer.Close()
	}
	return err
}

func (a actor) tryConsumer(topic, subscription string) error {
	consumer, err := a.Subscribe(pulsar.ConsumerOptions{Topic: topic, SubscriptionName: subscription})
	if err == nil {
		consumer.Close()
	}
	return err
}

func refusedWith(err error, text string) error {
	if err == nil || !strings.Contains(err.Error(), text) {
		return errors.Join(fmt.Errorf("want a refusal with %q", text), err)
	}
	return nil
}

// tenantLife is the cast of checkTenantLife. Alice is the admin of the tenant
// acme, and rival that of another.
type tenantLife struct {
	*testing.T
	root, alice, rival, app, stranger actor
}

const orders = "acme/shop/orders"

// checkTenantLife has pulsar-admin take a tenant from its creation to its deletion.
func checkTenantLife(t *testing.T, java func(...string) []string) {
	s := startSecureServer(t)
	tool := startAdminTool(t, java("AdminDriver", s.HTTPURL, "tlsTrustCertsFilePath="+s.caFile, "tlsEnableHostnameVerification=true"))
	tool.refuses("tenants list", "needs a token")
	l := tenantLife{t, s.actor(t, tool, superuser), s.actor(t, tool, "alice"), s.actor(t, tool, "rival"), s.actor(t, tool, "app"), s.actor(t, tool, "stranger")}

	l.create()
	l.publishAndConsume()
	l.keepOthersOut()
	l.meetQuotas()
	t.Run("token", func(t *testing.T) {
		reportChecks(t, java("TokenChecks", s.PulsarURL, s.caFile, s.keyFile, "app", "acme/shop/java"))
	})
	l.revoke()
	l.delete()

	for _, a := range []actor{l.root, l.alice, l.rival, l.app, l.stranger} {
		if signature := filepath.Ext(a.token); strings.Contains(s.Logs(), signature) {
			t.Error("a token is in the server's log")
		}
	}
}

func (l tenantLife) create() {
	l.root.run("tenants create acme --admin-roles alice")
	l.root.run("tenants create rival --admin-roles rival")
	l.alice.refuses("tenants create more --admin-roles alice", denied)
	l.alice.run("namespaces create acme/shop")
	l.alice.run("namespaces set-retention acme/shop --time 1h --size 1G")
	l.alice.shows("namespaces get-retention acme/shop", "1024")
	l.alice.run("topics create " + orders)
	l.alice.run("topics create-partitioned-topic acme/shop/events --partitions 2")
	l.alice.run("topics create-subscription " + orders + " --subscription billing")
	l.alice.run("topicPolicies set-message-ttl " + orders + " --ttl 7777")
	l.alice.shows("topicPolicies get-message-ttl "+orders, "7777")
	must(l.T, refusedWith(l.app.tryProducer(orders), deniedCode))
	l.alice.run("namespaces grant-permission acme/shop --role app --actions produce,consume")
	l.alice.run("namespaces grant-subscription-permission acme/shop --subscription audit --roles auditor")
	l.alice.shows("namespaces permissions acme/shop", "app")
}

func (l tenantLife) publishAndConsume() {
	producer, err := l.app.CreateProducer(pulsar.ProducerOptions{Topic: orders, DisableBatching: true})
	must(l.T, err)
	defer producer.Close()
	_, err = producer.Send(l.Context(), &pulsar.ProducerMessage{Payload: []byte("first order"), Properties: map[string]string{"ShipTo": "Oslo"}})
	must(l.T, err)
	l.app.shows("topics peek-messages "+orders+" --subscription billing", "first order", "ShipTo", "Oslo")
	l.app.refuses("namespaces set-retention acme/shop --time 2h --size 2G", denied)
	l.app.refuses("topics truncate "+orders, denied)
	must(l.T, refusedWith(l.app.tryConsumer(orders, "audit"), deniedCode))

	consumer, err := l.app.Subscribe(pulsar.ConsumerOptions{Topic: orders, SubscriptionName: "billing", AckWithResponse: true})
	must(l.T, err)
	defer consumer.Close()
	message, err := consumer.Receive(l.Context())
	must(l.T, err)
	if got := string(message.Payload()); got != "first order" {
		l.Fatalf("received %q", got)
	}
	must(l.T, consumer.Ack(message))
	l.alice.shows("topics stats "+orders, `"msgInCounter" : 1`, `"msgOutCounter" : 1`)
}

func (l tenantLife) keepOthersOut() {
	for _, other := range []actor{l.rival, l.stranger} {
		for _, command := range []string{
			"tenants delete acme", "namespaces list acme", "namespaces create acme/theirs", "namespaces policies acme/shop",
			"namespaces grant-permission acme/shop --role rival --actions consume", "topics list acme/shop",
			"topics peek-messages " + orders + " --subscription billing", "schemas get " + orders, "brokers get-runtime-config",
		} {
			other.refuses(command, denied)
		}
		// A refusal does not tell whether the topic exists.
		present, _ := other.try("topics stats " + orders)
		absent, _ := other.try("topics stats acme/shop/absent")
		if !strings.Contains(present, denied) || strings.ReplaceAll(present, "orders", "absent") != absent {
			l.Fatalf("the refusals are\n%s\nand\n%s", present, absent)
		}
		must(l.T, refusedWith(other.tryProducer(orders), deniedCode))
		must(l.T, refusedWith(other.tryConsumer(orders, "billing"), deniedCode))
	}
}

func (l tenantLife) meetQuotas() {
	l.alice.run("namespaces set-max-topics-per-namespace acme/shop --max-topics-per-namespace 3")
	l.alice.refuses("topics create acme/shop/fourth", "maximum number of topics")
	l.alice.run("namespaces remove-max-topics-per-namespace acme/shop")

	producer, err := l.app.CreateProducer(pulsar.ProducerOptions{Topic: orders})
	must(l.T, err)
	_, err = producer.Send(l.Context(), &pulsar.ProducerMessage{Payload: make([]byte, 4<<10)})
	must(l.T, err)
	producer.Close()
	l.alice.run("topicPolicies set-backlog-quota " + orders + " --limit 1K --policy producer_exception")
	harness.Eventually(l.T, func() error { return refusedWith(l.app.tryProducer(orders), "ProducerBlockedQuotaExceededException") })
	l.alice.run("topics clear-backlog " + orders + " --subscription billing")
	harness.Eventually(l.T, func() error { return l.app.tryProducer(orders) })
}

func (l tenantLife) revoke() {
	producer, err := l.app.CreateProducer(pulsar.ProducerOptions{Topic: orders, Name: "till"})
	must(l.T, err)
	defer producer.Close()
	consumer, err := l.app.Subscribe(pulsar.ConsumerOptions{Topic: orders, SubscriptionName: "billing", Name: "clerk"})
	must(l.T, err)
	defer consumer.Close()
	l.alice.shows("topics stats "+orders, `"till"`, `"clerk"`)
	l.alice.run("namespaces revoke-permission acme/shop --role app")
	harness.Eventually(l.T, func() error {
		if stats := l.alice.run("topics stats " + orders); strings.Contains(stats, `"till"`) || strings.Contains(stats, `"clerk"`) {
			return fmt.Errorf("the role is still connected:\n%s", stats)
		}
		return nil
	})
	must(l.T, refusedWith(l.app.tryProducer(orders), deniedCode))
}

func (l tenantLife) delete() {
	l.alice.run("namespaces grant-permission acme/shop --role stranger --actions produce")
	l.alice.refuses("namespaces delete acme/shop", "empty")
	l.alice.run("topics delete " + orders)
	l.alice.run("topics delete acme/shop/java")
	l.alice.run("topics delete-partitioned-topic acme/shop/events")
	l.alice.run("namespaces delete acme/shop")
	l.alice.refuses("tenants delete acme", denied)
	l.root.run("tenants delete acme")

	// Whoever takes the names next inherits no admin and no grant.
	l.root.run("tenants create acme")
	l.root.run("namespaces create acme/shop")
	l.alice.refuses("namespaces policies acme/shop", denied)
	must(l.T, refusedWith(l.stranger.tryProducer(orders), deniedCode))
}

// checkPythonTokens needs the interpreter that has the client.
func checkPythonTokens(t *testing.T, python string) {
	s := startSecureServer(t)
	admin, err := pulsaradmin.NewClient(&pulsaradmin.Config{WebServiceURL: s.HTTPURL, TLSTrustCertsFilePath: s.caFile, Token: s.token(t, superuser)})
	must(t, err)
	namespace, err := utils.GetNamespaceName("public/default")
	must(t, err)
	must(t, admin.Namespaces().GrantNamespacePermission(*namespace, "app", []utils.AuthAction{"produce", "consume"}))
	reportChecks(t, []string{python, "-I", "python/token_checks.py", s.PulsarURL, s.caFile, "sealed", s.token(t, "app"), s.token(t, "stranger")})
}
