//go:build clients && linux

// Package deploy runs what the Dockerfile, the Compose file and the Helm chart
// describe, with no container engine. Each container is a real process with its own
// root directory, user and address, on a network that reaches nothing else.
//
// It needs root, a static binary in GEMINGA_TEST_BINARY, and ip, unshare, helm
// and docker-compose. This provides them:
//
//	.ci/run build_release deployments
package deploy

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"
)

const (
	sandboxed     = "deploy-sandboxed"
	bridge        = "containers"
	bridgeAddress = "10.77.0.1"
	patience      = 2 * time.Minute
	retryInterval = 200 * time.Millisecond
)

// TestMain starts itself again as the first process of new namespaces, so that
// no process, link or mount outlives the tests.
func TestMain(m *testing.M) {
	var err error
	if os.Args[0] != sandboxed {
		err = runSandboxed()
	} else if err = furnishSandbox(); err == nil {
		m.Run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runSandboxed() error {
	if os.Geteuid() != 0 || os.Getenv("GEMINGA_TEST_BINARY") == "" {
		return errors.New("these tests need root, and a static binary in GEMINGA_TEST_BINARY; run .ci/run build_release deployments")
	}
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Args[0] = sandboxed
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNET, Unshareflags: syscall.CLONE_NEWNS}
	return cmd.Run()
}

func furnishSandbox() error {
	for _, line := range []string{
		"mount -t proc proc /proc",
		"mount -t tmpfs tmpfs /run",
		"ip link set lo up",
		"ip link add " + bridge + " up type bridge",
		"ip address add " + bridgeAddress + "/16 dev " + bridge,
	} {
		words := strings.Fields(line)
		if out, err := exec.Command(words[0], words[1:]...).CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w: %s", line, err, out)
		}
	}
	return nil
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// output returns a command's standard output. Its error has the rest.
func output(cmd *exec.Cmd) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("%v: %w\n%s%s", cmd, err, &stdout, &stderr)
	}
	return stdout.String(), nil
}

func run(t *testing.T, name string, args ...string) string {
	t.Helper()
	out, err := output(exec.Command(name, args...))
	check(t, err)
	return out
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	check(t, err)
	return string(content)
}

func eventually(t *testing.T, condition func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for err := condition(); err != nil; err = condition() {
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
		time.Sleep(retryInterval)
	}
}
