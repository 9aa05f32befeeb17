// Package pulsarclient fits the stock Pulsar Go client to command-line use.
//
// Left alone, that client logs to the terminal, ignores contexts, and retries
// a dead address for half a minute. Here it is silent, and every wait ends.
package pulsarclient

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/prometheus/client_golang/prometheus"
)

// DefaultURL is where a standalone server listens unless told otherwise.
const DefaultURL = "pulsar://127.0.0.1:6650"

const (
	dialTimeout   = 3 * time.Second
	answerTimeout = 5 * time.Second
	closeTimeout  = 3 * time.Second
)

var defaultPorts = map[string]string{"pulsar": "6650", "pulsar+ssl": "6651", "http": "80", "https": "443"}

// newClient returns a client with connections of its own. It does no I/O.
func (c Credentials) newClient(serviceURL string, onRefusal func(error)) (pulsar.Client, error) {
	options := pulsar.ClientOptions{
		URL:                serviceURL,
		ConnectionTimeout:  dialTimeout,
		Logger:             refusalLog{log.DefaultNopLogger(), onRefusal},
		MetricsRegisterer:  prometheus.NewRegistry(),
		MetricsCardinality: pulsar.MetricsCardinalityNone,
		// Callers bound the messages that they have in flight.
		MemoryLimitBytes:    -1,
		TLSValidateHostname: true,
	}
	if err := c.apply(&options); err != nil {
		return nil, err
	}
	client, err := pulsar.NewClient(options)
	if err != nil {
		return nil, fmt.Errorf("create a client for %q: %w", serviceURL, err)
	}
	return client, nil
}

// Connect is Credentials.Connect for an anonymous client.
func Connect(ctx context.Context, serviceURL, topic string) (pulsar.Client, error) {
	return Credentials{}.Connect(ctx, serviceURL, topic)
}

// Connect returns a client once the server has answered a question about
// topic. Otherwise it says within a few seconds what is wrong.
func (c Credentials) Connect(ctx context.Context, serviceURL, topic string) (pulsar.Client, error) {
	if err := Probe(ctx, serviceURL); err != nil {
		return nil, err
	}
	admitted, refuse := context.WithCancelCause(ctx)
	defer refuse(nil)
	client, err := c.newClient(serviceURL, refuse)
	if err != nil {
		return nil, err
	}
	answerCtx, cancel := context.WithTimeout(admitted, answerTimeout)
	defer cancel()
	_, err = Await(answerCtx, func() ([]string, error) { return client.TopicPartitions(topic) })
	if err == nil {
		return client, nil
	}
	// A client stuck in a handshake is slow to close, and holds nothing to flush.
	go client.Close()
	if ctx.Err() == nil && admitted.Err() != nil {
		return nil, context.Cause(admitted)
	}
	if ctx.Err() == nil && answerCtx.Err() != nil {
		return nil, fmt.Errorf("%s accepts connections but gave no Pulsar answer in %v; "+
			"check that the URL's scheme matches its port, as in %s", serviceURL, answerTimeout, DefaultURL)
	}
	return nil, fmt.Errorf("look up topic %q: %w", topic, err)
}

// Probe succeeds if any of the URL's hosts accepts a connection.
func Probe(ctx context.Context, serviceURL string) error {
	addrs, err := addresses(serviceURL)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	results := make(chan error, len(addrs))
	for _, addr := range addrs {
		go func() {
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
			if err == nil {
				err = conn.Close()
			}
			results <- err
		}()
	}
	for range addrs {
		if err = <-results; err == nil {
			return nil
		}
	}
	if op := new(net.OpError); errors.As(err, &op) {
		err = op.Err
	}
	return fmt.Errorf("cannot reach %s (%w); start a server with \"geminga standalone\", or name another with --url",
		serviceURL, err)
}

// IsServiceURL reports whether a client could be given text as its URL.
func IsServiceURL(text string) bool {
	_, err := addresses(text)
	return err == nil
}

// addresses lists the host:port pairs of a service URL, which may name
// several hosts separated by commas.
func addresses(serviceURL string) ([]string, error) {
	if strings.Contains(serviceURL, "@") {
		return nil, errors.New("a service URL takes no user or password; give them with --user")
	}
	invalid := fmt.Errorf("%q is not a service URL; write one like %s", serviceURL, DefaultURL)
	scheme, rest, _ := strings.Cut(serviceURL, "://")
	defaultPort, ok := defaultPorts[scheme]
	if !ok {
		return nil, invalid
	}
	hosts, _, _ := strings.Cut(rest, "/")
	var addrs []string
	for host := range strings.SplitSeq(hosts, ",") {
		u, err := url.Parse(scheme + "://" + host)
		if err != nil || u.Hostname() == "" {
			return nil, invalid
		}
		port := u.Port()
		if port == "" {
			port = defaultPort
		}
		addrs = append(addrs, net.JoinHostPort(u.Hostname(), port))
	}
	return addrs, nil
}

// Await runs a call that takes no context, and stops waiting for it when ctx
// ends. What an abandoned call creates is released when its client closes.
func Await[T any](ctx context.Context, call func() (T, error)) (T, error) {
	type result struct {
		value T
		err   error
	}
	done := make(chan result, 1)
	go func() {
		value, err := call()
		done <- result{value, err}
	}()
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
		var zero T
		return zero, context.Cause(ctx)
	}
}

// Close closes a client with its producers and consumers, which flushes their
// acknowledgements. It gives up on a server that does not answer.
func Close(client pulsar.Client) {
	closed := make(chan struct{})
	go func() {
		client.Close()
		close(closed)
	}()
	select {
	case <-closed:
	case <-time.After(closeTimeout):
	}
}

// ParseSubscriptionType accepts Pulsar's names in any case, with a hyphen, an
// underscore or nothing in Key_Shared.
func ParseSubscriptionType(name string) (pulsar.SubscriptionType, error) {
	switch strings.ToLower(name) {
	case "exclusive":
		return pulsar.Exclusive, nil
	case "failover":
		return pulsar.Failover, nil
	case "shared":
		return pulsar.Shared, nil
	case "key_shared", "key-shared", "keyshared":
		return pulsar.KeyShared, nil
	}
	return 0, fmt.Errorf("unknown subscription type %q; choose exclusive, failover, shared or key_shared", name)
}
