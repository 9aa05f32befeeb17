package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"geminga/internal/app/pulsarclient"
	"geminga/internal/cluster/backup"
)

const (
	backupIdleConnections = 2 * maxBackupParallel
	backupSocketBuffer    = 256 << 10
)

// backupDoer sends the many requests of a backup or a restore over connections that it keeps.
type backupDoer struct {
	credentials pulsarclient.Credentials
	client      http.Client
}

// dialBackup asks the node once, so that a wrong address fails at once and is not
// taken for a restart.
func (c *adminClient) dialBackup(ctx context.Context) (*backup.Client, error) {
	if err := c.call(ctx, http.MethodGet, "/healthz", nil, nil); err != nil {
		return nil, err
	}
	credentials, err := c.credentials.load(c.url)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: credentials.TLS, TLSHandshakeTimeout: callTimeout,
		MaxIdleConnsPerHost: backupIdleConnections, IdleConnTimeout: 30 * time.Second,
		ReadBufferSize: backupSocketBuffer, WriteBufferSize: backupSocketBuffer,
	}
	return backup.NewClient(&backupDoer{credentials, http.Client{Transport: transport, CheckRedirect: followBroker}}, c.url), nil
}

// Do reads the token anew, since a backup may outlast one.
func (d *backupDoer) Do(request *http.Request) (*http.Response, error) {
	if d.credentials.Token != nil {
		token, err := d.credentials.Token()
		if err != nil {
			if request.Body != nil {
				_ = request.Body.Close() // As a client must.
			}
			return nil, err
		}
		request.Header.Set("Authorization", "Bearer "+token)
	} else if d.credentials.User != "" {
		request.SetBasicAuth(d.credentials.User, string(d.credentials.Password))
	}
	response, err := d.client.Do(request)
	if errors.Is(err, errDowngrade) {
		return nil, fmt.Errorf("%w: %w", backup.ErrDenied, errDowngrade)
	}
	return response, err
}

// explainBackupDenial adds the remedy to a cluster's refusal of the caller.
func explainBackupDenial(err error) error {
	if errors.Is(err, backup.ErrDenied) {
		return fmt.Errorf("%w; see --token, --user and --tls-cert", err)
	}
	return err
}

func checkBackupNamespaces(namespaces []string) error {
	for _, name := range namespaces {
		if tenant, rest, _ := strings.Cut(name, "/"); tenant == "" || rest == "" || strings.ContainsAny(name, ", ") || strings.Contains(rest, "/") {
			return fmt.Errorf("--namespace %.200q is not of the form TENANT/NAMESPACE; repeat the flag for several", name)
		}
	}
	return nil
}
