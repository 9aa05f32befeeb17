package peer

import (
	"context"
	"errors"

	"geminga/internal/base/bundle"
	"geminga/internal/base/meta"
	"geminga/internal/base/name"
	"geminga/internal/base/removal"
	"geminga/internal/cluster/directory"
	"geminga/internal/storage/ledger"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/topic"
	"geminga/internal/topics/trashed"
)

var (
	// ErrNotLeader means that the broker does not lead, or not yet.
	ErrNotLeader = errors.New("the brokers have no leader yet; try again")
	// ErrNoBroker means that no broker can take a bundle.
	ErrNoBroker = errors.New("no broker can take the bundle; start or uncordon one")
	// ErrInactiveBroker means that a bundle's destination is not running.
	ErrInactiveBroker = errors.New("the broker is not active")
	// ErrIsolated means that isolation policies keep a bundle from its destination.
	ErrIsolated = errors.New("the broker may not have the bundle")
	// ErrStaleBundle means that a range is not one of its namespace's bundles.
	ErrStaleBundle = errors.New("no such bundle")
)

// kinds names the errors that callers tell apart. The names are part of the protocol.
var kinds = map[string]error{
	"not-leader": ErrNotLeader, "no-broker": ErrNoBroker, "inactive-broker": ErrInactiveBroker,
	"stale-bundle": ErrStaleBundle, "invalid-bundle": bundle.ErrInvalid, "unreachable": ErrUnreachable,
	"unknown-broker": directory.ErrUnknownBroker, "no-namespace": catalog.ErrNamespaceNotFound,
	"read-only": catalog.ErrReadOnly, "in-use": topic.ErrInUse,
	"isolated": ErrIsolated, "no-topic": catalog.ErrTopicNotFound, "not-allowed": topic.ErrNotAllowed,
	"not-in-trash": trashed.ErrGone, "cannot-restore": trashed.ErrTaken, "frozen": removal.ErrFrozen, "invalid-name": name.ErrInvalid,
	"conflict": meta.ErrConflict, "unavailable": meta.ErrUnavailable,
	"bad-record": meta.ErrBadRecord, "damaged": ledger.ErrDamaged,
	"timeout": context.DeadlineExceeded, "canceled": context.Canceled,
}

// remoteError is an error of the broker that was called.
type remoteError struct {
	Kinds  []string `json:"kinds"`
	Reason string   `json:"reason"`
}

func newRemoteError(err error) *remoteError {
	e := &remoteError{Reason: err.Error()}
	for kind, sentinel := range kinds {
		if errors.Is(err, sentinel) {
			e.Kinds = append(e.Kinds, kind)
		}
	}
	return e
}

func (e *remoteError) Error() string { return e.Reason }

func (e *remoteError) Unwrap() (errs []error) {
	for _, kind := range e.Kinds {
		if sentinel := kinds[kind]; sentinel != nil {
			errs = append(errs, sentinel)
		}
	}
	return errs
}
