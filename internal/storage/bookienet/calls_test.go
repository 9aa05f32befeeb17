package bookienet

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"
	"testing/synctest"

	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/bookienet/codec"
	"geminga/internal/storage/ledger/ledgertest"
)

func TestEveryCallReachesTheBookie(t *testing.T) {
	onBoth(t, ServerOptions{}, func(r *rig) {
		ctx, c := r.Context(), r.client
		stored := slices.Concat(entries(7, 0, 3, 100), entries(7, 5, 2, 10_000), entries(7, 900, 1, 0))
		r.ok(<-add(c, bookiewire.Add{Entries: stored}))
		r.same(r.bookie.Entries(7), stored)

		got, err := c.Read(ctx, bookiewire.Read{Ledger: 7, First: 0, Last: 900, MaxBytes: math.MaxInt})
		r.ok(err)
		r.same(got, stored)
		got, err = c.Read(ctx, bookiewire.Read{Ledger: 7, First: 1, Last: 900, MaxBytes: 150})
		r.ok(err)
		r.same(got, stored[1:2])
		r.fails(<-r.read(c, bookiewire.Read{Ledger: 7, First: 3, Last: 9}), bookiewire.ErrAbsent)

		held, err := c.List(ctx, bookiewire.List{Ledger: 7, First: 1, Last: 100})
		r.ok(err)
		equal(r, "list", fmt.Sprint(held.Entries.ToArray(), held.Last, held.LAC), "[1 2 5 6] 900 899")
		held, err = c.List(ctx, bookiewire.List{Ledger: 8, First: 0, Last: 100})
		r.ok(err)
		equal(r, "empty list", fmt.Sprint(held.Entries.ToArray(), held.Last, held.LAC), "[] -1 -1")

		lac, err := c.Fence(ctx, 7)
		r.ok(err)
		equal(r, "LAC", lac, 899)
		r.fails(<-add(c, plain(7, 3, 1, 1)), bookiewire.ErrFenced)
		r.ok(<-add(c, bookiewire.Add{Entries: entries(7, 3, 1, 1), Recovery: true}))

		r.ok(c.Delete(ctx, 7))
		equal(r, "entries after deletion", len(r.bookie.Entries(7)), 0)
	})
}

func TestOnlyAFencingReadFences(t *testing.T) {
	onBoth(t, ServerOptions{}, func(r *rig) {
		for _, fence := range []bool{false, true} {
			r.fails(<-r.read(r.client, bookiewire.Read{Ledger: 1, Fence: fence}), bookiewire.ErrAbsent)
			equal(r, "fenced", r.bookie.Fenced(1), fence)
		}
	})
}

func TestAddsKeepTheirFlags(t *testing.T) {
	inBubble(t, ServerOptions{}, func(r *rig) {
		r.bookie.Hold()
		for i := range 4 {
			req := bookiewire.Add{Entries: entries(1, 0, 1, 1), Recovery: i&1 != 0, Reserve: i&2 != 0}
			add(r.client, req)
			synctest.Wait()
			got := r.bookie.Held()[i].Add
			equal(r, "flags", [2]bool{got.Recovery, got.Reserve}, [2]bool{req.Recovery, req.Reserve})
		}
	})
}

func TestErrorsKeepTheirKind(t *testing.T) {
	onBoth(t, ServerOptions{}, func(r *rig) {
		for _, test := range []struct{ sent, want error }{
			{bookiewire.ErrAbsent, bookiewire.ErrAbsent},
			{bookiewire.ErrFenced, bookiewire.ErrFenced},
			{bookiewire.ErrDamaged, bookiewire.ErrDamaged},
			{bookiewire.ErrFull, bookiewire.ErrFull},
			{bookiewire.ErrUnavailable, bookiewire.ErrUnavailable},
			{context.Canceled, bookiewire.ErrUnavailable},
			{errors.New(bookiewire.ErrAbsent.Error()), bookiewire.ErrUnavailable},
			{errors.Join(bookiewire.ErrAbsent, bookiewire.ErrDamaged), bookiewire.ErrDamaged},
		} {
			r.bookie.Fail(fmt.Errorf("the detail: %w", test.sent))
			_, listErr := r.client.List(r.Context(), bookiewire.List{})
			for _, err := range []error{
				<-add(r.client, plain(1, 0, 1, 1)), <-r.read(r.client, bookiewire.Read{}), <-r.fence(r.client, 1),
				listErr, r.client.Delete(r.Context(), 1),
			} {
				r.fails(err, test.want, "the detail", bookieID)
			}
		}
	})
}

