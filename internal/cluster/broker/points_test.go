package broker_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/entry"
	"geminga/internal/base/entry/entrytest"
	"geminga/internal/base/meta"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/base/name"
	"geminga/internal/cluster/backup"
	"geminga/internal/cluster/balance"
	"geminga/internal/front/ops"
	"geminga/internal/storage/tier"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/cursor"
	"geminga/internal/topics/dispatch"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/schema/schemapb"
	"geminga/internal/topics/statelog/statepb"
	"geminga/internal/topics/stream/streampb"
	"geminga/internal/topics/topic/topicpb"
)

// saving is a backup that has begun.
type saving struct {
	backup.Source
	r *rig
}

const savingID = "b-1"

func (r *rig) beginSaving(source backup.Source) saving {
	r.t.Helper()
	_, err := source.Begin(r.t.Context(), savingID, backup.Scope{})
	r.must(err)
	return saving{source, r}
}

func (r *rig) saving() saving {
	return r.beginSaving(backup.Reader{Store: r.store, Topics: r.catalog, Ledgers: r.ledgers, Owners: r.Broker})
}

// savingThrough reaches a node's routes over HTTP, with a node's own time limits.
func (c *cluster) savingThrough(n *node) (_ saving, stop func()) {
	reader := backup.Reader{Store: n.link, Topics: n.catalog, Ledgers: n.ledgers, Owners: n.Broker}
	server := &http.Server{ReadTimeout: 30 * time.Second, WriteTimeout: 90 * time.Second, Handler: ops.New(ops.Options{
		Logger: slog.New(slog.DiscardHandler), Local: func() (ops.Local, error) { return ops.Local{Backup: reader}, nil },
	})}
	go func(l net.Listener) { _ = server.Serve(l) }(c.network.Listen("ops:1"))
	client := &http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
		return c.network.Dial(ctx, address)
	}}}
	return c.beginSaving(backup.NewClient(client, "http://ops:1")), func() {
		client.CloseIdleConnections()
		_ = server.Close()
	}
}

type savedItem struct {
	backup.Item
	points []backup.Point
}

func (s saving) tryWalk(namespaces ...string) (map[string]savedItem, error) {
	items := map[string]savedItem{}
	return items, backup.Walk(s.r.t.Context(), s, savingID, namespaces, func(item backup.Item, points []backup.Point) error {
		items[item.Name] = savedItem{item, points}
		return nil
	})
}

func (s saving) walk(namespaces ...string) map[string]savedItem {
	s.r.t.Helper()
	items, err := s.tryWalk(namespaces...)
	s.r.must(err)
	return items
}

func (s saving) point(t name.Topic) backup.Point {
	s.r.t.Helper()
	points := s.walk()[t.String()].points
	if len(points) != 1 {
		s.r.t.Fatalf("%s has %d points", t, len(points))
	}
	return points[0]
}

