package bookienet

import (
	"errors"
	"io"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/bookienet/codec"
)

func TestAnotherBookieAtTheAddressIsNeverAsked(t *testing.T) {
	onBoth(t, ServerOptions{}, func(r *rig) {
		for _, test := range []struct {
			opts  ClientOptions
			words []string
		}{
			{ClientOptions{ID: "wiped"}, []string{`"wiped" is wanted`, `"bookie-1"`, "start the wanted bookie"}},
			{ClientOptions{ClusterID: "other"}, []string{`"other" is wanted`, `"cluster-1"`, "check the metadata URL"}},
		} {
			c := r.newClient(test.opts)
			r.fails(<-r.read(c, bookiewire.Read{Ledger: 1, Fence: true}), bookiewire.ErrUnavailable, test.words...)
			r.fails(<-add(c, plain(1, 0, 1, 1)), bookiewire.ErrUnavailable, test.words...)
		}
		equal(r, "requests", r.server.Stats().Requests, 0)
	})
}

func TestClientNamesAForeignServer(t *testing.T) {
	for opening, words := range map[string]string{
		"GMB\x02 and more": "version 2 of the bookie protocol",
		"HTTP/1.1 400":     "check its address and port",
	} {
		inBubble(t, ServerOptions{}, func(r *rig) {
			listener := r.listen()
			result := r.fence(r.client, 1)
			conn, err := listener.Accept()
			r.ok(err)
			server := r.newPeer(conn)
			_, err = server.Handshake()
			r.ok(err)
			_, err = io.WriteString(server, opening)
			r.ok(err)
			r.fails(r.now(result), bookiewire.ErrUnavailable, words)
		})
	}
}

func TestServerNamesWhatIsWrongWithAHandshake(t *testing.T) {
	opening := func(m codec.Message) string { return "GMB\x01" + string(encode(m)) }
	for sent, words := range map[string]string{
		"GMB\x02":        "version 2 of the bookie protocol",
		"GET / HTTP/1.1": "not geminga's bookie protocol",
		opening(codec.Message{Kind: codec.Fence}):                                     "must open with a hello",
		opening(codec.Message{Kind: codec.Hello, Lane: 99}):                           "known lane",
		opening(codec.Message{Kind: codec.Hello, Bookie: string(make([]byte, 5000))}): "over the limit",
	} {
		inBubble(t, ServerOptions{}, func(r *rig) {
			client := r.dialRaw()
			_, err := io.WriteString(client, sent)
			r.ok(err)
			reply, err := client.Handshake()
			r.ok(err)
			equal(r, "kind", reply.Kind, codec.Failed)
			r.fails(errors.New(reply.Text), nil, words)
			_, err = client.receive()
			equal(r, "after the refusal", err, io.EOF)
		})
	}
}

func TestConnectionsAreLimitedAndMustShakeHandsInTime(t *testing.T) {
	inBubble(t, ServerOptions{MaxConnections: 2}, func(r *rig) {
		r.ok(<-add(r.client, plain(1, 0, 1, 1)))
		r.dialRaw()
		r.fails(r.now(r.fence(r.client, 2)), bookiewire.ErrUnavailable, "limit of 2 connections")
		r.ok(r.now(add(r.client, plain(1, 1, 1, 1))))

		for range maxRefusing {
			r.dialRaw()
		}
		unheard := r.dialRaw()
		equal(r, "far past the limit", r.now(async(func() error { _, err := unheard.Handshake(); return err })), io.EOF)

		time.Sleep(patience + 2*maxBackoff)
		r.ok(r.now(r.fence(r.client, 2)))
	})
}

func TestFlippedBitNeverChangesAnAnswer(t *testing.T) {
	// The three calls, with their handshakes, take fewer bytes than this each way.
	const span = 400
	var broken int
	for at := range int64(2 * span) {
		inBubble(t, ServerOptions{}, func(r *rig) {
			stored := plain(1, 0, 1, 10)
			r.ok(<-add(r.bookie, stored))
			_, _ = r.bookie.Fence(r.Context(), 2)
			way := []*direction{&r.up, &r.down}[at/span]
			way.flipIn.Store(at%span + 1)

			check := func(err, want error) {
				if errors.Is(err, bookiewire.ErrUnavailable) {
					broken++
					want = bookiewire.ErrUnavailable
				}
				r.fails(err, want)
			}
			check(<-add(r.client, plain(2, 0, 1, 10)), bookiewire.ErrFenced)
			check(<-r.read(r.client, bookiewire.Read{Ledger: 1, First: 1, Last: 1}), bookiewire.ErrAbsent)
			got, err := r.client.Read(r.Context(), bookiewire.Read{Ledger: 1})
			if check(err, nil); err == nil {
				r.same(got, stored.Entries)
			}
			equal(r, "the add passed the fence", len(r.bookie.Entries(2)), 0)
			equal(r, "a plain read fenced", r.bookie.Fenced(1), false)
			if at%span == span-1 && way.flipIn.Load() <= 0 {
				r.Fatal("the span does not cover every byte")
			}
		})
	}
	if broken < span {
		t.Fatalf("only %d calls were hit", broken)
	}
}