func TestManyLedgersShareOneConnection(t *testing.T) {
	onBoth(t, ServerOptions{}, func(r *rig) {
		const ledgers, adds = 20, 100
		var writers []<-chan error
		for ledger := range int64(ledgers) {
			writers = append(writers, async(func() (err error) {
				var results []<-chan error
				for id := range int64(adds) {
					results = append(results, add(r.client, plain(ledger, id, 1, 500*int(ledger))))
				}
				for _, result := range results {
					err = errors.Join(err, <-result)
				}
				return err
			}))
		}
		for ledger, writer := range writers {
			r.ok(<-writer)
			r.same(r.bookie.Entries(int64(ledger)), entries(int64(ledger), 0, adds, 500*ledger))
		}
		stats := r.client.Stats()
		equal(r, "dials, outstanding, queued", [3]int64{stats.Dials, stats.Outstanding, stats.QueuedBytes}, [3]int64{1, 0, 0})
		r.until("the server's credit is back", func() bool { return r.server.Stats().AddBytes == 0 })
	})
}

func TestAnswersMayComeInAnyOrder(t *testing.T) {
	inBubble(t, ServerOptions{}, func(r *rig) {
		r.bookie.Hold()
		results := []<-chan error{add(r.client, plain(0, 0, 1, 1)), add(r.client, plain(1, 0, 1, 1)), add(r.client, plain(2, 0, 1, 1))}
		synctest.Wait()
		held := r.bookie.Held()
		held[0].Release()
		held[2].Release()
		r.ok(r.now(results[0]))
		r.ok(r.now(results[2]))
		r.waiting(results[1])
		held[1].Fail(bookiewire.ErrFull)
		r.fails(r.now(results[1]), bookiewire.ErrFull)
	})
}

func TestWaitingAddsShareAFrame(t *testing.T) {
	inBubble(t, ServerOptions{}, func(r *rig) {
		listener := r.listen()
		var results []<-chan error
		for ledger := range int64(100) {
			results = append(results, add(r.client, plain(ledger, 0, 2, 100)))
		}
		server := r.acceptLane(listener)
		frame, err := server.receive()
		r.ok(err)
		equal(r, "adds in the frame", len(frame), 100)
		r.ok(server.send(codec.Message{Kind: codec.Done, ID: frame[0].ID, Count: 100}))
		for _, result := range results {
			r.ok(r.now(result))
		}
	})
}

func TestConsecutiveSuccessesAreOneRange(t *testing.T) {
	inBubble(t, ServerOptions{}, func(r *rig) {
		_, _ = r.bookie.Fence(r.Context(), 5)
		client := r.dialLane(laneAdd)
		var adds []codec.Message
		for i := range int64(9) {
			adds = append(adds, codec.Message{Kind: codec.Add, ID: uint64(i + 1), Ledger: i, Entries: entries(i, 0, 1, 1)})
		}
		// The first reply is left unread, so that the others gather behind it.
		r.ok(client.send(adds[0]))
		synctest.Wait()
		r.ok(client.send(adds[1:]...))
		synctest.Wait()
		_, err := client.receive()
		r.ok(err)
		replies, err := client.receive()
		r.ok(err)
		var got []string
		for _, m := range replies {
			got = append(got, fmt.Sprintf("%d+%d %t", m.ID, m.Count, m.Kind == codec.Done))
		}
		equal(r, "replies", fmt.Sprint(got), "[2+4 true 6+0 false 7+3 true]")
	})
}

func TestLargeAddIsSplitAndAnsweredOnce(t *testing.T) {
	onBoth(t, ServerOptions{MaxEntrySize: 8 << 20, MaxAddBytes: 4 << 20}, func(r *rig) {
		stored := slices.Concat(entries(1, 0, 3000, 1000), entries(1, 3000, 2, 9<<20), entries(1, 3002, 10, 300<<10))
		r.ok(<-add(r.newClient(ClientOptions{MaxQueuedBytes: 1 << 20}), bookiewire.Add{Entries: stored}))
		var got []bookiewire.Entry
		for len(got) < len(stored) {
			more, err := r.client.Read(r.Context(), bookiewire.Read{Ledger: 1, First: int64(len(got)), Last: 9999, MaxBytes: math.MaxInt})
			r.ok(err)
			if n, _ := codec.Fit(more, maxReadReply); n < len(more) {
				r.Fatalf("a reply has %d entries, of which only %d are within its bound", len(more), n)
			}
			got = append(got, more...)
		}
		r.same(got, stored)
	})
}

func TestSplitAddSucceedsOnlyIfEveryPartDoes(t *testing.T) {
	for _, test := range []struct {
		parts [3]error
		want  error
	}{
		{[3]error{nil, bookiewire.ErrFull, nil}, bookiewire.ErrFull},
		{[3]error{bookiewire.ErrFull, bookiewire.ErrFenced, bookiewire.ErrFull}, bookiewire.ErrFenced},
	} {
		inBubble(t, ServerOptions{}, func(r *rig) {
			r.bookie.Hold()
			result := add(r.client, plain(1, 0, 3, codec.FrameTarget))
			for _, err := range test.parts {
				r.waiting(result)
				r.bookie.Held()[0].Fail(err)
			}
			r.fails(r.now(result), test.want)
		})
	}
}

