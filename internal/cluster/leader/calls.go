package leader

import (
	"context"
	"fmt"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/cluster/balance"
	"geminga/internal/cluster/directory"
	"geminga/internal/cluster/peer"
)

func (t *term) assign(ctx context.Context, req peer.AssignRequest) (revision meta.Revision, err error) {
	if req.To != "" && !t.answers(ctx, req.To) {
		return 0, fmt.Errorf("%w: %.100q; `geminga brokers list` shows those that are", peer.ErrInactiveBroker, req.To)
	}
	err = t.withTurn(ctx, func() (err error) {
		var m balance.Move
		var retry bool
		revision, err = t.Directory.Edit(ctx, t.Catalog, req.Namespace, func(c *directory.Change) error {
			r := c.Namespace.Bundles.Find(req.Hash)
			o, _ := c.Owned(r)
			if o.Epoch != req.Epoch {
				return nil
			}
			m = balance.Move{Bundle: balance.BundleID{Namespace: req.Namespace.String(), Range: r}, From: o.Broker, To: req.To, Reason: "it was unloaded"}
			to, followed, err := t.choose(m, req.MayStay)
			if retry || err != nil {
				// Stale isolation policies would explain a conflict, and must not cause a refusal.
				if err = t.Isolation.Barrier(ctx); err == nil {
					to, followed, err = t.choose(m, req.MayStay)
				}
			}
			if m.To, retry = to, true; err == nil && m.To != m.From {
				c.Require(t.held.Holds())
				c.Require(followed)
				t.give(c, m)
			}
			return err
		})
		if revision != 0 {
			t.moved([]balance.Move{m})
		}
		return err
	})
	return revision, err
}

// choose returns a move's destination, and a condition on the policies that it followed.
func (t *term) choose(m balance.Move, mayStay bool) (string, meta.Cond, error) {
	now, err := t.outline()
	// Bundles are weighed only if there is a choice of brokers.
	if err == nil && m.To == "" && len(now.layout.Pool(m.Bundle.Namespace).Among(now.Brokers)) > 1 {
		now, err = t.snapshot()
	}
	switch {
	case err != nil:
		return "", meta.Cond{}, err
	case m.To == "":
		m.To, err = t.place(now, m, mayStay)
	case m.To != m.From:
		err = now.checkDestination(m.Bundle.Namespace, m.To)
	}
	return m.To, now.layout.Guard(), err
}

func (t *term) place(now snapshot, m balance.Move, mayStay bool) (string, error) {
	avoid := m.From
	if mayStay {
		avoid = ""
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if placed := t.planner.Place(time.Now(), now.Cluster, []balance.BundleID{m.Bundle}, avoid); len(placed) > 0 {
		return placed[0].To, nil
	}
	if m.From == "" {
		return "", whyNoBroker(now.layout, m.Bundle.Namespace, now.Brokers)
	}
	return m.From, nil
}

func (t *term) report(_ context.Context, r peer.LoadReport) (peer.None, error) {
	if _, err := t.Directory.Broker(r.Broker); err != nil {
		return peer.None{}, err
	}
	report := balance.Report{Usage: r.Usage, Bundles: make(map[balance.BundleID]balance.Load, len(r.Bundles))}
	for _, b := range r.Bundles {
		report.Bundles[b.ID] = b.Load
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if r.Broker != t.Name {
		t.reached = time.Now()
	}
	t.planner.Observe(time.Now(), r.Broker, report)
	return peer.None{}, nil
}

func (t *term) plan(ctx context.Context, _ peer.None) (balance.Plan, error) {
	_, plan, err := t.decide(ctx)
	return plan, err
}
