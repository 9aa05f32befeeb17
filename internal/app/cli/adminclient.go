package cli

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

	"github.com/spf13/cobra"

	"geminga/internal/app/cli/termtext"
	"geminga/internal/app/pulsarclient"
	"geminga/internal/front/ops"
)

const (
	defaultAdminURL = "http://127.0.0.1:8080"
	// callTimeout is longer than a node works on a request.
	callTimeout     = time.Minute
	maxResponseSize = 64 << 20
	maxRedirects    = 10
)

// adminClient calls a node's routes. A path is under ops.Prefix unless it starts with a slash.
type adminClient struct {
	url         string
	credentials credentialFlags
	// heard, if set, is given the headers of each success.
	heard func(http.Header)
}

func (c *adminClient) addFlag(cmd *cobra.Command) { c.addFlagsFor(cmd, "node") }

// addBrokerFlag is addFlag for a command that only a broker answers.
func (c *adminClient) addBrokerFlag(cmd *cobra.Command) { c.addFlagsFor(cmd, "broker") }

func (c *adminClient) addFlagsFor(cmd *cobra.Command, role string) {
	cmd.Flags().StringVar(&c.url, "admin-url", defaultAdminURL, "`URL` of the HTTP port of any "+role)
	c.credentials.add(cmd)
	obeyContext(cmd, "admin-url", &c.url, &c.credentials)
}

func isAdminURL(u *url.URL) bool {
	return (u.Scheme == "http" || u.Scheme == "https") && u.Host != "" && u.RawQuery == ""
}

// passingError is a failure that asking again may cure.
type passingError struct{ error }

func (e passingError) Unwrap() error { return e.error }

// refusalError is a server's answer other than success.
type refusalError struct {
	status int
	reason string
}

func (e refusalError) Error() string { return e.reason }

// httpStatus is 0 unless err is a server's answer.
func httpStatus(err error) int {
	refusal, _ := errors.AsType[refusalError](err)
	return refusal.status
}

// call sends body as JSON unless it is nil, and likewise decodes into result.
// An answer with no content leaves result as it is.
func (c *adminClient) call(ctx context.Context, method, path string, body, result any) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	response, err := c.open(ctx, method, path, body)
	if err != nil {
		return err
	}
	defer func() { _ = response.Close() }()
	if result == nil || response == http.NoBody {
		return nil
	}
	if err := json.NewDecoder(io.LimitReader(response, maxResponseSize)).Decode(result); err != nil {
		return passingError{fmt.Errorf("cannot read the answer of %s: %w", c.shownURL(), err)}
	}
	return nil
}

