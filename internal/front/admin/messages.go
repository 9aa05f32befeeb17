package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"time"

	"geminga/internal/base/entry"
	"geminga/internal/topics/access"
	"geminga/internal/topics/topic"
)

var messageRoutes = []route{
	on("GET", subscriptionPath+"/position/{position}", access.Consume, (*Server).peek, "Read an entry of a backlog, counted from 1"),
	on("GET", topicPath+"/examinemessage", access.Consume, (*Server).examine, "Read an entry, counted from either end of the log").query("initialPosition", "messagePosition"),
	on("GET", topicPath+"/ledger/{ledger}/entry/{entry}", access.Consume, (*Server).getMessage, "Read an entry by its id"),
	on("GET", topicPath+"/messageid/{timestamp}", access.Consume, (*Server).findTime, "Find the first message published at or after a time").gives(messageID{}),
	on("GET", topicPath+"/getMessageIdByIndex", access.Consume, (*Server).findIndex, "Find the entry that holds a message's index").query("index").gives(messageID{}),
	on("GET", topicPath+"/lastMessageId", access.Consume, (*Server).getLastMessageID, "Get the id of the last message").gives(lastMessageID{}),
	on("PUT", topicPath+"/backlogSize", access.Consume, (*Server).getBytesAfter, "Estimate the bytes that follow a message").takes(messageID{}).gives(int64(0)),
}

var errNoMessage = fail(http.StatusNotFound, "Message not found")

// readLog runs an errand that only reads, on one log.
func readLog[T any](ctx context.Context, s *Server, r *request, e errand[T]) (result T, partition int, _ error) {
	found, err := r.resolveLog(ctx, s.resolveForReading)
	if err == nil {
		result, err = e.run(ctx, s, r, r.topic)
	}
	if errors.Is(err, topic.ErrNoMessage) {
		err = errNoMessage
	}
	return result, found.Partition, err
}

// readMessage holds a slot until the answer has been sent.
func (s *Server) readMessage(ctx context.Context, r *request, path string, here func(context.Context, *topic.Topic) (topic.Stored, error)) (any, error) {
	release, err := s.messageSlots.take(ctx, r.relayed())
	if err != nil {
		return nil, err
	}
	stored, _, err := readLog(ctx, s, r, errand[topic.Stored]{method: http.MethodGet, path: path, here: here})
	var answer response
	switch {
	case err != nil:
	case r.relayed():
		answer, err = relayedMessage(stored)
	default:
		answer, err = describeMessage(stored)
	}
	return answer.thenRelease(release, err)
}

func (s *Server) peek(ctx context.Context, r *request) (any, error) {
	n, err := wholeNumber("The position", r.params["position"], 1, math.MaxInt64)
	if err != nil {
		return nil, err
	}
	return s.readMessage(ctx, r, fmt.Sprintf("%s/position/%d", r.subscriptionPath(), n), func(ctx context.Context, t *topic.Topic) (topic.Stored, error) {
		return t.Peek(ctx, r.subscription, n)
	})
}

func (s *Server) examine(ctx context.Context, r *request) (any, error) {
	query := r.URL.Query()
	from := cmp.Or(query.Get("initialPosition"), "latest")
	if _, known := namedPositions[from]; !known {
		return nil, fail(http.StatusBadRequest, "initialPosition must be earliest or latest, not %.40q", from)
	}
	n, err := wholeNumber("messagePosition", cmp.Or(query.Get("messagePosition"), "1"), math.MinInt64, math.MaxInt64)
	if err != nil {
		return nil, err
	}
	n = max(n, 1) // As in Pulsar.
	path := fmt.Sprintf("/examinemessage?initialPosition=%s&messagePosition=%d", from, n)
	return s.readMessage(ctx, r, path, func(ctx context.Context, t *topic.Topic) (topic.Stored, error) {
		return t.Examine(ctx, n, from == "latest")
	})
}

func (s *Server) getMessage(ctx context.Context, r *request) (any, error) {
	ledgerID, ledgerErr := wholeNumber("The ledger", r.params["ledger"], math.MinInt64, math.MaxInt64)
	entryID, entryErr := wholeNumber("The entry", r.params["entry"], math.MinInt64, math.MaxInt64)
	if err := cmp.Or(ledgerErr, entryErr); err != nil {
		return nil, err
	}
	return s.readMessage(ctx, r, fmt.Sprintf("/ledger/%d/entry/%d", ledgerID, entryID), func(ctx context.Context, t *topic.Topic) (topic.Stored, error) {
		return t.Read(ctx, entry.ID{Ledger: ledgerID, Entry: entryID})
	})
}

func (s *Server) findID(ctx context.Context, r *request, path string, find func(context.Context, *topic.Topic) (entry.ID, error)) (any, error) {
	found, partition, err := readLog(ctx, s, r, errand[messageID]{
		method: http.MethodGet, path: path,
		here: func(ctx context.Context, t *topic.Topic) (messageID, error) {
			id, err := find(ctx, t)
			return describeID(id, -1), err
		},
	})
	found.PartitionIndex = partition
	return found, err
}

func (s *Server) findTime(ctx context.Context, r *request) (any, error) {
	at, err := wholeNumber("The timestamp", r.params["timestamp"], math.MinInt64, math.MaxInt64)
	if err != nil {
		return nil, err
	}
	return s.findID(ctx, r, fmt.Sprint("/messageid/", at), func(ctx context.Context, t *topic.Topic) (entry.ID, error) {
		if empty, err := t.Empty(); err != nil || empty {
			return entry.ID{}, cmp.Or(err, topic.ErrNoMessage)
		}
		return t.FindTime(ctx, time.UnixMilli(at), true)
	})
}

func (s *Server) findIndex(ctx context.Context, r *request) (any, error) {
	index, err := wholeNumber("index", r.URL.Query().Get("index"), math.MinInt64, math.MaxInt64)
	if err != nil {
		return nil, err
	}
	return s.findID(ctx, r, fmt.Sprint("/getMessageIdByIndex?index=", index), func(ctx context.Context, t *topic.Topic) (entry.ID, error) {
		return t.FindIndex(ctx, index)
	})
}

type lastMessageID struct {
	messageID
	BatchIndex int `json:"batchIndex"`
}

func (s *Server) getLastMessageID(ctx context.Context, r *request) (any, error) {
	found, err := s.resolveOne(ctx, r, http.StatusMethodNotAllowed)
	if err != nil {
		return nil, err
	}
	return errand[lastMessageID]{
		method: http.MethodGet, path: "/lastMessageId",
		here: func(ctx context.Context, t *topic.Topic) (lastMessageID, error) {
			last, err := t.LastMessageID(ctx)
			return lastMessageID{describeID(last.ID, found.Partition), last.BatchSize - 1}, err
		},
	}.run(ctx, s, r, r.topic)
}

func (s *Server) getBytesAfter(ctx context.Context, r *request) (any, error) {
	after, err := r.decodePosition(nil)
	if err != nil {
		return nil, err
	}
	size, _, err := readLog(ctx, s, r, errand[int64]{
		method: http.MethodPut, path: "/backlogSize", body: after.messageID,
		here: func(_ context.Context, t *topic.Topic) (int64, error) { return t.BytesAfter(after.id()) },
	})
	return size, err
}
