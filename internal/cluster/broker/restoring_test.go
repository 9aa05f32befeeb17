package broker_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"geminga/internal/base/bundle"
	"geminga/internal/base/entry"
	"geminga/internal/base/memnet"
	"geminga/internal/base/meta"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/base/name"
	"geminga/internal/base/removal"
	"geminga/internal/cluster/backup"
	"geminga/internal/cluster/broker"
	"geminga/internal/cluster/group"
	"geminga/internal/front/ops"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/policy/policypb"
	"geminga/internal/topics/schema/schemapb"
	"geminga/internal/topics/statelog/statepb"
	"geminga/internal/topics/stream/streampb"
	"geminga/internal/topics/topic/topicpb"
)

var elsewhere = name.Topic{Domain: name.Persistent, Namespace: name.Namespace{Tenant: "other", Name: "ns"}, Local: "u"}

// stockTwoNamespaces returns the backlogs of a topic that also has a group, and of one elsewhere.
func (r *rig) stockTwoNamespaces() (here, there []message) {
	_, err := r.catalog.CreateTenant(r.t.Context(), "other", catalog.TenantSpec{AllowedClusters: []string{"old"}})
	r.must(err)
	ring, err := bundle.Even(2)
	r.must(err)
	_, err = r.catalog.CreateNamespace(r.t.Context(), elsewhere.Namespace, ring, nil)
	r.must(err)
	there, here = r.stock(elsewhere, 2), r.stock(topicName, 14)
	r.group("g").commit(7)
	return here, there
}

func (r *rig) expectTwoNamespaces(here, there []message) {
	r.t.Helper()
	r.expectStock(elsewhere, there)
	r.expectStock(topicName, here)
	r.group("g").expect(7)
	r.expectFindings(0)
	if left := slices.Concat(r.keys("restore/"), r.keys("catalog/hidden/")); len(left) > 0 {
		r.t.Fatalf("left behind: %v", left)
	}
}

// restoredSegments leaves out the ledgers that a running coordinator has opened since.
func (r *rig) restoredSegments() (count int) {
	kvs, _, err := r.store.List(r.t.Context(), partition.InspectPrefix)
	r.must(err)
	for _, kv := range kvs {
		var g streampb.Segment
		if strings.Contains(kv.Key, string(partition.Segments)) && meta.Decode(kv, &g) == nil && g.GetRestored() != nil {
			count++
		}
	}
	return count
}

func (r *rig) expectErrorWith(err, want error, parts ...string) {
	r.t.Helper()
	if !errors.Is(err, want) || !hasAll(err.Error(), parts...) {
		r.t.Fatalf("got %v, want %v with %q", err, want, parts)
	}
}

func TestRestoredPartitionsKeepTheirIDsThroughTrimsAndFurtherRestores(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		backlog := r.stock(topicName, 34)
		for range 3 {
			r.ageBundle(topicName)
			epoch, a := r.epochOf(topicName), r.archive()
			r.destroy()
			r.restoreArchive(a)
			if now := r.epochOf(topicName); now <= epoch {
				t.Fatalf("the epoch went from %d to %d", epoch, now)
			}
			r.expectLast(backlog[len(backlog)-1])
			if first := r.stats().Segments[0]; first.Ledger != backlog[0].id.Ledger || first.Holder <= first.Ledger {
				t.Fatalf("the log starts with %+v, and the backlog at %v", first, backlog[0].id)
			}
			c := r.subscribe("s")
			r.expect(c, backlog)
			sent := r.producer().publish(12)
			if r.expect(c, sent); sent[0].id.Compare(backlog[len(backlog)-1].id) <= 0 {
				t.Fatalf("%v follows %v", sent[0].id, backlog[len(backlog)-1].id)
			}
			r.must(<-c.ack(true, backlog[:12]...))
			backlog = append(backlog[12:], sent...)
			time.Sleep(5 * time.Minute)
			r.restart()
			r.expectStock(topicName, backlog)
			if first := r.stats().Segments[0]; first.Ledger != backlog[0].id.Ledger {
				t.Fatalf("%+v was not trimmed", first)
			}
			r.expectFindings(0)
		}
	})
}

