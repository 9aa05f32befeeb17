// Package offload decides when closed ledgers move to an object store, and when
// their bookies give them up. Each broker offloads the partitions of its bundles,
// loaded or not, and the leading broker releases for all.
//
// Invariants:
//   - No partition, unload or stop waits for any of this (P6).
//   - A ledger is listed for release before its upload starts, and until it is released or
//     gone. So no crash, move or deletion of its topic leaves it on bookies for ever.
//   - A ledger is released only under a lag that is current, and after every running
//     broker has seen an object of its store.
//   - A partition with nothing due costs no request to the metadata store, once surveyed.
package offload

import (
	"context"
	"errors"
	"iter"
	"log/slog"
	"maps"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"geminga/internal/base/audit"
	"geminga/internal/base/config"
	"geminga/internal/base/formats"
	"geminga/internal/base/meta"
	"geminga/internal/storage/ledger"
	"geminga/internal/storage/objstore"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/stream"
	"geminga/internal/topics/topic"
)

// ErrRunning means that an earlier request for the partition has not ended.
var ErrRunning = errors.New("an offload is already in progress")

// surveyPause spaces the reads of records of partitions that are not loaded.
const surveyPause = 2 * time.Millisecond

// ID names a partition.
type ID struct {
	Topic catalog.ID
	Index int
}

// Charge is a partition that the broker looks after.
type Charge struct {
	ID
	Name   string
	Policy policy.Offload
	// Loaded is nil if the partition is not. Stamp is then comparable, and changes
	// whenever its records may have.
	Loaded *topic.Topic
	Stamp  any
}

// Broker is what an Offloader needs of the broker that it runs in.
type Broker interface {
	// Charges yields the partitions whose ledgers this broker offloads, and Charge returns
	// one if it still does. Neither does I/O.
	Charges() iter.Seq[Charge]
	Charge(ID) (Charge, bool)
	Leading() bool
	// Policy returns a topic's name and policy as they are stored, also in the trash.
	Policy(ctx context.Context, id catalog.ID) (name string, _ policy.Offload, _ error)
	// CachedPolicy is the policy with no I/O, of a topic that is not in the trash.
	CachedPolicy(id catalog.ID) (policy.Offload, bool)
	// AllSee fails unless every running broker can reach a ledger's object.
	AllSee(ctx context.Context, ledger int64) error
}

// Options configures an Offloader. Trail and Formats may be nil.
type Options struct {
	Store   meta.Backend
	Ledgers *ledger.Client
	Broker  Broker
	Logger  *slog.Logger
	// Workers bounds the uploads under way, and also the releases.
	Workers int
	// Interval is the time between checks of the thresholds.
	Interval time.Duration
	// Now is the wall clock.
	Now     func() time.Time
	Trail   *audit.Trail
	Formats *formats.Gate
}

// Offloader is safe for concurrent use.
type Offloader struct {
	opts                    Options
	wake                    chan struct{}
	offloads, releases      atomic.Int64
	failures, storeFailures atomic.Int64
	lagging, stuck          atomic.Int64 // Of the leader's last pass.

	mu         sync.Mutex
	partitions map[ID]*tracked
	// queue has the partitions with work, in the order of their next turn.
	queue   []*tracked
	working int
	// stores has those that are failing, by location.
	stores map[string]backoff
}

// tracked is a partition that has a threshold, or has had a request. Offloader.mu guards its fields.
type tracked struct {
	id   ID
	name string
	// surveyed is what the records said under stamp, which is nil if they must be read.
	stamp    any
	surveyed topic.Shelving
	// done are known to have an object, and troubled go last, since they failed by no fault of the store.
	done, troubled map[int64]bool
	due, asked     []int64
	location       string
	queued, warned bool
	// abort is set during an upload.
	abort  context.CancelFunc
	retry  backoff
	status Status
}

// Status is what a broker has done for a partition since it took it over.
type Status struct {
	// Asked says that there has been a request, of which the next three tell.
	Asked, Running bool
	Err            error
	// FirstKept is the ledger, as message ids name it, at which the request stops.
	FirstKept int64

	// Offloaded are the ledgers that are known to have an object.
	Offloaded                map[int64]bool
	LastLedger               int64
	LastSuccess, LastFailure time.Time
}

// New returns an Offloader that does nothing until Run.
func New(opts Options) *Offloader {
	return &Offloader{opts: opts, wake: make(chan struct{}, 1), partitions: map[ID]*tracked{}, stores: map[string]backoff{}}
}

// Location returns a store as ledgers' records name it, or "" for none.
func Location(s config.OffloadStore) string {
	if s.Driver != config.S3Driver {
		// Under a second spelling, a directory that is not mounted would pass for a new one.
		location, _ := objstore.CleanURL(s.Named().Directory) // A store that is in use has been checked.
		return location
	}
	query := url.Values{"region": {s.Region}, "endpoint": {s.Endpoint}}
	maps.DeleteFunc(query, func(_ string, values []string) bool { return values[0] == "" })
	if len(query) == 0 {
		return "s3://" + s.Bucket
	}
	return "s3://" + s.Bucket + "?" + query.Encode()
}

// Run works until ctx ends.
func (o *Offloader) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { o.dispatch(ctx, &running) })
	running.Go(func() { o.release(ctx) })
	ticker := time.NewTicker(o.opts.Interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			if o.opts.Formats.Allows(formats.Tier) {
				o.check(ctx)
			}
		case <-ctx.Done():
			return
		}
	}
}

