package backup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/name"
	"geminga/internal/base/sleep"
	"geminga/internal/storage/ledger"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/compact/compactpb"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/statelog"
	"geminga/internal/topics/statelog/statepb"
	"geminga/internal/topics/stream"
	"geminga/internal/topics/topic"
)

// A point is drafted, pinned, and only then given out. The draft is the partition's
// records at one revision and, unless those tell all, its owner's later frontier. If a
// ledger was deleted before the pin reached it, the partition is drafted again.

const (
	// pointTimeout covers a failover and a recovery.
	pointTimeout = 2 * time.Minute
	// walkLifetime is longer than the time between two requests for points.
	walkLifetime = 5 * time.Minute
	// frontierTimeout gives up on an owner that may have been replaced. Its load goes on.
	frontierTimeout = 15 * time.Second
	// pointsAtOnce share each write of the pin.
	pointsAtOnce = 256

	leastDraftPause, mostDraftPause = time.Millisecond, time.Second
)

var errOvertaken = errors.New("it keeps changing faster than it can be read")

// draft is a point whose state is yet to be read.
type draft struct {
	Point
	state         statelog.Form
	subscriptions []uint64
	end           int64
}

func (d draft) ledgerIDs() (ids []int64) {
	for _, l := range d.Ledgers() {
		ids = append(ids, l.ID)
	}
	for _, extent := range d.state.Ledgers {
		ids = append(ids, extent.Ledger)
	}
	return ids
}

// question is a partition that was asked for, and how far its answer has come.
type question struct {
	Partition
	id    catalog.ID
	draft draft
	// records are those of the last draft, and err is why that did not stand.
	records partition.Records
	err     error
	// missing says that they list a ledger which is deleted.
	missing bool
}

// Points implements Source.
func (r Reader) Points(ctx context.Context, id string, partitions []Partition, visit func(Point) error) error {
	ids, err := parseTopics(len(partitions), func(i int) string { return partitions[i].Topic })
	if err = errors.Join(checkSessionID(id), err); err != nil {
		return err
	}
	questions := make([]*question, len(partitions))
	for i, p := range partitions {
		questions[i] = &question{Partition: p, id: ids[i]}
	}
	for some := range slices.Chunk(questions, pointsAtOnce) {
		if err := r.settle(ctx, id, some); err != nil {
			return asSourceError(err)
		}
		for _, q := range some {
			point, err := r.complete(ctx, q.draft)
			if err != nil {
				return asSourceError(r.blame(q, err))
			}
			if err := visit(point); err != nil {
				return err
			}
			*q = question{}
		}
	}
	return nil
}

// settle gives each question a draft whose ledgers are pinned.
func (r Reader) settle(ctx context.Context, id string, pending []*question) error {
	ctx, cancel := context.WithTimeout(ctx, pointTimeout)
	defer cancel()
	if err := r.checkIndexes(ctx, pending); err != nil {
		return err
	}
	if err := r.holdForGroups(ctx, id, pending); err != nil {
		return err
	}
	pending = slices.Clone(pending)
	for round := 0; ; round++ {
		err := r.draftAll(ctx, pending)
		if err == nil {
			err = r.pinDrafts(ctx, id, pending)
		}
		if err == nil {
			pending, err = r.unsettled(ctx, pending)
		}
		if err != nil && ctx.Err() != nil && pending[0].err != nil {
			err = r.blame(pending[0], pending[0].err)
		}
		if err != nil || len(pending) == 0 {
			return err
		}
		if !sleep.For(ctx, min(leastDraftPause<<min(round, 16), mostDraftPause)) {
			return r.blame(pending[0], pending[0].err)
		}
	}
}

func (r Reader) checkIndexes(ctx context.Context, questions []*question) error {
	if err := r.Topics.Barrier(ctx); err != nil {
		return err
	}
	for _, q := range questions {
		if t, err := r.Topics.CachedTopic(q.id); err == nil && (q.Index < min(t.Partitions-1, 0) || q.Index >= t.Partitions) {
			return fmt.Errorf("%w: %s has no partition with the index %d", ErrInvalid, t.Name, q.Index)
		}
	}
	return nil
}

