package web

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/coder/websocket"

	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/front/admission"
	"geminga/internal/front/agent"
)

// Pulsar's numbers for what goes wrong on a socket.
const (
	failedToProduce   = 1
	failedToSubscribe = 2
	badJSON           = 3
	unauthenticated   = 5
	unauthorized      = 6
	badPayload        = 7
	unknownError      = 8

	// closeCodes starts the range that WebSocket leaves to applications.
	closeCodes = 4000
)

var (
	errStopping = errors.New("the broker is stopping; connect again")
	errExpired  = &failure{http.StatusUnauthorized, errors.New("the credentials have expired; connect again with new ones")}
	errIdle     = errors.New("the socket was idle for webSocketSessionIdleTimeoutMillis")
	errFinished = errors.New("finished")
)

// failure is an error with a status of its own.
type failure struct {
	status int
	error
}

func (f *failure) Unwrap() error { return f.error }

func invalid(format string, args ...any) error {
	return &failure{http.StatusBadRequest, fmt.Errorf(format, args...)}
}

// statuses are those of Pulsar's WebSocket API. Any other code is a 503.
var statuses = map[pb.ServerError]int{
	pb.ServerError_AuthenticationError:  http.StatusUnauthorized,
	pb.ServerError_AuthorizationError:   http.StatusForbidden,
	pb.ServerError_InvalidTopicName:     http.StatusBadRequest,
	pb.ServerError_NotAllowedError:      http.StatusBadRequest,
	pb.ServerError_TopicNotFound:        http.StatusNotFound,
	pb.ServerError_SubscriptionNotFound: http.StatusNotFound,
	pb.ServerError_ProducerBusy:         http.StatusConflict,
	pb.ServerError_ProducerFenced:       http.StatusConflict,
	pb.ServerError_ConsumerBusy:         http.StatusConflict,
	pb.ServerError_ConsumerAssignError:  http.StatusConflict,
	pb.ServerError_IncompatibleSchema:   http.StatusConflict,
	pb.ServerError_TooManyRequests:      http.StatusTooManyRequests,
}

func statusOf(err error) int {
	if f, ok := errors.AsType[*failure](err); ok {
		return f.status
	}
	switch status := statuses[agent.Code(err)]; {
	case errors.Is(err, agent.ErrBadID):
		return http.StatusBadRequest
	case errors.Is(err, agent.ErrTooLarge):
		return http.StatusRequestEntityTooLarge
	case status != 0:
		return status
	}
	return http.StatusServiceUnavailable
}

// reason is the body of a refusal, and the last line of a stream that fails.
type reason struct {
	Reason string `json:"reason"`
}

func refuse(w http.ResponseWriter, why error, socket bool) {
	status := statusOf(why)
	if status == http.StatusForbidden && !socket { // As in Pulsar, and in the admin API.
		status = http.StatusUnauthorized
	}
	respond(w, status, reason{why.Error()})
}

func respond(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // A client that left needs no answer.
}

// closeCode says why a socket ends. detached is the number for losing its topic.
func closeCode(cause error, detached websocket.StatusCode) websocket.StatusCode {
	_, refused := errors.AsType[*agent.Refusal](cause)
	switch status := statusOf(cause); {
	case errors.Is(cause, errFinished):
		return websocket.StatusNormalClosure
	case errors.Is(cause, errStopping), errors.Is(cause, errIdle):
		return websocket.StatusGoingAway
	case errors.Is(cause, admission.ErrUnresponsive):
		return websocket.StatusPolicyViolation
	case errors.Is(cause, websocket.ErrMessageTooBig):
		return websocket.StatusMessageTooBig
	case status == http.StatusUnauthorized:
		return closeCodes + unauthenticated
	case status == http.StatusForbidden:
		return closeCodes + unauthorized
	case refused, status == http.StatusNotFound:
		return closeCodes + detached
	case status == http.StatusBadRequest:
		return closeCodes + badJSON
	}
	return closeCodes + unknownError
}
