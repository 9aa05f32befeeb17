package objstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/memnet"
	"geminga/internal/base/sleep"
	"geminga/test/harness/s3test"
)

// useAWSEnv replaces all AWS settings for one test.
func useAWSEnv(t *testing.T, env map[string]string) {
	for _, setting := range os.Environ() {
		if name, _, _ := strings.Cut(setting, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	for name, value := range env {
		t.Setenv(name, value)
	}
}

// scriptedS3 runs a test in a bubble, against a handler that is told the number of each request, from 1.
func scriptedS3(t *testing.T, handle func(n int, w http.ResponseWriter, r *http.Request), test func(t *testing.T, s Store, requests *atomic.Int32)) {
	useAWSEnv(t, s3test.Env(""))
	synctest.Test(t, func(t *testing.T) {
		var requests atomic.Int32
		var network memnet.Network
		listener := network.Listen("s3")
		server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handle(int(requests.Add(1)), w, r) })}
		go func() { _ = server.Serve(listener) }()
		defer func() { check(t, server.Close()) }()
		s := opened(t, "s3://bucket/p?endpoint=http://127.0.0.1", Options{})
		s.(*s3Store).transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) { return network.Dial(ctx, "s3") }
		test(t, s, &requests)
	})
}

func refuse(w http.ResponseWriter, r *http.Request, status int, code, message string) {
	_, _ = io.Copy(io.Discard, r.Body)
	w.WriteHeader(status)
	_, _ = fmt.Fprintf(w, "<Error><Code>%s</Code><Message>%s</Message></Error>", code, message)
}

func serveObject(w http.ResponseWriter, r *http.Request, etag string, data []byte) {
	w.Header().Set("ETag", `"`+etag+`"`)
	http.ServeContent(w, r, "", time.Now(), bytes.NewReader(data))
}

func TestS3RetriesOnlyWhatMayPass(t *testing.T) {
	for _, c := range []struct {
		status   int
		code     string
		want     error
		requests int32
	}{
		{503, "SlowDown", ErrThrottled, maxTries}, {429, "TooMany", ErrThrottled, maxTries},
		{500, "InternalError", ErrUnavailable, maxTries}, {400, "RequestTimeout", ErrUnavailable, maxTries},
		{409, "ConditionalRequestConflict", ErrUnavailable, maxTries}, {412, "PreconditionFailed", ErrExists, 1},
		{403, "InvalidAccessKeyId", ErrDenied, 1}, {400, "ExpiredToken", ErrDenied, 1}, {404, "NoSuchBucket", ErrNoStore, 1},
		{501, "NotImplemented", nil, 1}, {301, "PermanentRedirect", nil, 1},
	} {
		scriptedS3(t, func(_ int, w http.ResponseWriter, r *http.Request) {
			refuse(w, r, c.status, c.code, "you sent "+r.Header.Get("Authorization"))
		}, func(t *testing.T, s Store, requests *atomic.Int32) {
			err := PutBytes(t.Context(), s, "k", []byte("x"), PutOptions{})
			if err == nil || c.want != nil && !errors.Is(err, c.want) || c.want == nil && errors.Is(err, ErrUnavailable) ||
				requests.Load() != c.requests || strings.Contains(err.Error(), s3test.AccessKey) {
				t.Errorf("%s gave %v after %d requests, want %v after %d", c.code, err, requests.Load(), c.want, c.requests)
			}
		})
	}
}

func TestS3SendsDigestsOnlyToABucketThatAsks(t *testing.T) {
	scriptedS3(t, func(_ int, w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); string(body) != "x" || r.Header.Get("Content-MD5") == "" {
			refuse(w, r, 400, "InvalidRequest", "Content-MD5 OR x-amz-checksum- HTTP header is required")
		}
	}, func(t *testing.T, s Store, requests *atomic.Int32) {
		put(t, s, "k", []byte("x"))
		put(t, s, "k", []byte("x"))
		if requests.Load() != 3 {
			t.Errorf("made %d requests, want 3", requests.Load())
		}
	})
}

func TestAProxysNotFoundIsNoMissingObject(t *testing.T) {
	scriptedS3(t, func(_ int, w http.ResponseWriter, r *http.Request) { http.NotFound(w, r) },
		func(t *testing.T, s Store, _ *atomic.Int32) { wantNoStore(t, s) })
}

