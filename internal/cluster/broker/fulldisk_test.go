package broker_test

import (
	"errors"
	"testing"
	"time"

	"geminga/internal/base/wire/bookiewire"
)

func TestFullDiskRefusesProducersAndLetsConsumersDrain(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		c, p := r.subscribe("s"), r.producer()
		sent := p.publish(5)
		r.disk.SetCapacity(r.diskUsed() + 768<<10)
		time.Sleep(time.Minute)

		// The first refusal closes the topic, which must not cost this acknowledgement.
		c.ack(false, sent[0])
		if receipts := p.publish(1); len(receipts) > 0 || !p.wasDropped() {
			t.Fatalf("a full disk gave %v", receipts)
		}
		c = r.subscribe("s")
		for range 3 {
			if _, err := r.tryProducer(r.topic(), "p"); !errors.Is(err, bookiewire.ErrFull) {
				t.Fatalf("a producer on a full disk got %v", err)
			}
		}
		r.expect(c, sent[1:])
		if err := <-c.ack(true, sent[1:]...); err != nil || c.wasDropped() {
			t.Fatalf("the consumer was disturbed: %v", err)
		}

		r.disk.SetCapacity(1 << 40)
		time.Sleep(time.Minute)
		r.expect(c, r.producer().publish(1))
	})
}

func (r *rig) diskUsed() int64 {
	space, err := r.disk.FS().Space("/ledgers")
	r.must(err)
	return space.Used
}
