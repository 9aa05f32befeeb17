package doctor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"geminga/internal/storage/ledger"
	"geminga/internal/storage/objstore"
	"geminga/internal/topics/partition"
)

// tierTimeout bounds what one reading spends on object stores.
const tierTimeout = 2 * time.Minute

// storeCheck is one reading of an object store. A listing shows which objects exist, and
// their sizes, a thousand at a time. Footers are read for as long as there is time.
type storeCheck struct {
	Doctor
	world    *world
	pass     *pass
	location string
	// named means that a record names the store. ledgers are those whose objects are in it.
	named   bool
	ledgers []ledger.Stored
}

// The scopes of the whole store, of its listing alone, and of one object.
func (c *storeCheck) scope() string        { return "store " + c.location }
func (c *storeCheck) listingScope() string { return "listing " + c.location }
func objectScope(id int64) string          { return fmt.Sprint("object ", id) }

func (d Doctor) examineTier(ctx context.Context, w *world, p *pass, meter *Meter) {
	checks := map[string]*storeCheck{}
	checkOf := func(location string) *storeCheck {
		if checks[location] == nil {
			checks[location] = &storeCheck{Doctor: d, world: w, pass: p, location: location}
		}
		return checks[location]
	}
	if location := d.Ledgers.DefaultStore(); location != "" {
		checkOf(location)
	}
	for id := range w.ledgers.Records {
		l, err := w.ledgers.Get(id)
		if err != nil {
			continue // Whatever lists it reports that.
		}
		for _, location := range l.Stores() {
			checkOf(location).named = true
		}
		switch status := l.Offload(); {
		case w.ledgers.Doomed[id] || l.GivenUp():
		case status.Damaged:
			p.add(objectScope(id), w.lostObject(l, fmt.Errorf("%s in %s was found missing or damaged", status.Key, status.Store)))
		case status.State >= ledger.Offloaded:
			c := checkOf(status.Store)
			c.ledgers = append(c.ledgers, l)
		}
	}
	if len(checks) == 0 {
		return
	}
	limited, cancel := context.WithTimeout(ctx, tierTimeout)
	defer cancel()
	meter.begin("checking object stores", 0)
	each(ctx, slices.Collect(maps.Values(checks)), &Meter{}, func(c *storeCheck) { c.run(limited, meter) })
}

func (c *storeCheck) run(ctx context.Context, meter *Meter) {
	due := c.ledgers
	if !c.pass.covers(c.scope()) {
		due = slices.DeleteFunc(slices.Clone(due), func(l ledger.Stored) bool { return !c.pass.covers(objectScope(l.ID)) })
		if len(due) == 0 && !c.pass.covers(c.listingScope()) {
			return
		}
	}
	sizes, err := c.list(ctx)
	if err != nil {
		if c.named || !errors.Is(err, objstore.ErrNoStore) { // A store is prepared on first use.
			c.pass.add(c.scope(), c.unreachable(err))
		}
		return
	}
	due = slices.DeleteFunc(slices.Clone(due), func(l ledger.Stored) bool {
		status := l.Offload()
		switch size, exists := sizes[l.ID]; {
		case !exists:
			err = fmt.Errorf("%s is not in %s", status.Key, status.Store)
		case size != status.Size:
			err = fmt.Errorf("%s in %s has %d bytes, not the recorded %d", status.Key, status.Store, size, status.Size)
		default:
			return false
		}
		c.pass.add(objectScope(l.ID), c.world.lostObject(l, err))
		return true
	})
	c.readFooters(ctx, due, meter)
}

