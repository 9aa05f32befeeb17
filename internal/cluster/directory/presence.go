package directory

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync/atomic"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/cluster/directory/directorypb"
)

// LeaseTTL is how long a broker that has fallen silent stays present.
const LeaseTTL = 5 * time.Second

// ErrReplaced means that another process has joined under a broker's name.
var ErrReplaced = errors.New("this broker has been replaced")

// Presence keeps a running broker in the directory.
type Presence struct {
	directory   *Directory
	address     Address
	incarnation uint64
	session     *meta.Session
	stopping    atomic.Bool
	// joinedAt is set by Join. It orders the processes of one name, which the
	// presence cannot: a session that finds its lease gone overwrites that.
	joinedAt int64
	// kafkaID is the last that it asked for. It asks for it again if the store has gone back.
	kafkaID    int32
	onReplaced func(error)

	cancel context.CancelFunc
	done   chan struct{}
}

// Join records a broker, with the standing that it had before, and keeps it
// present until Close. The incarnation must not be 0. If a namesake joins later,
// onReplaced is called once, with an ErrReplaced. It must not block.
func (d *Directory) Join(ctx context.Context, address Address, incarnation uint64, onReplaced func(error)) (*Presence, error) {
	p := &Presence{
		directory: d, address: address, incarnation: incarnation, onReplaced: onReplaced, done: make(chan struct{}),
		session: meta.NewSession(d.store, meta.SessionOptions{TTL: LeaseTTL, Logger: d.log}),
	}
	if err := p.register(ctx, true); err != nil {
		return nil, errors.Join(fmt.Errorf("register broker %q: %w", address.Name, err), p.session.Close(ctx))
	}
	var running context.Context
	running, p.cancel = context.WithCancel(context.Background())
	go p.keep(running)
	return p, nil
}

func (p *Presence) register(ctx context.Context, joining bool) error {
	d := p.directory
	_, err := d.update(ctx, func() (meta.Txn, error) {
		b, err := d.Broker(p.address.Name)
		if err != nil && !errors.Is(err, ErrUnknownBroker) {
			return meta.Txn{}, err
		}
		if joining {
			// A count would start again if the record were forgotten, or restored.
			p.joinedAt = max(time.Now().UnixNano(), b.joinedAt+1)
		} else if err := p.checkNotReplaced(b); err != nil {
			return meta.Txn{}, err
		}
		b.Address, b.joinedAt = p.address, p.joinedAt
		var numbered meta.Txn
		if len(b.Kafka) > 0 {
			if numbered, err = read(d, func(v view) (meta.Txn, error) { return v.number(&b, p.kafkaID) }); err != nil {
				return meta.Txn{}, err
			}
			p.kafkaID = b.KafkaID
		}
		return numbered.And(meta.Txn{If: []meta.Cond{meta.Unchanged(brokerKey(b.Name), b.revision)}, Then: []meta.Op{b.put()}}), nil
	})
	if err != nil {
		return err
	}
	return p.announce(ctx)
}

func (p *Presence) announce(ctx context.Context) error {
	record := &directorypb.Presence{Incarnation: p.incarnation, Stopping: p.stopping.Load()}
	if err := p.session.Register(ctx, presenceKey(p.address.Name), meta.Encode(record)); err != nil {
		return err
	}
	return p.directory.Barrier(ctx)
}

func (p *Presence) checkNotReplaced(recorded Broker) error {
	if recorded.joinedAt <= p.joinedAt {
		return nil
	}
	return fmt.Errorf("%w: another broker named %q has joined the cluster, at %s; leave this one stopped, or choose another name with --name",
		ErrReplaced, recorded.Name, recorded.WebURL)
}

// keep undoes what the session cannot notice: an eviction, a write by a process
// that this one has replaced, a restore of the store, and a write by an older node,
// which leaves the build or the Kafka listeners out.
func (p *Presence) keep(ctx context.Context) {
	defer close(p.done)
	for {
		changed := p.directory.Changed()
		var retry <-chan time.Time
		b, _ := p.directory.Broker(p.address.Name)
		if err := p.checkNotReplaced(b); err != nil {
			p.onReplaced(err)
			return
		}
		stale := b.Incarnation != p.incarnation || b.joinedAt != p.joinedAt || b.Build != p.address.Build || !maps.Equal(b.Kafka, p.address.Kafka)
		if stale && p.register(ctx, false) != nil {
			changed, retry = nil, time.After(LeaseTTL/5)
		}
		select {
		case <-changed:
		case <-retry:
		case <-ctx.Done():
			return
		}
	}
}

// CutOff reports whether the store seems to be out of this broker's reach.
func (p *Presence) CutOff() bool { return p.session.Failing() }

// Regained returns when the broker last found that it had lost its lease, or zero.
func (p *Presence) Regained() time.Time { return p.session.LastExpiry() }

// Stop asks the leader to move the broker's bundles, unless they are a namesake's by now.
func (p *Presence) Stop(ctx context.Context) error {
	if err := p.directory.Barrier(ctx); err != nil {
		return err
	}
	b, _ := p.directory.Broker(p.address.Name) // Without a record there is no namesake.
	if err := p.checkNotReplaced(b); err != nil {
		return err
	}
	p.stopping.Store(true)
	return p.announce(ctx)
}

// Close ends the presence. If that fails, it goes with its lease.
func (p *Presence) Close(ctx context.Context) error {
	p.cancel()
	<-p.done
	return p.session.Close(ctx)
}
