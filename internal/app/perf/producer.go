package perf

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"strconv"
	"time"

	"geminga/internal/base/sleep"
)

// stampSize is the start of each payload: the run's id, then the due time.
const stampSize = 16

func writeStamp(payload []byte, runID uint64, due time.Duration) {
	binary.LittleEndian.PutUint64(payload, runID)
	binary.LittleEndian.PutUint64(payload[8:], uint64(due))
}

func readStamp(payload []byte, runID uint64) (due time.Duration, ok bool) {
	if len(payload) < stampSize || binary.LittleEndian.Uint64(payload) != runID {
		return 0, false
	}
	return time.Duration(binary.LittleEndian.Uint64(payload[8:])), true
}

// A producer sends its share of the load.
type producer struct {
	run   *run
	index int
	// send takes the index of one of its topics.
	send   Send
	topics int
	// free holds the payloads that are not in flight. There are InFlight in
	// all, so taking one is the permission to send and returning one never blocks.
	free                chan []byte
	sendDelay, receipts *meterShard
}

func newProducer(r *run, index int) *producer {
	p := &producer{
		run: r, index: index, topics: r.cfg.topicsOf(index), free: make(chan []byte, r.cfg.InFlight),
		sendDelay: r.sendDelay.shard(index), receipts: r.receipt.shard(index),
	}
	// Random bytes, so that no layer gains by compressing them.
	payloads := make([]byte, r.cfg.InFlight*r.cfg.Size)
	_, _ = rand.Read(payloads) // It never fails.
	for ; len(payloads) > 0; payloads = payloads[r.cfg.Size:] {
		p.free <- payloads[:r.cfg.Size:r.cfg.Size]
	}
	return p
}

// produce sends until the run's end or until ctx ends.
func (p *producer) produce(ctx context.Context) error {
	r, cfg := p.run, p.run.cfg
	paced := cfg.Rate > 0
	var alarm alarm
	defer alarm.close()
	// Producers take turns in one sequence, which spreads them evenly in time.
	for turn, n := 0, p.index; ; turn, n = turn+1, n+cfg.Producers {
		var due time.Duration
		if paced {
			due = r.start + time.Duration(float64(n)/cfg.Rate*float64(time.Second))
			if due >= r.endsAt() {
				return nil
			}
			if err := alarm.wait(ctx, due-r.now()); err != nil {
				return fmt.Errorf("wait for the next message to be due: %w", err)
			}
		}
		payload, ok := p.admit(ctx)
		if !ok {
			return nil
		}
		if now := r.now(); paced {
			p.sendDelay.record(now - due)
		} else if due = now; due >= r.endsAt() {
			return nil
		}
		var key string
		if cfg.Keys > 0 {
			key = strconv.Itoa(n % cfg.Keys)
		}
		p.stampAndSend(ctx, (p.index+turn)%p.topics, key, payload, due)
	}
}

// touchTopics sends a message to each of its topics, unless ctx ends.
func (p *producer) touchTopics(ctx context.Context) {
	for topic := range p.topics {
		payload, ok := p.admit(ctx)
		if !ok {
			return
		}
		p.stampAndSend(ctx, topic, "", payload, p.run.now())
	}
}

func (p *producer) stampAndSend(ctx context.Context, topic int, key string, payload []byte, due time.Duration) {
	writeStamp(payload, p.run.id, due)
	p.run.sent.Add(1)
	p.send(ctx, topic, key, payload)
}

// admit waits until consumers are near the tail and a payload is free.
func (p *producer) admit(ctx context.Context) (payload []byte, ok bool) {
	r := p.run
	for r.undelivered() > r.cfg.maxBacklog()*int64(r.cfg.Subscriptions) {
		if !sleep.For(ctx, pollInterval) {
			return nil, false
		}
	}
	select {
	case payload = <-p.free:
		return payload, ctx.Err() == nil
	case <-ctx.Done():
		return nil, false
	}
}

func (p *producer) confirmed(payload []byte, err error) {
	if err != nil {
		p.run.fail(fmt.Errorf("send a message: %w", err))
		return
	}
	due, _ := readStamp(payload, p.run.id)
	p.receipts.record(p.run.now() - due)
	p.free <- payload
}
