package meta

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"geminga/internal/base/meta/metapb"
	"geminga/internal/base/sleep"
)

// resignTimeout bounds how long a stop waits for a store that is away.
const resignTimeout = 2 * time.Second

var (
	errDeposed      = errors.New("another process took over")
	errLeadReturned = errors.New("its work ended")
)

// Term is one unbroken time as the leader.
type Term struct {
	key      string
	revision Revision
}

// Holds is true until the term ends in the store. A leader may learn of that
// late, so each write that only the leader may make needs this condition.
func (t Term) Holds() Cond { return Unchanged(t.key, t.revision) }

// Campaign stands for election on a key until ctx ends, and calls lead for each
// term that it wins. It returns after lead has, and resigns first.
//
// lead's context ends when the key is lost, or when its lease has gone a TTL
// without renewal. If lead returns sooner, Campaign resigns and leaves the key
// to others for a while. A leader with the same name is taken for this node's
// former process, and is replaced at once.
func Campaign(ctx context.Context, backend Backend, key, name string, opts SessionOptions,
	lead func(ctx context.Context, term Term),
) {
	Challenge(ctx, backend, key, name, opts, func(string) bool { return false }, lead)
}

// Challenge is Campaign for a candidate that, until it has led once, also replaces
// a leader whom it outranks.
func Challenge(ctx context.Context, backend Backend, key, name string, opts SessionOptions,
	outranks func(leader string) bool, lead func(ctx context.Context, term Term),
) {
	if opts.TTL <= 0 {
		opts.TTL = DefaultSessionTTL
	}
	c := &candidate{
		backend:  backend,
		key:      key,
		outranks: outranks,
		self:     &metapb.Leader{Name: []byte(name), Candidate: []byte(rand.Text())},
		ttl:      opts.TTL,
		log:      orDiscard(opts.Logger).With("election", key),
		cache:    NewCache(backend, key, decodeLeader, opts.Logger),
	}
	defer c.cache.Close()
	for ctx.Err() == nil {
		changed := c.cache.Changed()
		var again <-chan time.Time
		if revision, open := c.opening(); open {
			if err := c.stand(ctx, revision, lead); err != nil {
				c.log.Debug("not elected", "error", err)
			}
			// Our own writes change the key, so only a pause keeps this from spinning.
			changed, again = nil, time.After(c.ttl/10)
		}
		select {
		case <-changed:
		case <-again:
		case <-ctx.Done():
		}
	}
}

func decodeLeader(kv KV) (*metapb.Leader, error) {
	leader := &metapb.Leader{}
	return leader, Decode(kv, leader)
}

type candidate struct {
	backend  Backend
	key      string
	self     *metapb.Leader
	ttl      time.Duration
	log      *slog.Logger
	cache    *Cache[*metapb.Leader]
	outranks func(leader string) bool
	// hasLed ends the right to replace a namesake. Two live processes of one name
	// would otherwise depose each other for ever.
	hasLed bool
}

// opening reports whether the key may be taken, and the revision to replace.
func (c *candidate) opening() (Revision, bool) {
	holder, _, err := c.cache.lookup(c.key)
	if err != nil {
		return 0, false
	}
	own := bytes.Equal(holder.Value.GetCandidate(), c.self.GetCandidate())
	namesake := bytes.Equal(holder.Value.GetName(), c.self.GetName())
	return holder.Revision, !holder.Exists() || own || !c.hasLed && (namesake || c.outranks(string(holder.Value.GetName())))
}

// stand tries to win one term and serves it.
func (c *candidate) stand(ctx context.Context, replace Revision, lead func(context.Context, Term)) error {
	asked := time.Now()
	lease, err := c.backend.Grant(ctx, c.ttl)
	if err != nil {
		return err
	}
	// This also undoes a commit whose reply was lost.
	defer c.resign(ctx, lease)
	revision, err := c.backend.CommitLeased(ctx, lease, Txn{
		If:   []Cond{Unchanged(c.key, replace)},
		Then: []Op{Put(c.key, Encode(c.self))},
	})
	if err != nil {
		return err
	}
	c.hasLed = true
	c.log.Debug("elected")

	term := Term{key: c.key, revision: revision}
	leading, end := context.WithCancelCause(ctx)
	var guards sync.WaitGroup
	guards.Go(func() { end(c.keepLease(leading, lease, asked)) })
	guards.Go(func() { end(c.awaitSuccessor(leading, term)) })
	lead(leading, term)
	end(errLeadReturned)
	guards.Wait()
	if ctx.Err() == nil {
		c.log.Info("no longer the leader", "reason", context.Cause(leading))
	}
	return nil
}

// keepLease returns once the lease may have run out. It counts from when each
// renewal was sent, since the store's clock starts no earlier.
func (c *candidate) keepLease(ctx context.Context, lease LeaseID, renewed time.Time) error {
	period := c.ttl / 3
	for delay := period; ; {
		expiry := renewed.Add(c.ttl)
		if !sleep.For(ctx, min(delay, time.Until(expiry))) {
			return ctx.Err()
		}
		asked := time.Now()
		if !asked.Before(expiry) {
			return fmt.Errorf("%w: the lease was not renewed for %v", ErrUnavailable, c.ttl)
		}
		attempt, cancel := context.WithTimeout(ctx, min(period, expiry.Sub(asked)))
		err := c.backend.Renew(attempt, lease)
		cancel()
		switch {
		case err == nil:
			renewed, delay = asked, period
		case errors.Is(err, ErrLeaseExpired):
			return err
		default:
			delay = period / 4
		}
	}
}

func (c *candidate) awaitSuccessor(ctx context.Context, term Term) error {
	for {
		changed := c.cache.Changed()
		// A record that cannot be read still has a revision.
		if holder, asOf, _ := c.cache.lookup(c.key); asOf >= term.revision && holder.Revision != term.revision {
			if !holder.Exists() {
				return ErrLeaseExpired
			}
			return errDeposed
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (c *candidate) resign(ctx context.Context, lease LeaseID) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), resignTimeout)
	defer cancel()
	if err := c.backend.Revoke(ctx, lease); err != nil {
		c.log.Debug("cannot resign; the lease will run out", "error", err)
	}
}
