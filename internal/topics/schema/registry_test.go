package schema

import (
	"errors"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/base/name"
	"geminga/internal/topics/catalog"
)

type fixture struct {
	*testing.T
	store    *memstore.Store
	catalog  *catalog.Catalog
	registry *Registry
	topic    catalog.Topic
}

func run(t *testing.T, test func(fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := fixture{T: t, store: memstore.New()}
		f.catalog, f.registry = catalog.New(f.store, catalog.Options{}), New(f.store, Options{})
		defer f.catalog.Close()
		f.want(f.catalog.Bootstrap(t.Context()), nil)
		f.topic = f.createTopic("t")
		test(f)
	})
}

func (f fixture) want(err, want error) {
	f.Helper()
	if !errors.Is(err, want) {
		f.Fatalf("got error %v, want %v", err, want)
	}
}

func (f fixture) createTopic(local string) catalog.Topic {
	t := name.Topic{Domain: name.Persistent, Namespace: name.Default(), Local: local}
	topic, err := f.catalog.CreateTopic(f.Context(), t, catalog.TopicSpec{})
	f.want(err, nil)
	return topic
}

func (f fixture) register(s Schema, want error) {
	f.Helper()
	version, err := f.registry.Register(f.Context(), f.topic, s)
	f.want(err, want)
	if version != 0 {
		f.Fatalf("got version %d", version)
	}
}

func avro(definition string) Schema { return Schema{Type: typeAvro, Data: []byte(definition)} }

func TestFirstSchemaIsKeptAsItCame(t *testing.T) {
	run(t, func(f fixture) {
		s := Schema{Type: 1, Name: "n\xff", Data: []byte{0, 0xff}, Properties: map[string]string{"\xfe": "v", "k": ""}}
		_, err := f.registry.Check(f.Context(), f.topic, s)
		f.want(err, ErrNotFound)
		f.register(s, nil)

		restarted := New(f.store, Options{})
		got, err := restarted.Latest(f.Context(), f.topic)
		if err != nil || !reflect.DeepEqual(got.Schema, s) || got.Version != 0 || !got.Created.Equal(time.Now().Truncate(time.Millisecond)) {
			f.Errorf("got %+v, %v", got, err)
		}
		for _, version := range []Version{-1, 1} {
			_, err = restarted.Get(f.Context(), f.topic, version)
			f.want(err, ErrNotFound)
		}
	})
}

func TestOnlyAnIdenticalSchemaIsAccepted(t *testing.T) {
	run(t, func(f fixture) {
		first := avro(`{"name":"a","fields":[1,9007199254740992]}`)
		f.register(first, nil)
		f.register(Schema{Type: typeAvro, Name: "other", Data: first.Data, Properties: map[string]string{"k": "v"}}, nil)
		f.register(avro(`{ "fields": [1, 9007199254740992], "name": "\u0061" }`), nil)
		f.register(avro(`{"name":"a","fields":[9007199254740992,1]}`), ErrIncompatible)
		f.register(avro(`{"name":"a","fields":[1,9007199254740993]}`), ErrIncompatible)
		f.register(Schema{Type: typeJSON, Data: first.Data}, ErrIncompatible)
	})
}

func TestMalformedSchemasAreNotStored(t *testing.T) {
	run(t, func(f fixture) {
		f.register(avro(`{"name":`), ErrInvalid)
		f.register(avro(`{} {}`), ErrInvalid)
		f.register(avro(strings.Repeat("[", 100_000)+strings.Repeat("]", 100_000)), ErrInvalid)
		f.register(Schema{Data: make([]byte, MaxBytes+1)}, ErrInvalid)
		f.register(Schema{Properties: map[string]string{"k": strings.Repeat("v", MaxBytes)}}, ErrInvalid)
		f.register(Schema{Data: make([]byte, MaxBytes)}, nil)
	})
}

func TestReconnectingProducerNeedsNoStore(t *testing.T) {
	run(t, func(f fixture) {
		f.registry = New(f.store, Options{CacheBytes: 1}) // It holds no schema.
		f.register(avro(`"int"`), nil)
		f.store.SetDown(true)
		f.register(avro(`"int"`), nil)
		f.register(avro(`"long"`), ErrIncompatible)
		_, err := New(f.store, Options{}).Latest(f.Context(), f.topic)
		f.want(err, meta.ErrUnavailable)
	})
}

func TestConsumerOfATopicWithNoSchemaReturnsWithoutTheStore(t *testing.T) {
	run(t, func(f fixture) {
		read := func(topic catalog.Topic) error {
			return f.registry.CheckReader(f.Context(), topic, avro(`"int"`), false)
		}
		unread := f.createTopic("unread")
		f.want(read(f.topic), nil)
		f.store.SetDown(true)
		f.want(read(f.topic), nil)
		f.want(read(unread), meta.ErrUnavailable)

		f.store.SetDown(false)
		_, err := New(f.store, Options{}).Register(f.Context(), f.topic, avro(`"long"`))
		f.want(err, nil)
		f.want(read(f.topic), ErrIncompatible)
	})
}

func TestUnansweredCommitIsReadBack(t *testing.T) {
	run(t, func(f fixture) {
		f.store.SetFault(func(c memstore.Call) memstore.Fault { return memstore.Fault{Drop: c.Kind == memstore.Commit} })
		f.register(avro(`"int"`), meta.ErrUnavailable)
		f.store.SetFault(func(c memstore.Call) memstore.Fault { return memstore.Fault{LoseReply: c.Kind == memstore.Commit} })
		f.register(avro(`"int"`), nil)
	})
}

func TestOneOfTwoRacingSchemasWins(t *testing.T) {
	run(t, func(f fixture) {
		f.store.SetFault(func(c memstore.Call) memstore.Fault {
			if c.Kind == memstore.Commit {
				f.store.SetFault(nil)
				_, err := New(f.store, Options{}).Register(f.Context(), f.topic, avro(`"long"`))
				f.want(err, nil)
			}
			return memstore.Fault{}
		})
		f.register(avro(`"int"`), ErrIncompatible)
		f.register(avro(`"long"`), nil)
	})
}

func TestSchemasGoWithTheirTopic(t *testing.T) {
	run(t, func(f fixture) {
		f.register(avro(`"int"`), nil)
		old := f.topic
		f.want(f.catalog.DeleteTopic(f.Context(), old), nil)
		f.want(f.catalog.FinishDeletion(f.Context(), old.ID), nil)
		_, err := New(f.store, Options{}).Register(f.Context(), old, avro(`"int"`))
		f.want(err, catalog.ErrTopicNotFound)

		f.topic = f.createTopic("t")
		f.register(avro(`"long"`), nil)
	})
}

func TestCacheDropsTheLeastRecentlyUsed(t *testing.T) {
	c := newCache[string, Stored](20)
	c.add("a", Stored{}, 10)
	c.add("b", Stored{}, 10)
	c.get("a")
	c.add("c", Stored{}, 10)
	for key, want := range map[string]bool{"a": true, "b": false, "c": true} {
		if _, got := c.get(key); got != want {
			t.Errorf("%s is cached: %v", key, got)
		}
	}
}

func TestVersionsAreEightBytesBigEndian(t *testing.T) {
	wire := Version(258).Bytes()
	if got, err := ParseVersion(wire); string(wire) != "\x00\x00\x00\x00\x00\x00\x01\x02" || got != 258 || err != nil {
		t.Errorf("%x came back as %d, %v", wire, got, err)
	}
	if _, err := ParseVersion(nil); !errors.Is(err, ErrInvalid) {
		t.Errorf("an empty version: %v", err)
	}
}
