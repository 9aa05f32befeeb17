package backup

import (
	"errors"
	"net/http"
)

// RoutePrefix starts the path of every route of a backup.
const RoutePrefix = "/admin/v2/geminga/backup/"

// Line is one line of an answer that is a stream. The last has Done or a Status, so an
// answer that is cut short never passes for whole.
type Line[T any] struct {
	Value *T   `json:"value,omitempty"`
	Done  bool `json:"done,omitempty"`
	// Status and Reason are those that a failure before the first line would have had.
	Status int    `json:"status,omitempty"`
	Reason string `json:"reason,omitempty"`
}

// ErrDenied means that a server refuses the caller, or does not have the route.
var ErrDenied = errors.New("denied")

// sourceStatuses has the errors that asking again does not cure.
var sourceStatuses = []struct {
	status int
	cause  error
}{
	{http.StatusBadRequest, ErrInvalid},
	{http.StatusNotFound, ErrNotFound},
	{http.StatusGone, ErrLapsed},
	{http.StatusUnprocessableEntity, ErrUnreadable},
	{http.StatusForbidden, ErrDenied},
	{http.StatusConflict, ErrRefused},
}

// StatusOf returns the HTTP status for an error of a Source.
func StatusOf(err error) int {
	for _, known := range sourceStatuses {
		if errors.Is(err, known.cause) {
			return known.status
		}
	}
	return http.StatusServiceUnavailable
}

// Final reports whether asking a Source again would bring the same error.
func Final(err error) bool { return StatusOf(err) != http.StatusServiceUnavailable }

// sourceFailure is an error of a server, in its own words.
type sourceFailure struct {
	cause  error
	reason string
}

func (f sourceFailure) Error() string { return f.reason }
func (f sourceFailure) Unwrap() error { return f.cause }

func failureOf(status int, reason string) error {
	for _, known := range sourceStatuses {
		if status == known.status {
			return sourceFailure{known.cause, reason}
		}
	}
	if status == http.StatusTooManyRequests || status >= 500 && status != http.StatusNotImplemented {
		return sourceFailure{nil, reason}
	}
	return sourceFailure{ErrDenied, reason}
}
