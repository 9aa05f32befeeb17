package gemingatest

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"testing"

	"geminga/internal/app/node"
	"geminga/internal/base/config"
)

// Server is `geminga standalone` inside this process. It is safe for concurrent use.
type Server struct {
	addresses node.Addresses
	close     func() error
}

// Start returns a server that is ready, or fails the test. The server is closed
// when the test ends, and its log is shown if the test has failed.
func Start(t testing.TB, opts ...Option) *Server {
	t.Helper()
	return startFor(t, opts, NewServer)
}

// NewServer returns a server that is ready. The caller closes it.
func NewServer(opts ...Option) (*Server, error) {
	o := gather(opts)
	settings, err := loadSettings(config.Standalone, node.AllRoles, o.settings)
	if err != nil {
		return nil, fmt.Errorf("gemingatest: %w", err)
	}
	dir, err := os.MkdirTemp("", "gemingatest-")
	if err != nil {
		return nil, fmt.Errorf("gemingatest: %w", err)
	}
	log := &sharedLog{out: io.MultiWriter(o.logs...)}
	n, err := startNode(node.Options{DataDir: dir, Settings: settings}, log)
	if err != nil {
		return nil, fmt.Errorf("gemingatest: %w", errors.Join(err, os.RemoveAll(dir)))
	}
	return &Server{n.Addresses(), sync.OnceValue(func() error {
		defer log.end()
		if err := errors.Join(n.stop(), os.RemoveAll(dir)); err != nil {
			return fmt.Errorf("gemingatest: %w", err)
		}
		return nil
	})}, nil
}

// PulsarURL returns pulsar://HOST:PORT, the service URL of a Pulsar client.
func (s *Server) PulsarURL() string { return cmp.Or(s.addresses.Pulsar, s.addresses.PulsarTLS) }

// KafkaAddr returns HOST:PORT, the bootstrap server of a Kafka client.
func (s *Server) KafkaAddr() string { return cmp.Or(s.addresses.Kafka, s.addresses.KafkaTLS) }

// AdminURL returns http://HOST:PORT, which serves Pulsar's admin API and the metrics.
func (s *Server) AdminURL() string { return s.addresses.Web() }

// Close stops the server and removes its data. It also reports a failure that
// the server had before. It may be called again.
func (s *Server) Close() error { return s.close() }