func TestCompactedEntriesKeepTheirIDsThroughARestore(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.start()
		survivors := r.compactedAndTrimmed()
		p := r.producer()
		survivors = append(survivors, p.put("d")...)
		a := r.archive()
		r.destroy()
		r.restoreArchive(a)
		r.expectSurvivors(survivors)
		p = r.producer()
		survivors = append(survivors[1:], p.put("a")...)
		r.compactNow()
		r.trimWholeLog(p)
		r.restart()
		r.expectSurvivors(survivors)
		r.expectFindings(0)
	})
}

func TestARestoredPartitionCanBeEmptiedAndRefilled(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.start()
		r.createPartitioned(2, "s")
		one := topicName.Partition(1)
		backlog := r.stock(one, 25)
		a := r.archive()
		r.destroy()
		r.Trash().SetRules(shortGrace)
		r.restoreArchive(a)
		r.discard(one)
		r.expectStock(one, nil)
		r.restoreItem(r.expectInTrash(one.String())[0], "")
		r.expectStock(one, backlog)
		r.expectFindings(0)
	})
}

func TestAcceptedLossesAndTerminationSurviveARestore(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		fake := r.bookies.add(1)[0]
		r.start()
		r.must(r.topic().CreateSubscription(t.Context(), "s", entry.Earliest, nil))
		sent := r.producer().publish(14)
		_, err := r.topic().Terminate(t.Context())
		r.must(err)
		fake.spoil(sent[0], sent[4], sent[5], sent[9])
		r.acceptLoss(sent[0].id.Ledger)
		r.must(r.Unload(t.Context(), topicName))
		a := r.archive()
		r.destroy()
		r.restoreArchive(a)
		r.expect(r.subscribe("s"), slices.Concat(sent[1:4], sent[6:9], sent[10:]))
		if last, err := r.topic().Terminate(t.Context()); err != nil || last != sent[13].id {
			t.Fatalf("it ends at %v, %v", last, err)
		}
	})
}

func TestARestoreResumesAfterACrashAtEachWrite(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		here, there := r.stockTwoNamespaces()
		a := r.archive()
		for step := int64(1); ; step++ {
			r.destroy()
			var writes atomic.Int64
			r.store.SetFault(func(call memstore.Call) memstore.Fault {
				if call.Kind != memstore.Commit {
					return memstore.Fault{}
				}
				n := writes.Add(1)
				return memstore.Fault{LoseReply: n == step, Drop: n > step}
			})
			var done restoral
			ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
			err := a.restore(ctx, r.target(), &done)
			cancel()
			r.crash(nil)
			r.store.SetFault(nil)
			r.start()
			unfinished, readErr := r.target().Restoring(t.Context())
			if r.must(readErr); unfinished != "" {
				r.must(a.restore(t.Context(), r.target(), &done))
			} else if _, missing := r.catalog.ResolveFresh(t.Context(), topicName); missing != nil {
				r.restoreArchive(a)
			}
			if slices.Sort(done.stored); len(slices.Compact(slices.Clone(done.stored))) != len(done.stored) {
				t.Fatalf("step %d: ledgers were sent again: %v", step, done.stored)
			}
			if copies := r.restoredSegments(); copies != len(a.objects) {
				t.Fatalf("step %d: %d ledgers for %d", step, copies, len(a.objects))
			}
			r.expectTwoNamespaces(here, there)
			if err == nil {
				if step < 20 {
					t.Fatalf("a restore took only %d writes", step)
				}
				return
			}
		}
	})
}

