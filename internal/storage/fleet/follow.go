package fleet

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/sleep"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/bookienet"
	"geminga/internal/storage/ledger"
	"geminga/internal/storage/roster"
)

const (
	// catchUpPause bounds what callers who keep failing can cost the store.
	catchUpPause = 5 * time.Second
	waitPause    = 250 * time.Millisecond
)

// Sync brings the fleet up to date with every write to the roster that finished
// before the call. It fails with meta.ErrUnavailable if the store is away.
func (f *Fleet) Sync(ctx context.Context) error {
	if err := f.opts.Roster.Barrier(ctx); err != nil {
		return fmt.Errorf("load the list of bookies: %w", err)
	}
	return f.update()
}

// Wait is Sync for a node that is starting: it keeps trying while the store is
// away, until ctx ends.
func (f *Fleet) Wait(ctx context.Context) error {
	for {
		err := f.Sync(ctx)
		if !errors.Is(err, meta.ErrUnavailable) {
			return err
		}
		select {
		case <-time.After(waitPause):
		case <-ctx.Done():
			return err
		case <-f.ctx.Done():
			return errClosed
		}
	}
}

// follow keeps the view current. It has a timer only while a bookie is Down.
func (f *Fleet) follow() {
	for failing := false; ; {
		changed := f.opts.Roster.Changed()
		err := f.update()
		if errors.Is(err, meta.ErrBadRecord) && !failing {
			f.opts.Logger.Error("cannot read the list of bookies; using it as it last was", "error", err)
		}
		failing = errors.Is(err, meta.ErrBadRecord)

		var loss <-chan time.Time
		if at, ok := f.view.Load().nextLoss(f.opts.LostAfter); ok && err == nil {
			loss = time.After(time.Until(at))
		}
		select {
		case <-changed:
		case <-loss:
		case <-f.ctx.Done():
			return
		}
	}
}

// doubtRoster is for failures that a stale roster would explain. A watch can
// stall without a word, and a barrier is what finds that out and mends it.
func (f *Fleet) doubtRoster() {
	select {
	case f.doubt <- struct{}{}:
	default:
	}
}

func (f *Fleet) catchUp() {
	for {
		select {
		case <-f.doubt:
		case <-f.ctx.Done():
			return
		}
		_ = f.opts.Roster.Barrier(f.ctx) // Whoever still fails will ask again.
		if !sleep.For(f.ctx, catchUpPause) {
			return
		}
	}
}

// update makes a view of the roster as it is now.
func (f *Fleet) update() error {
	old, next, unwanted, err := f.advance()
	if err != nil {
		return err
	}
	for _, client := range unwanted {
		client.Close()
	}
	for _, m := range next.members {
		if was := old.byID[m.ID]; was != nil && was.condition != m.condition {
			f.logCondition(m)
		}
	}
	return nil
}

// advance publishes the next view, and returns the clients that it has no use for.
func (f *Fleet) advance() (old, next *view, unwanted []*bookienet.Client, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ctx.Err() != nil {
		return nil, nil, nil, errClosed
	}
	listed, err := f.opts.Roster.Members()
	if err != nil {
		return nil, nil, nil, err
	}
	old = f.view.Load()
	next = &view{byID: make(map[bookiewire.BookieID]*member, len(listed)), changed: old.changed}
	news, now := !old.loaded() || len(listed) != len(old.members), time.Now()
	for _, l := range listed {
		was := old.byID[l.ID]
		m := nextMember(was, l, f.isLocal(l.ID), now, f.opts.LostAfter)
		next.members, next.byID[m.ID] = append(next.members, m), m
		news = news || m.newsSince(was)
		if m.condition != ledger.Retired {
			next.idFloor = max(next.idFloor, m.LimboBelow)
		}
	}
	if news {
		next.changed = make(chan struct{})
		defer close(old.changed) // Last, so that whoever wakes finds all in place.
	}
	f.view.Store(next) // Before any kick, since a client takes its address from here.

	for _, was := range old.members {
		// Only a restore of the metadata takes a bookie off the roster.
		switch m := next.byID[was.ID]; {
		case m == nil || m.unreachable != nil:
			if client := was.peer.client.Swap(nil); client != nil {
				unwanted = append(unwanted, client)
			}
		case m.Incarnation != was.Incarnation:
			m.peer.suspectUntil.Store(0)
			m.peer.kick()
		case m.Live && !was.Live:
			m.peer.kick()
		}
	}
	return old, next, unwanted, nil
}

func (f *Fleet) logCondition(m *member) {
	level, text := slog.LevelInfo, "bookie is up"
	switch {
	case m.Standing == roster.Superseded && f.isLocal(m.ID):
		level, text = slog.LevelError, "another node has taken this bookie's name; stop one of the two, and restart the other"
	case m.condition == ledger.Retired:
		text = "bookie is " + m.Standing.String()
	case m.condition == ledger.Lost:
		level, text = slog.LevelWarn, "bookie has been down too long; its copies will be made anew"
	case m.condition == ledger.Down:
		level, text = slog.LevelWarn, "bookie is down"
	case m.condition == ledger.Leaving:
		text = "bookie is draining"
	}
	f.opts.Logger.Log(f.ctx, level, text, "name", m.Name, "bookie", m.ID)
}
