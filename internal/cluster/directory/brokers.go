package directory

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/meta/metapb"
	"geminga/internal/base/sleep"
	"geminga/internal/cluster/directory/directorypb"
)

// ErrUnknownBroker means that no broker of that name is on record.
var ErrUnknownBroker = errors.New("no such broker")

// Standing is what an operator wants of a broker. It outlasts a restart.
type Standing uint8

// The standings of a broker.
const (
	// InService brokers take bundles.
	InService Standing = iota
	// Cordoned brokers keep their bundles, and get no more.
	Cordoned
	// Draining brokers give up their bundles.
	Draining
)

// Broker is a broker that runs, or lately did.
type Broker struct {
	Address
	Standing Standing
	// Incarnation is 0 unless the broker is present.
	Incarnation uint64
	// Stopping means that it is handing over its bundles in order to exit.
	Stopping bool

	revision, presence meta.Revision
	joinedAt           int64
}

// Present reports whether the broker holds a lease.
func (b Broker) Present() bool { return b.Incarnation != 0 }

func (b Broker) put() meta.Op {
	return meta.Put(brokerKey(b.Name), meta.Encode(&directorypb.Broker{
		Name: b.Name, ServiceUrl: b.ServiceURL, WebUrl: b.WebURL, Listeners: b.Listeners,
		ServiceUrlTls: b.ServiceURLTLS, WebUrlTls: b.WebURLTLS, ListenersTls: b.ListenersTLS, NodeAddress: b.NodeAddress,
		Cordoned: b.Standing != InService, Draining: b.Standing == Draining, JoinedAt: b.joinedAt,
		Version: b.Version, FormatLevel: uint32(b.Formats), KafkaId: b.KafkaID, KafkaListeners: b.Kafka,
	}))
}

func (v view) broker(broker string) (Broker, error) {
	record, revision, err := get[*directorypb.Broker](v, brokerKey(broker))
	if err != nil {
		return Broker{}, err
	}
	if revision == 0 {
		return Broker{}, fmt.Errorf("%w: %.100q; `geminga brokers list` shows their names", ErrUnknownBroker, broker)
	}
	present, presence, err := get[*directorypb.Presence](v, presenceKey(broker))
	b := Broker{
		Address: Address{
			Name: broker, ServiceURL: record.GetServiceUrl(), WebURL: record.GetWebUrl(), Listeners: record.GetListeners(),
			ServiceURLTLS: record.GetServiceUrlTls(), WebURLTLS: record.GetWebUrlTls(), ListenersTLS: record.GetListenersTls(),
			NodeAddress: record.GetNodeAddress(), Build: buildOf(record), KafkaID: record.GetKafkaId(), Kafka: record.GetKafkaListeners(),
		},
		Incarnation: present.GetIncarnation(), Stopping: present.GetStopping(),
		revision: revision, presence: presence, joinedAt: record.GetJoinedAt(),
	}
	if record.GetDraining() {
		b.Standing = Draining
	} else if record.GetCordoned() {
		b.Standing = Cordoned
	}
	return b, err
}

// Broker returns one broker, or ErrUnknownBroker.
func (d *Directory) Broker(broker string) (Broker, error) {
	return read(d, func(v view) (Broker, error) { return v.broker(broker) })
}

// Brokers returns every broker on record.
func (d *Directory) Brokers() ([]Broker, error) {
	return read(d, func(v view) ([]Broker, error) {
		records, err := v.records.List(brokerPrefix)
		brokers := make([]Broker, len(records))
		for i := 0; i < len(records) && err == nil; i++ {
			record, _ := records[i].Value.(*directorypb.Broker)
			brokers[i], err = v.broker(record.GetName())
		}
		return brokers, err
	})
}

// Leader returns the elected broker, and reports whether there is one.
func (d *Directory) Leader() (Broker, bool) {
	leader, err := read(d, func(v view) (Broker, error) {
		record, _, err := get[*metapb.Leader](v, LeaderKey)
		if err != nil {
			return Broker{}, err
		}
		return v.broker(string(record.GetName()))
	})
	return leader, err == nil
}

// SetStanding cordons or drains a broker, or undoes that.
func (d *Directory) SetStanding(ctx context.Context, broker string, standing Standing) error {
	_, err := d.update(ctx, func() (meta.Txn, error) {
		b, err := d.Broker(broker)
		if err != nil || b.Standing == standing {
			return meta.Txn{}, err
		}
		b.Standing = standing
		return meta.Txn{If: []meta.Cond{meta.Unchanged(brokerKey(broker), b.revision)}, Then: []meta.Op{b.put()}}, nil
	})
	return err
}

// Evict ends a broker's presence, and its term if it leads, ahead of its lease.
// It is for one whose process is known to be gone. If that is wrong, the broker
// registers again.
func (d *Directory) Evict(ctx context.Context, b Broker) error {
	txn, err := read(d, func(v view) (meta.Txn, error) {
		txn := meta.Txn{If: []meta.Cond{meta.Unchanged(presenceKey(b.Name), b.presence)}, Then: []meta.Op{meta.Delete(presenceKey(b.Name))}}
		leader, revision, err := get[*metapb.Leader](v, LeaderKey)
		if string(leader.GetName()) == b.Name {
			txn = txn.And(meta.Txn{If: []meta.Cond{meta.Unchanged(LeaderKey, revision)}, Then: []meta.Op{meta.Delete(LeaderKey)}})
		}
		return txn, err
	})
	if err == nil {
		_, err = d.commit(ctx, txn)
	}
	return err
}

// Forget removes the record of a broker that is not present and owns nothing.
func (d *Directory) Forget(ctx context.Context, b Broker, guard meta.Cond) error {
	_, err := d.commit(ctx, meta.Txn{
		If:   []meta.Cond{guard, meta.Unchanged(brokerKey(b.Name), b.revision), meta.Absent(presenceKey(b.Name))},
		Then: []meta.Op{meta.Delete(brokerKey(b.Name))},
	})
	return err
}

// Each conflict means that another writer made progress, so it may be retried
// more often than a silence, which costs a whole timeout.
const maxConflicts, maxSilences = 16, 2

const maxConflictPause = 250 * time.Millisecond

// update commits what plan makes of a fresh directory, until plan has nothing to
// write or the write is confirmed. It returns the write's revision, if any.
func (d *Directory) update(ctx context.Context, plan func() (meta.Txn, error)) (meta.Revision, error) {
	var commitErr error
	for conflicts, silences := 0, 0; ; {
		if err := d.Barrier(ctx); err != nil {
			return 0, err
		}
		txn, err := plan()
		if err != nil || len(txn.Then) == 0 {
			return 0, err
		}
		if conflicts == maxConflicts || silences == maxSilences {
			return 0, commitErr
		}
		var revision meta.Revision
		switch revision, commitErr = d.commit(ctx, txn); {
		case errors.Is(commitErr, meta.ErrConflict):
			// A rival with a run of changes would otherwise be ahead every time.
			sleep.For(ctx, rand.N(min(time.Millisecond<<conflicts, maxConflictPause)))
			conflicts++
		case errors.Is(commitErr, meta.ErrUnavailable):
			silences++
		default:
			return revision, commitErr
		}
	}
}
