package backup

import (
	"context"
	"fmt"
	"slices"
)

// Walk visits all that a backup holds but its entries, in the order in which it can
// be restored. A topic comes complete, with the points of those partitions that are
// not blank, by index. One that is deleted meanwhile may be left out, but never in part.
//
// Group logs are read before all else, so no group has an offset beyond the messages
// in the backup, or on a partition that it lacks or a topic with no hold. Schemas are read last,
// so every message has its own.
//
// A request is open while visit runs, so it should leave copying ledgers for later.
func Walk(ctx context.Context, source Source, id string, namespaces []string, visit func(Item, []Point) error) error {
	logs := map[string][]Point{}
	first := walker{source: source, id: id, visit: func(log Item, points []Point) error {
		logs[log.ID] = points
		return nil
	}}
	if err := first.walk(ctx, Scope{Namespaces: namespaces, GroupLogsOnly: true}, KindGroupLog); err != nil {
		return err
	}
	rest := walker{source: source, id: id, visit: func(item Item, points []Point) error {
		if item.Kind == KindGroupLog { // One that was made since stays empty.
			points = logs[item.ID]
			delete(logs, item.ID)
		}
		for _, point := range points {
			item.Epoch = max(item.Epoch, point.Epoch)
		}
		return visit(item, slices.DeleteFunc(points, Point.Blank))
	}}
	return rest.walk(ctx, Scope{Namespaces: namespaces}, KindTopic)
}

// walkBatch is about how many partitions a walker holds at once, unless one topic has more.
const walkBatch = 256

// walker gathers items, so that one request serves many small topics.
type walker struct {
	source Source
	id     string
	visit  func(Item, []Point) error

	items      []Item
	topics     []string
	partitions []Partition
}

// walk visits the items in a scope, and takes points of those of one kind.
func (w *walker) walk(ctx context.Context, scope Scope, kind Kind) error {
	err := w.source.Catalog(ctx, scope, func(item Item) error {
		w.items = append(w.items, item)
		if item.Kind == kind {
			w.topics = append(w.topics, item.ID)
			for index := min(item.Partitions-1, 0); index < item.Partitions; index++ {
				w.partitions = append(w.partitions, Partition{item.ID, index})
			}
		}
		if max(len(w.items), len(w.partitions)) < walkBatch {
			return nil
		}
		return w.flush(ctx)
	})
	if err != nil {
		return err
	}
	return w.flush(ctx)
}

func (w *walker) flush(ctx context.Context) error {
	points, schemas, gone := map[string][]Point{}, map[string][]Record{}, map[string]bool{}
	for some := range slices.Chunk(w.partitions, walkBatch) {
		if err := w.source.Points(ctx, w.id, some, func(p Point) error {
			points[p.Topic], gone[p.Topic] = append(points[p.Topic], p), gone[p.Topic] || p.Gone
			return nil
		}); err != nil {
			return fmt.Errorf("read partitions: %w", err)
		}
	}
	if len(w.topics) > 0 {
		if err := w.source.Schemas(ctx, w.topics, func(s Schemas) error {
			schemas[s.Topic], gone[s.Topic] = s.Records, gone[s.Topic] || s.Gone
			return nil
		}); err != nil {
			return fmt.Errorf("read schemas: %w", err)
		}
	}
	for _, item := range w.items {
		if item.Schemas = schemas[item.ID]; !gone[item.ID] {
			if err := w.visit(item, points[item.ID]); err != nil {
				return err
			}
		}
	}
	w.items, w.topics, w.partitions = nil, nil, nil
	return nil
}
