package ops

import (
	"context"
	"errors"
	"net/http"

	"geminga/internal/base/meta"
	"geminga/internal/topics/catalog"
)

// Catalog is what the routes need of a catalog.Catalog.
type Catalog interface {
	SetReadOnly(ctx context.Context, readOnly bool) error
	Writable(ctx context.Context) (meta.Cond, error)
	Index() (*catalog.Index, error)
}

// PolicyLock says whether tenants, namespaces, bundles and policies are read-only.
type PolicyLock struct {
	Locked bool `json:"locked"`
}

func policyLock(ctx context.Context, local Local, _ *http.Request) (any, error) {
	_, err := local.Catalog.Writable(ctx)
	if errors.Is(err, catalog.ErrReadOnly) {
		return PolicyLock{Locked: true}, nil
	}
	return PolicyLock{}, err
}

func lockPolicies(locked bool) brokerHandler {
	return func(ctx context.Context, local Local, _ *http.Request) (any, error) {
		return nil, local.Catalog.SetReadOnly(ctx, locked)
	}
}
