package broker

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"geminga/internal/base/sleep"
	"geminga/internal/cluster/peer"
	"geminga/internal/topics/topic"
)

const (
	// Rates cover the time since they were last asked for, if that is between these two.
	// Sooner, the last answer stands. Later, they are measured over firstVitalsSpan.
	leastVitalsSpan, mostVitalsSpan = time.Second, 15 * time.Second
	firstVitalsSpan                 = 250 * time.Millisecond
	// backlogRest keeps the visits to every loaded partition to a twentieth of the time.
	backlogRest = 20
)

// Vitals is a broker with its traffic, which is nil if it did not answer.
type Vitals struct {
	Status
	Traffic *peer.Traffic
}

// Vitals describes every broker as the watched records show it, and so never waits for the store.
func (b *Broker) Vitals(ctx context.Context) ([]Vitals, error) {
	brokers, err := b.directory.Brokers()
	if err != nil {
		return nil, err
	}
	// Both rounds of calls run at once, so that a silent broker is waited for once.
	var statuses []Status
	var calls errgroup.Group
	calls.SetLimit(maxConcurrentLoads + 1)
	calls.Go(func() (err error) {
		statuses, err = b.brokersAsWatched(ctx)
		return err
	})
	traffic := make([]*peer.Traffic, len(brokers))
	for i, other := range brokers {
		if other.Present() {
			calls.Go(func() error {
				if t, err := peer.Vitals.Call(ctx, b.peers, other.Address, peer.None{}); err == nil {
					traffic[i] = &t
				}
				return nil
			})
		}
	}
	err = calls.Wait()
	byName, all := map[string]*peer.Traffic{}, make([]Vitals, len(statuses))
	for i, other := range brokers {
		byName[other.Name] = traffic[i]
	}
	for i, s := range statuses {
		all[i] = Vitals{s, byName[s.Name]}
	}
	return all, err
}

// vitalsMeter works out rates only when asked, so a broker that nobody watches pays nothing.
type vitalsMeter struct {
	b *Broker
	// turn holds a token while someone uses the fields below, which may take a while.
	turn       chan struct{}
	last       vitalsSample
	traffic    peer.Traffic
	backlogDue time.Time
}

// vitalsSample has totals since the broker started.
type vitalsSample struct {
	at                                         time.Time
	messagesIn, messagesOut, bytesIn, bytesOut int64
	confirms                                   []peer.Bucket
}

func (b *Broker) openVitals() {
	peer.Vitals.Handle(b.peers, (&vitalsMeter{b: b, turn: make(chan struct{}, 1)}).answer)
}

func (m *vitalsMeter) sample() vitalsSample {
	c := m.b.shared.Counters
	s := vitalsSample{time.Now(), c.MessagesIn.Load(), c.MessagesOut.Load(), c.BytesIn.Load(), c.BytesOut.Load(), nil}
	if m.b.opts.Confirms != nil {
		s.confirms = m.b.opts.Confirms()
	}
	return s
}

func (m *vitalsMeter) answer(ctx context.Context, _ peer.None) (peer.Traffic, error) {
	select {
	case m.turn <- struct{}{}:
		defer func() { <-m.turn }()
	case <-ctx.Done():
		return peer.Traffic{}, context.Cause(ctx)
	}
	before := m.last
	switch age := time.Since(before.at); {
	case age < leastVitalsSpan:
		return m.traffic, nil
	case age > mostVitalsSpan:
		if before = m.sample(); !sleep.For(ctx, firstVitalsSpan) {
			return peer.Traffic{}, context.Cause(ctx)
		}
	}
	now, loaded, c := m.sample(), m.b.Loaded(), m.b.shared.Counters
	rate := func(from, to int64) float64 { return float64(to-from) / now.at.Sub(before.at).Seconds() }
	t := peer.Traffic{
		RateIn: rate(before.messagesIn, now.messagesIn), RateOut: rate(before.messagesOut, now.messagesOut),
		BytesRateIn: rate(before.bytesIn, now.bytesIn), BytesRateOut: rate(before.bytesOut, now.bytesOut),
		Confirms: slices.Clone(now.confirms), Backlog: m.traffic.Backlog,
		Loaded: len(loaded), Producers: c.Producers.Load(), Consumers: c.Consumers.Load(),
	}
	for i, bucket := range before.confirms {
		t.Confirms[i].Count -= bucket.Count
	}
	if now.at.After(m.backlogDue) {
		t.Backlog = 0
		topic.ReadAll(loaded, false, func(r *topic.Reading) { t.Backlog += r.Backlog })
		m.backlogDue = now.at.Add(backlogRest * time.Since(now.at))
	}
	m.last, m.traffic = now, t
	return t, nil
}