func TestWrongReplyIsNeverBelieved(t *testing.T) {
	for name, test := range map[string]struct {
		reply codec.Message
		want  error
	}{
		"unknown code":    {codec.Message{Kind: codec.Failed, ID: 1, Code: 200}, bookiewire.ErrUnavailable},
		"unknown request": {codec.Failure(2, bookiewire.ErrAbsent), bookiewire.ErrUnavailable},
		"wrong kind":      {codec.Message{Kind: codec.Done, ID: 1, Count: 1}, bookiewire.ErrUnavailable},
		"no entries":      {codec.Message{Kind: codec.Entries, ID: 1, Ledger: 1}, bookiewire.ErrDamaged},
		"another entry":   {codec.Message{Kind: codec.Entries, ID: 1, Ledger: 1, Entries: entries(1, 1, 1, 1)}, bookiewire.ErrDamaged},
		"another ledger":  {codec.Message{Kind: codec.Entries, ID: 1, Ledger: 2, Entries: entries(2, 0, 1, 1)}, bookiewire.ErrDamaged},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, ServerOptions{}, func(r *rig) {
				listener := r.listen()
				result := r.read(r.client, bookiewire.Read{Ledger: 1, Last: 5})
				server := r.acceptLane(listener)
				_, err := server.receive()
				r.ok(err)
				r.ok(server.send(test.reply))
				r.fails(r.now(result), test.want)
			})
		})
	}
}

func TestRangeThatOverrunsAcknowledgesNothing(t *testing.T) {
	inBubble(t, ServerOptions{}, func(r *rig) {
		listener := r.listen()
		result := add(r.client, plain(1, 0, 1, 1))
		server := r.acceptLane(listener)
		_, err := server.receive()
		r.ok(err)
		r.ok(server.send(codec.Message{Kind: codec.Done, ID: 1, Count: math.MaxUint32}))
		r.fails(r.now(result), bookiewire.ErrUnavailable)
	})
}

func TestKilledBookieFailsEverythingAndIsFoundAgain(t *testing.T) {
	onBoth(t, ServerOptions{}, func(r *rig) {
		r.bookie.Hold()
		results := []<-chan error{add(r.client, plain(1, 0, 1, 1)), r.read(r.client, bookiewire.Read{}), r.fence(r.client, 2)}
		r.until("all have arrived", func() bool { return len(r.bookie.Held()) == len(results) })
		r.kill()
		for _, result := range results {
			r.fails(<-result, bookiewire.ErrUnavailable, "was lost")
		}
		r.fails(<-add(r.client, plain(1, 0, 1, 1)), bookiewire.ErrUnavailable)
		equal(r, "answers when Add returns", len(add(r.client, plain(1, 0, 1, 1))), 1)

		r.bookie.Release()
		r.start(ServerOptions{})
		r.until("an add succeeds", func() bool { return <-add(r.client, plain(1, 0, 1, 1)) == nil })
	})
}

func TestRedialsArePacedAndBackOffBriefly(t *testing.T) {
	inBubble(t, ServerOptions{}, func(r *rig) {
		r.kill()
		for range 6000 {
			r.fails(r.now(add(r.client, plain(1, 0, 1, 1))), bookiewire.ErrUnavailable, "connection refused")
			time.Sleep(10 * time.Millisecond)
		}
		if dials := r.client.Stats().Dials; dials > 130 {
			r.Fatalf("%d dials in a minute", dials)
		}
		r.start(ServerOptions{})
		time.Sleep(maxBackoff)
		synctest.Wait()
		r.ok(r.now(add(r.client, plain(1, 0, 1, 1))))
	})
}

func TestKickForgetsTheBackOff(t *testing.T) {
	inBubble(t, ServerOptions{}, func(r *rig) {
		r.kill()
		r.fails(r.now(r.fence(r.client, 1)), bookiewire.ErrUnavailable)
		r.start(ServerOptions{})
		r.fails(r.now(r.fence(r.client, 1)), bookiewire.ErrUnavailable)
		r.client.Kick()
		r.ok(r.now(r.fence(r.client, 1)))
	})
}

