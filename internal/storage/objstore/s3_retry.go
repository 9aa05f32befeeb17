package objstore

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"

	"geminga/internal/base/sleep"
)

const (
	// A request is tried maxTries times. One that stalls counts as stallCost tries.
	maxTries, stallCost = 5, 3
	// firstBackoff doubles with each try, and is throttledFactor times as long for a throttled one.
	firstBackoff, throttledFactor = 100 * time.Millisecond, 5
)

var errStalled = fmt.Errorf("%w: it hangs, or is too slow", ErrUnavailable)

// watch ends a request that takes longer than its patience over any progressStep bytes.
// Its methods are for one goroutine at a time.
type watch struct {
	ctx      context.Context
	cancel   context.CancelCauseFunc
	timer    *time.Timer
	patience time.Duration
	// Since the last step: the bytes moved, and the time spent up to the last resume.
	moved   int
	spent   time.Duration
	resumed time.Time
}

func newWatch(ctx context.Context, patience time.Duration) *watch {
	w := &watch{patience: patience, resumed: time.Now()}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	w.timer = time.AfterFunc(patience, func() { w.cancel(errStalled) })
	return w
}

// pause stops the clock, and notes the bytes that have moved.
func (w *watch) pause(moved int) {
	w.timer.Stop()
	w.spent += time.Since(w.resumed)
	if w.moved += moved; w.moved >= progressStep {
		w.moved, w.spent = 0, 0
	}
}

func (w *watch) resume() {
	w.resumed = time.Now()
	if w.spent >= w.patience {
		w.cancel(errStalled)
		return
	}
	w.timer.Reset(w.patience - w.spent)
}

func (w *watch) end() {
	w.timer.Stop()
	w.cancel(nil)
}

// retry makes a request until it succeeds, fails for good, or has used up its tries.
func (s *s3Store) retry(ctx context.Context, patience time.Duration, request func(*watch) error) error {
	for tries := 0; ; {
		w := newWatch(ctx, patience)
		err := s.classify(ctx, w, request(w))
		w.end()
		if err == nil {
			return nil
		}
		if err := s.backOff(ctx, &tries, err); err != nil {
			return err
		}
	}
}

// backOff waits before another try, or returns why there is to be none.
func (s *s3Store) backOff(ctx context.Context, tries *int, err error) error {
	delay := s.backoff << *tries
	switch *tries++; {
	case errors.Is(err, errStalled):
		*tries += stallCost - 1
	case errors.Is(err, ErrThrottled):
		delay *= throttledFactor
	case !errors.Is(err, ErrUnavailable), errors.Is(err, ErrNoStore), errors.Is(err, errAborted):
		return err
	}
	if *tries >= maxTries {
		return err
	}
	sleep.For(ctx, delay/2+rand.N(delay/2+1))
	return ctx.Err()
}

// classify turns the library's error into one of ours, with no credential in its text.
func (s *s3Store) classify(ctx context.Context, w *watch, err error) error {
	var reply minio.ErrorResponse
	var certificate *tls.CertificateVerificationError
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case w.ctx.Err() != nil:
		return errStalled
	case errors.Is(err, ErrDenied), errors.Is(err, ErrUnavailable), errors.Is(err, ErrShort), errors.Is(err, errUnordered), errors.Is(err, errNoRanges):
		return err
	case errors.As(err, &certificate):
		return fmt.Errorf("%w; to trust another authority, name its file in SSL_CERT_FILE", certificate)
	case !errors.As(err, &reply):
		return fmt.Errorf("%w: %s", ErrUnavailable, s.credentials.redact(err.Error()))
	}
	text := s.credentials.redact(replyText(reply))
	switch kind := replyKind(reply); {
	case kind == nil && strings.Contains(strings.ToLower(reply.Message), "content-md5"):
		s.needsMD5.Store(true)
		return fmt.Errorf("%w: %s", ErrUnavailable, text)
	case kind == nil:
		return fmt.Errorf("the object store refused the request: %s", text)
	case errors.Is(kind, ErrNoStore):
		return fmt.Errorf("%w: create the bucket %s, or correct its name or the endpoint", kind, s.bucket)
	case errors.Is(kind, ErrDenied):
		return fmt.Errorf("%w: %s; check the credentials, and what they may do in the bucket", kind, text)
	case errors.Is(kind, ErrUnavailable):
		return fmt.Errorf("%w: %s", kind, text)
	default:
		return kind
	}
}

func replyText(reply minio.ErrorResponse) string {
	text := reply.Code
	// A code that is an HTTP status comes with a page that is not S3's, and may quote the request.
	if reply.Message != "" && !strings.HasPrefix(reply.Code, fmt.Sprint(reply.StatusCode)) {
		text += ": " + reply.Message
	}
	if reply.Region != "" && reply.StatusCode <= http.StatusBadRequest {
		text += " (the bucket's region is " + reply.Region + ")"
	}
	return text
}

// replyKind is nil for a refusal that no retry would change.
func replyKind(reply minio.ErrorResponse) error {
	switch reply.Code {
	case "NoSuchKey":
		return ErrNotFound
	case "NoSuchBucket":
		return ErrNoStore
	case "NoSuchUpload":
		return errAborted
	case "SlowDown", "SlowDownRead", "SlowDownWrite", "Throttling", "ThrottlingException", "RequestLimitExceeded", "RequestThrottled":
		return ErrThrottled
	case "ExpiredToken", "InvalidToken", "TokenRefreshRequired":
		return ErrDenied
	case "InternalError", "RequestTimeout", "IncompleteBody", "BadDigest", "OperationAborted", "ConditionalRequestConflict":
		return ErrUnavailable
	}
	switch status := reply.StatusCode; {
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		return ErrDenied
	case status == http.StatusPreconditionFailed:
		return ErrExists
	case status == http.StatusRequestedRangeNotSatisfiable:
		return ErrShort
	case status == http.StatusTooManyRequests:
		return ErrThrottled
	case status == http.StatusNotImplemented:
		return nil
	case status >= http.StatusInternalServerError, status == http.StatusRequestTimeout, status <= http.StatusOK:
		return ErrUnavailable // The completion of an upload can fail inside a 200.
	}
	return nil
}
