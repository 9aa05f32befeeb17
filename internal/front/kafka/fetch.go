package kafka

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/topics/access"
	"geminga/internal/topics/topic"
)

const (
	// maxFetchWait bounds how long a client that has hung up goes unnoticed.
	maxFetchWait = 20 * time.Second
	// fetchLoadWait is how long partitions that are loading may hold up the others.
	fetchLoadWait = 2 * time.Second
)

func fetchAPIs() []api {
	return []api{
		on(4, 18, (*conn).fetch), on(1, 11, (*conn).listOffsets),
		on(0, 4, (*conn).offsetForLeaderEpoch), on(0, 2, (*conn).deleteRecords),
	}
}

// fetch is one request under way. It finds its partitions, waits until they have enough,
// and only then takes memory and reads, so a long poll holds nothing.
type fetch struct {
	conn    *conn
	request request
	topics  []fetchTopic
	parts   []fetchPart
	// size is that of the batches so far, and limit what they may come to.
	size, limit int
	// full is set once limit has kept a batch out.
	full bool
	// storeSlow is set once a read has given up waiting for an object store.
	storeSlow atomic.Bool
}

// fetchTopic is a topic of the request, whose partitions are the next count of the parts.
type fetchTopic struct {
	asked *kmsg.FetchRequestTopic
	found kafkaTopic
	count int
}

// fetchPart is one partition of a fetch.
type fetchPart struct {
	topic *fetchTopic
	asked *kmsg.FetchRequestTopicPartition
	place *fetchPlace // Nil if the partition is not served here.
	epoch int32

	err error
	// told says that the client has just had the error, which so does not end the wait.
	told   bool
	bounds topic.IndexBounds
	// waiting is about how many bytes it could give now.
	waiting int

	page    topic.Page
	batches [][]byte
	size    int
}

// fail keeps a client from spinning on the part's error. The pause is as long as the attempt
// took, so that the connection's other partitions get at least half of its time.
func (p *fetchPart) fail(began time.Time) {
	p.place.failure, p.place.failedAt = p.err, p.asked.FetchOffset
	p.place.retryAt = time.Now().Add(max(time.Since(began), fetchRetryPause))
}

// fetch declines sessions, as a broker may. Looking at an idle partition costs little here.
func (c *conn) fetch(r request, req *kmsg.FetchRequest) kmsg.Response {
	if r.version >= 7 && req.SessionEpoch > 0 {
		resp := kmsg.NewPtrFetchResponse()
		resp.ErrorCode = kerr.FetchSessionIDNotFound.Code
		return resp
	}
	now := time.Now()
	f := &fetch{conn: c, request: r}
	c.fetching.begin(now)
	f.find(req, now)
	f.limit = min(max(int(req.MaxBytes), 0), c.server.fetches.maxReplyBytes)
	f.await(min(int(req.MinBytes), f.limit), now.Add(min(time.Duration(req.MaxWaitMillis)*time.Millisecond, maxFetchWait)))
	reply := f.fill()
	f.confirmRanges()
	for i := range f.parts {
		if place := f.parts[i].place; place != nil && place.reader != nil {
			place.reader.Rest()
		}
	}
	reply.body = f.encode()
	return reply
}

// find judges the caller's rights, and gives each partition a reader or an error.
func (f *fetch) find(req *kmsg.FetchRequest, now time.Time) {
	c, count := f.conn, 0
	for i := range req.Topics {
		count += len(req.Topics[i].Partitions)
	}
	f.topics, f.parts = make([]fetchTopic, len(req.Topics)), make([]fetchPart, 0, count)
	finder := c.topicFinder(access.Consume)
	var loading []*fetchPart
	for i := range req.Topics {
		t := &f.topics[i]
		t.asked = &req.Topics[i]
		var topicErr error
		if f.request.version >= 13 && t.asked.TopicID == [16]byte{} {
			topicErr = kerr.UnknownTopicID
		} else {
			t.found, topicErr = finder.find(f.request.ctx, t.asked.Topic, t.asked.TopicID)
		}
		for j := range t.asked.Partitions {
			p := fetchPart{topic: t, asked: &t.asked.Partitions[j], err: topicErr, bounds: topic.IndexBounds{Start: -1, End: -1}}
			var led ledPartition
			var loaded bool
			if p.err == nil {
				led, loaded, p.err = c.warm(t.found, p.asked.Partition)
			}
			if p.err == nil {
				if p.place = c.fetching.placeIn(t.found, p.asked.Partition, now); p.place == nil {
					continue // It is named twice, and answered once.
				}
			}
			f.parts, t.count = append(f.parts, p), t.count+1
			switch p := &f.parts[len(f.parts)-1]; {
			case p.err != nil:
			case loaded:
				f.attach(p, led, now)
			case p.place.reader == nil && now.Before(p.place.retryAt):
				p.err, p.told = p.place.failure, true
			default:
				loading = append(loading, p)
			}
		}
	}
	if len(loading) > 0 {
		f.awaitLoads(loading, now)
	}
}

