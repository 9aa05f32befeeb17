package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"time"

	"geminga/internal/base/bundle"
	"geminga/internal/base/name"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/cluster/broker"
	"geminga/internal/front/view"
	"geminga/internal/storage/ledger"
	"geminga/internal/topics/access"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/topic"
)

type describeBroker interface {
	PlacementOf(ns catalog.Namespace, hash uint32) broker.Placement
	OpenLedger(ctx context.Context, id int64) (*ledger.Ledger, error)
}

var describeRoutes = []route{
	on("GET", topicViewPath, access.Lookup, (*Server).describeTopic, "Get a topic's partitions, with their owners, ledgers and bookies").
		query("from", "limit", "ledgers").gives(view.TopicDescription{}),
}

const (
	maxPartitionsPage, maxLedgersEach = 100, 1000
	// maxLedgersPage is shared among a page's partitions, since each ledger is a read of etcd.
	maxLedgersPage = 2500
	// describePatience is how long a page waits for its partitions, and recordPatience for one ledger's record.
	describePatience, recordPatience = 15 * time.Second, 2 * time.Second
)

func (s *Server) describeTopic(ctx context.Context, r *request) (any, error) {
	from, fromErr := r.count("from", "0", 0, math.MaxInt32)
	limit, limitErr := r.count("limit", "25", 1, maxPartitionsPage)
	ledgers, ledgersErr := r.count("ledgers", "20", 0, maxLedgersEach)
	if err := cmp.Or(fromErr, limitErr, ledgersErr); err != nil {
		return nil, err
	}
	found, err := s.resolveForReading(ctx, r.topic)
	if err != nil {
		return nil, err
	}
	t := found.Topic
	out := view.TopicDescription{
		Topic: view.Topic{Name: t.Name.String(), Partitions: t.Partitions, Created: millis(t.Created)}, Properties: orEmpty(t.Properties),
	}
	out.MayProduce, _ = s.meets(r, access.Produce, access.OnTopic(r.topic, "")) // A grant that cannot be read is none.
	out.MayConsume, _ = s.meets(r, access.Consume, access.OnTopic(r.topic, ""))
	partitions := partitionsOf(found)
	if partitions = partitions[min(from, len(partitions)):]; len(partitions) > limit {
		partitions, out.Next = partitions[:limit], from+limit
	}
	ledgers = min(ledgers, maxLedgersPage/max(len(partitions), 1))

	ctx, cancel := context.WithTimeout(ctx, describePatience)
	defer cancel()
	// Once time is up, each partition still gets a row that says so.
	out.Page, err = eachPartition(context.WithoutCancel(ctx), partitions, func(_ context.Context, partition name.Topic) (view.Partition, error) {
		return s.describePartition(ctx, r, found.Namespace, partition, ledgers)
	})
	return out, err
}

// describePartition fails only a relayed request, whose sender may try another owner.
func (s *Server) describePartition(ctx context.Context, r *request, ns catalog.Namespace, partition name.Topic, ledgers int) (view.Partition, error) {
	answer, err := errand[view.TopicDescription]{
		method: http.MethodGet, view: true, path: fmt.Sprint("?ledgers=", ledgers),
		here: func(ctx context.Context, t *topic.Topic) (view.TopicDescription, error) {
			p, err := s.describeLoaded(ctx, t, ledgers)
			return view.TopicDescription{Page: []view.Partition{p}}, err
		},
	}.run(ctx, s, r, partition)
	p := view.Partition{Ledgers: []view.Ledger{}}
	switch {
	case err != nil && r.relayed():
		return p, err
	case err != nil:
		p.Error = explain(err).reason
	case len(answer.Page) == 1:
		p = answer.Page[0]
	}
	hash := bundle.Hash(partition)
	_, p.Index = partition.SplitPartition()
	p.Name, p.Bundle, p.Owner = partition.String(), ns.Bundles.Find(hash).String(), cmp.Or(p.Owner, s.opts.Broker.PlacementOf(ns, hash).Name)
	return p, nil
}

func (s *Server) describeLoaded(ctx context.Context, t *topic.Topic, ledgers int) (view.Partition, error) {
	stats, err := t.Stats()
	p := view.Partition{
		RateIn: stats.In.MessageRate, RateOut: stats.Out.MessageRate, BytesRateIn: stats.In.ByteRate, BytesRateOut: stats.Out.ByteRate,
		Producers: len(stats.Producers), Subscriptions: len(stats.Subscriptions), StorageBytes: stats.StorageBytes,
		Terminated: stats.Terminated != nil, LedgerCount: len(stats.Segments), Ledgers: []view.Ledger{},
	}
	for _, sub := range stats.Subscriptions {
		p.Backlog += sub.Backlog
	}
	bookies := s.bookiesByID()
	for i, segment := range stats.Segments {
		if p.Entries += segment.Entries; i < len(stats.Segments)-ledgers {
			continue
		}
		l := view.Ledger{ID: segment.Ledger, State: "closed", Entries: segment.Entries, Bytes: segment.Bytes, LastTime: millis(segment.LastTime), Ensembles: []view.Ensemble{}}
		if segment.Open {
			l.State = "open"
		}
		if p.Error == "" {
			if err := s.addRecord(ctx, &l, segment.Holder, bookies); err != nil && !errors.Is(err, ledger.ErrNotFound) { // It may just have been trimmed.
				p.Error = "The ledgers' bookies cannot be read: " + err.Error()
			}
		}
		p.Ledgers = append(p.Ledgers, l)
	}
	return p, err
}

func (s *Server) addRecord(ctx context.Context, l *view.Ledger, holder int64, bookies map[bookiewire.BookieID]view.Bookie) error {
	ctx, cancel := context.WithTimeout(ctx, recordPatience)
	defer cancel()
	record, err := s.opts.Broker.OpenLedger(ctx, holder)
	if err != nil {
		return err
	}
	q := record.Quorums()
	l.EnsembleSize, l.WriteQuorum, l.AckQuorum, l.Offloaded = q.Ensemble, q.Write, q.Ack, record.Offload().State >= ledger.Offloaded
	l.Ensembles = mapSlice(record.Ensembles(), func(e ledger.Ensemble) view.Ensemble {
		return view.Ensemble{FirstEntry: e.First, Bookies: mapSlice(e.Bookies, func(id bookiewire.BookieID) view.Bookie {
			return cmp.Or(bookies[id], view.Bookie{Name: string(id)})
		})}
	})
	return nil
}

func (s *Server) bookiesByID() map[bookiewire.BookieID]view.Bookie {
	byID := map[bookiewire.BookieID]view.Bookie{}
	if s.opts.Bookies != nil {
		members, _ := s.opts.Bookies.Members() // Their ids then stand for their names.
		for _, m := range members {
			byID[m.ID] = view.Bookie{Name: m.Name, Live: m.Live}
		}
	}
	return byID
}
