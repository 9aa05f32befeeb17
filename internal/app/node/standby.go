package node

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"geminga/internal/base/meta"
)

const (
	brokerElection = "elections/broker"
	// standbyPoll is the time between looks at the election, for a node that
	// does not hold a term.
	standbyPoll = 2 * time.Second
)

// standby lets one of a cluster's brokers serve at a time, since brokers cannot
// yet share bundles. Safety does not rest on it: claims and fences stop a broker
// that is late to learn of its successor (P5).
//
// The end of a term stops nothing, since it may only mean that the metadata
// store is away (P6). A broker stops once it has seen another elected.
type standby struct {
	store meta.Backend
	name  string
	log   *slog.Logger
	// serve starts the broker unless it runs, and yield stops it if it does. They
	// are called one at a time.
	serve func(term context.Context)
	yield func(why error)
}

// start stands for election. halt ends the calls to serve and yield, and
// resign then lets another broker in.
func (s standby) start() (halt, resign func()) {
	terms := make(chan context.Context)
	resign = goUntilStopped(func(ctx context.Context) {
		meta.Campaign(ctx, s.store, brokerElection, s.name, meta.SessionOptions{Logger: s.log}, func(term context.Context, _ meta.Term) {
			select {
			case terms <- term:
			case <-term.Done():
			}
			<-term.Done()
		})
	})
	return goUntilStopped(func(ctx context.Context) { s.follow(ctx, terms) }), resign
}

func (s standby) follow(ctx context.Context, terms <-chan context.Context) {
	// A leader of our own name is ourselves, about to get a term, unless it stays.
	namesakeSeen := false
	for wait := time.Duration(0); ctx.Err() == nil; wait = standbyPoll {
		select {
		case term := <-terms:
			namesakeSeen = false
			s.hold(ctx, term)
		case <-time.After(wait):
			leader, err := meta.Leader(ctx, s.store, brokerElection)
			if err == nil && leader != "" && (leader != s.name || namesakeSeen) {
				s.yield(fmt.Errorf("this broker is a standby, since broker %q is serving; it takes over when that one stops", leader))
			}
			namesakeSeen = err == nil && leader == s.name
		case <-ctx.Done():
		}
	}
}

func (s standby) hold(ctx, term context.Context) {
	term, cancel := context.WithCancel(term)
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	s.serve(term)
	<-term.Done()
}

// goUntilStopped runs work until the returned function ends its context, which
// then waits for it.
func goUntilStopped(work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}
