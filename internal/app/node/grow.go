package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/meta/etcdstore"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/cluster/broker"
	"geminga/internal/cluster/directory"
	"geminga/internal/cluster/repair"
	"geminga/internal/storage/ledger"
	"geminga/internal/storage/roster"
)

// This file is how a standalone server grows into a cluster. Its directory first
// takes the node's name, with a mark. Until that is removed, each start brings the
// metadata in line, so a crash at any point is harmless. The cluster is then
// growing until it has the bookies for its default quorums.

// growthObstacle says why this node could not carry on a standalone server.
func (n *Node) growthObstacle() error {
	c := n.opts.Cluster
	switch prefix := n.metadataURL.Prefix; {
	case !n.roles.Has(Meta) || !n.roles.Has(Bookie):
		return errors.New("it holds metadata and messages, so --roles must have both meta and bookie")
	case c.Join != "":
		return errors.New("its metadata cannot be merged into another cluster's; leave out --join here, and give it to the other nodes")
	case prefix != "" && prefix != etcdstore.DefaultPrefix:
		return fmt.Errorf("its metadata is not under %s; leave the prefix out of --metadata-url", prefix)
	}
	if c.Peers != "" {
		if _, err := nameAmongPeers(*c, n.opts.Settings); err != nil {
			return err
		}
	}
	if n.opts.Metadata != nil {
		return nil
	}
	return n.dir.checkMetadataNotLost()
}

// succeedStandalone gives this node the bookie of the standalone server that last
// ran in its directory, and frees that server's bundles.
func (n *Node) succeedStandalone(ctx context.Context, store meta.Store) error {
	n.log.Info("this directory was a standalone server's, and is now the first node of a cluster; start the others with --join",
		"name", n.name, "join", n.addresses.Meta)
	_, err := patiently(ctx, n, func() (_ any, err error) {
		// A killed server's lease may run out meanwhile, and take its keys with it.
		const attempts = 8
		for range attempts {
			if err = directory.Expunge(ctx, store, standaloneName); !errors.Is(err, meta.ErrConflict) {
				break
			}
		}
		if err != nil {
			return nil, err
		}
		// Last, since resumeSuccession takes it to mean that all is done.
		return nil, roster.Adopt(ctx, store, standaloneName, n.name)
	})
	return err
}

// resumeSuccession is for metadata that was restored from a snapshot of the
// standalone server, and so calls this node's bookie standalone's again.
func (n *Node) resumeSuccession(ctx context.Context, store meta.Store, own bookiewire.BookieID) error {
	former, err := n.lookUpBookie(ctx, store, standaloneName)
	if err != nil || former.ID != own || former.Address != "" {
		return err
	}
	return n.succeedStandalone(ctx, store)
}

// growth keeps a broker's default quorums within the bookies of a growing cluster,
// so that publishing need not wait for the other nodes.
type growth struct {
	node   *Node
	store  meta.Store
	roster *roster.Roster
	broker *broker.Broker
	// These are zero until the broker has been given quorums.
	bookies int
	quorums ledger.Quorums
}

// followGrowth takes its first step before it returns, and goes on only while the
// cluster is growing.
func (n *Node) followGrowth(ctx context.Context, store meta.Store, members *roster.Roster, b *broker.Broker) {
	g := growth{node: n, store: store, roster: members, broker: b}
	changed := members.Changed()
	grown, err := g.step(ctx)
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	var following sync.WaitGroup
	n.stops.addSure(following.Wait)
	n.stops.addSure(stop)
	following.Go(func() {
		for !grown {
			var retry <-chan time.Time
			if err != nil {
				n.log.Debug("cannot follow the cluster's growth; still trying", "error", err)
				retry = time.After(time.Second)
			}
			select {
			case <-changed:
			case <-retry:
			case <-ctx.Done():
				return
			}
			changed = members.Changed()
			grown, err = g.step(ctx)
		}
	})
}

func (g *growth) step(ctx context.Context) (grown bool, _ error) {
	defaults := defaultQuorums(g.node.opts.Settings)
	growing, err := g.roster.Growing()
	if err != nil {
		return false, err
	}
	if !growing {
		if g.quorums != (ledger.Quorums{}) {
			g.use(defaults)
			g.node.log.Info("the cluster has its bookies, and is raising its old ledgers; watch that with `geminga bookies replicate`", "quorums", defaults)
		}
		return true, nil
	}
	members, err := g.roster.Members()
	if err != nil {
		return false, err
	}
	active, live := 0, 0
	for _, m := range members {
		if m.Standing == roster.Active {
			if active++; m.Live {
				live++
			}
		}
	}
	// A newcomer counts once it serves, and then even while it is down.
	g.bookies = max(min(cmp.Or(g.bookies, active), active), live, 1)
	q := defaults.Within(g.bookies)
	if g.use(q) && q != defaults {
		g.node.log.Warn("this cluster has grown from a standalone server, and has too few bookies for its default quorums, so new messages get lower ones; start more nodes",
			"bookies", g.bookies, "quorums", q, "defaults", defaults)
	}
	if q == defaults {
		_, err = g.store.Commit(ctx, roster.EndGrowth().And(meta.Txn{Then: []meta.Op{repair.ReplicateOp(defaults)}}))
	}
	return false, err
}

func (g *growth) use(q ledger.Quorums) (changed bool) {
	if changed = q != g.quorums; changed {
		g.quorums = q
		g.broker.SetDefaultQuorums(q)
	}
	return changed
}
