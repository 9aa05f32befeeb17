package directory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"geminga/internal/base/bundle"
	"geminga/internal/base/meta"
	"geminga/internal/base/name"
	"geminga/internal/cluster/directory/directorypb"
	"geminga/internal/topics/catalog"
)

const (
	// MaxChanges is how many bundles one transaction may give owners or create.
	MaxChanges = meta.MaxTxnOps - 8
	// maxPrevious covers a bundle that moves again while it is being handed over.
	maxPrevious = 2
)

// BundleID names a bundle.
type BundleID struct {
	Namespace catalog.ID   `json:"namespaceId"`
	Range     bundle.Range `json:"range"`
}

// Ownership says who serves a bundle.
type Ownership struct {
	BundleID
	NamespaceName name.Namespace `json:"namespace"`
	Broker        string         `json:"broker"`
	Epoch         int32          `json:"epoch"`
	// Previous lists earlier owners that may still have partitions open. The
	// owner asks them to close each one before it loads it.
	Previous []string `json:"previous,omitempty"`

	revision meta.Revision // Zero for hearsay.
}

func (o Ownership) String() string { return o.NamespaceName.String() + "/" + o.Range.String() }

// Guard holds until the bundle is moved or split. It never holds for hearsay.
func (o Ownership) Guard() meta.Cond {
	if o.revision == 0 {
		return meta.Absent(epochKey(o.Namespace))
	}
	return meta.Unchanged(bundleKey(o.BundleID), o.revision)
}

// Handover is an ownership with its owner's address, as one broker tells another.
type Handover struct {
	Ownership
	To Address `json:"to"`
}

// Find returns the ownership of a hash, and reports whether it has an owner.
// The namespace's ring may be stale.
func (d *Directory) Find(ns catalog.Namespace, hash uint32) (Ownership, bool, error) {
	o, err := read(d, func(v view) (Ownership, error) { return v.ownership(ns.ID, hash) })
	if err != nil {
		return Ownership{}, false, err
	}
	o = d.withHearsay(o, ns.ID, hash)
	return o, o.Epoch != 0, nil
}

func (d *Directory) withHearsay(o Ownership, namespace catalog.ID, hash uint32) Ownership {
	d.mu.Lock()
	defer d.mu.Unlock()
	for r, h := range d.hearsay[namespace] {
		if r.Contains(hash) && h.Epoch > o.Epoch {
			o = h.Ownership
		}
	}
	return o
}

// Owner returns an ownership's broker.
func (d *Directory) Owner(o Ownership) (Broker, error) {
	d.mu.Lock()
	h, heard := d.hearsay[o.Namespace][o.Range]
	d.mu.Unlock()
	b, err := d.Broker(o.Broker)
	if heard && o.revision == 0 && h.Broker == o.Broker {
		b.Address, err = h.To, nil // The records are behind, so theirs may be too.
	}
	return b, err
}

// Ownerships returns every bundle that has an owner.
func (d *Directory) Ownerships() ([]Ownership, error) {
	return read(d, func(v view) ([]Ownership, error) { return v.ownerships(bundlePrefix) })
}

// Change is a transaction on one namespace's ownerships, in the making.
type Change struct {
	// Namespace is current, or the change will not be committed.
	Namespace catalog.Namespace
	directory *Directory
	begun     meta.Revision // Of the namespace's epoch record.
	epoch     int32
	txn       meta.Txn
	err       error // From the first read that failed. It voids the plan.
}

// errOutrun means that a bundle has changed since a change was begun, so its ring may be stale.
var errOutrun = errors.New("the bundle has changed")

// Owned returns a bundle's ownership, and reports whether it has an owner.
func (c *Change) Owned(r bundle.Range) (Ownership, bool) {
	o, err := read(c.directory, func(v view) (Ownership, error) {
		_, latest, err := get[*directorypb.Epoch](v, epochKey(c.Namespace.ID))
		if err != nil {
			return Ownership{}, err
		}
		o, _, err := get[Ownership](v, bundleKey(BundleID{c.Namespace.ID, r}))
		if err != nil || latest == c.begun {
			return o, err
		}
		// The epoch's condition would refuse a write, but a plan may also decide on none.
		if now, _ := v.ownership(c.Namespace.ID, r.Low); now.revision > c.begun {
			return Ownership{}, errOutrun
		}
		return o, nil
	})
	c.err = cmp.Or(c.err, err)
	return o, o.revision != 0
}

