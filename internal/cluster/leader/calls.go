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
		revision, err = t.Directory.Edit(ctx, t.Catalog, req.Namespace, func(c *directory.Change) (err error) {
			r := c.Namespace.Bundles.Find(req.Hash)
			o, _ := c.Owned(r)
			if o.Epoch != req.Epoch {
				return nil
			}
			m = balance.Move{Bundle: balance.BundleID{Namespace: req.Namespace.String(), Range: r}, From: o.Broker, To: req.To, Reason: "it was unloaded"}
			if m.To == "" {
				m.To, err = t.place(m, req.MayStay)
			}
			if err == nil && m.To != m.From {
				c.Require(t.held.Holds())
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

func (t *term) place(m balance.Move, mayStay bool) (string, error) {
	now, err := t.snapshot()
	if err != nil {
		return "", err
	}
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
		return "", peer.ErrNoBroker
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