func (s saving) tryEntries(l backup.Ledger) (entries []tier.Entry, _ error) {
	object, err := s.ReadRun(s.r.t.Context(), savingID, backup.Run{Ledger: l.ID, Last: l.Entries - 1})
	if err != nil {
		return nil, err
	}
	defer func() { _ = object.Close() }()
	decoder, err := tier.NewDecoder(object)
	for err == nil {
		var e tier.Entry
		if e, err = decoder.Next(); err == nil {
			entries = append(entries, e)
		} else if _, gap := errors.AsType[*tier.GapError](err); gap {
			err = nil
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return entries, err
}

func (s saving) cursor(p backup.Point, subscription string) *cursor.Cursor {
	s.r.t.Helper()
	for _, record := range p.Records {
		var sub topicpb.Subscription
		if !strings.HasPrefix(record.Key, "subscriptions/") || meta.Decode(meta.KV{Value: record.Value}, &sub) != nil || sub.GetName() != subscription {
			continue
		}
		var chunks [][]byte
		whole := false
		for _, section := range s.sections(p, statepb.Kind_KIND_CURSOR) {
			if section.GetId() == sub.GetId() {
				chunks, whole = append(chunks, section.GetChunk()), whole || section.GetParts() > 0
			}
		}
		acks, err := cursor.Load(sub.GetStart(), chunks, whole)
		s.r.must(err)
		return acks
	}
	s.r.t.Fatalf("the point has no subscription %q", subscription)
	return nil
}

func (s saving) sections(p backup.Point, kind statepb.Kind) (found []*statepb.Section) {
	for _, payload := range p.State {
		var batch statepb.Batch
		s.r.must(meta.Decode(meta.KV{Value: payload}, &batch))
		for _, section := range batch.GetSections() {
			if section.GetKind() == kind {
				found = append(found, section)
			}
		}
	}
	return found
}

// backlog returns what subscription "s" would be given after a restore.
func (s saving) backlog(p backup.Point) (messages []message) {
	s.r.t.Helper()
	acks, end := s.cursor(p, "s"), int64(-1)
	for _, l := range p.Segments {
		var segment streampb.Segment
		s.r.must(meta.Decode(meta.KV{Value: l.Record}, &segment))
		start := segment.GetExtent().GetStart().GetOrdinal()
		if end >= 0 && start != end || end < 0 && acks.First() < start {
			s.r.t.Fatalf("ledger %d starts at %d; the log before it ends at %d, and the cursor is at %d", l.ID, start, end, acks.First())
		}
		end = segment.GetExtent().GetEnd().GetOrdinal()
		entries, err := s.tryEntries(l)
		s.r.must(err)
		for _, e := range entries {
			if !acks.Acked(start + e.ID) {
				messages = append(messages, message{entry.ID{Ledger: l.ID, Entry: e.ID}, entrytest.Payload(e.Payload)})
			}
		}
	}
	if end >= 0 && acks.End() > end {
		s.r.t.Fatalf("the cursor reaches %d, and the log %d", acks.End(), end)
	}
	return messages
}

func (s saving) expectBacklog(p backup.Point, want []message) {
	s.r.t.Helper()
	if got := s.backlog(p); !slices.Equal(got, want) {
		s.r.t.Fatalf("the backlog is %v, want %v", got, want)
	}
}

func TestAPointOfALoadedPartitionDisturbsNothingAndOutlastsItsTopic(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.startDeduplicating()
		c, p := r.subscribe("s"), r.producer()
		p.send(sequenced(0, 24)...)
		sent := p.take()
		p.send(sequenced(24, 25)...)
		sent = append(sent, p.take()...)
		r.must(<-c.ack(true, sent[:12]...))
		c.ack(false, sent[20])
		ledgers := r.keys("ledgers/")

		s := r.saving()
		point := s.point(topicName)
		if now := r.keys("ledgers/"); !slices.Equal(now, ledgers) || p.wasDropped() || c.wasDropped() {
			t.Fatalf("the ledgers were %v, and are %v", ledgers, now)
		}
		if last := point.Segments[len(point.Segments)-1]; !last.Open || len(s.sections(point, statepb.Kind_KIND_DEDUP)) == 0 {
			t.Fatalf("the point is %+v", point)
		}
		p.send(sequenced(25, 40)...)
		r.must(<-c.ack(true, append(p.take(), sent...)...))
		r.must(r.DeleteTopic(t.Context(), topicName, true))
		time.Sleep(5 * time.Minute)
		s.expectBacklog(point, slices.Concat(sent[12:20], sent[21:]))

		r.must(s.End(t.Context(), savingID))
		time.Sleep(5 * time.Minute)
		if left := r.keys("ledgers/"); len(left) > 0 {
			t.Fatalf("%v are left", left)
		}
		_, err := s.tryEntries(point.Segments[0])
		r.expectError(err, backup.ErrLapsed)
	})
}

func TestOnlyAPartitionThatWasLeftOpenIsLoadedForAPoint(t *testing.T) {
	for _, tc := range []struct {
		name           string
		messages       int
		crash, ledgers bool
	}{{"folded", 30, false, false}, {"large state", 9000, false, true}, {"crash", 30, true, true}} {
		t.Run(tc.name, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				r.policies.Rollover.MaxEntries = 5000
				r.start()
				c, p := r.subscribe("s"), r.producer()
				p.send(sequenced(0, tc.messages)...)
				var acked, left []message
				for i, m := range p.take() {
					if i%2 == 0 {
						left = append(left, m)
					} else {
						acked = append(acked, m)
					}
				}
				r.must(<-c.ack(true, acked...))
				if !tc.crash {
					r.stop()
				}
				r.restart()
				if listed := len(r.listed(partition.StateLedgers)) > 0; listed != tc.ledgers {
					t.Fatalf("a state ledger is listed: %v", listed)
				}
				s := r.saving()
				s.expectBacklog(s.point(topicName), left)
				if loaded := len(r.Loaded()) > 0; loaded != tc.crash {
					t.Fatalf("it was loaded: %v", loaded)
				}
			})
		})
	}
}

