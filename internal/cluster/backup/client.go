package backup

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"
	"unicode"

	"geminga/internal/base/sleep"
)

const (
	// clientSilence is how long a server may send nothing. It exceeds pointTimeout.
	clientSilence = 3 * time.Minute
	// clientAttempts in a row may bring nothing new, which takes about half a minute.
	// Begin has fewer, since a wrong address should not take long to show.
	clientAttempts, beginAttempts = 11, 3
	leastClientPause              = 100 * time.Millisecond
	mostClientPause               = 6 * time.Second
)

var errSilent = fmt.Errorf("the server has sent nothing for %v", clientSilence)

// Doer sends a request with the caller's credentials, as an *http.Client does.
type Doer interface {
	Do(*http.Request) (*http.Response, error)
}

// Client is a Source over HTTP. It repeats what may succeed later, and never visits
// anything twice. It is safe for concurrent use.
type Client struct {
	http Doer
	base string
}

var _ Source = (*Client)(nil)

// NewClient returns a client of the broker at a URL such as http://host:8080. The
// Doer must set no limit on the time that an answer takes.
func NewClient(doer Doer, baseURL string) *Client {
	return &Client{doer, strings.TrimRight(baseURL, "/") + RoutePrefix}
}

func sessionPath(id string) string { return "sessions/" + url.PathEscape(id) }

// Begin implements Source.
func (c *Client) Begin(ctx context.Context, id string, scope Scope) (cluster Cluster, err error) {
	if err := checkSessionID(id); err != nil {
		return Cluster{}, err
	}
	err = persist(ctx, beginAttempts, func() (bool, error) { return false, c.call(ctx, http.MethodPut, sessionPath(id), scope, &cluster) })
	if err == nil && cluster.Version != Version {
		err = fmt.Errorf("%w: the cluster makes backups of version %d, and this geminga of version %d; use the cluster's own", ErrUnreadable, cluster.Version, Version)
	}
	return cluster, err
}

// Renew implements Source.
func (c *Client) Renew(ctx context.Context, id string) error {
	return persist(ctx, clientAttempts, func() (bool, error) { return false, c.call(ctx, http.MethodPost, sessionPath(id)+"/renew", nil, nil) })
}

// End implements Source. It tries only briefly, since pins also lapse by themselves.
func (c *Client) End(ctx context.Context, id string) error {
	return persist(ctx, beginAttempts, func() (bool, error) { return false, c.call(ctx, http.MethodDelete, sessionPath(id), nil, nil) })
}

// Catalog implements Source. It does not go on after a break, as the rest would be of another revision.
func (c *Client) Catalog(ctx context.Context, scope Scope, visit func(Item) error) error {
	return persist(ctx, clientAttempts, func() (bool, error) {
		visited, err := readLines(ctx, c, "catalog", scope, visit)
		if err != nil && visited > 0 {
			return false, lastAttempt{err}
		}
		return false, err
	})
}

// Points implements Source.
func (c *Client) Points(ctx context.Context, id string, partitions []Partition, visit func(Point) error) error {
	return readEach(ctx, c, sessionPath(id)+"/points", partitions, visit)
}

// Schemas implements Source.
func (c *Client) Schemas(ctx context.Context, topics []string, visit func(Schemas) error) error {
	return readEach(ctx, c, "schemas", topics, visit)
}

// ReadRun implements Source. After a failure midway, the caller starts the run again.
func (c *Client) ReadRun(ctx context.Context, id string, run Run) (object io.ReadCloser, err error) {
	path := fmt.Sprintf("%s/ledgers/%d?first=%d&last=%d", sessionPath(id), run.Ledger, run.First, run.Last)
	err = persist(ctx, clientAttempts, func() (bool, error) {
		answer, err := c.open(ctx, http.MethodGet, path, nil)
		if err == nil {
			object = &unframer{body: answer}
		}
		return false, err
	})
	return object, err
}

// lastAttempt marks an error after which a call must not be repeated.
type lastAttempt struct{ error }

// persist repeats work until so many attempts in a row have made no progress.
func persist(ctx context.Context, attempts int, work func() (progress bool, _ error)) error {
	for failures := 1; ; failures++ {
		progress, err := work()
		for last, ok := errors.AsType[lastAttempt](err); ok; last, ok = errors.AsType[lastAttempt](err) {
			err, attempts = last.error, 0
		}
		if progress {
			failures = 1
		}
		if err == nil || Final(err) || failures >= attempts {
			return err
		}
		if !sleep.For(ctx, min(leastClientPause<<(failures-1), mostClientPause)) {
			return err
		}
	}
}

