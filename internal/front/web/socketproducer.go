package web

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"time"

	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/front/agent"
)

const (
	defaultSendTimeout = 30 * time.Second
	// maxContextBytes limits what is kept for each pending send, to be echoed.
	maxContextBytes = 1024
)

// sendResult answers one message.
type sendResult struct {
	Result    string  `json:"result"`
	ErrorMsg  string  `json:"errorMsg,omitempty"`
	MessageID string  `json:"messageId,omitempty"`
	Context   *scalar `json:"context,omitempty"`
	// Pulsar sends these two, always as 0.
	ErrorCode     int `json:"errorCode"`
	SchemaVersion int `json:"schemaVersion"`
}

func sendFailure(number int, why error, context *scalar) sendResult {
	return sendResult{Result: fmt.Sprint("send-error:", number), ErrorMsg: why.Error(), Context: context}
}

func (c *session) producerOptions() (agent.ProducerOptions, error) {
	q := c.query
	opts := agent.ProducerOptions{
		Topic: c.topic, Name: q.name("producerName"),
		Murmur:      q.choice("hashingScheme", "JavaStringHash", "Murmur3_32Hash") == "Murmur3_32Hash",
		RoundRobin:  q.choice("messageRoutingMode", "SinglePartition", "RoundRobinPartition") == "RoundRobinPartition",
		Compression: pb.CompressionType(pb.CompressionType_value[q.choice("compressionType", "NONE", "LZ4", "ZLIB", "ZSTD", "SNAPPY")]),
		SendTimeout: q.millis("sendTimeoutMillis", defaultSendTimeout), MaxPending: q.count("maxPendingMessages", 0),
	}
	q.choice("batchingEnabled", "false")
	if q.has("initialSequenceId") {
		opts.LastSequence = new(q.number("initialSequenceId", 0, -1, math.MaxInt64/2))
	}
	return opts, q.err
}

func (c *session) produceOnSocket() error {
	opts, err := c.producerOptions()
	if err != nil {
		return err
	}
	producer, err := c.client.Produce(c.ctx, opts)
	if err != nil {
		return err
	}
	s := c.accept()
	if s == nil {
		return nil
	}
	// A message has a slot until its result is written, so reporting one never blocks.
	slots, results, written := make(chan struct{}, agent.MaxPending), make(chan *sendResult, agent.MaxPending), make(chan struct{})
	go func() {
		defer close(written)
		for result := range results {
			s.write(result)
			<-slots
		}
	}()
	quiesce := s.listen(func(frame []byte) error {
		select {
		case slots <- struct{}{}:
			sendFrame(c.ctx, producer, frame, func(result sendResult) { results <- &result })
		case <-c.ctx.Done():
		}
		return nil
	})

	// What was taken is still stored, even if the page sent it and closed the socket at once.
	<-c.ctx.Done()
	quiesce()
	c.flush(producer)
	c.detach()
	close(results)
	stop := s.cutOffAfter(farewellTime)
	<-written
	stop()
	s.close(failedToProduce)
	return nil
}

// sendFrame calls report once.
func sendFrame(ctx context.Context, producer *agent.Producer, frame []byte, report func(sendResult)) {
	var in incoming
	err := decodeStrictly(frame, &in)
	echo := in.Context
	switch {
	case echo != nil && len(*echo) > maxContextBytes:
		err, echo = fmt.Errorf("context may have %d bytes at most", maxContextBytes), nil
	case err == nil && in.SequenceID != nil && *in.SequenceID != 0: // Pulsar's own clients always send a 0.
		err = errors.New("sequenceId is not supported on a socket, which numbers its messages from the parameter initialSequenceId")
	}
	if err != nil {
		report(sendFailure(badJSON, err, echo))
		return
	}
	m, err := in.outgoing()
	if err == nil {
		m.Payload, err = decodeBase64(in.Payload)
	}
	if err != nil {
		report(sendFailure(badPayload, err, echo))
		return
	}
	done := func(id agent.ID, err error) {
		if err != nil {
			report(sendFailure(unknownError, err, echo))
		} else {
			report(sendResult{Result: "ok", MessageID: id.Base64(), Context: echo})
		}
	}
	if err := producer.Send(ctx, m, done); err != nil {
		done(agent.ID{}, err)
	}
}

func decodeBase64(payload *scalar) ([]byte, error) {
	if payload == nil {
		return nil, errors.New("the message has no payload")
	}
	encoding := base64.StdEncoding
	if len(*payload)%4 != 0 { // Pulsar needs no padding.
		encoding = base64.RawStdEncoding
	}
	decoded, err := encoding.DecodeString(string(*payload))
	if err != nil {
		return nil, fmt.Errorf("the payload is not Base64: %w", err)
	}
	return decoded, nil
}
