package directory

import (
	"errors"
	"fmt"
	"strings"

	"geminga/internal/base/bundle"
	"geminga/internal/base/meta"
	"geminga/internal/base/meta/metapb"
	"geminga/internal/base/name"
	"geminga/internal/cluster/directory/directorypb"
	"geminga/internal/topics/catalog"
)

// One prefix holds every record, so that one cache shows them at one revision.
const (
	prefix         = "directory/"
	brokerPrefix   = prefix + "brokers/"
	presencePrefix = prefix + "presence/"
	bundlePrefix   = prefix + "bundles/"
	epochPrefix    = prefix + "epochs/"
	kafkaIDPrefix  = prefix + "kafka-ids/"
	// LeaderKey is where the brokers elect their leader.
	LeaderKey = prefix + "leader"
)

func brokerKey(broker string) string        { return brokerPrefix + name.Escape(broker) }
func presenceKey(broker string) string      { return presencePrefix + name.Escape(broker) }
func epochKey(namespace catalog.ID) string  { return epochPrefix + namespace.String() }
func bundlesOf(namespace catalog.ID) string { return bundlePrefix + namespace.String() + "/" }
func bundleKey(id BundleID) string          { return bundlesOf(id.Namespace) + id.Range.String() }

// decode gives an Ownership for a bundle's key, and the stored message for others.
func decode(kv meta.KV) (any, error) {
	switch {
	case strings.HasPrefix(kv.Key, bundlePrefix):
		return decodeOwnership(kv)
	case strings.HasPrefix(kv.Key, brokerPrefix):
		record := &directorypb.Broker{}
		return record, meta.Decode(kv, record)
	case strings.HasPrefix(kv.Key, presencePrefix):
		record := &directorypb.Presence{}
		return record, meta.Decode(kv, record)
	case strings.HasPrefix(kv.Key, epochPrefix):
		record := &directorypb.Epoch{}
		return record, meta.Decode(kv, record)
	case strings.HasPrefix(kv.Key, kafkaIDPrefix):
		record := &directorypb.KafkaId{}
		return record, meta.Decode(kv, record)
	case kv.Key == LeaderKey:
		record := &metapb.Leader{}
		return record, meta.Decode(kv, record)
	}
	return nil, nil
}

func decodeOwnership(kv meta.KV) (Ownership, error) {
	var record directorypb.Ownership
	if err := meta.Decode(kv, &record); err != nil {
		return Ownership{}, err
	}
	o := Ownership{Broker: record.GetBroker(), Epoch: record.GetEpoch(), Previous: record.GetPrevious(), revision: kv.Revision}
	id, span, _ := strings.Cut(strings.TrimPrefix(kv.Key, bundlePrefix), "/")
	var errs [3]error
	o.Namespace, errs[0] = catalog.ParseID(id)
	o.Range, errs[1] = bundle.ParseRange(span)
	o.NamespaceName, errs[2] = name.ParseNamespace(record.GetNamespace())
	if err := errors.Join(errs[:]...); err != nil {
		// The cause stays text: a bad stored name is not the caller's bad name.
		return Ownership{}, fmt.Errorf("%w: %q: %s", meta.ErrBadRecord, kv.Key, err.Error())
	}
	return o, nil
}

func (o Ownership) put() meta.Op {
	return meta.Put(bundleKey(o.BundleID), meta.Encode(&directorypb.Ownership{
		Broker: o.Broker, Epoch: o.Epoch, Namespace: o.NamespaceName.String(), Previous: o.Previous,
	}))
}

// view answers questions about the records at one revision.
type view struct{ records *meta.View[any] }

// get returns the zero T and a zero revision for a key that is absent.
func get[T any](v view, key string) (T, meta.Revision, error) {
	r, err := v.records.Get(key)
	value, _ := r.Value.(T)
	return value, r.Revision, err
}

// ownership returns the zero Ownership for a hash that has no owner. Ranges do not
// overlap, and their keys sort by the low end, so only one record can hold it.
func (v view) ownership(namespace catalog.ID, hash uint32) (Ownership, error) {
	bundles := bundlesOf(namespace)
	r, err := v.records.Before(bundles, bundles+bundle.FormatBoundary(hash)+"~")
	if o, _ := r.Value.(Ownership); err == nil && o.Range.Contains(hash) {
		return o, nil
	}
	return Ownership{}, err
}

func (v view) lastEpoch(namespace catalog.ID) (int32, error) {
	record, _, err := get[*directorypb.Epoch](v, epochKey(namespace))
	return record.GetLast(), err
}

func (v view) ownerships(prefix string) ([]Ownership, error) {
	records, err := v.records.List(prefix)
	owned := make([]Ownership, len(records))
	for i, r := range records {
		owned[i], _ = r.Value.(Ownership)
	}
	return owned, err
}
