package roster

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"time"

	"geminga/internal/base/meta"
)

// LeaseTTL is how long a killed bookie's live record outlives it.
const LeaseTTL = 5 * time.Second

// reportInterval is the least time between two reports of space and load.
const reportInterval = 10 * time.Second

// Figures is what a bookie knows of itself. Report explains the fields.
type Figures struct {
	Full                               bool
	FreeBytes, TotalBytes, StoredBytes int64
	// WrittenBytes counts all that the bookie has taken since it started.
	WrittenBytes       int64
	LimboBelow, Damage int64
}

// Announcer keeps a running bookie's live record.
type Announcer struct {
	session *meta.Session
	key     string
	figures func() Figures
	log     *slog.Logger

	poked chan struct{}
	stop  context.CancelFunc
	done  chan struct{}
}

// Announce says that a bookie is running, until Close. Call it after Register,
// with the same registration. figures must be quick, and log may be nil.
func Announce(ctx context.Context, backend meta.Backend, reg Registration, figures func() Figures, log *slog.Logger) (*Announcer, error) {
	if log == nil {
		log = slog.New(slog.DiscardHandler)
	}
	a := &Announcer{
		session: meta.NewSession(backend, meta.SessionOptions{TTL: LeaseTTL, Logger: log}),
		key:     liveKey(reg.ID),
		figures: figures,
		log:     log,
		poked:   make(chan struct{}, 1),
		done:    make(chan struct{}),
	}
	first := figures()
	report := Report{Incarnation: 1 + rand.Uint64N(math.MaxUint64)}.with(first)
	err := a.session.Register(ctx, a.key, encodeReport(report))
	if err == nil {
		err = checkCurrent(ctx, backend, reg)
	}
	if err != nil {
		_ = a.session.Close(ctx) // At worst the lease runs out.
		return nil, fmt.Errorf("announce bookie %s as %q: %w", reg.ID, reg.Name, err)
	}
	running, stop := context.WithCancel(context.Background())
	a.stop = stop
	go a.run(running, report, first.WrittenBytes)
	return a, nil
}

// checkCurrent settles a race between two nodes that register under one name
// before either is live. A rival that came before our live record shows here,
// and one that comes after it is refused by Register.
func checkCurrent(ctx context.Context, store meta.Store, reg Registration) error {
	current, _, err := loadCurrent(ctx, store, reg.Name)
	switch {
	case err != nil:
		return err
	case !current.exists():
		return fmt.Errorf("%w: it has not registered", ErrUnknown)
	case current.ID != reg.ID || current.Address != reg.Address:
		return nameInUse(current)
	}
	return nil
}

// Poke publishes a change of fullness, limbo or damage at once. It never
// blocks, and does nothing on a nil Announcer, since a bookie opens before it
// is announced.
func (a *Announcer) Poke() {
	if a == nil {
		return
	}
	select {
	case a.poked <- struct{}{}:
	default:
	}
}

// Close removes the live record. If that fails, it goes with its lease.
func (a *Announcer) Close(ctx context.Context) error {
	a.stop()
	<-a.done
	return a.session.Close(ctx)
}

func (a *Announcer) run(ctx context.Context, published Report, written int64) {
	defer close(a.done)
	ticker := time.NewTicker(reportInterval)
	defer ticker.Stop()
	report, sampled := published, time.Now()
	// The session repeats a write that failed. But the first try may yet land, on
	// top of a later report, so the next tick writes even if there is no news.
	inDoubt := false
	for {
		due := false
		select {
		case <-ctx.Done():
			return
		case <-a.poked:
			report = report.with(a.figures())
		case <-ticker.C:
			figures := a.figures()
			report = report.with(figures)
			// A tick that was kept waiting is soon followed by the next.
			if elapsed := time.Since(sampled); elapsed >= reportInterval/2 {
				report.WriteBytesPerSecond = int64(float64(max(figures.WrittenBytes-written, 0)) / elapsed.Seconds())
				written, sampled = figures.WrittenBytes, time.Now()
			}
			due, inDoubt = inDoubt || report.movedFrom(published), false
		}
		if !due && report.SameState(published) {
			continue
		}
		published = report
		if err := a.publish(ctx, report); err != nil {
			inDoubt = true
			a.log.Debug("cannot publish the bookie's report; still trying", "error", err)
		}
	}
}

// publish gives up early, since the session renews no lease while it writes.
func (a *Announcer) publish(ctx context.Context, report Report) error {
	ctx, cancel := context.WithTimeout(ctx, LeaseTTL/2)
	defer cancel()
	return a.session.Register(ctx, a.key, encodeReport(report))
}

func (r Report) with(f Figures) Report {
	r.Full, r.LimboBelow, r.Damage = f.Full, f.LimboBelow, f.Damage
	r.FreeBytes, r.TotalBytes, r.StoredBytes = f.FreeBytes, f.TotalBytes, f.StoredBytes
	return r
}

// movedFrom reports whether space or load has changed enough to be worth a
// write that every node will hear of.
func (r Report) movedFrom(old Report) bool {
	moved := func(a, b, percent, least int64) bool {
		return max(a, b)-min(a, b) > max(max(a, b)/100*percent, least)
	}
	return moved(r.FreeBytes, old.FreeBytes, 2, 16<<20) ||
		moved(r.TotalBytes, old.TotalBytes, 2, 16<<20) ||
		moved(r.StoredBytes, old.StoredBytes, 2, 1<<20) ||
		moved(r.WriteBytesPerSecond, old.WriteBytesPerSecond, 20, 64<<10) ||
		r.WriteBytesPerSecond == 0 && old.WriteBytesPerSecond != 0
}
