package leader

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"geminga/internal/base/bundle"
	"geminga/internal/cluster/balance"
	"geminga/internal/cluster/directory"
	"geminga/internal/cluster/isolation"
	"geminga/internal/cluster/peer"
	"geminga/internal/topics/catalog"
)

// snapshot is the directory as the planner sees it.
type snapshot struct {
	balance.Cluster
	brokers []directory.Broker
	owned   map[balance.BundleID]directory.Ownership
	layout  isolation.Layout
}

func (t *term) snapshot() (snapshot, error) {
	ownerships, err := t.Directory.Ownerships()
	if err != nil {
		return snapshot{}, err
	}
	// Brokers are read second, so that no owner is missing for being new.
	return t.snapshotOf(ownerships)
}

// outline is a snapshot without the bundles, so its cost does not grow with them.
func (t *term) outline() (snapshot, error) { return t.snapshotOf(nil) }

func (t *term) snapshotOf(ownerships []directory.Ownership) (_ snapshot, err error) {
	s := snapshot{owned: make(map[balance.BundleID]directory.Ownership, len(ownerships))}
	if s.brokers, err = t.Directory.Brokers(); err != nil {
		return snapshot{}, err
	}
	policies, err := t.Isolation.Cached()
	if err != nil {
		return snapshot{}, err
	}
	s.layout = policies.Over(s.brokers)
	s.Rules = rules{s.layout, t.Catalog, s.owned}
	for _, o := range ownerships {
		id := balance.BundleID{Namespace: o.NamespaceName.String(), Range: o.Range}
		s.owned[id], s.Bundles = o, append(s.Bundles, balance.Bundle{ID: id, Owner: o.Broker})
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.tune()
	now := time.Now()
	for _, b := range s.brokers {
		if b.Present() {
			t.planner.Running(now, b.Name, b.Incarnation)
		}
	}
	s.Brokers = t.verdicts.states(s.brokers)
	return s, nil
}

func (s snapshot) countSiblings(ctx context.Context, topics *catalog.Catalog) error {
	counts := map[string]int{}
	for i, b := range s.Bundles {
		if counts[b.ID.Namespace] == 0 {
			ns, err := topics.ResolveNamespace(ctx, s.owned[b.ID].NamespaceName)
			if err != nil {
				return err
			}
			counts[b.ID.Namespace] = ns.Bundles.Len()
		}
		s.Bundles[i].Siblings = counts[b.ID.Namespace]
	}
	return nil
}

// move records moves, but for those whose bundles have changed since a snapshot.
// It makes none once the isolation policies have.
func (t *term) move(ctx context.Context, planned snapshot, moves []balance.Move) error {
	byNamespace := map[string][]balance.Move{}
	for _, m := range moves {
		byNamespace[m.Bundle.Namespace] = append(byNamespace[m.Bundle.Namespace], m)
	}
	for _, namespace := range slices.Sorted(maps.Keys(byNamespace)) {
		for batch := range slices.Chunk(byNamespace[namespace], directory.MaxChanges) {
			var made []balance.Move
			var retry bool
			revision, err := t.Directory.Edit(ctx, t.Catalog, planned.owned[batch[0].Bundle].NamespaceName, func(c *directory.Change) error {
				if retry {
					if now, err := t.Isolation.Current(ctx); err != nil || now.Guard() != planned.layout.Guard() {
						return err
					}
				}
				c.Require(t.held.Holds())
				c.Require(planned.layout.Guard())
				made, retry = made[:0], true
				for _, m := range batch {
					was := planned.owned[m.Bundle]
					if o, _ := c.Owned(was.Range); o.BundleID == was.BundleID && o.Epoch == was.Epoch {
						t.give(c, m)
						made = append(made, m)
					}
				}
				return nil
			})
			if err := ignoreRefusal(err); err != nil {
				return err
			}
			if revision != 0 {
				t.moved(made)
			}
		}
	}
	return nil
}

func (t *term) give(c *directory.Change, m balance.Move) {
	t.mu.Lock()
	defer t.mu.Unlock()
	c.Give(m.Bundle.Range, m.To, t.verdicts.reachable(m.From))
}

func (t *term) moved(moves []balance.Move) {
	t.mu.Lock()
	t.planner.Moved(time.Now(), moves)
	t.mu.Unlock()
	for _, m := range moves {
		if m.From != "" {
			t.candidate.moves.Add(1)
			t.Logger.Info("moved a bundle", "bundle", m.Bundle.String(), "from", m.From, "to", m.To, "reason", m.Reason)
		}
	}
}

// ignoreRefusal passes over a decision that the cluster has overtaken, or that
// an operator has ruled out.
func ignoreRefusal(err error) error {
	for _, refusal := range []error{catalog.ErrNamespaceNotFound, catalog.ErrReadOnly, peer.ErrStaleBundle, bundle.ErrInvalid} {
		if errors.Is(err, refusal) {
			return nil
		}
	}
	return err
}
