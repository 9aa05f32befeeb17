package broker_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/entry"
	"geminga/internal/base/entry/entrytest"
	"geminga/internal/base/removal"
	"geminga/internal/base/wire/kafkabatch"
	"geminga/internal/storage/ledger"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/topic"
)

// byIndex reads as a Kafka consumer does.
type byIndex struct {
	*topic.IndexReader
	rig  *rig
	wake chan struct{}
	next int64
}

func (r *rig) readFrom(index int64) *byIndex {
	wake := make(chan struct{}, 1)
	return &byIndex{r.topic().NewIndexReader(wake), r, wake, index}
}

func (b *byIndex) tryPage(maxBytes int) (taken []topic.Piece, _ error) {
	defer b.Rest()
	if _, bytes, err := b.Look(b.next); err != nil || bytes == 0 || b.Allowance() == 0 {
		return nil, err
	}
	page, rest, err := b.Read(b.next, min(maxBytes, b.Allowance()))
	if rest != nil {
		page, err = rest(b.rig.t.Context())
	}
	for _, piece := range page.Pieces {
		if !b.Take(piece) {
			break
		}
		taken, b.next = append(taken, piece), piece.End
	}
	return taken, err
}

func (b *byIndex) page(maxBytes int) []topic.Piece {
	b.rig.t.Helper()
	pieces, err := b.tryPage(maxBytes)
	b.rig.must(err)
	return pieces
}

// rest returns the first index of each entry up to the end, and how many were lost.
func (b *byIndex) rest(maxBytes int) (indexes []int64, lost int64) {
	b.rig.t.Helper()
	for pieces := b.page(maxBytes); len(pieces) > 0; pieces = b.page(maxBytes) {
		for _, piece := range pieces {
			if lost += piece.Lost; piece.Entry != nil {
				indexes = append(indexes, piece.Entry.Index())
			}
		}
	}
	if end := b.rig.bounds().End; b.next != end {
		b.rig.t.Fatalf("the reader is left at %d, and the log ends at %d", b.next, end)
	}
	return indexes, lost
}

func (r *rig) bounds() topic.IndexBounds {
	r.t.Helper()
	bounds, err := r.topic().IndexBounds()
	r.must(err)
	return bounds
}

func (r *rig) expectIndexes(from int64, want ...int64) {
	r.t.Helper()
	reader := r.readFrom(from)
	defer reader.Close()
	if got, _ := reader.rest(1 << 20); !slices.Equal(got, want) {
		r.t.Fatalf("from %d: got %v, want %v", from, got, want)
	}
}

func (r *rig) deleteBelow(index, wantStart int64) {
	r.t.Helper()
	if start, err := r.topic().DeleteBelow(r.t.Context(), index); err != nil || start != wantStart || r.bounds().Start != start {
		r.t.Fatalf("deleting below %d gave %d, %v, and bounds %v; want %d", index, start, err, r.bounds(), wantStart)
	}
}

// batch publishes one entry of that many messages.
func (r *rig) batch(p *producer, messages, size int) message {
	records := slices.Repeat([]kafkabatch.Record{{Value: make([]byte, size)}}, messages)
	var id entry.ID
	done := make(chan struct{})
	p.Publish(batchReceipt{entrytest.Kafka(kafkabatch.Uncompressed, records...), func(got entry.ID) { id = got; close(done) }})
	<-done
	synctest.Wait()
	return message{id: id}
}

type batchReceipt struct {
	entry entry.Entry
	done  func(entry.ID)
}

func (b batchReceipt) Entries() []entry.Entry       { return []entry.Entry{b.entry} }
func (b batchReceipt) Done(ids []entry.ID, _ error) { b.done(ids[0]) }

