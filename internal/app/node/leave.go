package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/sleep"
	"geminga/internal/cluster/directory"
	"geminga/internal/storage/roster"
)

// Nodes may stop in any order, or all at once. So a broker does not wait long for
// storage that has gone, and storage waits a little for brokers that are going.

const (
	// strandedAfter outlasts an election in etcd.
	strandedAfter = 3 * time.Second
	probeInterval = 250 * time.Millisecond
	// lingerTimeout bounds the wait for other brokers to stop.
	lingerTimeout = 5 * time.Second
)

var errStranded = errors.New("the rest of the cluster is out of reach")

func (n *Node) stopBroker(ctx context.Context, store meta.Backend, bookies *roster.Roster) error {
	stop := func(ctx context.Context) error {
		defer n.serving.Store(nil)
		return n.serving.Load().stops.run(ctx)
	}
	if n.standalone() {
		return stop(ctx)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel(nil)
	watching.Go(func() { cancel(awaitStranding(ctx, store, bookies, n.opts.Settings.AckQuorum)) })

	err := stop(ctx)
	if cause := context.Cause(ctx); errors.Is(cause, errStranded) {
		err = cause
	}
	if errors.Is(err, errStranded) || errors.Is(err, meta.ErrUnavailable) {
		n.log.Warn("the broker stopped without saving everything, so the next owners will recover its topics", "cause", err)
		return nil
	}
	if n.roles.Has(Meta | Bookie) {
		n.outlastStoppingBrokers(ctx, store)
	}
	return err
}

// awaitStranding returns errStranded once topics have had nowhere to be saved
// for a while, or nil when ctx ends.
func awaitStranding(ctx context.Context, store meta.Backend, bookies *roster.Roster, ackQuorum int) error {
	for lastWell := time.Now(); ; {
		probe, cancel := context.WithDeadline(ctx, lastWell.Add(strandedAfter))
		_, err := store.Revision(probe)
		cancel()
		if err == nil {
			err = checkBookiesLive(bookies, ackQuorum)
		}
		if err == nil {
			lastWell = time.Now()
		} else if time.Since(lastWell) >= strandedAfter {
			return fmt.Errorf("%w: %w", errStranded, err)
		}
		if !sleep.For(ctx, probeInterval) {
			return nil
		}
	}
}

func checkBookiesLive(bookies *roster.Roster, ackQuorum int) error {
	members, _ := bookies.Members() // Not knowing of any is no reason to give up.
	var known, live int
	for _, m := range members {
		if !m.Standing.Retired() {
			known++
		}
		if m.Live {
			live++
		}
	}
	if live < min(ackQuorum, known) {
		return fmt.Errorf("%d of %d bookies are running", live, known)
	}
	return nil
}

// outlastStoppingBrokers keeps this node's bookie and member of etcd for those
// that are still saving their topics.
func (n *Node) outlastStoppingBrokers(ctx context.Context, store meta.Backend) {
	ctx, cancel := context.WithTimeout(ctx, lingerTimeout)
	defer cancel()
	others := directory.Open(store, n.log)
	defer others.Close()
	for err := others.Barrier(ctx); err == nil; err = ctx.Err() {
		changed := others.Changed()
		brokers, _ := others.Brokers() // Then there is nobody to wait for.
		if !slices.ContainsFunc(brokers, func(b directory.Broker) bool { return b.Stopping }) {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}
