package directory

import (
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/meta/memstore"
)

func TestAKafkaIDStaysWithItsName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		must := func(err error) {
			t.Helper()
			if err != nil {
				t.Error(err)
			}
		}
		store := memstore.New()
		d := Open(store, nil)
		defer d.Close()
		join := func(broker string) (leave func()) {
			own := Open(store, nil)
			p, err := own.Join(t.Context(), Address{Name: broker, Kafka: map[string]string{"PLAINTEXT": broker + ":9092"}}, 1, func(error) {})
			must(err)
			return func() { must(p.Close(t.Context())); own.Close() }
		}
		recorded := func(broker string) Broker {
			time.Sleep(LeaseTTL)
			b, err := d.Broker(broker)
			must(err)
			return b
		}
		commit := func(ops ...meta.Op) {
			_, err := store.Commit(t.Context(), meta.Txn{Then: ops})
			must(err)
		}

		var joining sync.WaitGroup
		for i := range 5 {
			joining.Go(func() { join(fmt.Sprint("n", i))() })
		}
		joining.Wait()
		names := map[int32]string{}
		for i := range 5 {
			b := recorded(fmt.Sprint("n", i))
			names[b.KafkaID] = b.Name
		}
		if len(names) != 5 || names[1] == "" || names[5] == "" {
			t.Fatalf("five that joined at once got %v", names)
		}

		must(Expunge(t.Context(), store, names[5]))
		defer join("new")()
		defer join(names[5])()
		if fresh, back := recorded("new").KafkaID, recorded(names[5]).KafkaID; fresh != 6 || back != 5 {
			t.Errorf("a new name got %d, and a forgotten one %d", fresh, back)
		}

		// An older build writes back only the fields that it knows.
		cordoned := recorded("new")
		cordoned.Standing, cordoned.KafkaID, cordoned.Kafka = Cordoned, 0, nil
		commit(cordoned.put())
		if b := recorded("new"); b.KafkaID != 6 || len(b.Kafka) != 1 || b.Standing != Cordoned {
			t.Errorf("after an older build's write: %+v", b)
		}

		commit(meta.DeletePrefix(kafkaIDPrefix), meta.DeletePrefix(brokerPrefix))
		if fresh, back := recorded("new").KafkaID, recorded(names[5]).KafkaID; fresh != 6 || back != 5 {
			t.Errorf("after the store went back, running brokers have %d and %d", fresh, back)
		}
	})
}
