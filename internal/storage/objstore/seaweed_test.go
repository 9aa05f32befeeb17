//go:build clients

package objstore

import (
	"crypto/rand"
	"strings"
	"testing"

	"geminga/test/harness/s3test"
)

func TestSeaweedFS(t *testing.T) {
	server, err := s3test.Start(t.TempDir())
	check(t, err)
	t.Cleanup(func() { check(t, server.Close()) })
	useAWSEnv(t, s3test.Env(server.Endpoint))

	t.Run("contract", func(t *testing.T) {
		testContract(t, func(t *testing.T) Store { return prepared(t, "s3://"+s3test.Bucket+"/"+rand.Text(), Options{}) })
	})
	t.Run("a missing bucket is no missing object", func(t *testing.T) {
		s := opened(t, "s3://no-such-bucket/p", Options{})
		wantError(t, s.Prepare(t.Context()), ErrNoStore)
		wantNoStore(t, s)
	})
	t.Run("the region is looked up", func(t *testing.T) {
		t.Setenv("AWS_REGION", "")
		put(t, prepared(t, "s3://"+s3test.Bucket, Options{}), "k", []byte("x"))
	})
	t.Run("a wrong secret is denied", func(t *testing.T) {
		t.Setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
		err := PutBytes(t.Context(), opened(t, "s3://"+s3test.Bucket, Options{}), "k", []byte("x"), PutOptions{})
		wantError(t, err, ErrDenied)
		if strings.Contains(err.Error(), "wrong-secret") {
			t.Error(err)
		}
	})
}