// readEach asks for one value for each question, and after a break only for the rest.
func readEach[Q, T any](ctx context.Context, c *Client, path string, questions []Q, visit func(T) error) error {
	return persist(ctx, clientAttempts, func() (bool, error) {
		if len(questions) == 0 {
			return false, nil
		}
		visited, err := readLines(ctx, c, path, questions, visit)
		if visited > len(questions) || err == nil && visited < len(questions) {
			return false, fmt.Errorf("%w: the server gave %d answers to %d questions", ErrUnreadable, visited, len(questions))
		}
		questions = questions[visited:]
		return visited > 0, err
	})
}

func readLines[T any](ctx context.Context, c *Client, path string, body any, visit func(T) error) (visited int, _ error) {
	answer, err := c.open(ctx, http.MethodPost, path, body)
	if err != nil {
		return 0, err
	}
	defer func() { _ = answer.Close() }() // Nothing was written to it.
	for lines := json.NewDecoder(answer); ; visited++ {
		var line Line[T]
		switch err := lines.Decode(&line); {
		case errors.Is(err, io.EOF):
			return visited, fmt.Errorf("the answer was cut short: %w", io.ErrUnexpectedEOF)
		case err != nil:
			return visited, fmt.Errorf("cannot read the answer: %w", err)
		case line.Done:
			return visited, nil
		case line.Value == nil:
			return visited, failureOf(line.Status, shownReason(line.Reason))
		}
		if err := visit(*line.Value); err != nil {
			return visited, lastAttempt{err}
		}
	}
}

func (c *Client) call(ctx context.Context, method, path string, body, result any) error {
	answer, err := c.open(ctx, method, path, body)
	if err != nil {
		return err
	}
	defer func() { _ = answer.Close() }() // Nothing was written to it.
	if result == nil {
		return nil
	}
	return json.NewDecoder(io.LimitReader(answer, 1<<20)).Decode(result)
}

// open returns the body of a successful answer.
func (c *Client) open(ctx context.Context, method, path string, body any) (io.ReadCloser, error) {
	var payload []byte
	if body != nil {
		payload, _ = json.Marshal(body) // It is of our own types.
	}
	ctx, cancel := context.WithCancelCause(ctx)
	answer := &watchedBody{cancel: cancel, silence: time.AfterFunc(clientSilence, func() { cancel(errSilent) })}
	defer answer.silence.Stop()
	var err error
	if answer.body, err = c.send(ctx, method, path, "application/json", bytes.NewReader(payload), int64(len(payload))); err != nil {
		cancel(nil)
		return nil, err
	}
	return answer, nil
}

// send makes one request, and turns a refusal into an error.
func (c *Client) send(ctx context.Context, method, path, contentType string, body io.Reader, size int64) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.base+path, body)
	if err != nil || request.URL.Host == "" || request.URL.Scheme != "http" && request.URL.Scheme != "https" {
		return nil, fmt.Errorf("%w: the broker's URL is not of the form http://HOST:PORT", ErrInvalid) // It may hold a password.
	}
	request.ContentLength = size
	request.Header.Set("Content-Type", contentType)
	response, err := c.http.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode/100 == 2 {
		return response.Body, nil
	}
	defer func() { _ = response.Body.Close() }() // Nothing was written to it.
	var failure struct{ Reason string }
	if json.NewDecoder(io.LimitReader(response.Body, 64<<10)).Decode(&failure) != nil || failure.Reason == "" {
		failure.Reason = fmt.Sprintf("%s answered with status %d; check that it is the HTTP port of a geminga broker", request.URL.Host, response.StatusCode)
	}
	return nil, failureOf(response.StatusCode, shownReason(failure.Reason))
}

// shownReason keeps a server's words from steering a terminal.
func shownReason(reason string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, reason)
}

// watchedBody ends a request whose server is silent. The reader's own pauses do not count.
type watchedBody struct {
	body    io.ReadCloser
	silence *time.Timer
	cancel  context.CancelCauseFunc
}

func (b *watchedBody) Read(p []byte) (int, error) {
	b.silence.Reset(clientSilence)
	defer b.silence.Stop()
	return b.body.Read(p)
}

func (b *watchedBody) Close() error {
	defer b.cancel(nil)
	return b.body.Close()
}
