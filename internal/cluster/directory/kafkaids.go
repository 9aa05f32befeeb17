package directory

import (
	"cmp"
	"strconv"

	"geminga/internal/base/meta"
	"geminga/internal/cluster/directory/directorypb"
)

func kafkaIDKey(id int32) string { return kafkaIDPrefix + strconv.Itoa(int(id)) }

// number sets a broker's KafkaID, and returns what records it if it is new. That is
// then the wanted one if it is free, and otherwise the next. The ids have keys of their
// own, which nothing deletes, since a broker's record may be forgotten, or rewritten
// by a build that knows no ids.
func (v view) number(b *Broker, wanted int32) (meta.Txn, error) {
	records, err := v.records.List(kafkaIDPrefix)
	if err != nil {
		return meta.Txn{}, err
	}
	var highest int32
	for _, r := range records {
		given, _ := r.Value.(*directorypb.KafkaId)
		if given.GetBroker() == b.Name {
			b.KafkaID = given.GetId()
			return meta.Txn{}, nil
		}
		if given.GetId() == wanted {
			wanted = 0
		}
		highest = max(highest, given.GetId())
	}
	b.KafkaID = cmp.Or(wanted, highest+1)
	key := kafkaIDKey(b.KafkaID)
	return meta.Txn{
		If:   []meta.Cond{meta.Absent(key)},
		Then: []meta.Op{meta.Put(key, meta.Encode(&directorypb.KafkaId{Id: b.KafkaID, Broker: b.Name}))},
	}, nil
}
