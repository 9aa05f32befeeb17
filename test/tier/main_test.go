// Package tier tests offload, backup and restore through the real binary. A directory
// is the store, and with the build tag clients a real S3 server is too.
package tier

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"geminga/internal/storage/objstore"
	"geminga/test/harness"
	"geminga/test/harness/s3test"
)

// againstS3 is set under the build tag clients.
var againstS3 bool

// s3Server is nil unless againstS3 is set.
var s3Server *s3test.Server

// afterAll is for what a test file shares among its tests, such as a harness.Shared's Close.
var afterAll []func() error

// TestMain sets AWS's environment, which every server and command inherits.
func TestMain(m *testing.M) {
	var endpoint string
	var err error
	if againstS3 {
		if s3Server, err = s3test.Start(""); err == nil {
			endpoint, afterAll = s3Server.Endpoint, slices.Insert(afterAll, 0, s3Server.Close)
		}
	}
	status := 1
	if err = errors.Join(err, s3test.SetEnv(endpoint)); err == nil {
		status = m.Run()
	}
	for _, end := range slices.Backward(afterAll) {
		err = errors.Join(err, end())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		status = 1
	}
	os.Exit(status)
}

// testStore is an empty place in an object store, for one test.
type testStore struct {
	// URL is what commands take.
	URL string
	// Offload makes a server offload there.
	Offload harness.Option
	// Objects lets the test see and spoil what is stored.
	Objects objstore.Store
	// Dir is the directory, which does not exist yet, or "" for S3.
	Dir string
}

// eachStore runs a test, in parallel, against each kind of store.
func eachStore(t *testing.T, test func(t *testing.T, store testStore)) {
	t.Run("directory", func(t *testing.T) {
		t.Parallel()
		test(t, newDirStore(t))
	})
	if againstS3 {
		t.Run("s3", func(t *testing.T) {
			t.Parallel()
			test(t, newS3Store(t))
		})
	}
}

// another returns a second store of the same kind.
func (s testStore) another(t *testing.T) testStore {
	if s.Dir != "" {
		return newDirStore(t)
	}
	return newS3Store(t)
}

func newDirStore(t *testing.T) testStore {
	dir := filepath.Join(t.TempDir(), "objects")
	return openTestStore(t, testStore{URL: "file://" + dir, Dir: dir, Offload: slices.Concat(
		harness.Set("managedLedgerOffloadDriver", "filesystem"), harness.Set("fileSystemURI", "file://"+dir))})
}

func newS3Store(t *testing.T) testStore {
	place := s3test.Bucket + "/" + rand.Text()
	return openTestStore(t, testStore{URL: "s3://" + place, Offload: slices.Concat(
		harness.Set("managedLedgerOffloadDriver", "aws-s3"), harness.Set("s3ManagedLedgerOffloadBucket", place),
		harness.Set("s3ManagedLedgerOffloadServiceEndpoint", s3Server.Endpoint))})
}

func openTestStore(t *testing.T, s testStore) testStore {
	var err error
	if s.Objects, err = objstore.Open(s.URL, objstore.Options{}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Objects.Close)
	return s
}

// keys returns the keys of all objects, in order.
func (s testStore) keys(t *testing.T) (keys []string) {
	t.Helper()
	err := objstore.Walk(t.Context(), s.Objects, "", func(o objstore.Object) error {
		keys = append(keys, o.Key)
		return nil
	})
	if err != nil && (s.Dir == "" || !errors.Is(err, objstore.ErrNoStore)) {
		t.Fatal(err)
	}
	return keys
}
