package kafka_test

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/base/auth"
	"geminga/internal/base/config"
	"geminga/internal/base/entry"
	"geminga/internal/base/entry/entrytest"
	"geminga/internal/base/wire/kafkabatch"
	"geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/front/fronttest"
	"geminga/internal/topics/access"
)

func TestFetchInEveryVersion(t *testing.T) {
	c := fronttest.Start(t, fronttest.Options{Brokers: 1})
	f, s := newFetched(t, c, "t"), openSocket(t, c.Nodes[0])
	f.put(stampedEntry(kafkabatch.Gzip, 1, 2, 3), entrytest.New("pulsar", nil), sizedEntries(1, 1000)[0], stampedEntry(kafkabatch.Zstd, 1))
	missing := fetched{name: f.name, id: [16]byte{1}}
	missing.name.Local = "missing"
	for version := int16(4); version <= newestFetch; version++ {
		ask := func(topics ...kmsg.FetchRequestTopic) kmsg.Response {
			req := fetchRequest(topics...)
			req.Version = version
			return s.roundTrip(req)
		}
		all, last, unknown := any([]int64{0, 3, 4, 5}), any([]int64{5}), kerr.UnknownTopicOrPartition
		if version < 10 {
			all, last = []int64{0, 3, 4}, kerr.UnsupportedCompressionType
		}
		if version >= 13 {
			unknown = kerr.UnknownTopicID
		}
		beyond := f.from(0, 1)
		beyond.Partitions[0].Partition = 1
		got := s.expectFetched(ask(f.from(1, 1<<20), missing.from(0, 1), beyond, f.from(0, 1)), all, unknown, kerr.UnknownTopicOrPartition)
		if got.HighWatermark != 6 || got.LastStableOffset != 6 || version >= 5 && got.LogStartOffset != 0 {
			t.Fatalf("version %d: got %+v", version, got)
		}
		s.expectFetched(ask(f.from(5, 1<<20)), last)
		s.expectFetched(ask(f.from(6, 1<<20)), nil)
		s.expectFetched(ask(f.from(7, 1<<20)), kerr.OffsetOutOfRange)
		s.expectFetched(ask(f.from(-1, 1<<20)), kerr.OffsetOutOfRange)
	}
	incremental := fetchRequest()
	incremental.SessionID, incremental.SessionEpoch = 5, 1
	if got := s.roundTrip(incremental).(*kmsg.FetchResponse); got.ErrorCode != kerr.FetchSessionIDNotFound.Code {
		t.Fatalf("a session got %+v", got)
	}
}

func TestFetchKeepsToItsLimitsAndTakesTurns(t *testing.T) {
	c := fronttest.Start(t, fronttest.Options{Brokers: 1})
	a, b := newFetched(t, c, "a"), newFetched(t, c, "b")
	a.put(sizedEntries(4, 1000)...)
	b.put(sizedEntries(4, 1000)...)
	for what, want := range map[string]struct {
		each, all int32
		a, b      []int64
	}{
		"partitions": {2500, 1 << 20, []int64{0, 1}, []int64{0, 1}},
		"request":    {2500, 3500, []int64{0, 1}, []int64{0}},
		"too small":  {10, 1 << 20, []int64{0}, nil},
		"nothing":    {0, 0, []int64{0}, nil},
		"negative":   {-1, -1, []int64{0}, nil},
	} {
		t.Run(what, func(t *testing.T) {
			s, req := openSocket(t, c.Nodes[0]), fetchRequest(a.from(0, want.each), b.from(0, want.each))
			req.MaxBytes = want.all
			s.expectFetched(s.roundTrip(req), want.a, want.b)
			s.expectFetched(s.roundTrip(req), want.b, want.a)
			s.expectFetched(s.roundTrip(req), want.a, want.b)
		})
	}
}

