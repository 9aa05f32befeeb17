package bookienet

import (
	"bytes"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/bookienet/codec"
	"geminga/internal/storage/ledger/ledgertest"
)

func urgent(ledger int64) bookiewire.Add {
	return bookiewire.Add{Entries: entries(ledger, 0, 1, 100<<10), Recovery: true, Reserve: true}
}

func TestSlowBookieCostsTheClientBoundedMemory(t *testing.T) {
	inBubble(t, ServerOptions{}, func(r *rig) {
		c := r.newClient(ClientOptions{MaxQueuedBytes: 1 << 20})
		r.bookie.Hold()
		var admitted []<-chan error
		for id := range int64(10) {
			admitted = append(admitted, add(c, plain(1, id, 1, 100<<10)))
			r.waiting(admitted[id])
		}
		r.fails(r.now(add(c, plain(1, 10, 1, 100<<10))), bookiewire.ErrUnavailable, "too much is waiting")
		equal(r, "refused", c.Stats().Refused, 1)
		admitted = append(admitted, add(c, urgent(2)))

		r.bookie.Release()
		for _, result := range admitted {
			r.ok(r.now(result))
		}
		r.ok(r.now(add(c, plain(1, 10, 1, 2<<20))))
	})
}

func TestServerBoundsAddsOfOneConnectionAndOfAll(t *testing.T) {
	inBubble(t, ServerOptions{MaxAddBytes: 4 << 20}, func(r *rig) {
		r.bookie.Hold()
		var results []<-chan error
		flood := func(ledger int64) {
			c := r.newClient(ClientOptions{})
			for id := range int64(15) {
				results = append(results, add(c, plain(ledger, id, 1, 100<<10)))
			}
			synctest.Wait()
		}
		flood(0)
		equal(r, "adds of one connection", len(r.bookie.Held()), 10)
		for ledger := range int64(5) {
			flood(ledger + 1)
		}
		equal(r, "adds of all", len(r.bookie.Held()), 40)

		// Waiting for credit is not taken for silence.
		time.Sleep(time.Minute)
		r.bookie.Release()
		for _, result := range results {
			r.ok(r.now(result))
		}
		equal(r, "credit taken", r.server.Stats().AddBytes, 0)
	})
}

func TestServerBoundsReadsOfOneConnectionAndOfAll(t *testing.T) {
	inBubble(t, ServerOptions{}, func(r *rig) {
		r.ok(<-add(r.client, plain(1, 0, 1, 1)))
		r.bookie.Hold()
		limit := r.server.credit[laneRead]
		var results []<-chan error
		for i := range int64(10) {
			c := r.newClient(ClientOptions{})
			for range 20 {
				results = append(results, r.read(c, bookiewire.Read{Ledger: 1}))
			}
			synctest.Wait()
			equal(r, "reads under way", int64(len(r.bookie.Held())), min((i+1)*limit.each, limit.all))
		}
		time.Sleep(time.Minute)
		r.bookie.Release()
		for _, result := range results {
			r.ok(r.now(result))
		}
	})
}

func TestRecoveryPassesBulkTraffic(t *testing.T) {
	inBubble(t, ServerOptions{MaxAddBytes: 1 << 20}, func(r *rig) {
		r.bookie.Hold(ledgertest.Add, ledgertest.Read)
		for range 10 {
			c := r.newClient(ClientOptions{})
			for id := range int64(10) {
				add(c, plain(1, id, 1, 100<<10))
				r.read(c, bookiewire.Read{Ledger: 1})
			}
			r.client = c
			synctest.Wait()
		}
		passes := func(result <-chan error) {
			synctest.Wait()
			held := r.bookie.Held()
			equal(r, "ledger of the latest call", held[len(held)-1].Ledger, 2)
			held[len(held)-1].Release()
			r.ok(r.now(result))
		}
		r.ok(r.now(r.fence(r.client, 2)))
		passes(add(r.client, urgent(2)))
		passes(r.read(r.client, bookiewire.Read{Ledger: 2, Fence: true}))
		r.ok(r.now(async(func() error { return r.client.Delete(r.Context(), 2) })))
	})
}