func TestReadingByIndexAgreesWithAModel(t *testing.T) {
	for seed := range uint64(12) {
		run(t, func(t *testing.T, r *rig) {
			rng := rand.New(rand.NewPCG(seed, 0))
			r.policies.Rollover.MaxEntries, r.policies.Retention = 1+rng.Int64N(8), policy.Retention{Age: -1, Bytes: -1}
			r.bookies.add(1)
			r.start()
			var firsts []int64 // Of each entry, and then the end.
			var model topic.IndexBounds
			p, follower := r.producer(), r.readFrom(0)
			expected := func(from int64) []int64 {
				i, exact := slices.BinarySearch(firsts, from)
				if !exact && from < model.End {
					i--
				}
				return firsts[i:]
			}
			for range 120 {
				switch from := model.Start + rng.Int64N(model.End-model.Start+1); rng.IntN(12) {
				case 0:
					if rng.IntN(2) == 0 {
						r.stop()
					}
					r.restart()
					p, follower = r.producer(), r.readFrom(follower.next)
				case 1:
					r.deleteBelow(from, from)
					model.Start, follower.next = from, max(follower.next, from)
				case 2:
					time.Sleep(2 * time.Second)
				case 3:
					follower.next = from
					fallthrough
				case 4, 5:
					want := expected(follower.next)
					if got, _ := follower.rest(rng.IntN(600)); !slices.Equal(got, want) {
						t.Fatalf("seed %d: got %v, want %v", seed, got, want)
					}
				default:
					messages := 1 + rng.IntN(2)*rng.IntN(9)
					r.batch(p, messages, 5)
					firsts, model.End = append(firsts, model.End), model.End+int64(messages)
				}
				if got := r.bounds(); got != model {
					t.Fatalf("seed %d: the bounds are %v, want %v", seed, got, model)
				}
			}
			for _, outside := range []int64{model.Start - 1, model.End + 1} {
				if _, err := r.readFrom(outside).tryPage(1); !errors.Is(err, topic.ErrOutOfRange) {
					t.Fatalf("seed %d: reading %d of %v gave %v", seed, outside, model, err)
				}
			}
		})
	}
}

func TestWhatReadingByIndexCostsTheBookies(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		fake := r.bookies.add(1)[0]
		r.startKeeping()
		expectReads := func(what string, most int64) {
			t.Helper()
			if got := fake.reads.Swap(0); got > most {
				t.Fatalf("%s took %d reads, want at most %d", what, got, most)
			}
		}
		var tailing []*byIndex
		for range 5 {
			tailing = append(tailing, r.readFrom(0))
			tailing[len(tailing)-1].page(1)
		}
		if ledgers := r.keys("ledgers/"); len(ledgers) > 0 {
			t.Fatalf("readers opened %v", ledgers)
		}
		p := r.producer()
		for range 1024 {
			r.batch(p, 3, 10)
			for _, reader := range tailing {
				<-reader.wake
				_, waiting, _ := reader.Look(reader.next)
				if pieces := reader.page(1 << 20); len(pieces) != 1 || int64(len(pieces[0].Entry)) != waiting {
					t.Fatalf("%d bytes were waiting, and %d pieces came", waiting, len(pieces))
				}
			}
		}
		expectReads("tailing", 0)
		if out := r.stats().Out.Messages; out != 5*3*1024 || r.topic().Counters().MessagesOut.Load() != out {
			t.Fatalf("%d messages count as sent", out)
		}
		time.Sleep(3 * time.Second)
		if cached := r.Totals().CacheBytes; cached > 0 {
			t.Fatalf("%d bytes stay in memory", cached)
		}
		r.readFrom(0).rest(1 << 20)
		expectReads("catching up", 1)
		jumper := r.readFrom(1501)
		jumper.page(1)
		expectReads("a jump", 11)
		for range 20 {
			jumper.page(1)
		}
		expectReads("going on", 20)
	})
}