func TestUnusedPartitionsCostABackupAlmostNothing(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		r.createPartitioned(1000)
		s := r.saving()
		var reads atomic.Int32
		r.store.SetFault(func(c memstore.Call) memstore.Fault {
			if strings.HasPrefix(c.Key, partition.InspectPrefix) || c.Writes(partition.InspectPrefix) {
				reads.Add(1)
			}
			return memstore.Fault{}
		})
		if saved := s.walk()[topicName.String()]; saved.Partitions != 1000 || len(saved.points) > 0 || reads.Load() > 4 {
			t.Fatalf("%d partitions, with %d points, took %d reads", saved.Partitions, len(saved.points), reads.Load())
		}
	})
}

func pointKeys(p backup.Point) (keys []string) {
	for _, record := range p.Records {
		kind, _, _ := strings.Cut(record.Key, "/")
		keys = append(keys, kind)
	}
	return keys
}

func TestPointsOfPartitionsInEveryCondition(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		r.createPartitioned(3, "s")
		kept := r.onPartition(0).producer().put("abab")
		r.compactNow()
		ended := r.onPartition(1).producer().publish(3)
		_, err := r.topic().Terminate(t.Context())
		r.must(err)
		r.onPartition(2).producer().publish(3)
		r.must(r.DeleteTopic(t.Context(), topicName.Partition(2), true))
		r.must(r.catalog.GrowTopic(t.Context(), topicName, 5))
		r.onPartition(3).topic()

		s := r.saving()
		saved := s.walk()[topicName.String()]
		want := [][]string{{"subscriptions"}, {"subscriptions", "terminated"}, {"origin", "subscriptions"}, {"inherited", "subscriptions"}}
		if saved.Partitions != 5 || saved.Epoch == 0 || !slices.EqualFunc(saved.points, want, func(p backup.Point, keys []string) bool { return slices.Equal(pointKeys(p), keys) }) {
			t.Fatalf("got %+v", saved)
		}
		s.expectBacklog(saved.points[0], kept)
		s.expectBacklog(saved.points[1], ended)
		if survivors, err := s.tryEntries(*saved.points[0].Compacted); err != nil || len(survivors) != 3 { // The last is the index.
			t.Fatalf("the compacted ledger has %d entries, %v", len(survivors), err)
		}
		if emptied := saved.points[2]; len(emptied.Segments) > 0 || s.cursor(emptied, "s").First() != 3 {
			t.Fatalf("the deleted partition has %+v", emptied)
		}
	})
}

// meddler is a Source on which something happens before each request for points.
type meddler struct {
	backup.Source
	before func([]backup.Partition)
}

func (m meddler) Points(ctx context.Context, id string, partitions []backup.Partition, visit func(backup.Point) error) error {
	m.before(partitions)
	return m.Source.Points(ctx, id, partitions, visit)
}

func TestAWalkReadsWhatRefersBeforeWhatItRefersTo(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		created := r.createPartitioned(1, "s")
		g := r.group("g")
		g.commit(0)
		_, err := r.catalog.CreateTopic(t.Context(), numbered(1), catalog.TopicSpec{})
		r.must(err)
		s, requests := r.saving(), 0
		var sent []message
		s.Source = meddler{s.Source, func([]backup.Partition) {
			if requests++; requests == 1 { // For the group log.
				r.must(r.catalog.GrowTopic(t.Context(), topicName, 2))
				return
			}
			sent = r.onPartition(1).producer().publish(3)
			g.commit(3)
			_, err := r.store.Commit(t.Context(), meta.Txn{Then: []meta.Op{meta.Put(catalog.SchemaPrefix(created.ID)+"0", meta.Encode(&schemapb.Schema{}))}})
			r.must(errors.Join(err, r.DeleteTopic(t.Context(), numbered(1), true)))
		}}
		items := s.walk()
		saved, log := items[topicName.String()], items[name.GroupLog(name.Default()).String()]
		if _, kept := items[numbered(1).String()]; kept || saved.Partitions != 2 || !saved.GroupHold || len(saved.Schemas) != 1 || log.Kind != backup.KindGroupLog {
			t.Fatalf("got %+v", items)
		}
		s.expectBacklog(saved.points[1], sent)
		s.Source = s.Source.(meddler).Source
		if later := s.walk()[log.Name]; later.points[0].Segments[0].Entries <= log.points[0].Segments[0].Entries {
			t.Fatal("the backup has the commit that came after its group log")
		}
	})
}