func TestAHangingS3EndsEveryCall(t *testing.T) {
	scriptedS3(t, func(_ int, _ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	}, func(t *testing.T, s Store, _ *atomic.Int32) {
		ctx := t.Context()
		for i, call := range []func() error{
			func() error { return PutBytes(ctx, s, "k", []byte("x"), PutOptions{}) },
			func() error { return PutBytes(ctx, s, "k", twoParts, PutOptions{}) },
			func() error { _, err := s.Get(ctx, "k", 0, 1); return err },
			func() error { _, err := s.Stat(ctx, "k"); return err },
			func() error { _, _, err := s.List(ctx, "", ""); return err },
			func() error { return s.Delete(ctx, "k") },
			func() error { return Purge(ctx, s, "k") },
		} {
			start := time.Now()
			if err := call(); !errors.Is(err, ErrUnavailable) || time.Since(start) > 3*DefaultPatience {
				t.Errorf("call %d gave %v after %v", i, err, time.Since(start))
			}
		}
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_, _, err := s.List(ctx, "", "")
		wantError(t, err, context.DeadlineExceeded)
	})
}

// pacedReply sends step bytes a second, and breaks off after limit.
type pacedReply struct {
	http.ResponseWriter
	ctx         context.Context
	step, limit int
}

func (p *pacedReply) Write(b []byte) (n int, _ error) {
	for n < len(b) {
		take := min(len(b)-n, p.step, p.limit)
		if take == 0 || !sleep.For(p.ctx, time.Second*time.Duration(take)/time.Duration(p.step)) {
			return n, io.ErrClosedPipe
		}
		_, _ = p.ResponseWriter.Write(b[n : n+take])
		p.ResponseWriter.(http.Flusher).Flush()
		n, p.limit = n+take, p.limit-take
	}
	return n, nil
}

func TestS3Downloads(t *testing.T) {
	data := noise(8 * progressStep)
	for name, c := range map[string]struct {
		step, limit int
		replaced    bool
		want        error
	}{
		"slow and steady":     {step: progressStep / 8, limit: len(data)},
		"trickling":           {step: 10, limit: len(data), want: ErrUnavailable},
		"breaking off":        {step: len(data), limit: progressStep + 1},
		"breaking off sooner": {step: len(data), limit: 10, want: ErrUnavailable},
		"replaced":            {step: len(data), limit: progressStep, replaced: true, want: errReplaced},
	} {
		t.Run(name, func(t *testing.T) {
			scriptedS3(t, func(n int, w http.ResponseWriter, r *http.Request) {
				serveObject(&pacedReply{w, r.Context(), c.step, c.limit}, r, fmt.Sprint(c.replaced && n > 1), data)
			}, func(t *testing.T, s Store, _ *atomic.Int32) {
				got, err := getRange(t.Context(), s, "k", 0, ToEnd)
				if !errors.Is(err, c.want) || !bytes.HasPrefix(data, got) || err == nil && len(got) != len(data) {
					t.Errorf("got %d bytes and %v, want %v", len(got), err, c.want)
				}
			})
		})
	}
}

func TestASlowReaderIsNotTheStoresFault(t *testing.T) {
	scriptedS3(t, func(_ int, w http.ResponseWriter, r *http.Request) { serveObject(w, r, "e", noise(100_000)) },
		func(t *testing.T, s Store, requests *atomic.Int32) {
			body, err := s.Get(t.Context(), "k", 0, ToEnd)
			check(t, err)
			time.Sleep(time.Hour)
			_, err = io.ReadAll(body)
			if err := errors.Join(err, body.Close()); err != nil || requests.Load() != 1 {
				t.Errorf("got %v after %d requests", err, requests.Load())
			}
		})
}

func TestAStoreThatIgnoresRangesIsRefused(t *testing.T) {
	scriptedS3(t, func(_ int, w http.ResponseWriter, r *http.Request) {
		r.Header.Del("Range")
		serveObject(w, r, "e", []byte("0123456789"))
	}, func(t *testing.T, s Store, _ *atomic.Int32) {
		_, err := s.Get(t.Context(), "k", 3, 2)
		wantError(t, err, errNoRanges)
	})
}