func TestAReaderByIndexStopsAtDamageUntilItsLossIsAccepted(t *testing.T) {
	for what, lost := range map[string][2]int64{"first": {0, 2}, "middle": {3, 5}, "last": {7, 9}, "all": {0, 9}} {
		t.Run(what, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				fake := r.bookies.add(1)[0]
				r.startKeeping()
				p := r.producer()
				var want []int64
				var sent message
				for i := range int64(9) {
					if sent = r.batch(p, 2, 5); i >= lost[0] && i < lost[1] {
						fake.spoil(sent)
					} else {
						want = append(want, 2*i)
					}
				}
				reader := r.readFrom(0)
				pieces, err := reader.tryPage(1 << 20)
				if err == nil {
					_, err = reader.tryPage(1 << 20)
				}
				if int64(len(pieces)) != lost[0] || !errors.Is(err, ledger.ErrDamaged) {
					t.Fatalf("got %d pieces, and then %v", len(pieces), err)
				}
				r.crash(nil)
				r.start()
				r.acceptLoss(sent.id.Ledger)
				for range 2 {
					if got, missed := r.readFrom(0).rest(100); !slices.Equal(got, want) || missed != lost[1]-lost[0] {
						t.Fatalf("got %v and %d lost, want %v", got, missed, want)
					}
					want = append(want, r.bounds().End)
					r.batch(r.producer(), 2, 5)
				}
				r.expectIndexes(2*lost[0]+1, want[lost[0]:]...)
			})
		})
	}
}

func TestCompactionLeavesGapsAndMovesNoBound(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		fake := r.bookies.add(1)[0]
		r.start()
		p := r.producer()
		p.put("zzz")
		r.trimWholeLog(p)
		r.changeDefaults(func(p *policy.Policies) { p.Cleanup.Compact, p.CompactionThreshold = true, 1<<30 })
		p = r.producer()
		keptUp := r.readFrom(3)
		keptUp.page(1)
		p.put("abacbcd")
		r.compactNow()
		if got, _ := keptUp.rest(1 << 20); len(got) != 7 {
			t.Fatalf("a reader that had kept up got only %v", got)
		}
		p.put("a")
		for range 2 {
			r.expectIndexes(3, 5, 7, 8, 9, 10)
			r.expectIndexes(6, 7, 8, 9, 10)
			if got := r.bounds(); got != (topic.IndexBounds{Start: 3, End: 11}) {
				t.Fatalf("the bounds are %v", got)
			}
			r.restart()
		}
		if _, err := r.topic().DeleteBelow(t.Context(), 8); !errors.Is(err, topic.ErrCompactOnly) {
			t.Fatalf("deleting gave %v", err)
		}
		r.compactNow()
		time.Sleep(5 * time.Minute)
		r.changeDefaults(func(p *policy.Policies) { p.Cleanup.Compact = false })
		r.expectIndexes(3, 7, 8, 9, 10)

		r.deleteBelow(9, 9)
		r.expectIndexes(9, 9, 10)
		if got := r.readCompacted("late", false).take(); len(got) != 2 {
			t.Fatalf("a subscription got %v", got)
		}
		r.deleteBelow(-1, 11)
		r.expectNoLeak(fake, 0)
		r.expectIndexes(11)
	})
}

func TestDeletingRecordsMovesSubscriptionsAndFreesLedgers(t *testing.T) {
	runUndo(t, func(t *testing.T, r *undoRig) {
		r.policies.Retention = policy.Retention{Age: -1, Bytes: -1}
		r.start()
		r.must(r.topic().CreateSubscription(t.Context(), "away", entry.Earliest, nil))
		sent := r.producer().publish(25)
		if _, err := r.topic().DeleteBelow(t.Context(), 26); !errors.Is(err, topic.ErrOutOfRange) {
			t.Fatalf("deleting past the end gave %v", err)
		}
		r.deleteBelow(13, 13)
		r.deleteBelow(5, 13)
		if stats := r.stats(); stats.Subscriptions[0].Backlog != 12 || stats.Segments[0].Ledger != sent[13].id.Ledger {
			t.Fatalf("the backlog is %d, and the segments are %v", stats.Subscriptions[0].Backlog, stats.Segments)
		}
		events := r.recorded(removal.Messages)
		if len(events) != 2 || !strings.Contains(fmt.Sprint(events), "after:13") || len(r.recorded(removal.Backlog)) != 1 {
			t.Fatalf("the trail has %+v", events)
		}
		r.restart()
		r.expect(r.subscribe("away"), sent[13:])
		r.expect(r.subscribe("new"), sent[13:])

		p := r.producer()
		p.publish(1)
		r.deleteBelow(-1, 26)
		for _, g := range r.stats().Segments {
			if g.Entries > 0 {
				t.Fatalf("%+v is left", g)
			}
		}
		r.restart()
		r.producer().publish(1)
		r.expectIndexes(26, 26)
	})
}