// list reports what no record names, and returns the sizes of the ledgers' objects.
func (c *storeCheck) list(ctx context.Context) (map[int64]int64, error) {
	sizes, index := map[int64]int64{}, c.world.ledgers
	return sizes, c.Ledgers.WalkStore(ctx, c.location, c.world.clusterID, func(item ledger.StoreItem) error {
		switch l, err := index.Get(item.Ledger); {
		case index.Doomed[item.Ledger] || err != nil && !errors.Is(err, ledger.ErrNotFound):
		case !l.Needs(item):
			c.pass.add(c.listingScope(), c.leak(item))
		case !item.Unfinished && item.Key == l.Offload().Key:
			sizes[item.Ledger] = item.Size
		}
		return nil
	})
}

// readFooters starts with what an earlier reading doubted, and goes on in a random
// order, so that runs which lack the time cover different objects.
func (c *storeCheck) readFooters(ctx context.Context, due []ledger.Stored, meter *Meter) {
	rand.Shuffle(len(due), func(i, j int) { due[i], due[j] = due[j], due[i] })
	doubted := 0
	for i, l := range due {
		if c.pass.covers(objectScope(l.ID)) {
			due[i], due[doubted] = due[doubted], l
			doubted++
		}
	}
	asking, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var checked atomic.Int64
	each(asking, due, meter, func(l ledger.Stored) {
		if err := c.Ledgers.CheckObject(asking, l); errors.Is(err, ledger.ErrObjectLost) {
			c.pass.add(objectScope(l.ID), c.world.lostObject(l, err))
		} else if err != nil {
			stop(err)
			return
		}
		checked.Add(1)
	})
	switch done := checked.Load(); {
	case done == int64(len(due)):
	case ctx.Err() != nil && done > 0:
		c.pass.add(c.scope(), finding(Warning, Tier, c.location, "Run doctor again, to read others.",
			"Its objects exist with their sizes, but there was time to read the footers of only %d of %d", done, len(due)))
	default:
		c.pass.add(c.scope(), c.unreachable(context.Cause(asking)))
	}
}

// unreachable is only a warning while the bookies have all that the store has.
func (c *storeCheck) unreachable(err error) Finding {
	severity := Warning
	if slices.ContainsFunc(c.ledgers, func(l ledger.Stored) bool { return l.Offload().State == ledger.Released }) {
		severity = Unchecked
	}
	return finding(severity, Tier, c.location, "See to the store, and to this node's credentials and mounts, and run doctor again.",
		"The object store cannot be reached, so its objects were not checked: %v", err)
}

func (c *storeCheck) leak(item ledger.StoreItem) Finding {
	what, remedy := "object", "It only takes space. The auditor's next sweep removes it, unless automatic deletion is frozen."
	if item.Unfinished {
		what = "unfinished upload"
	}
	if item.Ledger < c.world.ledgers.RestoredBelow {
		remedy = "It may be the only copy of something that a restore of the metadata forgot, so no sweep removes it. Remove it by hand once you are sure."
	}
	return finding(Warning, Tier, c.location, remedy, "No ledger has the %s %s", what, item.Name()).inLedger(item.Ledger).about(what + item.Key)
}

func (w *world) lostObject(l ledger.Stored, cause error) Finding {
	subject := fmt.Sprint("ledger ", l.ID)
	if topicID, index, owned := partition.ParseOwner(l.Owner()); owned {
		subject = w.nameOf(topicID, index)
	}
	status := l.Offload()
	f := finding(Warning, Tier, subject, "Find out what changed the store. The bookies keep the ledger until it has been offloaded again.",
		"Ledger %d is still on its bookies, but its object is not sound: %v", l.ID, cause)
	if status.State == ledger.Released {
		f = finding(Damage, Tier, subject, "Put the object back, or give up what is lost with `geminga bookies accept-loss`. "+
			"If that does not list the ledger, run `geminga doctor --repair` first.", "Ledger %d has no copy but its object: %v", l.ID, cause)
	}
	if !status.Damaged {
		f = f.repairedBy(fmt.Sprintf("record that the object of ledger %d is damaged", l.ID), write(l.ReportDamage()))
	}
	return f.inLedger(l.ID)
}
