// Package s3test runs SeaweedFS, a real S3 server, for tests and benchmarks.
//
// Invariants:
//   - Every port is on loopback, and every request needs the credentials.
//   - Env leads a process to this server, and to no other host.
package s3test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// The server's one bucket, and its one user.
const (
	Bucket    = "geminga-test"
	Region    = "us-east-1"
	AccessKey = "MADEUPACCESSKEY"
	SecretKey = "made-up-secret-key"
)

const (
	startPatience = 90 * time.Second
	// warmUp is about how long its master, once it has a volume, holds up or fails writes.
	warmUp = 14 * time.Second
	// Its ports are below those that systems give out, and those of the other test servers.
	firstPort, portBlocks, blockSize = 7100, 80, 10
)

// Server is a running SeaweedFS.
type Server struct {
	// Endpoint is http://127.0.0.1:PORT.
	Endpoint string
	// Client is a plain client of it.
	Client *minio.Client

	dir    string
	guard  net.Listener
	cmd    *exec.Cmd
	exited chan struct{}
	// sockets are the files that it makes outside its directory.
	sockets []string
}

// Start runs a server with its data in a new directory under parent, or under the
// system's for "", and waits until its bucket takes writes.
func Start(parent string) (_ *Server, err error) {
	binary, err := findWeed()
	if err != nil {
		return nil, err
	}
	s := &Server{exited: make(chan struct{})}
	defer func() {
		if err != nil {
			err = errors.Join(fmt.Errorf("start SeaweedFS: %w\n%s", err, s.logTail()), s.Close())
		}
	}()
	if s.dir, err = os.MkdirTemp(parent, "geminga-s3-"); err != nil {
		return nil, err
	}
	if err := s.launch(binary); err != nil {
		return nil, err
	}
	s.Client, err = minio.New(strings.TrimPrefix(s.Endpoint, "http://"), &minio.Options{
		Creds: credentials.NewStaticV4(AccessKey, SecretKey, ""), Region: Region, MaxRetries: 1,
	})
	if err != nil {
		return nil, err
	}
	if err := s.awaitBucket(); err != nil {
		return nil, err
	}
	time.Sleep(warmUp)
	return s, s.awaitBucket()
}