func TestS3RetriesAPartAndAFailureInsideA200(t *testing.T) {
	var received atomic.Int64
	var failedPart, failedEnd atomic.Bool
	scriptedS3(t, func(_ int, w http.ResponseWriter, r *http.Request) {
		n, _ := io.Copy(io.Discard, r.Body)
		switch query := r.URL.Query(); {
		case query.Has("uploads"):
			_, _ = io.WriteString(w, "<InitiateMultipartUploadResult><UploadId>u</UploadId></InitiateMultipartUploadResult>")
		case query.Has("partNumber") && !failedPart.Swap(true):
			refuse(w, r, 503, "SlowDown", "")
		case query.Has("partNumber"):
			received.Add(n)
		case !failedEnd.Swap(true):
			refuse(w, r, 200, "InternalError", "")
		default:
			_, _ = io.WriteString(w, "<CompleteMultipartUploadResult><Bucket>bucket</Bucket></CompleteMultipartUploadResult>")
		}
	}, func(t *testing.T, s Store, requests *atomic.Int32) {
		put(t, s, "k", twoParts)
		if requests.Load() != 6 || received.Load() != int64(len(twoParts)) {
			t.Errorf("sent %d bytes in %d requests", received.Load(), requests.Load())
		}
	})
}

func TestS3FollowsShortPages(t *testing.T) {
	scriptedS3(t, func(n int, w http.ResponseWriter, _ *http.Request) {
		contents := []string{"", "<Contents><Key>p/a</Key></Contents>", "", "<Contents><Key>p/b</Key></Contents>"}[n]
		_, _ = fmt.Fprintf(w, "<ListBucketResult>%s<IsTruncated>%t</IsTruncated><NextContinuationToken>%d</NextContinuationToken></ListBucketResult>", contents, n < 3, n)
	}, func(t *testing.T, s Store, _ *atomic.Int32) { wantKeys(t, s, "", "a", "b") })
}

func TestPartsStayWithinS3sLimits(t *testing.T) {
	for _, hint := range []int64{-1, 0, 1, 1 << 30, 1 << 40, 1 << 62} {
		var total int64
		for n := range maxParts {
			size := partSize(n, hint)
			if size < 5<<20 || size > 5<<30 {
				t.Fatalf("with hint %d, part %d has %d bytes", hint, n, size)
			}
			total += size
		}
		if total < 5<<40 {
			t.Errorf("with hint %d, only %d bytes fit", hint, total)
		}
	}
}

func TestCredentialsComeFromTheFirstSourceThatIsSet(t *testing.T) {
	file := func(text string) string {
		name := filepath.Join(t.TempDir(), "file")
		check(t, os.WriteFile(name, []byte(text), 0o600))
		return name
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch name := filepath.Base(r.URL.Path); name {
		case "token", "security-credentials":
			_, _ = io.WriteString(w, "instance")
		case "sts":
			_, _ = io.WriteString(w, `<AssumeRoleWithWebIdentityResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/"><AssumeRoleWithWebIdentityResult>`+
				`<Credentials><AccessKeyId>web</AccessKeyId></Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`)
		default:
			_, _ = fmt.Fprintf(w, `{"Code": "Success", "AccessKeyId": %q, "SecretAccessKey": "s"}`, name)
		}
	}))
	defer server.Close()
	useAWSEnv(t, map[string]string{
		"AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull, "AWS_EC2_METADATA_DISABLED": "true",
		"AWS_EC2_METADATA_SERVICE_ENDPOINT": server.URL, "AWS_ENDPOINT_URL_STS": server.URL + "/sts",
	})
	const keys = "\naws_secret_access_key=s\naws_access_key_id="
	for _, step := range []struct{ name, value, want string }{
		{"AWS_REGION", "r", ""},
		{"AWS_EC2_METADATA_DISABLED", "false", "instance"},
		{"AWS_CONTAINER_CREDENTIALS_FULL_URI", server.URL + "/container", "container"},
		{"AWS_WEB_IDENTITY_TOKEN_FILE", file("token"), "web"},
		{"AWS_SHARED_CREDENTIALS_FILE", file("[default]\nhush-hush"), ""},
		{"AWS_SHARED_CREDENTIALS_FILE", file("[default]" + keys + "usual\n[other]" + keys + "named"), "usual"},
		{"AWS_PROFILE", "missing", ""},
		{"AWS_PROFILE", "other", "named"},
		{"AWS_ACCESS_KEY_ID", "environment", ""},
		{"AWS_SECRET_ACCESS_KEY", "s", "environment"},
	} {
		t.Setenv(step.name, step.value)
		got, err := new(credentialChain).Retrieve()
		if got.AccessKeyID != step.want || step.want == "" && (!errors.Is(err, ErrDenied) || strings.Contains(err.Error(), "hush-hush")) {
			t.Errorf("after setting %s, got %q, %v; want %q", step.name, got.AccessKeyID, err, step.want)
		}
	}
}
