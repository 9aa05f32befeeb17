package broker

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"geminga/internal/cluster/directory"
	"geminga/internal/cluster/peer"
	"geminga/internal/topics/topic"
)

const (
	// inquiryInterval is the time between a cut-off broker's inquiries, and
	// bounds each of their calls.
	inquiryInterval = 2 * time.Second
	// peersAsked bounds the calls of one inquiry.
	peersAsked = 4
	// fenceCheckEvery spaces the passes over the bookies, which cost a few calls
	// for each partition. One inquiry asks about fenceChecks partitions.
	fenceCheckEvery, fenceChecks = 3, 512
	// claimChecks bounds the reads at once from a store that has just come back.
	claimChecks = 16
)

// watchWhileCutOff finds out by other ways what the directory cannot show. The
// broker serves on (P6), but its bundles may have been given to another, and an
// idle consumer would then wait here for ever. Once the store is back, it looks
// for what has changed without leaving a mark on the directory.
func (b *Broker) watchWhileCutOff() {
	ticker := time.NewTicker(inquiryInterval)
	defer ticker.Stop()
	var unasked []*topic.Topic
	for n, checked := 0, b.continuity(); ; {
		select {
		case <-ticker.C:
		case <-b.ctx.Done():
			return
		}
		if !b.cutOff() {
			unasked = nil
			if now := b.continuity(); b.directory.SettleHearsay(b.ctx) == nil && now != checked && b.checkClaims() == nil {
				checked = now
			}
			continue
		}
		b.askPeers()
		if n++; n%fenceCheckEvery == 0 && len(unasked) == 0 {
			// A producer finds out by writing.
			unasked = slices.DeleteFunc(b.Loaded(), func(t *topic.Topic) bool { return t.Counters().Consumers.Load()+t.Counters().IndexReaders.Load() == 0 })
		}
		batch := min(len(unasked), fenceChecks)
		b.askBookies(unasked[:batch])
		unasked = unasked[batch:]
	}
}

// continuity stays the same while the broker is in unbroken touch with the store.
type continuity struct {
	loads    uint64
	regained time.Time
}

func (b *Broker) continuity() continuity {
	return continuity{b.directory.Loads(), b.presence.Load().Regained()}
}

// checkClaims closes the partitions that a namesake has claimed, and those whose
// records a restore has taken back: they may be writing to a forgotten ledger (P1).
func (b *Broker) checkClaims() error {
	group, ctx := errgroup.WithContext(b.ctx)
	group.SetLimit(claimChecks)
	for _, s := range b.slots((*slot).hasTopic) {
		if ctx.Err() != nil {
			break
		}
		group.Go(func() error { return s.topic.CloseIfUnclaimed(ctx) })
	}
	return group.Wait()
}

// askPeers asks about every bundle, as lookups of other brokers' are answered here too.
func (b *Broker) askPeers() {
	brokers, _ := b.directory.Brokers() // The directory loaded before the broker started.
	marks, _ := b.directory.Marks()
	brokers = slices.DeleteFunc(brokers, func(other directory.Broker) bool { return other.Name == b.opts.Name || !other.Present() })
	rand.Shuffle(len(brokers), func(i, j int) { brokers[i], brokers[j] = brokers[j], brokers[i] })
	ctx, cancel := context.WithTimeout(b.ctx, inquiryInterval)
	defer cancel()
	var calls sync.WaitGroup
	for _, other := range brokers[:min(len(brokers), peersAsked)] {
		calls.Go(func() {
			later, _ := peer.Successors.Call(ctx, b.peers, other.Address, marks) // Silence says nothing.
			for _, h := range later {
				b.directory.Hear(h)
			}
		})
	}
	calls.Wait()
}

func (b *Broker) answerSuccessors(_ context.Context, marks []directory.Mark) (later []directory.Handover, _ error) {
	for _, mark := range marks {
		since, err := b.directory.Since(mark)
		if err != nil {
			return nil, err
		}
		later = append(later, since...)
	}
	return later, nil
}

func (b *Broker) askBookies(topics []*topic.Topic) {
	ctx, cancel := context.WithTimeout(b.ctx, inquiryInterval)
	defer cancel()
	var calls sync.WaitGroup
	for _, t := range topics {
		calls.Go(func() { t.CloseIfFenced(ctx) })
	}
	calls.Wait()
}
