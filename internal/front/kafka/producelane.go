package kafka

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"geminga/internal/base/formats"
	"geminga/internal/front/admission"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/throttle"
	"geminga/internal/topics/topic"
)

const (
	// maxLanes limits the partitions that a connection has lately produced to.
	maxLanes = 100_000
	// maxStrayLanes limits those that are opened between two sweeps for partitions that were not found.
	maxStrayLanes = 1024
	// A lane that is unused for laneIdleTime is closed within laneSweepPause. That is
	// longer than any request waits, and shorter than a topic keeps an unused ledger open.
	laneIdleTime   = 4 * time.Minute
	laneSweepPause = time.Minute
)

var errTooManyLanes = refusal{kerr.PolicyViolation, fmt.Sprintf("a connection may produce to at most %d partitions; open another", maxLanes)}

// producing is the state of one connection.
type producing struct {
	// sending is its share of the memory for batches that are not yet durable.
	sending *admission.Credit
	// wake has a token when a batch that waits may be able to go on.
	wake       chan struct{}
	requests   uint64
	unanswered int
	gathered   []*produceLane // Those with batches that flushProduced is to publish.
	// severalBatches describes the last large request, and borrowed is the present one's frame if that is reused.
	severalBatches bool
	borrowed       *[]byte

	mu      sync.Mutex
	lanes   map[laneKey]*produceLane
	strays  int
	sweeper *time.Timer // Set while there are lanes.
}

// laneKey is a partition as the client names it.
type laneKey struct {
	name  string
	id    [16]byte
	index int32
}

// produceLane is a connection's way to one partition. It outlasts its attachments.
type produceLane struct {
	lastUsed   time.Time // Under the mutex of producing.
	attachment atomic.Pointer[laneAttachment]
	inFlight   atomic.Int32 // Batches that are gathered, or with the topic.
	laneOrder

	// These belong to the connection's goroutine.
	request     uint64 // The last to name it.
	gathered    []*topic.Batch
	gatheredFor *topic.Producer
}

// laneAttachment is a lane's producer on a loaded partition.
type laneAttachment struct {
	conn       *conn
	topicID    catalog.ID
	partition  *topic.Topic
	producer   *topic.Producer
	pass       *throttle.Pass
	idempotent bool
	dropped    atomic.Bool
}

// Dropped implements topic.Client. Kafka's client need not hear of it: its next batch attaches again.
func (a *laneAttachment) Dropped() {
	a.dropped.Store(true)
	a.conn.producing.raise()
}

// Alive implements topic.Client. Kafka has no ping.
func (a *laneAttachment) Alive(context.Context) bool { return a.conn.ctx.Err() == nil }

func (a *laneAttachment) serves(part *producePart) bool {
	if a == nil || a.dropped.Load() || a.topicID != part.topic.ID || part.claim.idempotent && !a.idempotent {
		return false
	}
	select {
	case <-a.partition.Closing():
		return false
	default:
		return true
	}
}

// count numbers a request. The first sets up what most connections never need.
func (p *producing) count(limits *admission.Limits) {
	if p.requests++; p.sending == nil {
		p.sending, p.wake = admission.NewCredit(limits.BufferSize()/4), make(chan struct{}, 1)
	}
}

func (p *producing) raise() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// joinLane gives a batch its lane, and returns why it can go no further, which may be findErr.
// One whose topic may yet turn up needs a lane too, to keep later batches behind it.
func (run *produceRun) joinLane(part *producePart, key laneKey, findErr error) error {
	if findErr != nil && !produceRetriable(findErr) || len(key.name) > maxTopicNameBytes {
		return findErr
	}
	p := &run.producing
	lane := p.lane(key, findErr != nil, run.arrived)
	switch {
	case lane == nil:
		return cmp.Or[error](findErr, errTooManyLanes)
	case lane.request == p.requests:
		return errNamedTwice
	}
	lane.request, part.lane = p.requests, lane
	return findErr
}

// lane returns nil if there are too many.
func (p *producing) lane(key laneKey, stray bool, now time.Time) *produceLane {
	p.mu.Lock()
	defer p.mu.Unlock()
	lane := p.lanes[key]
	if lane == nil {
		if len(p.lanes) >= maxLanes || stray && p.strays >= maxStrayLanes {
			return nil
		}
		if stray {
			p.strays++
		}
		if p.lanes == nil {
			p.lanes, p.sweeper = map[laneKey]*produceLane{}, time.AfterFunc(laneSweepPause, func() { p.sweep(laneIdleTime) })
		}
		lane = &produceLane{}
		p.lanes[key] = lane
	}
	lane.lastUsed = now
	return lane
}

