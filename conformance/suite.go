//go:build linux

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

const clientModule = "github.com/apache/pulsar-client-go"

// testPackage is a package of the client's whose tests need a server.
type testPackage struct {
	dir string
	// prefix sets its tests' names apart, in known.txt and in reports.
	prefix string
	// shards does not follow the machine's size, so that every machine runs the
	// same tests against the same server.
	shards int
}

var packages = []testPackage{
	{dir: "pulsar", shards: 12},
	// These leave policies on public/default for the next one to undo.
	{dir: "pulsaradmin/pkg/admin", prefix: "admin/", shards: 1},
}

// suite is the client's tests, compiled.
type suite struct {
	module string   // Its directory in the module cache, which is read-only.
	tests  []string // In the order of their source.
	shards []shard  // With all the tests dealt out, but no server or directory yet.
}

// buildSuite compiles the tests with the client's own go.mod and go.sum, since
// they import modules that geminga has no use for.
func buildSuite(ctx context.Context, work string) (suite, error) {
	out, err := output(exec.CommandContext(ctx, "go", "mod", "download", "-json", clientModule))
	if err != nil {
		return suite{}, fmt.Errorf("find %s; run this in geminga's source tree: %w", clientModule, err)
	}
	var module struct{ Dir string }
	if err := json.Unmarshal(out, &module); err != nil {
		return suite{}, fmt.Errorf("read what go mod download printed: %w", err)
	}
	s := suite{module: module.Dir}
	for _, p := range packages {
		if err := s.add(ctx, p, filepath.Join(work, filepath.Base(p.dir)+".test")); err != nil {
			return suite{}, err
		}
	}
	return s, nil
}

// add compiles a package's tests, and deals them out to shards of their own.
func (s *suite) add(ctx context.Context, p testPackage, binary string) error {
	// These flags override GOFLAGS. The client is not what is under test, and
	// the race detector would make it too slow for its own timeouts. Most of what
	// the tests import never runs, and compiles a third faster without inlining.
	build := exec.CommandContext(ctx, "go", "test", "-c", "-o", binary,
		"-race=false", "-vet=off", "-buildvcs=false", "-ldflags=-w",
		"-gcflags=all=-dwarf=false -c=1 -l", "-gcflags=std=-dwarf=false -c=1", "./"+p.dir)
	build.Dir, build.Env = s.module, append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off")
	if _, err := output(build); err != nil {
		return fmt.Errorf("build the tests of %s: %w", p.dir, err)
	}
	out, err := output(exec.CommandContext(ctx, binary, "-test.list", "^Test"))
	if err != nil {
		return fmt.Errorf("list the tests of %s: %w", p.dir, err)
	}
	shards := slices.Repeat([]shard{{Module: s.module, Package: p.dir, TestBinary: binary}}, p.shards)
	for i, test := range strings.Fields(string(out)) {
		dealt := &shards[i%p.shards].Tests
		s.tests, *dealt = append(s.tests, p.prefix+test), append(*dealt, p.prefix+test)
	}
	s.shards = append(s.shards, shards...)
	return nil
}

// serverBinary returns the absolute path of geminga, which it builds if path is empty.
func serverBinary(ctx context.Context, path, work string) (string, error) {
	if path == "" {
		path = filepath.Join(work, "geminga")
		if _, err := output(exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-ldflags=-w", "-o", path, "geminga/cmd/geminga")); err != nil {
			return "", fmt.Errorf("build geminga: %w", err)
		}
	}
	if _, err := os.Stat(path); err != nil {
		return "", fmt.Errorf("-geminga: %w", err)
	}
	return filepath.Abs(path)
}

// output is cmd.Output with an error that holds what the command printed.
func output(cmd *exec.Cmd) ([]byte, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%w\n%s%s", err, out, &stderr)
	}
	return out, nil
}
