package archive

import (
	"context"
	"slices"
	"sync"
	"time"

	"geminga/internal/base/sleep"
	"geminga/internal/cluster/backup"
)

const (
	beatInterval = backup.PinLifetime / 10
	// staleAfter leaves room for clocks that differ, and for a run that rides out a failure.
	staleAfter = 30 * time.Minute
)

// Process is where a run is.
type Process struct {
	Host string `json:"host"`
	PID  int    `json:"pid"`
}

// Origin says what a backup is of.
type Origin struct {
	ID string `json:"id"`
	// Time is when it began.
	Time    time.Time      `json:"time"`
	Cluster backup.Cluster `json:"cluster"`
	// Namespaces are those that were chosen. None means the whole cluster.
	Namespaces []string `json:"namespaces,omitempty"`
}

// covers reports whether the backup's scope takes in some namespaces, of which none means all.
func (o Origin) covers(namespaces []string) bool {
	outside := func(name string) bool { return !slices.Contains(o.Namespaces, name) }
	return len(o.Namespaces) == 0 || len(namespaces) > 0 && !slices.ContainsFunc(namespaces, outside)
}

// marker tells other runs of a backup or a deletion. Each writes its own before it
// looks for the other's, so at least one of two sees that they overlap.
type marker struct {
	Origin
	Afresh  bool      `json:"afresh,omitempty"`
	Process Process   `json:"process"`
	Beat    time.Time `json:"beat"`
	// Stopped says that the run has ended, and left no pins or uploads.
	Stopped bool `json:"stopped,omitempty"`
}

func (a *Archive) underWay(m marker) bool {
	return !m.Stopped && time.Since(m.Beat) < staleAfter && (a.opts.Ended == nil || !a.opts.Ended(m.Process))
}

func (a *Archive) writeMarker(ctx context.Context, key string, m marker) error {
	m.Beat = time.Now().UTC()
	return a.writeRecord(ctx, key, kindMarker, m)
}

// whileBeating runs work, and calls each beat at intervals. One that fails ends the work.
func whileBeating(ctx context.Context, work func(context.Context) error, beats ...func(context.Context) error) error {
	ctx, stop := context.WithCancelCause(ctx)
	var beating sync.WaitGroup
	defer beating.Wait()
	defer stop(nil)
	for _, beat := range beats {
		beating.Go(func() {
			for {
				if !sleep.For(ctx, beatInterval) {
					return
				}
				if err := beat(ctx); err != nil {
					stop(err)
				}
			}
		})
	}
	return work(ctx)
}