// sweep closes the lanes that have been unused for a time.
func (p *producing) sweep(idle time.Duration) {
	var closed []*produceLane
	now := time.Now()
	p.mu.Lock()
	p.strays = 0
	maps.DeleteFunc(p.lanes, func(_ laneKey, lane *produceLane) bool {
		unused := now.Sub(lane.lastUsed) >= idle
		if unused {
			closed = append(closed, lane)
		}
		return unused
	})
	if len(p.lanes) > 0 {
		p.sweeper.Reset(laneSweepPause)
	} else if p.lanes != nil {
		p.sweeper.Stop()
		p.lanes, p.sweeper = nil, nil
	}
	p.mu.Unlock()
	for _, lane := range closed {
		lane.detach()
	}
}

// closeProducing is called once, after the socket is closed. What was published is still stored.
func (c *conn) closeProducing() { c.producing.sweep(0) }

// rest gives up the lane's turn at the limits on publishing.
func (l *produceLane) rest() {
	if a := l.attachment.Load(); a != nil {
		a.pass.Rest()
	}
}

func (l *produceLane) detach() {
	if a := l.attachment.Swap(nil); a != nil {
		a.producer.Detach()
	}
}

// gather sets a batch aside, so that those which arrived together take one turn of their topic.
func (c *conn) gather(part *producePart, to *topic.Producer) {
	lane := part.lane
	if len(lane.gathered) == 0 {
		c.producing.gathered = append(c.producing.gathered, lane)
	}
	part.Sender = part
	lane.gathered, lane.gatheredFor = append(lane.gathered, &part.Batch), to
	lane.inFlight.Add(1)
}

// flushProduced is called whenever the connection is about to wait.
func (c *conn) flushProduced() {
	p := &c.producing
	for _, lane := range p.gathered {
		lane.gatheredFor.PublishBatches(lane.gathered)
		lane.gathered, lane.gatheredFor = nil, nil
	}
	clear(p.gathered)
	p.gathered = p.gathered[:0]
}

type attachResult struct {
	part       *producePart
	attachment *laneAttachment
	err        error
}

// startAttach replaces a lane's attachment. The result comes by the time that the request's waits end.
func (run *produceRun) startAttach(part *producePart) {
	part.lane.rest()
	part.lane.detach()
	if run.attached == nil {
		run.attached = make(chan attachResult, min(maxAttaching, len(run.reply.parts)))
	}
	part.attaching = true
	run.attaching++
	c, waits, results := run.conn, run.patience(), run.attached
	spec := topic.ProducerSpec{Kafka: true, Idempotent: part.claim.idempotent, ClientInfo: topic.ClientInfo{
		Name:    fmt.Sprintf("kafka-%s-%012x", strings.ToValidUTF8(run.request.clientID, "?"), rand.Uint64()>>16),
		Address: c.socket.RemoteAddr().String(), Version: c.software, Since: time.Now(),
	}}
	t, index := *part.topic, part.result.Partition
	go func() {
		ctx, cancel := context.WithTimeoutCause(waits, requestTimeout, errTimeout)
		defer cancel()
		attachment, err := c.attachProducer(ctx, t, index, spec)
		if err != nil && waits.Err() != nil {
			err = errProduceTimeout
		}
		results <- attachResult{part, attachment, err}
	}()
}

func (c *conn) attachProducer(ctx context.Context, t kafkaTopic, index int32, spec topic.ProducerSpec) (*laneAttachment, error) {
	if err := c.server.opts.Broker.RequireFormat(ctx, formats.Kafka); err != nil {
		return nil, err
	}
	led, err := c.partition(ctx, t, index)
	if err != nil {
		return nil, err
	}
	if err := c.server.opts.Schemas.CheckUntyped(ctx, t.Topic); err != nil {
		return nil, err
	}
	a := &laneAttachment{conn: c, topicID: t.ID, partition: led.Topic, idempotent: spec.Idempotent}
	spec.Client = a
	if a.producer, err = led.AddProducer(ctx, spec); err != nil {
		return nil, err
	}
	a.pass = a.producer.NewPass(c.producing.raise)
	return a, nil
}

func (run *produceRun) endAttach(result attachResult) {
	run.attaching--
	if result.part.attaching = false; result.err != nil {
		result.part.refuse(result.err)
	} else {
		result.part.lane.attachment.Store(result.attachment)
	}
}