func TestABackupCoversChosenNamespacesAndFailsByName(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		created := r.createPartitioned(1, "s")
		sent := r.onPartition(0).producer().publish(3)
		public, err := r.catalog.Namespace(t.Context(), name.Default())
		r.must(err)
		_, err = r.catalog.CreateNamespace(t.Context(), name.Namespace{Tenant: "public", Name: "other"}, public.Bundles, copies(1))
		r.must(err)
		r.stop()
		r.start()
		s := r.saving()
		_, err = s.tryWalk("public/none")
		r.expectError(err, backup.ErrNotFound)
		_, err = s.tryWalk("nonsense")
		r.expectError(err, backup.ErrInvalid)
		r.expectError(s.Points(t.Context(), savingID, []backup.Partition{{Topic: created.ID.String(), Index: 1}}, nil), backup.ErrInvalid)
		_, err = s.tryEntries(backup.Ledger{ID: sent[0].id.Ledger, Entries: 1}) // It is not pinned yet.
		r.expectError(err, backup.ErrInvalid)

		prefix, record := partition.Prefix(created.ID.String(), 0), fmt.Sprintf("ledgers/%016x", sent[0].id.Ledger)
		for _, tc := range []struct {
			damage meta.Op
			named  string
		}{
			{meta.Put("catalog/policies/"+created.ID.String(), []byte{9}), "catalog/policies/"},
			{meta.Put(catalog.SchemaPrefix(created.ID)+"head", []byte{9}), "/head"},
			{meta.Put(prefix+"state", []byte{9}), "t-partition-0"},
			{meta.Put(prefix+"origin", []byte{9}), prefix + "origin"},
			{meta.Put(prefix+"novelty", []byte{1}), prefix + "novelty"},
			{meta.Delete(record), "t-partition-0"},
			{meta.Delete("catalog/names/topics/" + public.ID.String() + "/persistent/t"), topicName.String()},
		} {
			was, err := r.store.Get(t.Context(), tc.damage.Key)
			r.must(err)
			_, err = r.store.Commit(t.Context(), meta.Txn{Then: []meta.Op{tc.damage}})
			r.must(err)
			if _, err := s.tryWalk(); !errors.Is(err, backup.ErrUnreadable) || !strings.Contains(err.Error(), tc.named) {
				t.Errorf("with %s damaged: %v", tc.damage.Key, err)
			}
			if items := s.walk("public/other", "public/other"); len(items) != 2 || items["public/other"].Policies == nil {
				t.Errorf("another namespace has %+v", items)
			}
			mend := meta.Delete(was.Key)
			if was.Exists() {
				mend = meta.Put(was.Key, was.Value)
			}
			_, err = r.store.Commit(t.Context(), meta.Txn{Then: []meta.Op{mend}})
			r.must(err)
		}
		s.expectBacklog(s.point(topicName), sent)
	})
}

func TestPointsAreConsistentWhileTheLogRollsAndIsTrimmed(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		c, p := r.subscribe("s"), r.producer()
		s := r.saving()
		var calls atomic.Int64
		r.store.SetFault(func(memstore.Call) memstore.Fault {
			return memstore.Fault{Delay: time.Duration(calls.Add(1)*7%5) * time.Millisecond}
		})
		var sent []message
		for round := range 40 {
			acked, stored := max(0, len(sent)-4), len(sent)
			var point backup.Point
			taken := make(chan error, 1)
			go func() {
				items, err := s.tryWalk()
				if err == nil {
					point = items[topicName.String()].points[0]
				}
				taken <- err
			}()
			for range 1 + round%13 {
				time.Sleep(3 * time.Millisecond)
				sent = append(sent, p.publish(3)...)
				r.must(<-c.ack(true, sent[:max(0, len(sent)-4)]...))
			}
			r.must(<-taken)
			backlog := s.backlog(point)
			if len(backlog) == 0 && stored == 0 {
				continue
			}
			if first := slices.Index(sent, backlog[0]); first < acked || first+len(backlog) < stored || !slices.Equal(backlog, sent[first:first+len(backlog)]) {
				t.Fatalf("round %d began with %d of %d acknowledged, and has %d from %d", round, acked, stored, len(backlog), first)
			}
		}
		if listed := r.listed(partition.Segments); len(listed) > 10 {
			t.Fatalf("the log was not trimmed: %v", listed)
		}
	})
}