func TestSmallRepliesPassLargeOnes(t *testing.T) {
	inBubble(t, ServerOptions{}, func(r *rig) {
		r.ok(<-add(r.bookie, plain(1, 0, 1, 1<<20)))
		r.down.perByte.Store(int64(10 * time.Microsecond))
		read, fencingRead := r.read(r.client, bookiewire.Read{Ledger: 1}), r.read(r.client, bookiewire.Read{Ledger: 1, Fence: true})
		time.Sleep(time.Second)
		r.ok(<-add(r.client, plain(2, 0, 1, 1)))
		r.ok(<-add(r.client, urgent(2)))
		r.ok(<-r.fence(r.client, 2))
		r.waiting(read)
		r.waiting(fencingRead)
		r.ok(<-read)
		r.ok(<-fencingRead)
	})
}

func TestClientThatNeverReadsCostsOnlyItsConnection(t *testing.T) {
	for on, request := range map[lane]codec.Message{
		laneRead: {Kind: codec.Read, Ledger: 1},
		laneAdd:  {Kind: codec.Add, Ledger: 1, Entries: entries(1, 0, 1, 100<<10)},
	} {
		inBubble(t, ServerOptions{MaxAddBytes: 4 << 20}, func(r *rig) {
			r.ok(<-add(r.bookie, plain(1, 0, 1, 100<<10)))
			// Enough rounds to use up the shared credit, if any of it leaked.
			for round := range int64(10) {
				deaf := r.dialLane(on)
				before := r.server.Stats().Requests
				flood := async(func() error {
					for range 1000 {
						request.ID++
						if err := deaf.send(request); err != nil {
							return err
						}
					}
					return nil
				})
				r.waiting(flood)
				if n := r.server.Stats().Requests - before; n > 10 {
					r.Fatalf("%d requests were served with no reply read", n)
				}
				r.ok(r.now(add(r.client, plain(2, 0, 1, 100<<10))))
				r.ok(r.now(r.read(r.client, bookiewire.Read{Ledger: 1})))
				time.Sleep(patience + tick)
				if r.now(flood) == nil {
					r.Fatal("the connection stayed open")
				}
				equal(r, "dropped", r.server.Stats().Dropped, round+1)
			}
		})
	}
}

func encode(messages ...codec.Message) []byte {
	var buf bytes.Buffer
	_ = peer{out: codec.NewWriter(&buf, func(int) {})}.send(messages...) // A buffer takes it all.
	return buf.Bytes()
}

func TestBadFrameCostsOnlyItsConnection(t *testing.T) {
	addOf := func(size int) []byte {
		return encode(codec.Message{Kind: codec.Add, ID: 1, Ledger: 9, Entries: entries(9, 0, 1, size)})
	}
	for name, test := range map[string]struct {
		bytes []byte
		wait  time.Duration
	}{
		"noise":          {bytes: bytes.Repeat([]byte("noise"), 10)},
		"oversized":      {bytes: addOf(2 << 20)[:16]},
		"never finished": {bytes: addOf(1 << 20)[:1000], wait: patience + tick},
		"wrong lane":     {bytes: encode(codec.Message{Kind: codec.Fence, ID: 1, Ledger: 9})},
		"a reply":        {bytes: encode(codec.Message{Kind: codec.Done, ID: 1, Count: 1})},
		"unknown kind":   {bytes: encode(codec.Message{Kind: 200})},
		"unknown flag":   {bytes: encode(codec.Message{Kind: codec.Add, ID: 1, Flags: 64, Ledger: 9, Entries: entries(9, 0, 1, 1)})},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, ServerOptions{MaxEntrySize: 1024}, func(r *rig) {
				r.ok(<-add(r.client, plain(1, 0, 1, 1)))
				bad := r.dialLane(laneAdd)
				ended := async(func() error { _, err := bad.receive(); return err })
				_, _ = bad.Write(test.bytes) // The server may hang up first.
				time.Sleep(test.wait)
				if r.now(ended) == nil {
					r.Fatal("it was answered")
				}
				stats := r.server.Stats()
				equal(r, "connections, dropped, credit, requests",
					[4]int64{stats.Connections, stats.Dropped, stats.AddBytes, stats.Requests}, [4]int64{1, 1, 0, 1})
				r.ok(<-add(r.client, plain(1, 1, 1, 1)))
			})
		})
	}
}