func TestCommandsAtOnceAndLateRequestsDoNoDamage(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		here, there := r.stockTwoNamespaces()
		a := r.archive()
		r.destroy()
		var turn atomic.Int64
		r.store.SetFault(func(memstore.Call) memstore.Fault {
			return memstore.Fault{Delay: time.Duration(turn.Add(1)%3) * time.Millisecond}
		})
		var commands sync.WaitGroup
		for range 3 {
			commands.Go(func() {
				if err := a.restore(t.Context(), r.target(), &restoral{}); err != nil {
					t.Error(err)
				}
			})
		}
		commands.Wait()
		r.store.SetFault(nil)
		here = append(here, r.producer().publish(1)...)
		for _, points := range a.points {
			for _, point := range points {
				for _, l := range point.Ledgers() {
					r.must(a.upload(t.Context(), r.target(), point, l))
				}
				_, err := r.target().RestorePoint(t.Context(), archiveName, point)
				r.must(err)
			}
		}
		r.must(r.target().FinishRestore(t.Context(), archiveName))
		r.expectErrorWith(r.target().CancelRestore(t.Context(), archiveName), backup.ErrRefused, "has finished")
		r.expectErrorWith(a.restore(t.Context(), r.target(), &restoral{}), backup.ErrRefused, "restored already", "public/default")
		r.restart()
		r.expectTwoNamespaces(here, there)
	})
}

func TestACommandThatIsOvertakenAtItsStartResumes(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		r.stock(topicName, 1)
		a := r.archive()
		r.destroy()
		var overtaken atomic.Bool
		r.store.SetFault(func(call memstore.Call) memstore.Fault {
			if call.Kind == memstore.Get && call.Key == removal.FrozenKey && !overtaken.Swap(true) {
				if _, err := r.target().BeginRestore(t.Context(), a.plan); err != nil {
					t.Error(err)
				}
			}
			return memstore.Fault{}
		})
		if begun, err := r.target().BeginRestore(t.Context(), a.plan); err != nil || !begun.Resumed {
			t.Fatalf("got %+v, %v", begun, err)
		}
	})
}

func TestClientsWaitForARestoreAndFindTheirGroups(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		here, there := r.stockTwoNamespaces()
		a := r.archive()
		r.destroy()
		// A client that came early has made a group log, and its coordinator is running.
		_, err := r.FindCoordinator(t.Context(), name.Default(), group.ShardOf("g"))
		r.must(err)
		early := grouped{r: r, via: func() *broker.Broker { return r.Broker }, id: "g", topic: catalog.Topic{Name: topicName}}
		_, err = early.tryFetch()
		r.must(err)

		_, err = r.target().BeginRestore(t.Context(), a.plan)
		r.must(err)
		r.expectErrorWith(r.target().FinishRestore(t.Context(), archiveName), backup.ErrInvalid, "not whole")
		r.must(a.fill(t.Context(), r.target(), &restoral{}))
		time.Sleep(10 * time.Minute)
		for _, wanted := range []name.Topic{topicName, elsewhere, {Domain: name.Persistent, Namespace: name.Default(), Local: "fresh"}} {
			_, err := r.Topic(t.Context(), wanted, true)
			r.expectErrorWith(err, meta.ErrUnavailable, "being restored")
		}
		_, err = r.FindCoordinator(t.Context(), name.Default(), 0)
		r.expectErrorWith(err, meta.ErrUnavailable, "being restored")
		if topics, err := r.catalog.Topics(t.Context(), name.Default()); len(topics) > 0 || err != nil {
			t.Fatalf("listed %v, %v", topics, err)
		}
		r.expectFindings(2)
		other := backup.Plan{Backup: "another", From: a.plan.From}
		_, err = r.target().BeginRestore(t.Context(), other)
		r.expectErrorWith(err, backup.ErrRefused, archiveName, "--cancel")

		r.must(r.target().FinishRestore(t.Context(), archiveName))
		if holds := r.keys("catalog/group-holds/"); len(holds) != 1 {
			t.Fatalf("the holds are %v", holds)
		}
		r.expectTwoNamespaces(here, there)
	})
}

