package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"sync"
	"time"

	"geminga/internal/base/config"
	"geminga/internal/base/sleep"
	"geminga/internal/base/trust"
	"geminga/internal/cluster/peer"
)

// checkTrust refuses a node of a cluster that would be open to strangers against
// its settings' intent, or that the others could not call.
func checkTrust(roles Roles, s config.Settings) error {
	switch {
	case roles.Has(Meta) && s.ServesTLS() && s.MetadataCAFile != "" && filepath.Clean(s.MetadataCAFile) == filepath.Clean(s.TLS.CAFile):
		return errors.New("metadataStoreTlsTrustCertsFilePath is also tlsTrustCertsFilePath, so any client with a certificate could change the metadata; " +
			"give etcd an authority of its own, or leave its TLS settings out and set nodeSecretFilePath")
	case s.TLS.NodeTrust():
	case s.Auth.Enabled:
		return fmt.Errorf("authentication is on, but anyone could pass for a node, and so read every message; %w", config.ErrNoNodeTrust)
	case roles.Has(Broker) && (s.PulsarPort == config.NoPort || s.HTTPPort == config.NoPort):
		return fmt.Errorf("other brokers call this one on its plain ports unless they can prove who they are, and one of those is off; %w", config.ErrNoNodeTrust)
	}
	return nil
}

// loadNodeTrust returns nil if the settings ask for none.
func loadNodeTrust(t config.TLS, log *slog.Logger) (*trust.Nodes, error) {
	if !t.NodeTrust() {
		return nil, nil
	}
	return trust.LoadNodes(trust.NodeOptions{
		SecretFile: t.NodeSecretFile, CertFile: t.NodeCertFile, KeyFile: t.NodeKeyFile, CAFile: t.NodeCAFile, Logger: log,
	})
}

// loadTrust reads the certificates and secrets, and again now and then until the node stops.
func (n *Node) loadTrust() (err error) {
	t := n.opts.Settings.TLS
	var refreshers []func()
	if n.nodes, err = loadNodeTrust(t, n.log); err != nil {
		return err
	} else if n.nodes != nil {
		refreshers = append(refreshers, n.nodes.Refresh)
	}
	if n.opts.Settings.ServesTLS() {
		n.clients, err = trust.LoadClients(trust.ClientOptions{
			CertFile: t.CertFile, KeyFile: t.KeyFile, CAFile: t.CAFile,
			RequireCert: t.RequireClientCert, AllowUnverified: t.AllowInsecure, Logger: n.log,
		})
		if err != nil {
			return err
		}
		refreshers = append(refreshers, n.clients.Refresh)
	}
	ctx, stop := context.WithCancel(context.Background())
	var refreshing sync.WaitGroup
	n.stops.addSure(refreshing.Wait)
	n.stops.addSure(stop)
	for _, refresh := range refreshers {
		refreshing.Go(func() {
			for sleep.For(ctx, cmp.Or(t.RefreshInterval, time.Second)) {
				refresh()
			}
		})
	}
	return nil
}

// dialNodes returns the way to other nodes' bookie and HTTP ports. Nil means plain TCP.
func (n *Node) dialNodes() func(ctx context.Context, address string) (net.Conn, error) {
	dial := n.opts.Machine.Dial
	if n.nodes == nil {
		return dial
	}
	if dial == nil {
		dial = peer.DialTCP
	}
	return func(ctx context.Context, address string) (net.Conn, error) {
		socket, err := dial(ctx, address)
		if err != nil {
			return nil, err
		}
		conn, err := n.nodes.Secure(ctx, socket)
		if err != nil {
			return nil, err
		}
		return conn, nil
	}
}

// servePeer answers a call between brokers. Anyone may make one only where
// nobody has to prove anything.
func (n *Node) servePeer(f *fronts, w http.ResponseWriter, r *http.Request) {
	guarded := n.nodes != nil || n.opts.Settings.Auth.Enabled
	if guarded && (r.TLS == nil || !trust.IsNode(*r.TLS)) {
		http.Error(w, "only a node of this cluster may call this; "+trust.ErrMismatch.Error(), http.StatusForbidden)
		return
	}
	f.broker.Peers().ServeHTTP(w, r)
}
