package objstore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"
)

const (
	// credentialPatience bounds a search for credentials, and instancePatience one at
	// the instance's metadata service, which on most machines is not there.
	credentialPatience, instancePatience = 10 * time.Second, 3 * time.Second
	// credentialRecheck is how soon credentials with no expiry are read again, so that files can be rotated.
	credentialRecheck = 5 * time.Minute
	// credentialRetry is how soon a failed renewal is tried again, while the old ones last.
	credentialRetry = 10 * time.Second
)

var errNoCredentials = fmt.Errorf("%w: found no AWS credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "+
	"or AWS_PROFILE, or give this machine a role", ErrDenied)

// credentialChain takes credentials from the first source that is configured: the environment,
// the shared files, a web identity, the container, the instance. The library's own chain passes
// over a source that fails, and so would act as somebody else, or as nobody.
// The library calls it under a lock.
type credentialChain struct {
	renewAt time.Time
	current atomic.Pointer[credentials.Value]
}

func (c *credentialChain) IsExpired() bool { return !time.Now().Before(c.renewAt) }

func (c *credentialChain) Retrieve() (credentials.Value, error) {
	return c.RetrieveWithCredContext(nil)
}

func (c *credentialChain) RetrieveWithCredContext(*credentials.CredContext) (credentials.Value, error) {
	value, err := findCredentialsInTime()
	now := time.Now()
	switch old := c.current.Load(); {
	case err == nil && value.Expiration.IsZero():
		c.renewAt = now.Add(credentialRecheck)
	case err == nil:
		c.renewAt = now.Add(value.Expiration.Sub(now) / 2)
	case old != nil && (old.Expiration.IsZero() || old.Expiration.Sub(now) > credentialRetry):
		value, c.renewAt = *old, now.Add(credentialRetry)
	default:
		return credentials.Value{}, err
	}
	c.current.Store(&value)
	return value, nil
}

// redact takes the credentials out of text that a server may have echoed them in.
func (c *credentialChain) redact(text string) string {
	if v := c.current.Load(); v != nil {
		for _, secret := range []string{v.SessionToken, v.SecretAccessKey, v.AccessKeyID} {
			if secret != "" {
				text = strings.ReplaceAll(text, secret, "[hidden]")
			}
		}
	}
	return text
}

// findCredentialsInTime does not wait for a profile's credential_process that hangs.
func findCredentialsInTime() (credentials.Value, error) {
	ctx, cancel := context.WithTimeout(context.Background(), credentialPatience)
	defer cancel()
	var value credentials.Value
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = findCredentials(ctx)
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return credentials.Value{}, fmt.Errorf("%w: the source of AWS credentials has not answered for %v", ErrUnavailable, credentialPatience)
	}
}

func findCredentials(ctx context.Context) (none credentials.Value, _ error) {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}
	cc := &credentials.CredContext{Client: &http.Client{Transport: transport}, Context: ctx}
	if value, _ := new(credentials.EnvAWS).Retrieve(); value.AccessKeyID != "" && value.SecretAccessKey != "" {
		return value, nil
	} else if value.AccessKeyID != "" || value.SecretAccessKey != "" {
		return none, fmt.Errorf("%w: set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither", ErrDenied)
	}
	if value, err := profileCredentials(cc); err != nil || value.AccessKeyID != "" {
		return value, err
	}
	var role credentials.IAM
	source := "the web identity in AWS_WEB_IDENTITY_TOKEN_FILE"
	switch {
	case os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE") != "":
		role.Endpoint = os.Getenv("AWS_ENDPOINT_URL_STS")
	case os.Getenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI") != "" || os.Getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI") != "":
		source, transport.Proxy = "the container's role", nil
	case strings.EqualFold(os.Getenv("AWS_EC2_METADATA_DISABLED"), "true"):
		return none, errNoCredentials
	default:
		role.Endpoint, transport.Proxy = strings.TrimSuffix(os.Getenv("AWS_EC2_METADATA_SERVICE_ENDPOINT"), "/"), nil
		var cancel func()
		cc.Context, cancel = context.WithTimeout(ctx, instancePatience)
		defer cancel()
		if value, err := role.RetrieveWithCredContext(cc); err == nil && value.AccessKeyID != "" {
			return value, nil
		}
		return none, errNoCredentials
	}
	value, err := role.RetrieveWithCredContext(cc)
	if err != nil || value.AccessKeyID == "" {
		return none, credentialError(source, err)
	}
	return value, nil
}

// profileCredentials returns none, and no error, if nobody asked for a profile and there is no default one.
func profileCredentials(cc *credentials.CredContext) (credentials.Value, error) {
	value, err := new(credentials.FileAWSCredentials).RetrieveWithCredContext(cc)
	if err == nil && value.AccessKeyID != "" {
		return value, nil
	}
	_, homeErr := os.UserHomeDir()
	absent := err == nil || errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || homeErr != nil ||
		strings.HasSuffix(err.Error(), `"default" does not exist`)
	if absent && os.Getenv("AWS_PROFILE") == "" {
		return credentials.Value{}, nil
	}
	return credentials.Value{}, credentialError("the profile in AWS's shared files, which needs keys, "+
		"a credential_process or a current SSO login (role_arn is not supported)", err)
}

// credentialError quotes only what cannot hold a secret. A parser's error may hold a line of the file.
func credentialError(source string, err error) error {
	var (
		network *net.OpError
		request *url.Error
		file    *fs.PathError
		refusal credentials.ErrorResponse
	)
	switch {
	case errors.As(err, &network):
		return fmt.Errorf("%w: get credentials from %s: %w", ErrUnavailable, source, network)
	case errors.As(err, &request):
		return fmt.Errorf("%w: get credentials from %s: no answer", ErrUnavailable, source)
	case errors.As(err, &file):
		return fmt.Errorf("%w: get credentials from %s: %w", ErrDenied, source, file)
	case errors.As(err, &refusal):
		return fmt.Errorf("%w: get credentials from %s: %s", ErrDenied, source, refusal.STSError.Code)
	}
	return fmt.Errorf("%w: got no credentials from %s", ErrDenied, source)
}
