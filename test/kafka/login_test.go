package kafka

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"geminga/internal/base/trust/trusttest"
	"geminga/test/harness"
)

const (
	loginKey      = "a key that must never be shown anywhere"
	loginPassword = "pä:ss"
	loginHash     = "$apr1$saltsalt$F5yPPOd14zFcpbP8a8Fla."
)

func loginToken(t *testing.T, role, key string) string {
	token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.MapClaims{"sub": role}).SignedString([]byte(key))
	if err != nil {
		t.Fatal(err)
	}
	return token
}

func loginClient(t *testing.T, address string, options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(address), kgo.AllowAutoTopicCreation(), kgo.ProducerLinger(0))...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return client
}

func sendOne(t *testing.T, client *kgo.Client, topic string) error {
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	return client.ProduceSync(ctx, &kgo.Record{Topic: topic, Value: []byte("v")}).FirstErr()
}

func TestLoginsGiveRolesAndSelectNamespaces(t *testing.T) {
	t.Parallel()
	encode := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	authority := trusttest.NewAuthority(t)
	s := harness.Start(t, harness.TLS(authority.Issue(t, "", "127.0.0.1")), harness.Set("kafkaPortTls", "0"),
		harness.Set("authenticationEnabled", "true"), harness.Set("authenticationProviders", "token,basic,tls"),
		harness.Set("authorizationEnabled", "true"), harness.Set("superUserRoles", "admin"), harness.Set("logLevel", "debug"),
		harness.Set("tokenSecretKey", "data:;base64,"+encode(loginKey)), harness.Set("basicAuthConf", encode("ann:"+loginHash)))
	s.Token = loginToken(t, "admin", loginKey)
	s.MustDo(t, http.MethodPut, "/admin/v2/namespaces/public/other", "")
	for _, namespace := range []string{"default", "other"} {
		s.MustDo(t, http.MethodPost, "/admin/v2/namespaces/public/"+namespace+"/permissions/ann", `["produce","consume"]`)
	}
	ann, forged := loginToken(t, "ann", loginKey), loginToken(t, "ann", strings.ToUpper(loginKey))
	asPlain := func(user, password string) kgo.Opt {
		return kgo.SASL(plain.Auth{User: user, Pass: password}.AsMechanism())
	}
	asBearer := func(a oauth.Auth) kgo.Opt { return kgo.SASL(a.AsMechanism()) }
	overTLS := kgo.DialTLSConfig(authority.ClientConfig(t, nil))

	for i, c := range []struct {
		namespace, address string
		options            []kgo.Opt
	}{
		{"default", s.KafkaAddr(), []kgo.Opt{asPlain("ann", loginPassword)}},
		{"default", s.KafkaAddr(), []kgo.Opt{asPlain("token", ann)}},
		{"other", s.KafkaAddr(), []kgo.Opt{asPlain("public/other", "token:"+ann)}},
		{"other", s.KafkaAddr(), []kgo.Opt{asPlain("public/other/ann", loginPassword)}},
		{"default", s.KafkaAddr(), []kgo.Opt{asBearer(oauth.Auth{Token: ann, Zid: "ann"})}},
		{"other", s.KafkaTLSAddr(), []kgo.Opt{overTLS, asBearer(oauth.Auth{Token: ann, Extensions: map[string]string{"namespace": "public/other"}})}},
		{"default", s.KafkaTLSAddr(), []kgo.Opt{kgo.DialTLSConfig(authority.ClientConfig(t, authority.Issue(t, "ann")))}},
	} {
		topic := fmt.Sprint("login-", i)
		if err := sendOne(t, loginClient(t, c.address, c.options...), topic); err != nil {
			t.Fatalf("login %d: %v", i, err)
		}
		if listed := s.MustDo(t, http.MethodGet, "/admin/v2/persistent/public/"+c.namespace, ""); !strings.Contains(listed, topic) {
			t.Errorf("login %d: public/%s has only %s", i, c.namespace, listed)
		}
	}

	for what, c := range map[string]struct {
		option kgo.Opt
		want   error
	}{
		"a wrong password": {asPlain("ann", "guess"), kerr.SaslAuthenticationFailed},
		"a forged token":   {asBearer(oauth.Auth{Token: forged}), kerr.SaslAuthenticationFailed},
		"another's role":   {asBearer(oauth.Auth{Token: ann, Zid: "admin"}), kerr.SaslAuthenticationFailed},
		"a bad namespace":  {asPlain("public/", ann), kerr.SaslAuthenticationFailed},
		"SCRAM":            {kgo.SASL(scram.Auth{User: "ann", Pass: loginPassword}.AsSha256Mechanism()), kerr.UnsupportedSaslMechanism},
		"no login":         {kgo.ClientID("stranger"), nil},
	} {
		if err := loginClient(t, s.KafkaAddr(), c.option).Ping(t.Context()); err == nil || c.want != nil && !errors.Is(err, c.want) {
			t.Errorf("%s gave %v, want %v", what, err, c.want)
		}
	}
	bob := loginClient(t, s.KafkaAddr(), asPlain("token", loginToken(t, "bob", loginKey)))
	if err := sendOne(t, bob, "login-0"); !errors.Is(err, kerr.TopicAuthorizationFailed) && !errors.Is(err, kerr.ClusterAuthorizationFailed) {
		t.Errorf("a role with no grant got %v", err)
	}
	for _, secret := range []string{loginPassword, ann, forged, "guess"} {
		if strings.Contains(s.Logs(), secret) {
			t.Errorf("the log shows %q", secret)
		}
	}
}