func TestACancelledRestoreLeavesNothing(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		here, there := r.stockTwoNamespaces()
		r.setRetention(60, -1)
		a := r.archive()
		r.destroy()
		r.must(a.fill(t.Context(), r.target(), &restoral{}))
		r.must(r.target().CancelRestore(t.Context(), archiveName))
		r.expectErrorWith(r.target().FinishRestore(t.Context(), archiveName), backup.ErrRefused, "cancelled")
		r.expectFindings(0)
		r.expectNoRemains()
		if left := slices.Concat(r.keys("restore/"), r.keys("catalog/topics/"), r.keys("catalog/group-holds/"), r.keys("catalog/namespaces/")[1:]); len(left) > 0 {
			t.Fatalf("left behind: %v", left)
		}
		ns, err := r.catalog.Namespace(t.Context(), name.Default())
		r.must(err)
		if layers, err := r.catalog.Policies(t.Context(), ns.Scope()); err != nil || layers.Own().GetRetention() != nil {
			t.Fatalf("the namespace has %v, %v", layers, err)
		}
		r.restoreArchive(a)
		r.expectTwoNamespaces(here, there)
	})
}

func TestARestoreIntoItsOwnClusterTouchesNothingThatExists(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.startWithTrash()
		here, there := r.stockTwoNamespaces()
		all, chosen := r.archive(), r.archive("public/default")
		refused := func(a *archive, parts ...string) {
			t.Helper()
			before := r.keys("catalog/")
			r.expectErrorWith(a.restore(t.Context(), r.target(), &restoral{}), backup.ErrRefused, parts...)
			if after := r.keys("catalog/"); !slices.Equal(before, after) {
				t.Fatalf("the catalog went from %v to %v", before, after)
			}
		}
		refused(all, "public/default", "other/ns")
		r.discard(topicName)
		refused(chosen, topicName.String(), "trash")
		_, err := r.Trash().PurgeAll(t.Context())
		r.must(err)
		time.Sleep(time.Second)
		r.restoreArchive(chosen)
		r.must(r.Unload(t.Context(), elsewhere))
		r.expectTwoNamespaces(here, there)
	})
}

func TestARestoreAdaptsToItsClusterAndWarns(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.bookies.add(3)
		r.start()
		here, there := r.stockTwoNamespaces()
		namespace, own := r.scopes()
		for scope, set := range map[*catalog.Scope]*policy.Overrides{
			&own: {Persistence: &policypb.Persistence{Ensemble: 2, WriteQuorum: 2, AckQuorum: 2}},
			&namespace: {
				Persistence: &policypb.Persistence{Ensemble: 3, WriteQuorum: 3, AckQuorum: 2}, BookieAffinity: &policypb.BookieAffinity{Primary: "fast"},
				MessageTtlSeconds: new(int32(3600)), Offload: &policypb.Offload{Driver: new("filesystem"), Directory: new("/elsewhere"), BySuperuser: true, ThresholdBytes: new(int64(1 << 40))},
			},
		} {
			r.must(r.catalog.ChangePolicies(t.Context(), *scope, func(*policy.Overrides) *policy.Overrides { return set }))
		}
		a := r.archive()
		r.destroy()
		time.Sleep(2 * time.Hour)
		var done restoral
		r.must(a.fill(t.Context(), r.target(), &done))
		for _, parts := range [][]string{
			{"namespace public/default", "quorums"}, {"topic " + topicName.String(), "quorums"}, {`"fast"`}, {"tenant other", `"new"`},
			{"its own store"}, {"stays on bookies"}, {"TTL", topicName.String(), "automaticDeletionFrozen"},
		} {
			if !slices.ContainsFunc(done.warnings, func(w string) bool { return hasAll(w, parts...) }) {
				t.Errorf("no warning has %q:\n%s", parts, strings.Join(done.warnings, "\n"))
			}
		}
		r.freeze(true)
		r.must(r.target().FinishRestore(t.Context(), archiveName))
		r.expectStock(elsewhere, there)
		r.name = topicName
		r.expectStock(topicName, append(here, r.producer().publish(1)...))
	})
}