// findWeed looks where .ci/run installs it, and then on the path.
func findWeed() (string, error) {
	cache := cmp.Or(os.Getenv("XDG_CACHE_HOME"), filepath.Join(os.Getenv("HOME"), ".cache"))
	for _, name := range []string{filepath.Join(cache, "geminga", "seaweedfs", "bin", "weed"), "weed"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("this needs SeaweedFS: put weed on the path, or install it with " +
		"micromamba create --prefix ~/.cache/geminga/seaweedfs --channel conda-forge seaweedfs")
}

func (s *Server) launch(binary string) error {
	port, err := s.reservePorts()
	if err != nil {
		return err
	}
	users := fmt.Sprintf(`{"identities": [{"name": "test", "credentials": [{"accessKey": %q, "secretKey": %q}], `+
		`"actions": ["Admin", "Read", "Write", "List"]}]}`, AccessKey, SecretKey)
	if err := os.WriteFile(filepath.Join(s.dir, "users.json"), []byte(users), 0o600); err != nil {
		return err
	}
	args := []string{
		"-logtostderr", "server", "-dir=" + s.dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1",
		"-master.peers=none", "-master.telemetry=false",
		"-volume.max=16", "-volume.minFreeSpace=0", "-volume.preStopSeconds=0",
		"-filer", "-filer.localSocket=filer.sock",
		"-s3", "-s3.config=users.json", "-s3.localSocket=s3.sock", "-s3.port.iceberg=0", "-s3.iam=false",
	}
	for i, part := range []string{"s3", "master", "volume", "filer"} {
		args = append(args, fmt.Sprintf("-%s.port=%d", part, port+2*i), fmt.Sprintf("-%s.port.grpc=%d", part, port+2*i+1))
		s.sockets = append(s.sockets, fmt.Sprintf("/tmp/seaweedfs-%s-grpc-%d.sock", part, port+2*i+1))
	}
	log, err := os.Create(filepath.Join(s.dir, "log"))
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	cmd := exec.Command(binary, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = s.dir, log, log, dieWithParent()
	// One volume is enough, and leaves no growth to wait for later.
	cmd.Env = []string{"WEED_MASTER_VOLUME_GROWTH_COPY_1=1", "HOME=" + s.dir, "TMPDIR=" + s.dir, "AWS_EC2_METADATA_DISABLED=true"}
	if err := cmd.Start(); err != nil {
		return err
	}
	s.cmd, s.Endpoint = cmd, "http://"+address(port)
	go func() {
		_ = cmd.Wait() // It is killed, or its log says why it ended.
		close(s.exited)
	}()
	return nil
}

func address(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

// reservePorts returns the first of a block. Listening on the one before keeps other tests from it.
func (s *Server) reservePorts() (int, error) {
	for _, i := range rand.Perm(portBlocks) {
		first := firstPort + i*blockSize
		var held []net.Listener
		for port := first; port < first+blockSize; port++ {
			listener, err := net.Listen("tcp", address(port))
			if err != nil {
				break
			}
			held = append(held, listener)
		}
		if len(held) == blockSize {
			s.guard, held = held[0], held[1:]
		}
		for _, listener := range held {
			_ = listener.Close()
		}
		if s.guard != nil {
			return first + 1, nil
		}
	}
	return 0, errors.New("every block of ports is taken")
}

func (s *Server) awaitBucket() error {
	ctx, cancel := context.WithTimeout(context.Background(), startPatience)
	defer cancel()
	for {
		_ = s.Client.MakeBucket(ctx, Bucket, minio.MakeBucketOptions{}) // The write shows whether it is there.
		_, err := s.Client.PutObject(ctx, Bucket, "ready", strings.NewReader("x"), 1, minio.PutObjectOptions{})
		if err == nil {
			return s.Client.RemoveObject(ctx, Bucket, "ready", minio.RemoveObjectOptions{})
		}
		select {
		case <-s.exited:
			return fmt.Errorf("it exited: %v", s.cmd.ProcessState)
		case <-ctx.Done():
			return fmt.Errorf("not ready after %v: %w", startPatience, err)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

func (s *Server) logTail() []byte {
	if s.cmd == nil {
		return nil
	}
	log, _ := os.ReadFile(filepath.Join(s.dir, "log"))
	return log[max(0, len(log)-4096):]
}

// Close kills the server and removes its data.
func (s *Server) Close() error {
	if s.cmd != nil {
		_ = s.cmd.Process.Kill() // It may have ended.
		<-s.exited
		for _, name := range s.sockets {
			_ = os.Remove(name) // It may not have got so far.
		}
	}
	if s.guard != nil {
		_ = s.guard.Close()
	}
	return os.RemoveAll(s.dir)
}

// Env is the AWS settings of a process that is to use the S3 server at an endpoint.
// For "" it is those of one that is to use none: opening an s3:// URL that names none fails.
func Env(endpoint string) map[string]string {
	return map[string]string{
		"AWS_ACCESS_KEY_ID": AccessKey, "AWS_SECRET_ACCESS_KEY": SecretKey, "AWS_REGION": Region,
		"AWS_ENDPOINT_URL": cmp.Or(endpoint, "none://"), "AWS_EC2_METADATA_DISABLED": "true",
		"AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
	}
}

// SetEnv replaces all of this process's AWS settings, and so its children's, with Env.
func SetEnv(endpoint string) (err error) {
	for _, setting := range os.Environ() {
		if name, _, _ := strings.Cut(setting, "="); strings.HasPrefix(name, "AWS_") {
			err = errors.Join(err, os.Unsetenv(name))
		}
	}
	for name, value := range Env(endpoint) {
		err = errors.Join(err, os.Setenv(name, value))
	}
	return err
}
