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
)

const (
	// inquiryInterval is the time between a cut-off broker's inquiries, and
	// bounds each of their calls.
	inquiryInterval = 2 * time.Second
	// peersAsked bounds the calls of one inquiry.
	peersAsked = 4
	// fenceCheckEvery spaces the questions to bookies, which cost a few calls
	// for each partition.
	fenceCheckEvery = 3
)

// watchWhileCutOff finds out by other ways what the directory cannot show. The
// broker serves on (P6), but its bundles may have been given to another, and an
// idle consumer would then wait here for ever.
func (b *Broker) watchWhileCutOff() {
	ticker := time.NewTicker(inquiryInterval)
	defer ticker.Stop()
	for n := 0; ; {
		select {
		case <-ticker.C:
		case <-b.ctx.Done():
			return
		}
		if !b.cutOff() {
			continue
		}
		b.askPeers()
		if n++; n%fenceCheckEvery == 0 {
			b.askBookies()
		}
	}
}

func (b *Broker) askPeers() {
	brokers, _ := b.directory.Brokers() // The directory loaded before the broker started.
	ownerships, _ := b.directory.Ownerships()
	brokers = slices.DeleteFunc(brokers, func(other directory.Broker) bool { return other.Name == b.opts.Name || !other.Present() })
	ownerships = slices.DeleteFunc(ownerships, func(o directory.Ownership) bool { return o.Broker != b.opts.Name })
	rand.Shuffle(len(brokers), func(i, j int) { brokers[i], brokers[j] = brokers[j], brokers[i] })
	ctx, cancel := context.WithTimeout(b.ctx, inquiryInterval)
	defer cancel()
	var calls sync.WaitGroup
	for _, other := range brokers[:min(len(brokers), peersAsked)] {
		calls.Go(func() {
			later, _ := peer.Successors.Call(ctx, b.peers, other.Address, ownerships) // Silence says nothing.
			for _, h := range later {
				b.directory.Hear(h)
			}
		})
	}
	calls.Wait()
}

func (b *Broker) answerSuccessors(_ context.Context, held []directory.Ownership) (later []directory.Handover, _ error) {
	for _, was := range held {
		ownerships, err := b.directory.OwnershipsIn(was.Namespace)
		if err != nil {
			return nil, err
		}
		for _, o := range ownerships {
			if o.Epoch <= was.Epoch || !was.Range.Covers(o.Range) {
				continue
			}
			if owner, err := b.directory.Owner(o); err == nil {
				later = append(later, directory.Handover{Ownership: o, To: owner.Address})
			}
		}
	}
	return later, nil
}

func (b *Broker) askBookies() {
	var group errgroup.Group
	group.SetLimit(maxConcurrentLoads)
	for _, t := range b.Loaded() {
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(b.ctx, inquiryInterval)
			defer cancel()
			t.CloseIfFenced(ctx)
			return nil
		})
	}
	_ = group.Wait() // None fails.
}