func TestARestoreRefusesWhatNoClusterWrote(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		r.stock(topicName, 14)
		good := r.archive()
		r.destroy()
		editSegment := func(edit func(*streampb.Segment)) func(*archive, *backup.Item, *backup.Point) {
			return func(_ *archive, _ *backup.Item, p *backup.Point) {
				var g streampb.Segment
				r.must(meta.Decode(meta.KV{Value: p.Segments[1].Record}, &g))
				edit(&g)
				p.Segments[1].Record = meta.Encode(&g)
			}
		}
		version := meta.Encode(&schemapb.Schema{})
		for flaw, spoil := range map[string]func(*archive, *backup.Item, *backup.Point){
			"another name":      func(_ *archive, i *backup.Item, _ *backup.Point) { i.Name += "x" },
			"no record":         func(_ *archive, i *backup.Item, _ *backup.Point) { i.Record = nil },
			"an unknown policy": func(_ *archive, i *backup.Item, _ *backup.Point) { i.Policies = []byte{1, 0xf8, 0x7f, 1} },
			"a newer format":    func(a *archive, _ *backup.Item, _ *backup.Point) { a.plan.From.FormatLevel = 99 },
			"no such partition": func(_ *archive, _ *backup.Item, p *backup.Point) { p.Index = 0 },
			"a stray schema key": func(_ *archive, i *backup.Item, _ *backup.Point) {
				i.Schemas = []backup.Record{{Key: "../x", Value: version}}
			},
			"a schema past its head": func(_ *archive, i *backup.Item, _ *backup.Point) {
				i.Schemas = []backup.Record{{Key: "0000000000000002", Value: version}}
			},
			"another's ledger": func(_ *archive, _ *backup.Item, p *backup.Point) {
				p.Records = append(p.Records, backup.Record{Key: partition.StateLedgers.Listing(1), Value: []byte{1}})
			},
			"copies to remove": func(_ *archive, _ *backup.Item, p *backup.Point) {
				p.Records = append(p.Records, backup.Record{Key: "scratch", Value: []byte{1}})
			},
			"a cursor past the log": func(_ *archive, _ *backup.Item, p *backup.Point) {
				p.Records = append(p.Records, backup.Record{Key: "subscriptions/0000000000000001", Value: meta.Encode(&topicpb.Subscription{Id: 1, Name: "far", Start: 16})})
			},
			"unreadable state":  func(_ *archive, _ *backup.Item, p *backup.Point) { p.State = [][]byte{{9}} },
			"a missing segment": func(_ *archive, _ *backup.Item, p *backup.Point) { p.Segments = p.Segments[1:] },
			"a wrong index":     editSegment(func(g *streampb.Segment) { g.Extent.End.Index++ }),
			"a wrong size":      editSegment(func(g *streampb.Segment) { g.Extent.Bytes++ }),
			"a short extent":    editSegment(func(g *streampb.Segment) { g.Extent.End.Ordinal-- }),
			"a later epoch":     editSegment(func(g *streampb.Segment) { g.Epoch = 1 << 30 }),
			"a missing object": func(a *archive, _ *backup.Item, p *backup.Point) {
				a.objects[p.Segments[0].ID] = a.objects[p.Segments[0].ID][:1]
			},
			"another's objects": func(a *archive, _ *backup.Item, p *backup.Point) {
				a.objects[p.Segments[0].ID] = a.objects[p.Segments[1].ID]
			},
			"a flipped bit": func(a *archive, _ *backup.Item, p *backup.Point) {
				objects := a.objects[p.Segments[0].ID]
				objects[1] = bytes.Clone(objects[1])
				objects[1][100] ^= 1
			},
		} {
			a := &archive{good.plan, map[string][]backup.Point{}, map[int64][][]byte{}}
			for id, objects := range good.objects {
				a.objects[id] = slices.Clone(objects)
			}
			a.plan.Items = slices.Clone(a.plan.Items)
			item := &a.plan.Items[len(a.plan.Items)-1]
			point := good.points[item.ID][0]
			point.Records, point.Segments = slices.Clone(point.Records), slices.Clone(point.Segments)
			spoil(a, item, &point)
			a.points[item.ID] = []backup.Point{point}
			if err := a.restore(t.Context(), r.target(), &restoral{}); !errors.Is(err, backup.ErrUnreadable) {
				t.Errorf("%s: got %v", flaw, err)
			}
			r.must(r.target().CancelRestore(t.Context(), archiveName))
			time.Sleep(time.Second)
			r.expectNoRemains()
		}
	})
}