func TestALongPollEndsWithEnoughDataAMoveOrAStop(t *testing.T) {
	c := fronttest.Start(t, fronttest.Options{Brokers: 2})
	f := newFetched(t, c, "t")
	owner, other := f.owner()
	s, req := openSocket(t, owner), longPoll(1500, f.from(0, 1<<20))
	s.sendRequest(req)
	f.awaitReaders(1)
	f.put(sizedEntries(1, 1000)...)
	f.put(entrytest.New(fmt.Sprintf("%1000s", ""), nil))
	epoch := fetchedBatches(t, s.expectFetched(s.replyTo(req), []int64{0, 1}))[1].LeaderEpoch()

	req = longPoll(1, f.from(2, 1<<20))
	req.MaxWaitMillis = 10
	s.expectFetched(s.roundTrip(req), nil)

	s, req = openSocket(t, owner), longPoll(1, f.from(2, 1<<20))
	req.Topics[0].Partitions[0].CurrentLeaderEpoch = epoch
	s.sendRequest(req)
	f.awaitReaders(2)
	c.Move(f.name, other)
	s.expectFetched(s.replyTo(req), kerr.NotLeaderForPartition)
	var moved *kmsg.FetchResponse
	f.eventually("the new leader", func() bool { moved = s.roundTrip(req).(*kmsg.FetchResponse); return len(moved.Brokers) == 1 })
	leader := s.expectFetched(moved, kerr.NotLeaderForPartition).CurrentLeader
	if at := moved.Brokers[0]; leader.LeaderEpoch <= epoch || at.NodeID != leader.LeaderID || fmt.Sprint(at.Host, ":", at.Port) != other.KafkaAddr {
		t.Fatalf("the leader is %+v at %+v", leader, at)
	}

	f.loaded()
	s = openSocket(t, other)
	s.expectFetched(s.roundTrip(req), kerr.FencedLeaderEpoch)
	req.Topics[0].Partitions[0].CurrentLeaderEpoch = leader.LeaderEpoch + 1
	s.expectFetched(s.roundTrip(req), kerr.UnknownLeaderEpoch)
	req.Topics[0].Partitions[0].CurrentLeaderEpoch = leader.LeaderEpoch
	s.sendRequest(req)
	f.awaitReaders(1)
	other.KafkaServer.Close()
	s.expectFetched(s.replyTo(req), nil)
}

func TestOnlyTheProvenOwnerSaysThatAnOffsetIsTooHigh(t *testing.T) {
	c := fronttest.Start(t, fronttest.Options{Brokers: 1})
	f, s := newFetched(t, c, "t"), openSocket(t, c.Nodes[0])
	f.put(sizedEntries(1, 1)...)
	s.expectFetched(s.roundTrip(fetchRequest(f.from(2, 1))), kerr.OffsetOutOfRange)
	c.Store.SetDown(true)
	defer c.Store.SetDown(false)
	s.expectFetched(s.roundTrip(fetchRequest(f.from(2, 1))), kerr.NotLeaderForPartition)
	s.expectFetched(s.roundTrip(fetchRequest(f.from(0, 1))), []int64{0})
}

func TestFetchStopsAtADamagedEntry(t *testing.T) {
	c := fronttest.Start(t, fronttest.Options{Brokers: 1})
	f, sound, s := newFetched(t, c, "t"), newFetched(t, c, "sound"), openSocket(t, c.Nodes[0])
	damaged := f.put(sizedEntries(3, 1)...)[1]
	sound.put(sizedEntries(1, 1)...)
	c.Bookie.Corrupt(damaged.Ledger, damaged.Entry)
	s.expectFetched(s.roundTrip(fetchRequest(f.from(0, 1<<20))), []int64{0})
	for range 2 {
		s.expectFetched(s.roundTrip(longPoll(1, f.from(1, 1<<20), sound.from(0, 1<<20))), kerr.KafkaStorageError, []int64{0})
	}
	s.expectFetched(s.roundTrip(fetchRequest(f.from(2, 1<<20))), []int64{2})
}

func TestClientsThatDoNotReadHoldBoundedMemoryAndStopNobody(t *testing.T) {
	t.Parallel() // It waits for their grace to end.
	c := fronttest.Start(t, fronttest.Options{Brokers: 1})
	f, server := newFetched(t, c, "t"), c.Nodes[0].KafkaServer
	f.put(sizedEntries(50, 100<<10)...)
	const stalled, bound = 6, 16 << 20
	var pipes []net.Conn
	for range stalled {
		near, far := net.Pipe() // It has no buffer.
		pipes = append(pipes, near)
		server.ServeConn(far, fetchListener)
		socket{near, t}.sendRequest(fetchRequest(f.from(0, 1<<30)))
		_, err := near.Read(make([]byte, 1))
		if f.must(err); server.FetchBytes() > bound {
			t.Fatalf("replies hold %d bytes", server.FetchBytes())
		}
	}
	s := openSocket(t, c.Nodes[0])
	got := s.roundTrip(fetchRequest(f.from(0, 1<<30))).(*kmsg.FetchResponse).Topics[0].Partitions[0]
	if len(fetchedBatches(t, got)) < 2 {
		t.Fatalf("another client got %d bytes", len(got.RecordBatches))
	}
	f.eventually("one to be cut off", func() bool { return server.BadClients() > 0 })
	for _, pipe := range pipes {
		f.must(pipe.Close())
	}
	f.eventually("the memory", func() bool { return server.FetchBytes() == 0 })
}

