package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/twmb/murmur3"
	"golang.org/x/sync/errgroup"

	"geminga/test/harness"
)

func keyed(n int, key string) *pulsar.ProducerMessage {
	m := numbered(n)
	m.Key = key
	return m
}

func keyHash(key string) int { return int(murmur3.StringSum32(key) & 0x7fffffff) }

func ringSlot(key string) int { return keyHash(key)%65535 + 1 }

// ringOwner returns the consumer that Pulsar's consistent-hash ring gives a key to.
func ringOwner(key string, consumers ...string) (owner string) {
	nearest := 65535
	for _, name := range consumers {
		for point := range 100 {
			above := (ringSlot(fmt.Sprintf("%s\x000\x00%d", name, point)) - ringSlot(key) + 65535) % 65535
			if above < nearest {
				nearest, owner = above, name
			}
		}
	}
	return owner
}

// keyOwnedBy returns a key that goes to the given one of consumers a and b.
func keyOwnedBy(name string) string {
	for n := 0; ; n++ {
		if key := "held-" + strconv.Itoa(n); ringOwner(key, "a", "b") == name {
			return key
		}
	}
}

func (f *fixture) keyShared(name string, policy *pulsar.KeySharedPolicy) pulsar.Consumer {
	f.Helper()
	return f.subscribe(pulsar.ConsumerOptions{Type: pulsar.KeyShared, Name: name, KeySharedPolicy: policy})
}

func TestKeySharedRoutesAsPulsarDoes(t *testing.T) {
	f := onSharedServer(t)
	a, b := f.keyShared("a", nil), f.keyShared("b", nil)
	var messages []*pulsar.ProducerMessage
	want := map[string][]int{}
	for n := range 200 {
		key := "key-" + strconv.Itoa(n%50)
		m := keyed(n, key)
		if n%3 == 0 { // The ordering key wins over the key.
			m.Key, m.OrderingKey = "ignored", key
		}
		messages = append(messages, m)
		owner := ringOwner(key, "a", "b")
		want[owner] = append(want[owner], n)
	}
	f.send(f.producer(pulsar.ProducerOptions{}), messages...)
	toA, toB := f.receiveEither(a, b, len(messages))
	equal(t, "shares", map[string][]int{"a": sorted(numbersOf(toA)), "b": sorted(numbersOf(toB))}, want)
}

func TestKeySharedHoldsBackOnlyTheKeyThatIsDraining(t *testing.T) {
	f := onSharedServer(t)
	p := f.producer(pulsar.ProducerOptions{})
	moving := keyOwnedBy("b")
	a := f.keyShared("a", nil)
	f.send(p, keyed(0, moving))
	held := f.expect(a, 0)

	b := f.keyShared("b", nil)
	messages := []*pulsar.ProducerMessage{keyed(1, moving)}
	for n := 0; len(messages) <= 200; n++ {
		if key := "key-" + strconv.Itoa(n); ringSlot(key) != ringSlot(moving) {
			messages = append(messages, keyed(1+len(messages), key))
		}
	}
	f.send(p, messages...)
	toA, toB := f.receiveEither(a, b, 200)
	equal(t, "messages", sorted(numbersOf(slices.Concat(toA, toB))), span(2, 202))
	if len(toB) == 0 {
		t.Fatal("the newcomer got nothing")
	}
	f.ack(a, toA...)
	f.expectNothing(b)

	f.ack(a, held...)
	f.expect(b, 1)
}

func TestKeySharedPassesALeaversKeysOnInOrder(t *testing.T) {
	f := onSharedServer(t)
	p := f.producer(pulsar.ProducerOptions{})
	moving := keyOwnedBy("b")
	a := f.keyShared("a", nil)
	f.send(p, keyed(0, moving), keyed(1, moving))
	f.expect(a, 0, 1)
	b := f.keyShared("b", nil)
	f.send(p, keyed(2, moving))
	a.Close()
	f.expect(b, 0, 1, 2)
}

func TestKeySharedOutOfOrderDoesNotDrain(t *testing.T) {
	f := onSharedServer(t)
	p := f.producer(pulsar.ProducerOptions{})
	moving, policy := keyOwnedBy("b"), &pulsar.KeySharedPolicy{AllowOutOfOrderDelivery: true}
	a := f.keyShared("a", policy)
	f.send(p, keyed(0, moving))
	f.expect(a, 0)
	b := f.keyShared("b", policy)
	f.send(p, keyed(1, moving))
	f.expect(b, 1)
}

