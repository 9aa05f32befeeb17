package web

import (
	"errors"
	"fmt"
	"net/http"

	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/front/agent"
	"geminga/internal/topics/schema"
)

const (
	// maxSpareNames bounds the producer names that are kept for later requests.
	maxSpareNames = 64
	noVersion     = -1
	// The errorCode of a message that may be sent again as it is, and of one that may not.
	passingFailure, lastingFailure = 1, 2
)

type produceRequest struct {
	Messages     messageList `json:"messages"`
	ProducerName string      `json:"producerName"`
	// SchemaVersion is nil or noVersion if it is not given.
	SchemaVersion *int64 `json:"schemaVersion"`
	KeySchema     string `json:"keySchema"`
	ValueSchema   string `json:"valueSchema"`
	// PayloadEncoding is ours.
	PayloadEncoding string `json:"payloadEncoding"`
}

type produceResponse struct {
	Results       []publishResult `json:"messagePublishResults"`
	SchemaVersion int64           `json:"schemaVersion"`
}

type publishResult struct {
	MessageID string  `json:"messageId,omitempty"`
	ErrorCode int     `json:"errorCode"`
	ErrorMsg  string  `json:"errorMsg,omitempty"`
	Context   *scalar `json:"context,omitempty"`
	// Pulsar sends this too, always as 0.
	SchemaVersion int `json:"schemaVersion"`
}

func (r *publishResult) set(id agent.ID, err error) {
	if err == nil {
		r.MessageID = id.Plain()
		return
	}
	r.ErrorCode, r.ErrorMsg = lastingFailure, err.Error()
	status := statusOf(err)
	if status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable && agent.Code(err) != pb.ServerError_TopicTerminatedError {
		r.ErrorCode = passingFailure
	}
}

// produce sends nothing unless every message is well formed.
func (c *session) produce() error {
	var request produceRequest
	held, err := c.readBody(&request)
	switch {
	case err != nil:
		return err
	case len(request.Messages) == 0:
		return invalid(`list the messages, as in {"messages": [{"payload": "text"}]}`)
	case len(request.ProducerName) > maxNameBytes:
		return invalid("producerName may have %d bytes at most", maxNameBytes)
	}
	typed, err := c.schemaFor(&request)
	if err != nil {
		return err
	}
	messages, err := request.encode(typed)
	if err != nil {
		return err
	}
	response := produceResponse{Results: make([]publishResult, len(messages)), SchemaVersion: noVersion}
	for i := range messages {
		response.Results[i].Context = request.Messages[i].Context
	}
	producerName, borrowed := c.server.producerName(request.ProducerName, messages)
	producer, err := c.client.Produce(c.ctx, agent.ProducerOptions{Topic: c.topic, Name: producerName, Schema: wireSchema(typed), SendTimeout: defaultSendTimeout})
	if err != nil {
		return err
	}
	if version, err := schema.ParseVersion(producer.SchemaVersion()); err == nil {
		response.SchemaVersion = int64(version)
	}
	// After a message that cannot be sent, none is: it would be stored ahead of that one's repeat.
	var unsent error
	for i, m := range messages {
		if unsent != nil {
			response.Results[i].set(agent.ID{}, errAfterFailure)
		} else if unsent = producer.Send(c.ctx, m, response.Results[i].set); unsent != nil {
			response.Results[i].set(agent.ID{}, unsent)
		}
	}
	held.Release()
	flushed := c.flush(producer)
	if detached := c.client.Close() == nil; borrowed && flushed && detached && response.allStored() {
		c.server.returnName(producerName)
	}
	c.allowWrite()
	respond(c.w, http.StatusOK, response)
	return nil
}

var errAfterFailure = errors.New("it was not sent, because an earlier message could not be")

func (r *produceResponse) allStored() bool {
	for _, result := range r.Results {
		if result.ErrorCode != 0 {
			return false
		}
	}
	return true
}

func (r *produceRequest) encode(typed *schema.Schema) ([]agent.Outgoing, error) {
	fill, err := payloadFiller(typed, r.PayloadEncoding)
	if err != nil {
		return nil, err
	}
	defer encoding.Enter().Unlock()
	messages := make([]agent.Outgoing, len(r.Messages))
	for i := range r.Messages {
		in, m := &r.Messages[i], &messages[i]
		if *m, err = in.outgoing(); err == nil {
			err = fill(&m.Message, in.Payload)
		}
		if err != nil {
			return nil, &failure{http.StatusBadRequest, fmt.Errorf("messages[%d]: %w", i, err)}
		}
		// Pulsar's own clients send a 0 for none, and without a name it could mean nothing else.
		if in.SequenceID != nil && (*in.SequenceID != 0 || r.ProducerName != "") {
			m.Sequence = new(uint64(*in.SequenceID))
		}
	}
	return messages, nil
}

// producerName lends a name to a request that has none, since a new one each time would crowd
// other producers out of deduplication. A request that numbers its messages needs an unused one.
func (s *Server) producerName(given string, messages []agent.Outgoing) (_ string, borrowed bool) {
	for i := range messages {
		if messages[i].Sequence != nil {
			return given, false
		}
	}
	if given != "" {
		return given, false
	}
	select {
	case spare := <-s.spareNames:
		return spare, true
	default:
		return "rest-" + randomName(), true
	}
}

// returnName is for a name under which nothing can still be stored, or the
// next request's messages might be taken for repeats.
func (s *Server) returnName(name string) {
	select {
	case s.spareNames <- name:
	default:
	}
}