// open returns the body of a successful response.
func (c *adminClient) open(ctx context.Context, method, path string, body any) (io.ReadCloser, error) {
	base, err := url.Parse(c.url)
	if err != nil || !isAdminURL(base) {
		return nil, usageErrorf("--admin-url %.200q is not of the form http://HOST:PORT", c.shownURL())
	}
	var payload []byte
	if body != nil {
		if payload, err = json.Marshal(body); err != nil {
			return nil, err
		}
	}
	if !strings.HasPrefix(path, "/") {
		path = ops.Prefix + path
	}
	request, err := http.NewRequestWithContext(ctx, method, strings.TrimRight(c.url, "/")+path, bytes.NewReader(payload))
	if err != nil {
		return nil, err
	}
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	response, err := c.send(request)
	if refusal := pulsarclient.ExplainTLS(err); refusal != nil {
		return nil, withExit(exitRefused, refusal)
	} else if errors.Is(err, errDowngrade) {
		return nil, errDowngrade
	} else if dropped, ok := errors.AsType[droppedChangeError](err); ok {
		return nil, dropped
	} else if urlErr, ok := errors.AsType[*url.Error](err); ok {
		err = fmt.Errorf("cannot reach %s: %w; start a node, or name the HTTP port of one with --admin-url", base.Redacted(), urlErr.Err)
		return nil, passingError{withExit(exitUnreachable, err)}
	} else if err != nil {
		return nil, err
	}
	if response.StatusCode/100 == 2 && c.heard != nil {
		c.heard(response.Header)
	}
	if response.StatusCode/100 == 2 && response.ContentLength != 0 {
		return response.Body, nil
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode/100 == 2 {
		return http.NoBody, nil
	}
	return nil, explainRefusal(base, response)
}

// shownURL is the URL without any user and password.
func (c *adminClient) shownURL() string { return c.url[strings.LastIndex(c.url, "@")+1:] }

var errDowngrade = errors.New("the server redirects from HTTPS to plain HTTP, which is not followed; give every broker a webServicePortTls")

// droppedChangeError is a redirect that turns a change into a GET, whose success would pass for the change's.
type droppedChangeError struct {
	status int
	to     string
}

func (e droppedChangeError) Error() string {
	return fmt.Sprintf("the server redirects with status %d to %s, which would drop the change; give an --admin-url that needs no such redirect", e.status, e.to)
}

// send reads the credentials anew, since a command that waits may outlast a token.
func (c *adminClient) send(request *http.Request) (*http.Response, error) {
	credentials, err := c.credentials.load(c.url)
	if err != nil {
		return nil, err
	}
	if credentials.Token != nil {
		token, err := credentials.Token()
		if err != nil {
			return nil, err
		}
		request.Header.Set("Authorization", "Bearer "+token)
	} else if credentials.User != "" {
		request.SetBasicAuth(credentials.User, string(credentials.Password))
	}
	client := http.Client{
		Transport:     &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: credentials.TLS, DisableKeepAlives: true},
		CheckRedirect: followBroker,
	}
	return client.Do(request)
}

// followBroker keeps the credentials when a broker names a topic's owner, which
// is another host. The library would drop them.
func followBroker(next *http.Request, earlier []*http.Request) error {
	first := earlier[0]
	if next.URL.Query().Get("authoritative") == "true" && isTopicRoute(first.URL.Path) {
		// With that flag the first broker fetches the answer. The owner may be out of reach, as behind a tunnel.
		again := *first.URL
		again.RawQuery = next.URL.RawQuery
		next.URL = &again
	}
	switch {
	case len(earlier) > maxRedirects:
		return errors.New("the brokers keep redirecting to each other")
	case first.URL.Scheme == "https" && next.URL.Scheme != "https":
		return errDowngrade
	case next.Method != first.Method:
		return droppedChangeError{next.Response.StatusCode, next.URL.Scheme + "://" + next.URL.Host}
	}
	proof := earlier[len(earlier)-1].Header["Authorization"]
	if proof != nil && next.Response.StatusCode == http.StatusTemporaryRedirect {
		next.Header["Authorization"] = proof
	}
	return nil
}

func isTopicRoute(path string) bool {
	return strings.Contains(path, "/admin/v2/persistent/") || strings.Contains(path, "/admin/v2/non-persistent/")
}

func explainRefusal(base *url.URL, response *http.Response) error {
	var failure ops.Failure
	exit := exitForHTTP(response.StatusCode)
	if json.NewDecoder(io.LimitReader(response.Body, 64<<10)).Decode(&failure) != nil || failure.Reason == "" {
		failure.Reason = fmt.Sprintf("%s answered with status %d; check that --admin-url is the HTTP port of a geminga node",
			base.Redacted(), response.StatusCode)
		// Another program's 404 must not tell a script that a topic is gone.
		if exit != exitRefused {
			exit = exitUnreachable
		}
	}
	err := withExit(exit, refusalError{response.StatusCode, termtext.Printable(failure.Reason)})
	switch response.StatusCode {
	case http.StatusServiceUnavailable:
		return passingError{err}
	case http.StatusUnauthorized:
		return fmt.Errorf("%w; see --token, --user and --tls-cert", err)
	}
	return err
}
