package broker_test

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/bookie"
	"geminga/internal/storage/ledger"
	"geminga/internal/storage/ledger/ledgertest"
)

// bookies is the rig's ledger.Bookies: the real bookie, or else some in memory.
// It places a ledger on the first ones, and replaces none.
type bookies struct {
	// real changes at a restart, while calls that the last client gave up on may still run.
	real atomic.Pointer[bookie.Bookie]

	mu    sync.Mutex
	fakes []*fakeBookie
}

// fakeBookie can be taken down, or lose its disk.
type fakeBookie struct {
	*ledgertest.Bookie
	among     *bookies
	id        bookiewire.BookieID
	condition ledger.Condition
	addErr    error // Follows an add that has been stored.
	// lag is how long it takes to confirm an add that it has stored.
	lag, lists atomic.Int64
	reads      atomic.Int64
}

func (b *bookies) add(n int) (added []*fakeBookie) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for range n {
		f := &fakeBookie{Bookie: ledgertest.NewBookie(), among: b, id: bookiewire.BookieID(fmt.Sprint("b", len(b.fakes)))}
		b.fakes, added = append(b.fakes, f), append(added, f)
	}
	return added
}

func (f *fakeBookie) set(c ledger.Condition) {
	f.among.mu.Lock()
	defer f.among.mu.Unlock()
	f.condition = c
}

func (f *fakeBookie) failAdds(err error) {
	f.among.mu.Lock()
	defer f.among.mu.Unlock()
	f.addErr = err
}

func (f *fakeBookie) Add(req bookiewire.Add, done func(error)) {
	f.among.mu.Lock()
	addErr := f.addErr
	f.among.mu.Unlock()
	f.Bookie.Add(req, func(err error) {
		if lag := time.Duration(f.lag.Load()); lag > 0 {
			time.AfterFunc(lag, func() { done(cmp.Or(err, addErr)) })
		} else {
			done(cmp.Or(err, addErr))
		}
	})
}

func (f *fakeBookie) Read(ctx context.Context, req bookiewire.Read) ([]bookiewire.Entry, error) {
	f.reads.Add(1)
	return f.Bookie.Read(ctx, req)
}

func (f *fakeBookie) List(ctx context.Context, req bookiewire.List) (bookiewire.Holding, error) {
	f.lists.Add(1)
	return f.Bookie.List(ctx, req)
}

func (b *bookies) Place(q ledger.Quorums, reserve bool) (ensemble []bookiewire.BookieID, _ error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, f := range b.fakes {
		if f.condition == ledger.Healthy {
			ensemble = append(ensemble, f.id)
		}
	}
	if len(b.fakes) == 0 {
		if !reserve && b.real.Load().Full() {
			return nil, bookiewire.ErrFull
		}
		ensemble = append(ensemble, b.real.Load().ID())
	}
	if len(ensemble) < q.Ensemble {
		return nil, fmt.Errorf("%w: too few for %v", bookiewire.ErrUnavailable, q)
	}
	return ensemble[:q.Ensemble], nil
}

func (b *bookies) find(id bookiewire.BookieID) (bookiewire.Bookie, ledger.Condition) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if i := slices.IndexFunc(b.fakes, func(f *fakeBookie) bool { return f.id == id }); i >= 0 {
		return b.fakes[i], b.fakes[i].condition
	}
	return b.real.Load(), ledger.Healthy
}

func (b *bookies) Bookie(id bookiewire.BookieID) (bookiewire.Bookie, error) {
	found, condition := b.find(id)
	if condition >= ledger.Down {
		return nil, bookiewire.ErrUnavailable
	}
	return found, nil
}

func (b *bookies) Condition(id bookiewire.BookieID) ledger.Condition {
	_, condition := b.find(id)
	return condition
}

func (*bookies) Replace(ledger.Vacancy) (bookiewire.BookieID, error) {
	return "", bookiewire.ErrUnavailable
}

func (*bookies) Suspect(bookiewire.BookieID) {}
func (*bookies) Changed() <-chan struct{}    { return nil }
func (*bookies) IDFloor() int64              { return 0 }