func TestABackupFollowsAPartitionFromBrokerToBroker(t *testing.T) {
	inCluster(t, balance.Config{}, []string{"a", "b", "c"}, func(t *testing.T, c *cluster) {
		s, stop := c.savingThrough(c.node("a"))
		defer stop()
		c.open(topicName)
		c.move(topicName, c.node("b"))
		var left []message
		work := func() {
			loaded := c.open(topicName)
			consumer, err := c.trySubscribe(loaded, "s", true, dispatch.Shared)
			c.must(err)
			p, err := c.tryProducer(loaded, fmt.Sprint(len(left)))
			c.must(err)
			sent := p.publish(3)
			c.must(<-consumer.ack(true, sent[1]))
			left = append(left, sent[0], sent[2])
		}
		work()
		s.expectBacklog(s.point(topicName), left)

		moved := make(chan error, 1)
		bundle := c.lookup(topicName).Bundle
		go func() { moved <- c.node("a").UnloadBundle(t.Context(), name.Default(), bundle, "c") }()
		s.expectBacklog(s.point(topicName), left)
		c.must(<-moved)

		work()
		c.kill(c.node("c"))
		s.expectBacklog(s.point(topicName), left)
	})
}

func TestARunOverHTTPMayBeSlowButNeverEndsEarlyInSilence(t *testing.T) {
	inCluster(t, balance.Config{}, []string{"a"}, func(t *testing.T, c *cluster) {
		s, stop := c.savingThrough(c.node("a"))
		defer stop()
		p, err := c.tryProducer(c.open(topicName), "p")
		c.must(err)
		for range 8 {
			p.send(entrytest.New(strings.Repeat("x", 512<<10), nil))
		}
		sent := p.take()
		c.must(c.node("a").Unload(t.Context(), topicName))
		segment := s.point(topicName).Segments[0]

		object, err := s.ReadRun(t.Context(), savingID, backup.Run{Ledger: segment.ID, Last: 7})
		c.must(err)
		time.Sleep(4 * time.Minute)
		if n, err := io.Copy(io.Discard, object); err != nil || n < segment.Bytes {
			t.Fatalf("read %d of %d bytes: %v", n, segment.Bytes, err)
		}
		c.must(object.Close())

		_, err = s.tryEntries(backup.Ledger{ID: segment.ID, Entries: 9})
		c.expectError(err, backup.ErrInvalid)
		c.bookies.fakes[0].spoil(sent[6])
		if entries, err := s.tryEntries(segment); !errors.Is(err, backup.ErrUnreadable) || !strings.Contains(err.Error(), fmt.Sprint("ledger ", segment.ID)) {
			t.Fatalf("got %d entries, and %v", len(entries), err)
		}
		c.ledgers = c.node("a").ledgers
		c.acceptLoss(segment.ID)
		if entries, err := s.tryEntries(segment); err != nil || len(entries) != 7 {
			t.Fatalf("after the loss was accepted, got %d entries, and %v", len(entries), err)
		}

		c.must(s.Renew(t.Context(), savingID))
		c.must(s.End(t.Context(), savingID))
		synctest.Wait()
		c.expectError(s.Renew(t.Context(), savingID), backup.ErrLapsed)
	})
}

func TestAGroupThatMovesOnDuringAWalkFindsItsOffsetInTheBackup(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		g := r.stockFor("g")
		g.commit(5)
		s, requests := r.saving(), 0
		s.Source = meddler{s.Source, func([]backup.Partition) {
			if requests++; requests == 2 {
				g.commit(25)
				r.topic().Maintain()
				time.Sleep(time.Minute)
			}
		}}
		if point := s.point(topicName); len(point.Segments) != 4 {
			t.Fatalf("the group is at 5 in the backup, which has only the last %d segments", len(point.Segments))
		}
		g.expectSegments(9*time.Minute, 2)
	})
}