// check finds what the thresholds call for, and forgets the partitions that have left.
func (o *Offloader) check(ctx context.Context) {
	for c := range o.opts.Broker.Charges() {
		err := o.checkPartition(ctx, c)
		if errors.Is(err, meta.ErrUnavailable) || ctx.Err() != nil {
			break
		}
		if err != nil && !errors.Is(err, topic.ErrClosed) {
			o.opts.Logger.Warn("cannot tell what to offload", "topic", c.Name, "cause", err)
		}
	}
	o.mu.Lock()
	all := slices.Collect(maps.Values(o.partitions))
	o.mu.Unlock()
	for _, t := range all {
		if _, ours := o.opts.Broker.Charge(t.id); !ours {
			o.forget(t)
		}
	}
}

func (o *Offloader) checkPartition(ctx context.Context, c Charge) (err error) {
	t, shelving, known := o.recall(c)
	switch {
	case t == nil:
		return nil
	case c.Loaded != nil:
		shelving, err = c.Loaded.Shelving()
	case !known:
		time.Sleep(surveyPause)
		var records partition.Records
		if records, err = partition.Peek(ctx, o.opts.Store, c.Topic.String(), c.Index); err == nil {
			shelving, err = topic.SurveyShelving(records.WithoutScratch())
		}
	}
	if err != nil {
		return err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if t.stamp, t.surveyed = nil, (topic.Shelving{}); c.Loaded == nil {
		t.stamp, t.surveyed = c.Stamp, shelving
	}
	t.keepOnly(shelving.Segments)
	t.due = t.undone(due(shelving, c.Policy, o.opts.Now()))
	o.enqueue(t, c)
	return nil
}

// recall returns nil for a partition that no threshold applies to.
func (o *Offloader) recall(c Charge) (_ *tracked, surveyed topic.Shelving, known bool) {
	automatic := c.Policy.Automatic()
	o.mu.Lock()
	defer o.mu.Unlock()
	if automatic {
		t := o.track(c)
		return t, t.surveyed, t.stamp != nil && t.stamp == c.Stamp
	}
	if t := o.partitions[c.ID]; t != nil {
		t.due = nil
	}
	if c.Policy.Foreign && c.Policy.HasThreshold() {
		if t := o.track(c); !t.warned {
			t.warned = true
			o.opts.Logger.Warn("nothing is offloaded", "topic", c.Name, "cause", c.Policy.Obstacle())
		}
	}
	return nil, topic.Shelving{}, false
}

// track needs mu.
func (o *Offloader) track(c Charge) *tracked {
	if o.partitions[c.ID] == nil {
		o.partitions[c.ID] = &tracked{id: c.ID, name: c.Name, done: map[int64]bool{}, troubled: map[int64]bool{}}
	}
	return o.partitions[c.ID]
}

func (o *Offloader) forget(t *tracked) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if t.due, t.asked = nil, nil; t.abort != nil {
		t.abort()
	}
	if o.partitions[t.id] == t {
		delete(o.partitions, t.id)
	}
}

// keepOnly forgets the ledgers that have been trimmed.
func (t *tracked) keepOnly(segments []stream.Segment) {
	listed := make(map[int64]bool, len(segments))
	for _, g := range segments {
		listed[g.Holder] = true
	}
	unlisted := func(id int64, _ bool) bool { return !listed[id] }
	maps.DeleteFunc(t.done, unlisted)
	maps.DeleteFunc(t.troubled, unlisted)
}

func (t *tracked) undone(ids []int64) []int64 {
	return slices.DeleteFunc(ids, func(id int64) bool { return t.done[id] })
}

// Request starts to offload a loaded partition's closed ledgers below the one that a message id names.
func (o *Offloader) Request(ctx context.Context, c Charge, limit int64) error {
	if err := errors.Join(c.Policy.Obstacle(), o.opts.Formats.Require(ctx, formats.Tier)); err != nil {
		return err
	}
	shelving, err := c.Loaded.Shelving()
	if err != nil {
		return err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	t := o.track(c)
	if len(t.asked) > 0 {
		return ErrRunning
	}
	t.keepOnly(shelving.Segments)
	t.asked, t.status.FirstKept = before(shelving.Segments, limit)
	t.asked, t.status.Asked, t.status.Err = t.undone(t.asked), true, nil
	o.enqueue(t, c)
	return nil
}

// Status does no I/O.
func (o *Offloader) Status(id ID) Status {
	o.mu.Lock()
	defer o.mu.Unlock()
	t := o.partitions[id]
	if t == nil {
		return Status{}
	}
	s := t.status
	s.Running, s.Offloaded = len(t.asked) > 0, maps.Clone(t.done)
	return s
}

// Totals are an Offloader's counters.
type Totals struct {
	// Failures are of offloads and releases, and StoreFailures those of them that a store caused.
	Offloads, Releases, Failures, StoreFailures int64
	// Waiting counts the ledgers that are to be offloaded, and Lagging those that are to be released.
	Waiting, Lagging int64
	// Failing counts the partitions whose last upload failed, and the ledgers whose release did.
	Failing int64
}

// Totals returns the counters. Only the leader counts releases.
func (o *Offloader) Totals() Totals {
	totals := Totals{
		Offloads: o.offloads.Load(), Releases: o.releases.Load(), Failures: o.failures.Load(), StoreFailures: o.storeFailures.Load(),
		Lagging: o.lagging.Load(), Failing: o.stuck.Load(),
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, t := range o.partitions {
		if totals.Waiting += int64(max(len(t.due), len(t.asked))); len(t.due) > 0 && t.retry.pause > 0 {
			totals.Failing++
		}
	}
	return totals
}
