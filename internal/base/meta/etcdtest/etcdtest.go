// Package etcdtest runs stock etcd servers for tests, as processes on loopback.
//
// A server is the test binary, started again: importing this package is enough
// to make it one. So nothing is built or downloaded.
package etcdtest

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/etcdmain"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"geminga/internal/base/porttest"
)

const (
	serverEnv = "ETCDTEST_SERVER"
	// RootPassword is that of the user root, after EnableAuth.
	RootPassword = "root-password"
)

func init() {
	if os.Getenv(serverEnv) == "" {
		return
	}
	// The input ends with the test's process, however that ends.
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	etcdmain.Main(os.Args)
	os.Exit(0)
}

// Options configures a Cluster. The zero value is one member with no TLS.
type Options struct {
	Members int
	// Certs makes the client ports speak TLS, and require a client's certificate.
	Certs *Certs
	// Flags are passed to each etcd.
	Flags []string
}

// Cluster is a running etcd cluster. It ends with its test.
type Cluster struct {
	Members []*Member

	t    testing.TB
	opts Options
}

// Member is one etcd process.
type Member struct {
	Name string
	// Address is HOST:PORT of the client port.
	Address string

	t    testing.TB
	dir  string
	args []string
	cmd  *exec.Cmd // Nil while it is not running.
}

// Start returns once every member serves requests.
func Start(t testing.TB, opts Options) *Cluster {
	t.Helper()
	c := &Cluster{t: t, opts: opts}
	var peers []string
	for i := range max(opts.Members, 1) {
		m := &Member{Name: fmt.Sprintf("etcd%d", i), Address: fmt.Sprintf("127.0.0.1:%d", FreePort(t)), t: t, dir: t.TempDir()}
		client, peer := "http://"+m.Address, fmt.Sprintf("http://127.0.0.1:%d", FreePort(t))
		if certs := opts.Certs; certs != nil {
			client = "https://" + m.Address
			m.args = []string{"--client-cert-auth", "--trusted-ca-file", certs.CAFile, "--cert-file", certs.CertFile, "--key-file", certs.KeyFile}
		}
		m.args = append(m.args, "--name", m.Name, "--data-dir", filepath.Join(m.dir, "data"),
			"--listen-client-urls", client, "--advertise-client-urls", client,
			"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer,
			"--log-level", "warn", "--bcrypt-cost", "4", "--enable-grpc-gateway=false")
		c.Members, peers = append(c.Members, m), append(peers, m.Name+"="+peer)
	}
	for _, m := range c.Members {
		m.args = append(append(m.args, "--initial-cluster", strings.Join(peers, ",")), opts.Flags...)
		t.Cleanup(m.finish)
		m.Restart()
	}
	for _, m := range c.Members {
		c.asRoot(m, func(ctx context.Context, client *clientv3.Client) error {
			_, err := client.Get(ctx, "ready")
			return err
		})
	}
	return c
}

// URL returns the cluster's metadata URL, with no prefix.
func (c *Cluster) URL() string {
	var addresses []string
	for _, m := range c.Members {
		addresses = append(addresses, m.Address)
	}
	return "etcd://" + strings.Join(addresses, ",")
}

// EnableAuth turns authentication on, with root and one user who may read and
// write under a prefix and do nothing else.
func (c *Cluster) EnableAuth(user, password, prefix string) {
	c.t.Helper()
	c.asRoot(c.Members[0], func(ctx context.Context, client *clientv3.Client) error {
		var first error
		step := func(_ any, err error) {
			if first == nil {
				first = err
			}
		}
		for name, password := range map[string]string{"root": RootPassword, user: password} {
			step(client.UserAdd(ctx, name, password))
			step(client.RoleAdd(ctx, name))
			step(client.UserGrantRole(ctx, name, name))
		}
		step(client.RoleGrantPermission(ctx, user, prefix, clientv3.GetPrefixRangeEnd(prefix), clientv3.PermissionType(clientv3.PermReadWrite)))
		step(client.AuthEnable(ctx))
		return first
	})
}

func (c *Cluster) asRoot(m *Member, use func(context.Context, *clientv3.Client) error) {
	c.t.Helper()
	config := clientv3.Config{Endpoints: []string{m.Address}, Logger: zap.NewNop(), DialOptions: []grpc.DialOption{
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1},
			MinConnectTimeout: time.Minute,
		}),
	}}
	if certs := c.opts.Certs; certs != nil {
		var err error
		config.TLS, err = transport.TLSInfo{TrustedCAFile: certs.CAFile, CertFile: certs.CertFile, KeyFile: certs.KeyFile}.ClientConfig()
		check(c.t, err)
	}
	client, err := clientv3.New(config)
	check(c.t, err)
	defer func() { _ = client.Close() }()
	ctx, cancel := context.WithTimeout(c.t.Context(), time.Minute)
	defer cancel()
	check(c.t, use(ctx, client))
}

// Restart starts the member on its data, after a kill if it is running. It does
// not wait for it to serve.
func (m *Member) Restart() {
	m.t.Helper()
	m.Kill()
	binary, err := os.Executable()
	check(m.t, err)
	log, err := os.OpenFile(filepath.Join(m.dir, "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	check(m.t, err)
	defer func() { _ = log.Close() }()
	cmd := exec.Command(binary, m.args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), serverEnv+"=1"), log
	_, err = cmd.StdinPipe()
	check(m.t, err)
	check(m.t, cmd.Start())
	m.cmd = cmd
}

// Kill ends the process at once, even a frozen one.
func (m *Member) Kill() {
	if m.cmd != nil {
		_ = m.cmd.Process.Kill()
		_ = m.cmd.Wait()
		m.cmd = nil
	}
}

func (m *Member) finish() {
	m.Kill()
	if log, err := os.ReadFile(filepath.Join(m.dir, "log")); err == nil && m.t.Failed() {
		m.t.Logf("the log of %s ends:\n%s", m.Name, log[max(0, len(log)-2000):])
	}
}

var givenPorts sync.Map

// FreePort returns a loopback port that is free. It is below those that the
// system gives to outgoing connections, so it stays free while a server restarts.
func FreePort(t testing.TB) int {
	t.Helper()
	for range 100 {
		port := 10000 + rand.N(22000)
		if _, given := givenPorts.LoadOrStore(port, true); given {
			continue
		}
		if porttest.IsFree(port) {
			return port
		}
	}
	t.Fatal("found no free port")
	return 0
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