func TestBadAddIsRefusedAlone(t *testing.T) {
	inBubble(t, ServerOptions{MaxEntrySize: 1024}, func(r *rig) {
		const limit = 1024 + entryHeadroom
		r.ok(<-add(r.client, plain(1, 0, 1, limit)))
		r.fails(<-add(r.client, plain(1, 1, 1, limit+1)), bookiewire.ErrUnavailable, "maxMessageSize")
		r.fails(<-add(r.client, bookiewire.Add{}), bookiewire.ErrUnavailable, "at least one entry")
		mixed := slices.Concat(entries(1, 1, 1, 1), entries(2, 2, 1, 1))
		r.fails(<-add(r.client, bookiewire.Add{Entries: mixed}), bookiewire.ErrUnavailable, "one ledger")
		spoilt := plain(1, 1, 1, 10)
		spoilt.Entries[0].Payload[3]++
		r.fails(<-add(r.client, spoilt), bookiewire.ErrDamaged)
		r.ok(<-add(r.client, plain(1, 1, 1, 1)))
		equal(r, "dials", r.client.Stats().Dials, 1)
	})
}

func TestEntryAboveALoweredLimitIsStillRead(t *testing.T) {
	inBubble(t, ServerOptions{MaxEntrySize: 1024}, func(r *rig) {
		old := plain(1, 0, 1, 2<<20)
		r.ok(<-add(r.bookie, old))
		got, err := r.client.Read(r.Context(), bookiewire.Read{Ledger: 1})
		r.ok(err)
		r.same(got, old.Entries)
	})
}

func TestReadStopsBeforeADamagedEntry(t *testing.T) {
	inBubble(t, ServerOptions{}, func(r *rig) {
		r.ok(<-add(r.client, plain(1, 0, 5, 10)))
		r.bookie.Corrupt(1, 2)
		got, err := r.client.Read(r.Context(), bookiewire.Read{Ledger: 1, Last: 4, MaxBytes: 100})
		r.ok(err)
		r.same(got, entries(1, 0, 2, 10))
		r.fails(<-r.read(r.client, bookiewire.Read{Ledger: 1, First: 2, Last: 4, MaxBytes: 100}), bookiewire.ErrDamaged)
	})
}

func TestCancelledCallReturnsAtOnce(t *testing.T) {
	inBubble(t, ServerOptions{}, func(r *rig) {
		r.ok(<-add(r.client, plain(1, 0, 2, 10)))
		r.bookie.Hold(ledgertest.Read)
		ctx, cancel := context.WithCancel(r.Context())
		first := async(func() error { _, err := r.client.Read(ctx, bookiewire.Read{Ledger: 1, First: 9, Last: 9}); return err })
		r.waiting(first)
		cancel()
		r.fails(r.now(first), context.Canceled)

		// The late "absent" must go to nobody.
		second := r.read(r.client, bookiewire.Read{Ledger: 1})
		synctest.Wait()
		r.bookie.Held()[0].Release()
		r.waiting(second)
		r.bookie.Release()
		r.ok(r.now(second))
	})
}

func TestCallCancelledDuringTheDialIsNotSent(t *testing.T) {
	inBubble(t, ServerOptions{}, func(r *rig) {
		listener := r.listen()
		ctx, cancel := context.WithCancel(r.Context())
		deleted := async(func() error { return r.client.Delete(ctx, 1) })
		r.waiting(deleted)
		cancel()
		r.fails(r.now(deleted), context.Canceled)
		go r.server.Serve(listener)
		r.ok(<-r.fence(r.client, 2))
		equal(r, "requests", r.server.Stats().Requests, 1)
	})
}

func TestCloseFailsEverything(t *testing.T) {
	onBoth(t, ServerOptions{}, func(r *rig) {
		r.bookie.Hold()
		added, fenced := add(r.client, plain(1, 0, 1, 1)), r.fence(r.client, 1)
		r.until("both have arrived", func() bool { return len(r.bookie.Held()) == 2 })
		r.client.Close()
		equal(r, "answers to the add when Close returns", len(added), 1)
		r.client.Kick()
		for _, result := range []<-chan error{added, fenced, add(r.client, plain(1, 0, 1, 1)), r.fence(r.client, 1)} {
			r.fails(<-result, bookiewire.ErrUnavailable, "closed")
		}
		r.until("the server has let go", func() bool { return r.server.Stats().Connections == 0 })
	})
}