// holdForGroups keeps logs from being trimmed behind consumer groups, from before a
// backup's first group log until a while after its last point. A restored group whose
// offset lay below its log might start again at the end, and miss messages.
func (r Reader) holdForGroups(ctx context.Context, id string, questions []*question) error {
	if slices.ContainsFunc(questions, func(q *question) bool {
		t, err := r.Topics.CachedTopic(q.id)
		return err == nil && t.Name.Domain == name.Internal
	}) {
		return r.Ledgers.CreatePin(ctx, ledger.WalkPin(id), walkLifetime)
	}
	if err := r.Ledgers.RenewPin(ctx, ledger.WalkPin(id), walkLifetime); !errors.Is(err, ledger.ErrPinLapsed) {
		return err
	}
	return nil // It has read no group log.
}

func (r Reader) blame(q *question, err error) error {
	if t, lookupErr := r.Topics.CachedTopic(q.id); lookupErr == nil {
		return fmt.Errorf("%s: %w", t.Name.Partition(q.Index), err)
	}
	return fmt.Errorf("partition %d of topic %s: %w", q.Index, q.id, err)
}

// draftAll makes one read for a topic of which no partition was ever used.
func (r Reader) draftAll(ctx context.Context, questions []*question) error {
	var topics []catalog.ID
	for i, q := range questions[1:] {
		if q.id == questions[i].id && !slices.Contains(topics, q.id) {
			topics = append(topics, q.id)
		}
	}
	unused := make([]bool, len(topics))
	if err := eachAtOnce(ctx, len(topics), func(ctx context.Context, i int) error {
		page, err := r.Store.ListPage(ctx, meta.Range{Prefix: partition.InspectPrefix + topics[i].String() + "/", Limit: 1})
		unused[i] = len(page.KVs) == 0
		return err
	}); err != nil {
		return err
	}
	return eachAtOnce(ctx, len(questions), func(ctx context.Context, i int) error {
		q := questions[i]
		if at := slices.Index(topics, q.id); at >= 0 && unused[at] {
			q.draft, q.err = draft{Point: Point{Partition: q.Partition}}, nil
			return nil
		}
		records, err := partition.Peek(ctx, r.Store, q.Topic, q.Index)
		if err != nil {
			return err
		}
		if q.missing && records.Same(q.records) { // A ledger is unlisted and deleted in one transaction.
			q.err = fmt.Errorf("%w: %w, and is still listed; see `geminga doctor`", ErrUnreadable, q.err)
			return nil
		}
		q.records = records
		if q.draft, err = r.draftFrom(ctx, q, records.WithoutScratch()); ctx.Err() == nil || q.err == nil {
			q.err = err
		}
		q.missing = errors.Is(err, ledger.ErrNotFound)
		return nil
	})
}

func (r Reader) pinDrafts(ctx context.Context, id string, questions []*question) error {
	var ids []int64
	for _, q := range questions {
		if q.err == nil {
			ids = append(ids, q.draft.ledgerIDs()...)
		}
	}
	if len(ids) == 0 {
		return nil
	}
	gone, err := r.Ledgers.Pin(ctx, pinOf(id), PinLifetime, ids)
	slices.Sort(gone)
	for _, q := range questions {
		for _, ledgerID := range q.draft.ledgerIDs() {
			if _, late := slices.BinarySearch(gone, ledgerID); late && q.err == nil {
				q.err, q.missing = fmt.Errorf("ledger %d has been deleted", ledgerID), slices.Contains(q.records.Listed(), ledgerID)
			}
		}
	}
	return err
}

// unsettled returns the questions that need another draft. After an error it returns all.
func (r Reader) unsettled(ctx context.Context, questions []*question) (again []*question, _ error) {
	if err := r.Topics.Barrier(ctx); err != nil {
		return questions, err
	}
	for _, q := range questions {
		switch gone, err := r.topicGone(q.id); {
		case err != nil:
			return questions, err
		case gone:
			q.draft = draft{Point: Point{Partition: q.Partition, Gone: true}}
		case q.err == nil:
		case Final(asSourceError(q.err)) && !errors.Is(q.err, catalog.ErrNamespaceNotFound):
			return questions, r.blame(q, q.err)
		default:
			again = append(again, q)
		}
	}
	return again, nil
}

