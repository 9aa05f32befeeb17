package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"time"

	"geminga/internal/base/config"
	"geminga/internal/base/meta"
	"geminga/internal/base/meta/etcdstore"
	"geminga/internal/base/trust"
	"geminga/internal/base/vfs"
	"geminga/internal/cluster/directory"
	"geminga/internal/storage/ledger"
)

// toolTimeout bounds a command's wait for etcd, which a node would wait for without end.
const toolTimeout = 30 * time.Second

// nodeFilesDir, in the data directory, has the certificate of a running member of etcd.
const nodeFilesDir = "node-tls"

var errAwaitingMetadata = errors.New("waiting for the metadata store; this node's log says why")

// MetadataStore is what a node needs of etcd.
type MetadataStore interface {
	meta.Backend
	Members(ctx context.Context) ([]etcdstore.Member, error)
	RemoveMember(ctx context.Context, name string) error
	Snapshot(ctx context.Context, w io.Writer) error
}

// startMetadata returns once the store answers, however long that takes.
func (n *Node) startMetadata(ctx context.Context) (MetadataStore, error) {
	if n.opts.Metadata != nil {
		return n.opts.Metadata, nil
	}
	if !n.standalone() {
		n.setUnready(errAwaitingMetadata)
		defer n.setUnready(errStarting)
	}
	if n.roles.Has(Meta) {
		return n.startMember(ctx)
	}
	remote, err := dialMetadata(ctx, n.metadataURL, n.opts.Settings, n.nodes, n.log)
	if err != nil {
		return nil, err
	}
	n.stops.add(remote.Close)
	return remote, nil
}

// dialMetadata takes etcd for the cluster's own, which knows nodes by their trust,
// unless the settings say how else to reach it. It never falls back on plain TCP.
func dialMetadata(ctx context.Context, url etcdstore.URL, s config.Settings, nodes *trust.Nodes, log *slog.Logger) (*etcdstore.Remote, error) {
	opts := etcdstore.DialOptions{URL: url, TLS: metadataTLS(s), User: s.MetadataUser, Password: string(s.MetadataPassword), Logger: log}
	if url.Scheme == "" && opts.User == "" {
		opts.Nodes = nodes
	}
	return etcdstore.Dial(ctx, opts)
}

func (n *Node) startMember(ctx context.Context) (MetadataStore, error) {
	opts := etcdstore.EmbeddedOptions{
		Dir: n.dir.join(metaDir), Store: etcdstore.Options{Prefix: n.metadataURL.Prefix},
		Logger: n.log, OnFailure: n.fail, OnRestored: afterRestore,
	}
	if c, s := n.opts.Cluster, n.opts.Settings; c != nil {
		opts.Cluster = &etcdstore.ClusterOptions{
			Name: n.name, BindHost: s.BindAddress, AdvertiseHost: ownHost(s),
			ClientPort: portOf(n.listeners.meta), PeerPort: portOf(n.listeners.metaPeer),
			Peers: c.Peers, Join: c.Join, TLS: metadataTLS(s), Nodes: n.nodes, NodeFilesDir: n.dir.join(nodeFilesDir),
		}
		// etcd binds these itself. They were held to choose them, and to refuse early.
		if err := errors.Join(n.listeners.meta.Close(), n.listeners.metaPeer.Close()); err != nil {
			return nil, err
		}
	}
	member, err := etcdstore.StartEmbedded(ctx, opts)
	if err != nil {
		return nil, err
	}
	n.stops.add(member.Close)
	member.DropSlack()
	return member, nil
}

func portOf(listener net.Listener) int { return listener.Addr().(*net.TCPAddr).Port }

func metadataTLS(s config.Settings) etcdstore.TLSOptions {
	return etcdstore.TLSOptions{CAFile: s.MetadataCAFile, CertFile: s.MetadataCertFile, KeyFile: s.MetadataKeyFile}
}

// metadataIsGuarded reports whether etcd asks this node for credentials, while
// the node does not ask its own callers to be superusers.
func metadataIsGuarded(s config.Settings) bool {
	return (s.MetadataCertFile != "" || s.MetadataUser != "" || s.TLS.NodeTrust()) && !s.Auth.Authorization
}

// RecoverMetadata makes the data directory of a stopped node the one member of
// a new metadata cluster: from its own data, or from a snapshot file if one is
// named, in which case the directory may be new.
func RecoverMetadata(ctx context.Context, path, snapshot string, s config.Settings, log *slog.Logger) (_ etcdstore.Recovery, err error) {
	nodes, err := loadNodeTrust(s.TLS, log)
	if err != nil {
		return etcdstore.Recovery{}, err
	}
	dir, err := newDataDir(vfs.OS{}, path, s.JournalDirs, s.LedgerDirs)
	if err != nil {
		return etcdstore.Recovery{}, err
	}
	_, release, err := dir.open(occupant{name: anyNode})
	if err != nil {
		return etcdstore.Recovery{}, err
	}
	defer func() { err = errors.Join(err, release()) }()
	return etcdstore.Recover(ctx, etcdstore.RecoverOptions{Dir: dir.join(metaDir), Snapshot: snapshot, TLS: metadataTLS(s), Nodes: nodes, Logger: log})
}

// MarkRestored does for an etcd that was restored with its own tools what the
// first start does after RecoverMetadata.
func MarkRestored(ctx context.Context, s config.Settings, log *slog.Logger) (err error) {
	if s.MetadataURL == "" {
		return errors.New("name the restored etcd with --metadata-url etcd://HOST:PORT, and the cluster's prefix if it has one")
	}
	url, err := etcdstore.ParseURL(s.MetadataURL)
	if err != nil {
		return err
	}
	nodes, err := loadNodeTrust(s.TLS, log)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, toolTimeout)
	defer cancel()
	store, err := dialMetadata(ctx, url, s, nodes, log)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	cluster, err := store.Get(ctx, meta.ClusterKey)
	if err != nil {
		return err
	}
	if !cluster.Exists() {
		return fmt.Errorf("that etcd has no cluster under %s; check the prefix in --metadata-url, and that the restore has been done",
			cmp.Or(url.Prefix, etcdstore.DefaultPrefix))
	}
	return afterRestore(ctx, store)
}

// afterRestore advances each counter whose later values live on outside the store.
func afterRestore(ctx context.Context, store meta.Store) error {
	if err := ledger.AfterRestore(ctx, store); err != nil {
		return err
	}
	return directory.AfterRestore(ctx, store)
}