func TestARestoreOverHTTPOutgrowsATransaction(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.policies.Rollover.MaxEntries = 1
		r.start()
		backlog := r.stock(topicName, 2*meta.MaxTxnOps)
		a := r.archive()
		item := &a.plan.Items[len(a.plan.Items)-1]
		point := &a.points[item.ID][0]
		for range 8 { // The cursor of no subscription is kept, and never decoded.
			point.State = append(point.State, meta.Encode(&statepb.Batch{Sections: []*statepb.Section{{Kind: statepb.Kind_KIND_CURSOR, Id: 1, Chunk: make([]byte, 200<<10)}}}))
		}
		item.Schemas = []backup.Record{{Key: "head", Value: meta.Encode(&schemapb.Head{NextVersion: 9, Stamp: 1})}}
		for version := 5; version < 9; version++ {
			item.Schemas = append(item.Schemas, backup.Record{Key: fmt.Sprintf("%016x", version), Value: meta.Encode(&schemapb.Schema{Type: 1, Data: make([]byte, 400<<10)})})
		}
		r.destroy()

		network, target := new(memnet.Network), r.target()
		server := &http.Server{ReadTimeout: 30 * time.Second, WriteTimeout: 90 * time.Second, Handler: ops.New(ops.Options{
			Logger: slog.New(slog.DiscardHandler), Local: func() (ops.Local, error) { return ops.Local{Restore: target}, nil },
		})}
		listener := network.Listen("ops:1")
		go func() { _ = server.Serve(listener) }()
		defer func() { _ = server.Close() }()
		doer := &http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			return network.Dial(ctx, address)
		}}}
		defer doer.CloseIdleConnections()
		client := backup.NewClient(doer, "http://ops:1")

		// A sender may be slower than the server's own limits, and one that breaks off has damaged nothing.
		_, err := client.BeginRestore(t.Context(), a.plan)
		r.must(err)
		l := point.Segments[0]
		object := a.objects[l.ID][0]
		upload := backup.Upload{Partition: point.Partition, Ledger: l, Sizes: []int64{int64(len(object))}}
		if err := target.RestoreLedger(t.Context(), archiveName, upload, bytes.NewReader(object[:50])); err == nil || backup.Final(err) {
			t.Fatalf("half an object gave %v", err)
		}
		r.must(client.RestoreLedger(t.Context(), archiveName, upload, &slowReader{object}))

		r.must(a.restore(t.Context(), client, &restoral{}))
		r.expectErrorWith(a.restore(t.Context(), client, &restoral{}), backup.ErrRefused, "public/default")
		if schemas, state := r.keys("schemas/"), r.listed(partition.StateLedgers); len(schemas) != 5 || len(state) != 1 {
			t.Fatalf("the schemas are %v, and the state is in %v", schemas, state)
		}
		r.expectStock(topicName, backlog)
	})
}

// slowReader takes a minute for each few bytes.
type slowReader struct{ rest []byte }

func (s *slowReader) Read(p []byte) (int, error) {
	if len(s.rest) == 0 {
		return 0, io.EOF
	}
	time.Sleep(time.Minute)
	n := copy(p, s.rest[:min(len(s.rest), 100)])
	s.rest = s.rest[n:]
	return n, nil
}
