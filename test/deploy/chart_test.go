//go:build clients && linux

package deploy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"golang.org/x/crypto/bcrypt"

	"geminga/internal/base/meta/etcdtest"
	"geminga/internal/base/trust/trusttest"
)

const service = "geminga." + namespace + ".svc.cluster.local"

func TestChart(t *testing.T) {
	n := newNetwork(t)
	pods := n.install(nil)
	if len(pods) != 9 {
		t.Fatalf("there are %d pods, want three of each role", len(pods))
	}
	const dnsCacheSeconds = 30 // CoreDNS's, as Kubernetes sets it up.
	for _, p := range pods {
		if delay := p.spec.ReadinessProbe.InitialDelaySeconds; delay < dnsCacheSeconds {
			t.Errorf("%s may be ready after %d s, so an update could take the next pod before others find this one", p.name, delay)
		}
	}
	c, _ := n.newClient("pulsar://"+service+":6650", service+":9092")
	c.exchange("first")
	// The first of each role, since that member founded etcd, and clients ask that broker.
	for _, p := range pods {
		if strings.HasSuffix(p.name, "-0") {
			p.replace()
		}
	}
	c.exchange("after pods have moved")
	eventually(t, func() error {
		_, err := pods[len(pods)-1].geminga("doctor")
		return err
	})
}

func TestChartWithSecrets(t *testing.T) {
	n := newNetwork(t)
	authority := trusttest.NewAuthority(t)
	hash, err := bcrypt.GenerateFromPassword([]byte("sesame"), bcrypt.MinCost)
	check(t, err)
	tokenKey := trusttest.NewSecret()
	pods := n.install(secrets{
		"nodes":     {"node.secret": trusttest.NewSecret()},
		"server":    tlsSecret(t, authority.Issue(t, "", service, "*.geminga-broker."+namespace+".svc.cluster.local")),
		"clients":   {"ca.crt": read(t, authority.CAFile)},
		"tokens":    {"secret.key": tokenKey},
		"passwords": {"htpasswd": "admin:" + string(hash)},
		"etcd":      tlsSecret(t, startEtcd(t, "geminga", "open sesame")),
		"etcd-user": {"username": "geminga", "password": "open sesame"},
	}, "--values", "testdata/secure.yaml")
	if len(pods) != 3 {
		t.Fatalf("there are %d pods, want a bookie and two brokers", len(pods))
	}

	c, shell := n.newClient("pulsar+ssl://"+service+":6651", service+":9093")
	admin := tlsSecret(t, authority.Issue(t, "admin"))
	for file, content := range admin {
		shell.write("/"+file, content)
	}
	shell.write("/secret.key", tokenKey)
	token, err := shell.geminga("tokens", "create", "--secret-key", "/secret.key", "--subject", "admin")
	check(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(admin["ca.crt"]))
	c.flags = append(c.flags, "--tls-ca", "/ca.crt", "--token", strings.TrimSpace(token))
	c.kafka = append(c.kafka, kgo.SASL(plain.Auth{User: "admin", Pass: "sesame"}.AsMechanism()),
		kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := n.dial(ctx, network, address)
			if err != nil {
				return nil, err
			}
			host, _, _ := net.SplitHostPort(address) // It has been dialled.
			return tls.Client(conn, &tls.Config{RootCAs: roots, ServerName: host}), nil
		}))
	c.exchange("first")

	list := []string{"brokers", "list", "--admin-url", "https://" + service + ":8443", "--tls-ca", "/ca.crt"}
	_, err = shell.geminga(append(list, "--tls-cert", "/tls.crt", "--tls-key", "/tls.key")...)
	check(t, err)
	if _, err := shell.geminga(list...); err == nil || !strings.Contains(err.Error(), "see --token") {
		t.Errorf("a caller with no credentials got %v, want a refusal", err)
	}
	for _, port := range []string{"6650", "9092"} {
		if conn, err := n.dial(t.Context(), "tcp", net.JoinHostPort(service, port)); err == nil {
			t.Errorf("the plain port %s is open", port)
			check(t, conn.Close())
		}
	}
}

func tlsSecret(t *testing.T, certs *trusttest.Certs) map[string]string {
	return map[string]string{"ca.crt": read(t, certs.CAFile), "tls.crt": read(t, certs.CertFile), "tls.key": read(t, certs.KeyFile)}
}

// startEtcd runs the stock etcd of secure.yaml. It asks for the user, and for the certificate that is returned.
func startEtcd(t *testing.T, user, password string) *trusttest.Certs {
	certs := trusttest.NewAuthority(t).Issue(t, "", "127.0.0.1", bridgeAddress)
	etcd := etcdtest.Start(t, etcdtest.Options{Certs: certs})
	etcd.EnableAuth(user, password, "/production/")
	forward(t, bridgeAddress+":2379", etcd.Members[0].Address)
	return certs
}

func TestChartRefusesMistakes(t *testing.T) {
	for values, want := range map[string]string{
		"image.tag=":                           "image.repository and image.tag",
		"meta.replicas=2":                      "/meta/replicas",
		"bookie.replica=5":                     "'replica'",
		"bookie.storage.size=50GB":             "/bookie/storage/size",
		"settings.WEB_SERVICE_PORT=80":         "leave it out of settings",
		"settings.clusterName=a\nb":            "/settings/clusterName",
		"auth.clientCertificates.secretName=a": "needs tls.secretName",
		"auth.openid.issuers={https://a.test}": "both issuers and audiences",
		"externalEtcd.endpoints={etcd:2379}":   "/externalEtcd/endpoints/0",
		"externalEtcd.credentialsSecretName=a": "need externalEtcd.endpoints",
		"broker.autoscaling.enabled=true,broker.autoscaling.minReplicas=11": "must not exceed",
	} {
		if _, err := helm("template", "--set", values); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("--set %q: got %v, want an error with %q", values, err, want)
		}
	}
}
