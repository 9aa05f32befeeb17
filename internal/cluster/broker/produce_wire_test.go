package broker_test

import (
	"encoding/binary"
	"io"
	"log/slog"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/base/entry/entrytest"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/base/name"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/base/wire/kafkabatch"
	"geminga/internal/front/admission"
	"geminga/internal/front/kafka"
	"geminga/internal/topics/access"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/schema"
)

// produceWire is a Kafka connection, for what takes a fake clock.
type produceWire struct {
	net.Conn
	r      *rig
	limits *admission.Limits
	sent   int
}

func (r *rig) produceWire(partitions int) (w *produceWire, done func()) {
	_, err := r.catalog.CreateTopic(r.t.Context(), r.name, catalog.TopicSpec{Partitions: partitions})
	r.must(err)
	near, far := net.Pipe()
	w = &produceWire{Conn: near, r: r, limits: admission.New(1 << 20)}
	server := kafka.NewServer(kafka.Options{
		Broker: r.Broker, Catalog: r.catalog, Schemas: schema.New(r.store, schema.Options{Rules: schema.RulesFrom(r.catalog, r.Policies)}),
		Guard: access.Guard{Catalog: r.catalog}, Limits: w.limits, Logger: slog.New(slog.DiscardHandler), Patience: time.Hour, MaxMessageSize: 1 << 20,
	})
	server.ServeConn(far, kafka.Listener{Namespace: name.Default()})
	return w, func() {
		_ = near.Close()
		server.Close()
	}
}

// request has a batch for each of the first partitions, and differs from every other.
func (w *produceWire) request(timeout time.Duration, partitions, records int) []byte {
	w.sent++
	batch := make([]kafkabatch.Record, records)
	batch[0].Timestamp = int64(w.sent)
	req := &kmsg.ProduceRequest{Version: 8, Acks: -1, TimeoutMillis: int32(timeout.Milliseconds()), Topics: []kmsg.ProduceRequestTopic{{Topic: w.r.name.Local}}}
	for i := range int32(partitions) {
		req.Topics[0].Partitions = append(req.Topics[0].Partitions,
			kmsg.ProduceRequestTopicPartition{Partition: i, Records: entrytest.Kafka(kafkabatch.Uncompressed, batch...).Body()})
	}
	return kmsg.NewRequestFormatter().AppendRequest(nil, req, 0)
}

func (w *produceWire) send(requests ...[]byte) {
	for _, request := range requests {
		_, err := w.Write(request)
		w.r.must(err)
	}
}

// expect reads a reply in which each partition has the code or, with nil, the offset.
func (w *produceWire) expect(offset int64, code *kerr.Error) *kmsg.ProduceResponse {
	w.r.t.Helper()
	var size uint32
	w.r.must(binary.Read(w, binary.BigEndian, &size))
	frame, resp := make([]byte, size), &kmsg.ProduceResponse{Version: 8}
	_, err := io.ReadFull(w, frame)
	w.r.must(err)
	w.r.must(resp.ReadFrom(frame[4:]))
	for _, got := range resp.Topics[0].Partitions {
		if kerr.TypedErrorForCode(got.ErrorCode) != code || got.BaseOffset != offset {
			w.r.t.Fatalf("got %d and %v, want %d and %v", got.BaseOffset, kerr.ErrorForCode(got.ErrorCode), offset, code)
		}
	}
	return resp
}

func TestProduceIsAnsweredInItsTimeAndStaysInOrder(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		b := r.bookies.add(1)[0]
		r.start()
		w, done := r.produceWire(0)
		defer done()
		w.send(w.request(time.Second, 1, 1))
		w.expect(0, nil)
		b.lag.Store(int64(time.Second))
		began := time.Now()
		w.send(w.request(100*time.Millisecond, 1, 1), w.request(time.Minute, 1, 1))
		if w.expect(-1, kerr.RequestTimedOut); time.Since(began) != 100*time.Millisecond {
			t.Fatalf("it took %s", time.Since(began))
		}
		w.expect(2, nil)
		if synctest.Wait(); w.limits.BufferedBytes() != 0 {
			t.Fatalf("%d bytes of credit are lost", w.limits.BufferedBytes())
		}
	})
}

func TestLaterBatchesDoNotOvertakeOneThatFailed(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		b := r.bookies.add(1)[0]
		r.start()
		w, done := r.produceWire(0)
		defer done()
		w.send(w.request(time.Minute, 1, 1))
		w.expect(0, nil)
		b.failAdds(bookiewire.ErrUnavailable)
		first, second := w.request(time.Minute, 1, 1), w.request(time.Minute, 1, 1)
		w.send(first)
		w.expect(-1, kerr.NotEnoughReplicasAfterAppend)
		b.failAdds(nil)
		w.send(second) // It was on its way.
		w.expect(-1, kerr.NotLeaderForPartition)
		time.Sleep(time.Minute)
		w.send(first, second)
		w.expect(1, nil)
		w.expect(2, nil)
	})
}

func TestOneProduceLoadsItsPartitionsTogether(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.bookies.add(1)
		r.start()
		const partitions, lag = 300, 50 * time.Millisecond
		w, done := r.produceWire(partitions)
		defer done()
		r.store.SetFault(func(memstore.Call) memstore.Fault { return memstore.Fault{Delay: lag} })
		began := time.Now()
		w.send(w.request(time.Minute, partitions, 1))
		if w.expect(0, nil); time.Since(began) >= partitions*lag/2 {
			t.Fatalf("it took %s", time.Since(began))
		}
		r.store.SetFault(nil)
		time.Sleep(time.Second) // Calls that are held must end inside the bubble.
	})
}

func TestAPublishRateSlowsKafkaProducersAndSaysSo(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.policies.Rates.Publish = policy.Rate{Messages: 10, Period: time.Second}
		r.start()
		w, done := r.produceWire(0)
		defer done()
		began, throttled := time.Now(), time.Duration(0)
		for n := range int64(22) {
			w.send(w.request(time.Minute, 1, 5))
			throttled += time.Duration(w.expect(5*n, nil).ThrottleMillis) * time.Millisecond
		}
		if took := time.Since(began); took < 9*time.Second || took > 11*time.Second || (throttled-took).Abs() > time.Second {
			t.Fatalf("110 records took %s, of which %s were reported", took, throttled)
		}
		w.send(w.request(time.Minute, 1, 100))
		w.expect(110, nil)
		w.send(w.request(time.Second, 1, 1))
		w.expect(-1, kerr.RequestTimedOut)
	})
}

func TestAnIdleKafkaProducerIsDetachedAndComesBack(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.policies.Retention = policy.Retention{Age: -1, Bytes: -1}
		r.start()
		w, done := r.produceWire(0)
		expectAttached := func(want int) {
			t.Helper()
			if got := len(r.stats().Producers); got != want {
				t.Fatalf("%d producers are attached, want %d", got, want)
			}
		}
		for n, interrupt := range []func(){
			func() { time.Sleep(6 * time.Minute) }, func() { r.must(r.Unload(t.Context(), r.name)) }, done,
		} {
			w.send(w.request(time.Minute, 1, 1))
			w.expect(int64(n), nil)
			expectAttached(1)
			interrupt()
			expectAttached(0)
		}
	})
}
