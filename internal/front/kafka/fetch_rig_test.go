package kafka_test

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/base/config"
	"geminga/internal/base/entry"
	"geminga/internal/base/entry/entrytest"
	"geminga/internal/base/name"
	"geminga/internal/base/wire/kafkabatch"
	"geminga/internal/front/fronttest"
	"geminga/internal/front/kafka"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/topic"
)

const newestFetch = 18

var fetchListener = kafka.Listener{Name: config.KafkaPlain, Namespace: name.Default()}

// fetched is a plain topic that a test fills without any client.
type fetched struct {
	t       testing.TB
	cluster *fronttest.Cluster
	name    name.Topic
	id      [16]byte
}

func newFetched(t testing.TB, c *fronttest.Cluster, local string) fetched {
	f := fetched{t: t, cluster: c, name: name.Topic{Domain: name.Persistent, Namespace: name.Default(), Local: local}}
	created, err := c.Nodes[0].Catalog.CreateTopic(t.Context(), f.name, catalog.TopicSpec{})
	f.must(err)
	f.id = created.ID
	return f
}

func (f fetched) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

// owner returns the node that serves the topic, and another if there is one.
func (f fetched) owner() (_, other *fronttest.Node) {
	found, err := f.cluster.Nodes[0].Broker.Lookup(f.t.Context(), f.name)
	f.must(err)
	nodes := f.cluster.Nodes
	i := slices.IndexFunc(nodes, func(n *fronttest.Node) bool { return n.Name == found.Name })
	return nodes[i], nodes[(i+1)%len(nodes)]
}

func (f fetched) loaded() (t *topic.Topic) {
	f.t.Helper()
	f.eventually("the topic to load", func() bool {
		n, _ := f.owner()
		t, _ = n.Broker.Topic(f.t.Context(), f.name, false)
		return t != nil
	})
	return t
}

func (f fetched) eventually(what string, holds func() bool) {
	f.t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.t.Fatalf("waited in vain for %s", what)
		}
	}
}

func (f fetched) awaitReaders(n int64) {
	f.t.Helper()
	f.eventually("the readers", func() bool { return f.loaded().Counters().IndexReaders.Load() == n })
}

type fetchedPublication struct {
	entries []entry.Entry
	ids     chan []entry.ID
}

func (p fetchedPublication) Entries() []entry.Entry       { return p.entries }
func (p fetchedPublication) Done(ids []entry.ID, _ error) { p.ids <- slices.Clone(ids) }
func (fetchedPublication) Dropped()                       {}
func (fetchedPublication) Alive(context.Context) bool     { return true }

func (f fetched) producer() *topic.Producer {
	f.t.Helper()
	producer, err := f.loaded().AddProducer(f.t.Context(), topic.ProducerSpec{
		ClientInfo: topic.ClientInfo{Name: time.Now().String()}, Client: fetchedPublication{},
	})
	f.must(err)
	return producer
}

func (f fetched) put(entries ...entry.Entry) []entry.ID {
	f.t.Helper()
	producer, p := f.producer(), fetchedPublication{entries, make(chan []entry.ID, 1)}
	defer producer.Detach()
	producer.Publish(p)
	return <-p.ids
}

// stampedEntry returns a Kafka entry with one record for each timestamp.
func stampedEntry(codec kafkabatch.Codec, timestamps ...int64) entry.Entry {
	var records []kafkabatch.Record
	for _, timestamp := range timestamps {
		records = append(records, kafkabatch.Record{Timestamp: timestamp, Value: []byte("v")})
	}
	return entrytest.Kafka(codec, records...)
}

// sizedEntries returns Kafka entries of one record, whose batches have a little over size bytes.
func sizedEntries(n, size int) (entries []entry.Entry) {
	for range n {
		entries = append(entries, entrytest.Kafka(kafkabatch.Uncompressed, kafkabatch.Record{Value: make([]byte, size)}))
	}
	return entries
}

func (f fetched) from(offset int64, maxBytes int32) kmsg.FetchRequestTopic {
	p := kmsg.NewFetchRequestTopicPartition()
	p.FetchOffset, p.PartitionMaxBytes = offset, maxBytes
	return kmsg.FetchRequestTopic{Topic: f.name.Local, TopicID: f.id, Partitions: []kmsg.FetchRequestTopicPartition{p}}
}

func fetchRequest(topics ...kmsg.FetchRequestTopic) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.MaxBytes, req.Topics = newestFetch, 1<<30, topics
	return req
}

// longPoll waits for as long as the server lets it.
func longPoll(minBytes int32, topics ...kmsg.FetchRequestTopic) *kmsg.FetchRequest {
	req := fetchRequest(topics...)
	req.MinBytes, req.MaxWaitMillis = minBytes, 1<<30
	return req
}

func (s socket) sendRequest(req kmsg.Request) {
	s.t.Helper()
	if _, err := s.Write(frameOf(req, req.GetVersion())); err != nil {
		s.t.Fatal(err)
	}
}

// replyTo also checks that kmsg would have written the same bytes.
func (s socket) replyTo(req kmsg.Request) kmsg.Response {
	s.t.Helper()
	resp, body := req.ResponseKind(), s.readFrame()[4:]
	if req.IsFlexible() {
		body = body[1:]
	}
	if err := resp.ReadFrom(body); err != nil {
		s.t.Fatal(err)
	}
	if fetch, ok := resp.(*kmsg.FetchResponse); ok {
		for _, t := range fetch.Topics {
			for i := range t.Partitions { // kmsg reads an empty array as nil, and writes that as null.
				t.Partitions[i].AbortedTransactions = []kmsg.FetchResponseTopicPartitionAbortedTransaction{}
			}
		}
	}
	if again := resp.AppendTo(nil); !bytes.Equal(again, body) {
		s.t.Fatalf("version %d: got\n%.200x, and kmsg writes\n%.200x", req.GetVersion(), body, again)
	}
	return resp
}

func (s socket) roundTrip(req kmsg.Request) kmsg.Response {
	s.t.Helper()
	s.sendRequest(req)
	return s.replyTo(req)
}

// expectFetched checks the base offsets of each partition's batches, or else its error.
func (s socket) expectFetched(resp kmsg.Response, want ...any) (first kmsg.FetchResponseTopicPartition) {
	s.t.Helper()
	var got []kmsg.FetchResponseTopicPartition
	for _, t := range resp.(*kmsg.FetchResponse).Topics {
		got = append(got, t.Partitions...)
	}
	if len(got) != len(want) {
		s.t.Fatalf("got %d partitions, want %d", len(got), len(want))
	}
	for i, p := range got {
		var offsets []int64
		for _, b := range fetchedBatches(s.t, p) {
			offsets = append(offsets, b.BaseOffset())
		}
		wantErr, _ := want[i].(error)
		wantOffsets, _ := want[i].([]int64)
		if err := kerr.ErrorForCode(p.ErrorCode); !errors.Is(err, wantErr) || !slices.Equal(offsets, wantOffsets) {
			s.t.Fatalf("partition %d of the reply has %v and %v, want %v", i, offsets, err, want[i])
		}
	}
	return got[0]
}

func fetchedBatches(t *testing.T, p kmsg.FetchResponseTopicPartition) (batches []kafkabatch.Batch) {
	t.Helper()
	for rest := p.RecordBatches; len(rest) > 0; {
		b, after, err := kafkabatch.Cut(rest)
		if err != nil {
			t.Fatal(err)
		}
		batches, rest = append(batches, b), after
	}
	return batches
}