func (r Reader) draftFrom(ctx context.Context, q *question, records partition.Records) (d draft, _ error) {
	token, epoch, claimErr := records.LastClaim()
	log, err := stream.RecordedIn(records)
	if err = errors.Join(claimErr, err); err != nil {
		return d, err
	}
	d.Partition, d.Epoch, d.end = q.Partition, epoch, log.End
	closed := false
	if !log.Open {
		if d.state, closed, err = r.closedState(ctx, q); err != nil {
			return d, err
		}
	}
	exists := func(uint64) bool { return true }
	if !closed {
		limited, cancel := context.WithTimeout(ctx, frontierTimeout)
		defer cancel()
		f, err := r.Owners.Frontier(limited, q.id, q.Index, topic.FrontierQuery{Claim: token, From: log.End})
		if err != nil {
			return d, err
		} else if f.Outdated {
			return d, errOvertaken
		}
		// One that has been deleted since would come back with no acknowledgements.
		exists = func(id uint64) bool { _, found := slices.BinarySearch(f.Cursors, id); return found }
		log.Pieces, d.state = append(log.Pieces, f.Pieces...), f.State
	}
	kvs, subscriptions, err := topic.Portable(records, exists)
	if err != nil {
		return d, err
	}
	for _, kv := range kvs {
		d.Records = append(d.Records, Record{kv.Key, kv.Value})
	}
	for _, piece := range log.Pieces {
		d.Segments = append(d.Segments, Ledger{ID: piece.Ledger, Record: piece.Record, Entries: piece.End - piece.Start, Bytes: piece.Bytes})
		d.Epoch, d.end = max(d.Epoch, piece.Epoch), piece.End
	}
	d.subscriptions = subscriptions
	if d.Compacted, err = r.compactedIn(ctx, records); err != nil {
		return d, err
	}
	return d, r.measure(ctx, d.Segments)
}

// closedState returns the state of a partition whose log is closed, and reports
// whether that is all there is.
func (r Reader) closedState(ctx context.Context, q *question) (state statelog.Form, closed bool, _ error) {
	state.Folded = statelog.Folded(q.records).Value
	for _, kv := range q.records.Under(string(partition.StateLedgers)) {
		id, err := partition.LedgerID(kv.Key)
		if err = errors.Join(err, meta.Decode(kv, &statepb.Listing{})); err != nil {
			return state, false, err
		}
		opened, err := r.Ledgers.Open(ctx, id)
		if err != nil || !opened.Closed() {
			return state, false, err
		}
		state.Ledgers = append(state.Ledgers, statelog.ExtentOf(opened))
	}
	if len(state.Ledgers) == 0 {
		return state, true, nil
	}
	// They may have closed since the records were read, with acknowledgements of a longer log.
	now, err := partition.Peek(ctx, r.Store, q.Topic, q.Index)
	if err == nil && !now.Same(q.records) {
		err = errOvertaken
	}
	return state, true, err
}

func (r Reader) compactedIn(ctx context.Context, records partition.Records) (found *Ledger, _ error) {
	for _, kv := range records.Under(string(partition.Compacted)) {
		var listing compactpb.Listing
		id, err := partition.LedgerID(kv.Key)
		if err = errors.Join(err, meta.Decode(kv, &listing)); err != nil {
			return nil, err
		}
		if listing.GetComplete() {
			opened, err := r.Ledgers.Open(ctx, id)
			if err != nil {
				return nil, err
			}
			found = &Ledger{ID: id, Record: kv.Value, Entries: opened.End().LastEntry + 1, Bytes: opened.End().Length}
		}
	}
	return found, nil
}

// measure holds segments against their ledgers' records.
func (r Reader) measure(ctx context.Context, segments []Ledger) error {
	return eachAtOnce(ctx, len(segments), func(ctx context.Context, i int) error {
		segment := &segments[i]
		opened, err := r.Ledgers.Open(ctx, segment.ID)
		if err != nil {
			return err
		}
		if stored := opened.End().LastEntry + 1; !opened.Closed() || stored > segment.Entries {
			segment.Open = true
		} else {
			segment.Entries, segment.Bytes = stored, opened.End().Length
		}
		return nil
	})
}

// complete reads a pinned draft's state. That may be large, so one is held at a time.
func (r Reader) complete(ctx context.Context, d draft) (Point, error) {
	contents, err := d.state.Read(ctx, func(extent statelog.Extent) (*ledger.Ledger, error) {
		return r.Ledgers.OpenConfirmed(ctx, extent.Ledger, extent.Entries-1)
	})
	d.State = contents.Entries(d.subscriptions, d.end)
	return d.Point, err
}