func TestAListenerHasItsOwnNamespaceAndAdvertisedAddress(t *testing.T) {
	t.Parallel()
	mapped := harness.NewRelay(t, "127.0.0.1:1")
	address := strings.TrimPrefix(mapped.PulsarURL(), "pulsar://")
	s := harness.Start(t, harness.Set("kafkaListeners", "outside://:0/public/other"), harness.Set("kafkaAdvertisedListeners", "OUTSIDE://"+address))
	mapped.Retarget(s.KafkaAddr())
	s.MustDo(t, http.MethodPut, "/admin/v2/namespaces/public/other", "")

	client := loginClient(t, address)
	if err := sendOne(t, client, "mapped"); err != nil {
		t.Fatal(err)
	}
	brokers, err := kadm.NewClient(client).ListBrokers(t.Context())
	if err != nil || len(brokers) != 1 || net.JoinHostPort(brokers[0].Host, fmt.Sprint(brokers[0].Port)) != address {
		t.Errorf("the brokers are %v, %v; want %s", brokers, err, address)
	}
	if listed := s.MustDo(t, http.MethodGet, "/admin/v2/persistent/public/other", ""); !strings.Contains(listed, "mapped") {
		t.Errorf("public/other has only %s", listed)
	}
}

func TestAClientRenewsATokenBeforeItExpires(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.Set("authenticationEnabled", "true"), harness.Set("authenticationProviders", "token"),
		harness.Set("tokenSecretKey", "data:,"+loginKey))
	logins := make(chan struct{}, 100)
	client := loginClient(t, s.KafkaAddr(), kgo.SASL(oauth.Oauth(func(context.Context) (oauth.Auth, error) {
		select {
		case logins <- struct{}{}:
		default:
		}
		claims := jwt.MapClaims{"sub": "ann", "exp": time.Now().Add(4 * time.Second).Unix()}
		token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString([]byte(loginKey))
		return oauth.Auth{Token: token}, err
	})))
	if err := sendOne(t, client, "renewed"); err != nil {
		t.Fatal(err)
	}
	before := len(logins)
	harness.EventuallyEvery(t, 200*time.Millisecond, func() error {
		if err := sendOne(t, client, "renewed"); err != nil {
			t.Fatal(err)
		}
		if len(logins) == before {
			return errors.New("the client has not logged in again")
		}
		return nil
	})
}