func TestDeletionOfRecordsGoesOnAfterACrash(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.policies.Retention = policy.Retention{Age: -1, Bytes: -1}
		fake := r.bookies.add(1)[0]
		r.start()
		r.must(r.topic().CreateSubscription(t.Context(), "s", entry.Earliest, nil))
		sent := r.producer().publish(25)
		fake.failAdds(errors.New("the disk is away"))
		r.deleteBelow(22, 22)
		synctest.Wait()
		if listed := r.listed(partition.Segments); !slices.Contains(listed, sent[0].id.Ledger) {
			t.Fatalf("only %v are left, before the cursor is durable", listed)
		}
		r.crash(nil)
		fake.failAdds(nil)
		r.start()
		r.expect(r.subscribe("s"), sent[22:])
		if listed := r.listed(partition.Segments); listed[0] != sent[22].id.Ledger {
			t.Fatalf("%v are left", listed)
		}
	})
}

func TestNewMessagesDoNotFallBelowTheFloorOfAVanishedLedger(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		fake := r.bookies.add(1)[0]
		r.startKeeping()
		sent := r.batch(r.producer(), 9, 5)
		r.deleteBelow(4, 4)
		r.crash(nil)
		fake.Limbo(sent.id.Ledger)
		r.start()
		r.acceptLoss(sent.id.Ledger)
		next := r.bounds().End
		r.batch(r.producer(), 1, 5)
		r.expectIndexes(4, next)
	})
}

func TestReadersByIndexShareTheDispatchRate(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.policies.Rates.Dispatch = messagesASecond(100)
		r.startKeeping()
		r.producer().fill(3000, 10)
		readers := []*byIndex{r.readFrom(0), r.readFrom(0)}
		over := make(chan struct{})
		time.AfterFunc(10*time.Second, func() { close(over) })
		for _, reader := range readers {
			go func() {
				for {
					if _, bytes, _ := reader.Look(reader.next); bytes > 0 && reader.Allowance() > 0 {
						reader.page(1 << 20)
						continue
					}
					select {
					case <-reader.wake:
					case <-over:
						reader.Close()
						return
					}
				}
			}()
		}
		<-over
		synctest.Wait()
		r.expectAbout("both", int(readers[0].next+readers[1].next), 1100, 20)
		r.expectAbout("their difference", int(readers[0].next-readers[1].next), 0, 110)
	})
}

func TestAReaderByIndexKeepsATopicWhileItLooks(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.policies.Inactivity = afterTenMinutes
		r.start()
		reader := r.readFrom(0)
		for range 60 {
			reader.page(1)
			r.expectTopicAfter(30*time.Second, true)
		}
		r.expectTopicAfter(20*time.Minute, false)
		if _, err := reader.tryPage(1); !errors.Is(err, topic.ErrClosed) {
			t.Fatalf("the reader got %v", err)
		}
	})
}

func TestShortRetentionFromKafkaReachesTheOpenLedger(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.policies.Retention, r.policies.RetentionOverridesHolds = policy.Retention{Age: time.Second, Bytes: -1}, true
		r.start()
		p := r.producer()
		p.publish(3)
		time.Sleep(5 * time.Minute)
		if got := r.bounds(); got != (topic.IndexBounds{Start: 3, End: 3}) || len(p.publish(1)) != 1 {
			t.Fatalf("the bounds are %v", got)
		}
		r.expectIndexes(3, 3)
	})
}