func TestKeySharedStickyRanges(t *testing.T) {
	f := onSharedServer(t)
	sticky := func(first, last int) *pulsar.KeySharedPolicy {
		return &pulsar.KeySharedPolicy{Mode: pulsar.KeySharedPolicyModeSticky, HashRanges: []int{first, last}}
	}
	low := f.keyShared("low", sticky(0, 32767))
	_, err := f.trySubscribe(pulsar.ConsumerOptions{Type: pulsar.KeyShared, KeySharedPolicy: sticky(32767, 40000)})
	f.refused(err, "ConsumerAssignError")
	_, err = f.trySubscribe(pulsar.ConsumerOptions{Type: pulsar.KeyShared})
	f.refused(err, "ConsumerBusy")

	var messages []*pulsar.ProducerMessage
	var halves [2][]int
	for n := range 100 {
		key := "key-" + strconv.Itoa(n)
		messages = append(messages, keyed(n, key))
		half := keyHash(key) % 65536 / 32768
		halves[half] = append(halves[half], n)
	}
	f.send(f.producer(pulsar.ProducerOptions{}), messages...)
	f.expectOnly(low, halves[0]...)
	// The other keys have waited for someone to claim them.
	f.expectOnly(f.keyShared("high", sticky(32768, 65535)), halves[1]...)
}

// keyOrder checks deliveries against the promise of Key_Shared.
type keyOrder struct {
	mu     sync.Mutex
	next   map[string]int  // The first number that the key has not yet delivered.
	held   map[string]bool // Whether some consumer is working on the key.
	unseen int
	done   func()
}

func (o *keyOrder) begin(m pulsar.Message) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	key, n := m.Key(), numberOf(m)
	switch {
	case o.held[key]:
		return fmt.Errorf("%s is at two consumers at once, the second with message %d", key, n)
	case n > o.next[key]:
		return fmt.Errorf("%s delivered message %d before %d", key, n, o.next[key])
	case n == o.next[key]:
		o.next[key]++
		if o.unseen--; o.unseen == 0 {
			o.done()
		}
	}
	o.held[key] = true
	return nil
}

func (o *keyOrder) end(m pulsar.Message) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.held[m.Key()] = false
}

// work processes count messages slowly, and leaves the last unacknowledged.
func (o *keyOrder) work(ctx context.Context, c pulsar.Consumer, random *rand.Rand, count int) error {
	defer c.Close()
	for left := count; left > 0; left-- {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(harness.Patience):
			return fmt.Errorf("consumer %s has stalled", c.Name())
		case m := <-c.Chan():
			if err := o.begin(m); err != nil {
				return err
			}
			time.Sleep(time.Duration(random.Int64N(int64(5 * time.Millisecond))))
			o.end(m)
			if left == 1 {
				break
			}
			if err := c.Ack(m.Message); err != nil {
				return err
			}
		}
	}
	return nil
}

func TestKeySharedKeepsOrderWhileConsumersAreReplaced(t *testing.T) {
	f := onSharedServer(t)
	const keys, consumers = 100, 4
	perKey := scaled(40, 200)
	f.createSubscription(subscription)
	var messages []*pulsar.ProducerMessage
	for n := range keys * perKey {
		messages = append(messages, keyed(n/keys, "key-"+strconv.Itoa(n%keys)))
	}
	f.send(f.producer(pulsar.ProducerOptions{}), messages...)

	ctx, done := context.WithCancel(t.Context())
	defer done()
	order := &keyOrder{next: map[string]int{}, held: map[string]bool{}, unseen: len(messages), done: done}
	group, ctx := errgroup.WithContext(ctx)
	for seat := range uint64(consumers) {
		group.Go(func() error {
			random := rand.New(rand.NewPCG(seat, 0))
			for turn := 0; ctx.Err() == nil; turn++ {
				c, err := f.trySubscribe(pulsar.ConsumerOptions{
					Type: pulsar.KeyShared, Name: fmt.Sprintf("c%d-%d", seat, turn),
					ReceiverQueueSize: 1, AckGroupingOptions: acksAtOnce(),
				})
				if err != nil {
					return err
				}
				if err := order.work(ctx, c, random, 100+random.IntN(400)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	f.ok(group.Wait())
	equal(t, "messages never delivered", order.unseen, 0)
}
