//go:build clients && linux

package deploy

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// lastAddress counts those that were given out, so that none is used twice.
var lastAddress = 1

// A network is containers of the Dockerfile's image, which know each other by name.
type network struct {
	t          *testing.T
	image      image
	binary     string
	containers []*container
}

func newNetwork(t *testing.T) *network {
	n := &network{t: t, image: readDockerfile(t), binary: filepath.Join(t.TempDir(), "geminga")}
	run(t, "install", "-m", "0755", os.Getenv("GEMINGA_TEST_BINARY"), n.binary)
	return n
}

// A container's user can write only in its volumes.
type container struct {
	*network
	name string
	// hosts are the names by which others reach it.
	hosts     []string
	args, env []string
	// grace is the time from SIGTERM to SIGKILL.
	grace time.Duration

	root, log string
	// address is also the name of its network namespace.
	address string
	process *exec.Cmd
}

// add returns a container that has an address, and has not started.
func (n *network) add(name string, hosts ...string) *container {
	dir := n.t.TempDir()
	c := &container{network: n, name: name, hosts: hosts, args: n.image.command, root: filepath.Join(dir, "root"), log: filepath.Join(dir, "log")}
	for _, dir := range []string{"/proc", filepath.Dir(n.image.binary)} {
		check(n.t, os.MkdirAll(c.root+dir, 0o755))
	}
	check(n.t, os.Link(n.binary, c.root+n.image.binary))
	n.containers = append(n.containers, c)
	c.readdress()
	n.t.Cleanup(func() {
		if c.process != nil {
			_ = c.process.Process.Kill() // It may have ended by itself.
			_ = c.process.Wait()
		}
		if log, err := os.ReadFile(c.log); err == nil && n.t.Failed() {
			n.t.Logf("%s:\n%s", name, log[max(0, len(log)-3000):])
		}
	})
	return c
}

// readdress takes the container's address away and gives it another, as befalls a pod that is replaced.
func (c *container) readdress() {
	if c.address != "" {
		run(c.t, "ip", "-n", c.address, "link", "delete", "eth0")
	}
	lastAddress++
	c.address = fmt.Sprintf("10.77.%d.%d", lastAddress/256, lastAddress%256)
	link := fmt.Sprint("veth", lastAddress)
	run(c.t, "ip", "netns", "add", c.address)
	run(c.t, "ip", "link", "add", link, "up", "master", bridge, "type", "veth", "peer", "name", "eth0", "netns", c.address)
	run(c.t, "ip", "-n", c.address, "address", "add", c.address+"/16", "dev", "eth0")
	run(c.t, "ip", "-n", c.address, "link", "set", "eth0", "up")
	run(c.t, "ip", "-n", c.address, "link", "set", "lo", "up")

	hosts := "127.0.0.1 localhost\n"
	for _, other := range c.containers {
		hosts += other.address + " " + strings.Join(other.hosts, " ") + "\n"
	}
	for _, other := range c.containers {
		other.write("/etc/hosts", hosts)
	}
}

// write replaces a file at once, since the container may be reading it.
func (c *container) write(path, content string) {
	path = c.root + path
	check(c.t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(c.t, os.WriteFile(path+".new", []byte(content), 0o644))
	check(c.t, os.Rename(path+".new", path))
}

func (c *container) addVolume(path string) {
	run(c.t, "install", "-d", "-o", c.image.user, "-g", c.image.group, c.root+path)
}

// command runs as the first process of its namespace, as in an engine.
func (c *container) command(ctx context.Context, words ...string) *exec.Cmd {
	check(c.t, os.MkdirAll(c.root+c.image.workDir, 0o755))
	cmd := exec.CommandContext(ctx, "ip", slices.Concat([]string{
		"netns", "exec", c.address, "unshare", "--mount-proc", "--root", c.root, "--wd", c.image.workDir,
		"--setuid", c.image.user, "--setgid", c.image.group, "--",
	}, words)...)
	cmd.Env = slices.Concat([]string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}, c.image.env, c.env)
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID}
	return cmd
}

func (c *container) exec(words ...string) (string, error) {
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	return output(c.command(ctx, words...))
}

func (c *container) geminga(args ...string) (string, error) {
	return c.exec(slices.Concat(c.image.entrypoint, args)...)
}

func (c *container) start() {
	log, err := os.OpenFile(c.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	check(c.t, err)
	c.process = c.command(context.Background(), slices.Concat(c.image.entrypoint, c.args)...)
	c.process.Stdout, c.process.Stderr = log, log
	check(c.t, c.process.Start())
	check(c.t, log.Close())
}

// stop expects a clean exit within the grace period.
func (c *container) stop() {
	c.t.Helper()
	process := c.process
	check(c.t, process.Process.Signal(syscall.SIGTERM))
	defer time.AfterFunc(c.grace, func() { _ = process.Process.Kill() }).Stop()
	c.process = nil
	if err := process.Wait(); err != nil {
		c.t.Fatalf("%s did not stop cleanly within %v: %v", c.name, c.grace, err)
	}
}

// awaitHealth runs the image's health check.
func (c *container) awaitHealth() {
	c.t.Helper()
	eventually(c.t, func() error {
		_, err := c.exec(c.image.healthCheck...)
		return err
	})
}

// usesEverySetting fails if the container's log says that it ignored one.
func (c *container) usesEverySetting() {
	c.t.Helper()
	for line := range strings.Lines(read(c.t, c.log)) {
		if strings.Contains(line, "no use for") {
			c.t.Errorf("%s: %s", c.name, line)
		}
	}
}

// publish forwards a port of the host to the container, as an engine does.
func (c *container) publish(hostAddress, port string) {
	forward(c.t, hostAddress, net.JoinHostPort(c.address, port))
}

func forward(t *testing.T, address, target string) {
	listener, err := net.Listen("tcp", address)
	check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	pour := func(to, from net.Conn) {
		_, _ = io.Copy(to, from) // Either end may hang up.
		_ = to.Close()
	}
	go func() {
		for outer, err := listener.Accept(); err == nil; outer, err = listener.Accept() {
			inner, err := net.Dial("tcp", target)
			if err != nil {
				_ = outer.Close()
				continue
			}
			go pour(inner, outer)
			go pour(outer, inner)
		}
	}()
}

// dial reaches containers by their names alone, as another container would.
func (n *network) dial(ctx context.Context, _, address string) (net.Conn, error) {
	host, port, _ := net.SplitHostPort(address) // Nothing has the empty name.
	for _, c := range n.containers {
		if slices.Contains(c.hosts, host) {
			return new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(c.address, port))
		}
	}
	return nil, fmt.Errorf("no container has the name in %q", address)
}