func TestKickLeavesAConnectionUnlessTheBookieMoved(t *testing.T) {
	inBubble(t, ServerOptions{}, func(r *rig) {
		r.bookie.Hold()
		result := add(r.client, plain(1, 0, 1, 1))
		r.waiting(result)
		r.client.Kick()
		r.waiting(result)

		r.start(ServerOptions{})
		r.client.Kick()
		r.fails(r.now(result), bookiewire.ErrUnavailable, "has moved")
		r.bookie.Release()
		r.ok(r.now(add(r.client, plain(1, 0, 1, 1))))
		equal(r, "requests at the new address", r.server.Stats().Requests, 1)
	})
}

func TestSilentBookieIsDownUntilItShakesHands(t *testing.T) {
	for name, lose := range map[string]func(*rig, bool){
		"requests are lost": func(r *rig, lost bool) { r.up.lost.Store(lost) },
		"replies are lost":  func(r *rig, lost bool) { r.down.lost.Store(lost) },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, ServerOptions{}, func(r *rig) {
				r.ok(<-r.fence(r.client, 2))
				r.ok(<-add(r.client, plain(1, 0, 1, 1)))
				r.client.Kick()
				r.ok(<-add(r.client, plain(1, 0, 1, 1)))
				lose(r, true)
				first := add(r.client, plain(1, 1, 1, 1))
				time.Sleep(patience - tick)
				r.waiting(first)
				// That the network takes more bytes proves nothing.
				second := add(r.client, plain(1, 2, 1, 1))
				time.Sleep(2 * tick)
				r.fails(r.now(first), bookiewire.ErrUnavailable, "frozen, or cut off")
				r.fails(r.now(second), bookiewire.ErrUnavailable)
				for range 60 {
					r.fails(r.now(r.fence(r.client, 2)), bookiewire.ErrUnavailable, "frozen, or cut off")
					time.Sleep(time.Second)
				}
				lose(r, false)
				time.Sleep(probeTimeout + maxBackoff)
				synctest.Wait()
				r.ok(r.now(add(r.client, plain(1, 1, 1, 1))))
			})
		})
	}
}

func TestFirstDialIsAwaitedButNotForEver(t *testing.T) {
	inBubble(t, ServerOptions{}, func(r *rig) {
		listener := r.listen()
		added := add(r.client, plain(1, 0, 1, 1))
		time.Sleep(patience - tick)
		r.waiting(added)
		go r.server.Serve(listener)
		r.ok(r.now(added))

		r.listen()
		fenced := r.fence(r.client, 1)
		time.Sleep(patience)
		r.fails(r.now(fenced), bookiewire.ErrUnavailable, "frozen, or cut off")
	})
}

func TestSlowLinkIsNotTakenForSilence(t *testing.T) {
	inBubble(t, ServerOptions{}, func(r *rig) {
		r.up.perByte.Store(int64(5 * time.Microsecond))
		r.down.perByte.Store(int64(5 * time.Microsecond))
		r.ok(<-add(r.client, plain(1, 0, 1, 5<<20)))
		r.ok(<-r.read(r.client, bookiewire.Read{Ledger: 1}))
	})
}

func TestIdleEndsDoNothing(t *testing.T) {
	inBubble(t, ServerOptions{}, func(r *rig) {
		r.ok(<-add(r.client, plain(1, 0, 1, 1)))
		synctest.Wait()
		before := r.client.Stats()
		time.Sleep(time.Hour)
		equal(r, "stats", r.client.Stats(), before)
		r.client.mu.Lock()
		defer r.client.mu.Unlock()
		equal(r, "the timer was running", r.client.links[laneAdd].timer.Stop(), false)
	})
}

func TestUnwantedBookieIsNotProbedForEver(t *testing.T) {
	inBubble(t, ServerOptions{}, func(r *rig) {
		idle := func() {
			time.Sleep(time.Minute)
			dials := r.client.Stats().Dials
			time.Sleep(time.Hour)
			equal(r, "dials", r.client.Stats().Dials, dials)
		}
		r.up.lost.Store(true)
		r.fails(<-r.fence(r.client, 1), bookiewire.ErrUnavailable)
		idle()

		// It may be back, so a call gets a dial, though not the usual patience.
		result := r.fence(r.client, 1)
		time.Sleep(tick)
		r.fails(r.now(result), bookiewire.ErrUnavailable)
		r.fails(r.now(r.fence(r.client, 1)), bookiewire.ErrUnavailable)
		idle()

		r.up.lost.Store(false)
		r.ok(r.now(r.fence(r.client, 1)))
	})
}