func (f *fetch) awaitLoads(loading []*fetchPart, began time.Time) {
	ctx, cancel := context.WithTimeoutCause(f.request.ctx, fetchLoadWait, errTimeout)
	defer cancel()
	for _, p := range loading {
		p.place.closeReader()
		if led, err := f.conn.partition(ctx, p.topic.found, p.asked.Partition); err != nil {
			p.err = err
			p.fail(began)
		} else {
			f.attach(p, led, began)
		}
	}
}

func (f *fetch) attach(p *fetchPart, led ledPartition, now time.Time) {
	if p.epoch, p.err = led.epoch, led.checkEpoch(p.asked.CurrentLeaderEpoch); p.err != nil {
		return
	}
	place := p.place
	if place.reader == nil || place.reader.Topic() != led.Topic {
		place.closeReader()
		place.reader, place.retryAt = led.NewIndexReader(f.conn.fetching.wake), time.Time{}
	}
	if now.Before(place.retryAt) && place.failedAt == p.asked.FetchOffset {
		p.err, p.told = place.failure, true
	}
}

// await returns once minBytes could be read, some partition has an error that is news,
// the deadline has passed, or the server is closing.
func (f *fetch) await(minBytes int, deadline time.Time) {
	for i := range f.parts {
		if p := &f.parts[i]; p.told && p.place.retryAt.Before(deadline) {
			deadline = p.place.retryAt
		}
	}
	if len(f.parts) == 0 || f.look(minBytes) || !time.Now().Before(deadline) {
		return
	}
	timer := time.NewTimer(time.Until(deadline))
	defer timer.Stop()
	for over := false; !over; over = f.look(minBytes) || over {
		select {
		case <-f.conn.fetching.wake:
		case <-timer.C:
			over = true
		case <-f.request.ctx.Done():
			over = true
		}
	}
	f.judgeAgain()
}

// look reports whether there is enough to answer with.
func (f *fetch) look(minBytes int) bool {
	select {
	case <-f.conn.fetching.wake: // What it stood for is about to be seen.
	default:
	}
	total, news := 0, false
	for i := range f.parts {
		p := &f.parts[i]
		if p.err == nil {
			var bytes int64
			if p.bounds, bytes, p.err = p.place.reader.Look(p.asked.FetchOffset); bytes > 0 && p.place.reader.Allowance() == 0 {
				bytes = 0
			}
			if errors.Is(p.err, topic.ErrTrimming) {
				p.fail(time.Now())
			}
			p.waiting = int(min(bytes, int64(max(p.asked.PartitionMaxBytes, 1))))
			total += p.waiting
		}
		news = news || p.err != nil && !p.told
	}
	return news || total >= minBytes
}

// judgeAgain keeps what was published after a right was revoked from a fetch that came before.
func (f *fetch) judgeAgain() {
	var judged *fetchTopic
	var verdict error
	for i := range f.parts {
		if p := &f.parts[i]; p.err == nil && p.waiting > 0 {
			if p.topic != judged {
				judged, verdict = p.topic, f.conn.judgeTopic(p.topic.found.Name.Local, access.Consume)
			}
			if p.err = verdict; verdict != nil {
				p.bounds = topic.IndexBounds{Start: -1, End: -1}
			}
		}
	}
}

// confirmRanges makes sure that no later owner has a longer log, before a client is told that
// its offset lies beyond the end. It would take that as final, and skip or repeat records.
func (f *fetch) confirmRanges() {
	var deadline time.Time
	for i := range f.parts {
		p := &f.parts[i]
		if !errors.Is(p.err, topic.ErrOutOfRange) || p.asked.FetchOffset <= p.bounds.End {
			continue
		}
		if deadline.IsZero() {
			deadline = time.Now().Add(fetchLoadWait)
		}
		ctx, cancel := context.WithDeadline(f.request.ctx, deadline)
		if err := p.place.reader.Topic().Vouch(ctx); err != nil {
			p.err = notServed(err)
		}
		cancel()
	}
}