// Give makes a broker the owner of a range of the ring. With handOver, it will
// ask the present owner to close each partition; without, it will fence them.
func (c *Change) Give(r bundle.Range, broker string, handOver bool) {
	before, owned := c.Owned(r)
	previous := before.Previous
	if owned && handOver {
		previous = append([]string{before.Broker}, previous...)
	}
	previous = slices.DeleteFunc(slices.Clone(previous), func(b string) bool { return b == broker })
	c.epoch++
	c.txn.Then = append(c.txn.Then, Ownership{
		BundleID: BundleID{c.Namespace.ID, r}, NamespaceName: c.Namespace.Name,
		Broker: broker, Epoch: c.epoch, Previous: previous[:min(len(previous), maxPrevious)],
	}.put())
}

// Split cuts a range of the ring, and returns the pieces. Its owner keeps them.
func (c *Change) Split(r bundle.Range, cuts []uint32) ([]bundle.Range, error) {
	if len(cuts) >= MaxChanges {
		return nil, fmt.Errorf("%w: one split makes at most %d pieces; split in several steps", bundle.ErrInvalid, MaxChanges)
	}
	ring, pieces, err := c.Namespace.Bundles.Split(r, cuts)
	if err != nil {
		return nil, err
	}
	c.txn.Then = append(c.txn.Then, c.Namespace.Recut(ring))
	if o, owned := c.Owned(r); owned {
		c.txn.Then = append(c.txn.Then, meta.Delete(bundleKey(o.BundleID)))
		for _, o.Range = range pieces {
			c.txn.Then = append(c.txn.Then, o.put())
		}
	}
	return pieces, nil
}

// Require adds a condition.
func (c *Change) Require(cond meta.Cond) { c.txn.If = append(c.txn.If, cond) }

// Edit commits the change that plan makes, planning again a bounded number of
// times after a conflict or an unanswered write. So plan must make no change once
// its work is done. The revision is 0 if nothing was written.
func (d *Directory) Edit(ctx context.Context, topics *catalog.Catalog, ns name.Namespace, plan func(*Change) error) (meta.Revision, error) {
	return d.update(ctx, func() (meta.Txn, error) {
		for {
			stale, err := topics.ResolveNamespace(ctx, ns)
			if err != nil {
				return meta.Txn{}, err
			}
			c, err := d.beginChange(stale.ID)
			if err != nil {
				return meta.Txn{}, err
			}
			// The ring is read after the epoch, so the epoch's condition covers it.
			if c.Namespace, err = topics.Namespace(ctx, ns); err != nil {
				return meta.Txn{}, err
			}
			if c.Namespace.ID != stale.ID {
				continue
			}
			if err := plan(c); !errors.Is(c.err, errOutrun) {
				return c.finish(), cmp.Or(c.err, err)
			}
		}
	})
}

func (d *Directory) beginChange(namespace catalog.ID) (*Change, error) {
	return read(d, func(v view) (*Change, error) {
		last, revision, err := get[*directorypb.Epoch](v, epochKey(namespace))
		c := &Change{directory: d, begun: revision, epoch: last.GetLast()}
		c.Require(meta.Unchanged(epochKey(namespace), revision))
		return c, err
	})
}

func (c *Change) finish() meta.Txn {
	if len(c.txn.Then) == 0 {
		return meta.Txn{}
	}
	return c.txn.And(meta.Txn{
		If:   []meta.Cond{c.Namespace.Guard()},
		Then: []meta.Op{meta.Put(epochKey(c.Namespace.ID), meta.Encode(&directorypb.Epoch{Last: c.epoch}))},
	})
}

// Erase removes a namespace's records, in the transaction that deletes it.
func Erase(namespace catalog.ID) meta.Txn {
	return meta.Txn{Then: []meta.Op{meta.DeletePrefix(bundlesOf(namespace)), meta.Delete(epochKey(namespace))}}
}