func TestAConsumerPassesWhatCannotCrossAndAMove(t *testing.T) {
	c := fronttest.Start(t, fronttest.Options{Brokers: 2})
	f := newFetched(t, c, "t")
	owner, other := f.owner()
	chunk := &pulsarpb.MessageMetadata{Uuid: new("u"), ChunkId: new(int32(0)), NumChunksFromMsg: new(int32(2))}
	f.put(entrytest.New("0", nil), entrytest.New("1", chunk), entrytest.New("2", nil), entrytest.New("3", chunk))
	client, err := kgo.NewClient(kgo.SeedBrokers(owner.KafkaAddr), kgo.ConsumeTopics("t"), kgo.ConsumeResetOffset(kgo.NoResetOffset().AtStart()),
		kgo.MetadataMinAge(10*time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return 10 * time.Millisecond }))
	f.must(err)
	defer client.Close()
	expect := func(offsets ...int64) {
		t.Helper()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		for _, want := range offsets {
			got := client.PollRecords(ctx, 1)
			for got.Err() == nil && got.NumRecords() == 0 {
				got = client.PollRecords(ctx, 1)
			}
			if f.must(got.Err()); got.Records()[0].Offset != want || string(got.Records()[0].Value) != fmt.Sprint(want) {
				t.Fatalf("got %+v, want offset %d", got.Records()[0], want)
			}
		}
	}
	expect(0, 2)
	if skipped := owner.KafkaServer.SkippedEntries(); skipped["chunked"] < 2 {
		t.Fatalf("skipped: %v", skipped)
	}
	c.Move(f.name, other)
	f.put(entrytest.New("4", nil))
	expect(4)
}

func TestReadingAndDeletingNeedTheirRights(t *testing.T) {
	key := []byte("a key that is long enough for HS256")
	settings, _, err := config.Load(config.Standalone, config.Sources{Sets: []string{
		"authenticationEnabled=true", "authenticationProviders=token", "tokenSecretKey=data:;base64," + base64.StdEncoding.EncodeToString(key),
	}})
	judge, judgeErr := auth.New(settings.Auth, slog.New(slog.DiscardHandler))
	token, tokenErr := jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.MapClaims{"sub": "ann"}).SignedString(key)
	if err := errors.Join(err, judgeErr, tokenErr); err != nil {
		t.Fatal(err)
	}
	c := fronttest.Start(t, fronttest.Options{Brokers: 1, Auth: judge, Access: access.Rules{Enforced: true}})
	f, s, names := newFetched(t, c, "t"), openSocket(t, c.Nodes[0]), c.Nodes[0].Catalog
	s.roundTrip(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
	s.roundTrip(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("\x00token\x00" + token)})
	grant := func(actions ...string) {
		ns, err := names.Namespace(t.Context(), f.name.Namespace)
		f.must(err)
		f.must(names.ChangeGrants(t.Context(), ns.Scope(), func(g *access.Grants) *access.Grants { return access.WithActions(g, "ann", actions) }))
		f.must(names.Barrier(t.Context()))
	}
	f.put(sizedEntries(1, 1)...)
	if _, err := f.list(s, -1); !errors.Is(err, kerr.TopicAuthorizationFailed) {
		t.Fatalf("a stranger's listing gave %v", err)
	}
	grant("produce")
	s.expectFetched(s.roundTrip(fetchRequest(f.from(0, 1))), kerr.TopicAuthorizationFailed)
	grant("produce", "consume")
	if _, err := f.deleteBelow(s, 1); !errors.Is(err, kerr.TopicAuthorizationFailed) {
		t.Fatalf("deleting gave %v", err)
	}
	req := longPoll(1, f.from(1, 1))
	s.sendRequest(req)
	f.awaitReaders(1)
	grant("produce")
	f.put(sizedEntries(1, 1)...)
	s.expectFetched(s.replyTo(req), kerr.TopicAuthorizationFailed)
}

// BenchmarkFetchFanOut has 100 consumers at the tail each fetch every entry, through pipes.
func BenchmarkFetchFanOut(b *testing.B) {
	payload := fmt.Sprintf("%1000s", "")
	for format, next := range map[string]func() entry.Entry{
		"kafka":  func() entry.Entry { return sizedEntries(1, len(payload))[0] },
		"pulsar": func() entry.Entry { return entrytest.New(payload, nil) },
	} {
		b.Run(format, func(b *testing.B) {
			c := fronttest.Start(b, fronttest.Options{Brokers: 1})
			f, pipes := newFetched(b, c, "t"), make([]net.Conn, 100)
			for i := range pipes {
				near, far := net.Pipe()
				pipes[i] = near
				c.Nodes[0].KafkaServer.ServeConn(far, fetchListener)
			}
			producer, ids, reply := f.producer(), make(chan []entry.ID, 1), make([]byte, 4<<10)
			b.ReportAllocs()
			for offset := int64(0); b.Loop(); offset++ {
				frame := frameOf(longPoll(1, f.from(offset, 1<<20)), newestFetch)
				for _, pipe := range pipes {
					_, err := pipe.Write(frame)
					f.must(err)
				}
				producer.Publish(fetchedPublication{[]entry.Entry{next()}, ids})
				<-ids
				for _, pipe := range pipes {
					_, err := io.ReadFull(pipe, reply[:4])
					_, rest := io.ReadFull(pipe, reply[:binary.BigEndian.Uint32(reply)])
					f.must(errors.Join(err, rest))
				}
			}
		})
	}
}
