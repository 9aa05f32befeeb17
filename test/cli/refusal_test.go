package cli

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"geminga/internal/base/vfs"
	"geminga/test/harness"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func writeFile(t *testing.T, path, text string) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// fingerprint describes every name under root, and every byte of its files.
func fingerprint(t *testing.T, root string) map[string]string {
	t.Helper()
	found := map[string]string{}
	must(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			found[path] = "directory"
			return err
		}
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		sum := crc32.NewIEEE()
		size, err := io.Copy(sum, f)
		found[path] = fmt.Sprintf("%d bytes, sum %08x", size, sum.Sum32())
		return errors.Join(err, f.Close())
	}))
	return found
}

// refuses expects a start on dir to fail, with one line that holds each of want.
func refuses(t *testing.T, dir string, args []string, want ...string) {
	t.Helper()
	args = append([]string{"standalone", "--data-dir", dir, "--pulsar-port", "0", "--http-port", "0"}, args...)
	got := launch(t, "", args...).fails(want[0]).prints("").stderr.String()
	for _, part := range want {
		if strings.Count(got, "\n") != 1 || !strings.Contains(got, part) {
			t.Errorf("%v: got %q, want one line with %q", args[1:], got, part)
		}
	}
}

// untouched expects do to leave everything under root as it is.
func untouched(t *testing.T, root string, do func()) {
	t.Helper()
	before := fingerprint(t, root)
	do()
	if after := fingerprint(t, root); !maps.Equal(before, after) {
		t.Errorf("the files changed\nfrom %v\nto   %v", before, after)
	}
}

// crashedServer has a message that only recovery brings back, so any start that
// gets as far as its storage changes the files. When the test ends, the message
// must still be there.
func crashedServer(t *testing.T, test func(dir string)) {
	t.Parallel()
	server := harness.Start(t)
	user{t, server.PulsarURL, "topic"}.run("produce", "precious")
	server.Kill(t)
	test(server.DataDir)
	server.Restart(t)
	user{t, server.PulsarURL, "topic"}.run("consume", "-n", "1").prints("precious\n")
}

func TestBadCommandLineTouchesNoData(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	address, port := listener.Addr().String(), strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
	config := writeFile(t, filepath.Join(t.TempDir(), "broker.conf"), "# Ours.\nauthenticationEnabled=true\n")

	refuseAll := func(dir string) {
		for _, c := range []struct{ args, want []string }{
			{[]string{"--pulsar-port", port}, []string{address, "in use", "--pulsar-port"}},
			{[]string{"--http-port", port}, []string{address, "in use", "--http-port"}},
			{[]string{"--http-port", "65536"}, []string{"--http-port", "from 0 to 65535"}},
			{[]string{"--kafka-port", port}, []string{address, "in use", "--kafka-port"}},
			{[]string{"--no-such-flag"}, []string{"--no-such-flag", "--help"}},
			{[]string{"--set", "maxMessageSize=5MB"}, []string{"maxMessageSize", `"5MB"`, "whole number of bytes"}},
			{[]string{"--set", "metadataStoreUrl=zk:" + address}, []string{"metadataStoreUrl", "ZooKeeper"}},
			{[]string{"--set", "managedLedgerDefaultAckQuorum=2"}, []string{"AckQuorum=2", "single copy"}},
			{[]string{"--set", "ledgerDirectories=meta"}, []string{"another use", "ledgerDirectories"}},
			{[]string{"--set", "ledgerDirectories=journal/ledgers"}, []string{"another use", "ledgerDirectories"}},
			{[]string{"--set", "journalDirectories=" + config}, []string{"not a directory", "journalDirectories"}},
			{[]string{"--config", config}, []string{"authenticationEnabled", "line 2", "needs authenticationProviders"}},
			{[]string{"--config", config + ".absent"}, []string{config, "no such file"}},
		} {
			refuses(t, dir, c.args, c.want...)
		}
	}
	crashedServer(t, func(dir string) {
		untouched(t, dir, func() { refuseAll(dir) })
		empty := t.TempDir()
		untouched(t, empty, func() { refuseAll(filepath.Join(empty, "data")) })
	})
}

func TestLockedDirectoryIsRefused(t *testing.T) {
	crashedServer(t, func(dir string) {
		lock, err := vfs.OS{}.Lock(dir)
		must(t, err)
		untouched(t, dir, func() { refuses(t, dir, nil, dir, "locked by another geminga") })
		must(t, lock.Close())
	})
}

func TestSecondServerLeavesTheFirstRunning(t *testing.T) {
	u := newUser(t)
	u.run("produce", "before")
	refuses(t, shared.Get(t).DataDir, nil, "locked by another geminga")
	u.run("produce", "after")
	u.run("consume", "-n", "2").prints("before\nafter\n")
}

func TestUnknownFormatIsRefused(t *testing.T) {
	crashedServer(t, func(dir string) {
		path := filepath.Join(dir, "FORMAT")
		original, err := os.ReadFile(path)
		must(t, err)
		for text, want := range map[string]string{
			"geminga data format 2\nmore to come\n": "has format 2, and this geminga reads format 1",
			"":                                      "FORMAT file is damaged",
		} {
			writeFile(t, path, text)
			untouched(t, dir, func() { refuses(t, dir, nil, dir, want) })
		}
		writeFile(t, path, string(original))
	})
}

// New metadata would know none of the messages, and be in the way of the old.
func TestLostMetadataIsNotReplaced(t *testing.T) {
	crashedServer(t, func(dir string) {
		meta, aside := filepath.Join(dir, "meta"), filepath.Join(t.TempDir(), "meta")
		must(t, os.Rename(meta, aside))
		untouched(t, dir, func() { refuses(t, dir, nil, meta, "restore") })
		must(t, os.Rename(aside, meta))
	})
}

func TestForeignDirectoryIsRefused(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	theirs := filepath.Join(root, "theirs")
	writeFile(t, filepath.Join(theirs, "thesis.txt"), "years of work")
	untouched(t, root, func() {
		refuses(t, theirs, nil, "not a geminga data directory", "thesis.txt", "--data-dir")
		refuses(t, filepath.Join(root, "data"), []string{"--set", "journalDirectories=" + theirs}, theirs, "thesis.txt")
	})
}

// Permissions would not stop a test that runs as root.
func TestUnwritableDirectoryIsRefused(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	file := writeFile(t, filepath.Join(root, "file"), "text")
	untouched(t, root, func() {
		for _, dir := range []string{file, filepath.Join(file, "data")} {
			refuses(t, dir, nil, dir, "not a directory", "--data-dir")
		}
	})
}
