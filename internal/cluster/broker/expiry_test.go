package broker_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"geminga/internal/base/entry"
	"geminga/internal/base/entry/entrytest"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/topics/dispatch"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/policy/policypb"
	"geminga/internal/topics/topic"
)

// aCheck is long enough for one round of maintenance, and too short for two.
const aCheck = 2*time.Minute + time.Second

// expectBacklogs takes them in the order of the subscriptions' names.
func (r *rig) expectBacklogs(want ...int64) {
	r.t.Helper()
	var got []int64
	for _, sub := range r.stats().Subscriptions {
		got = append(got, sub.Backlog)
	}
	if !slices.Equal(got, want) {
		r.t.Fatalf("the backlogs are %v, want %v", got, want)
	}
}

func (r *rig) offlineSubscription(name string) {
	r.t.Helper()
	r.must(r.topic().CreateSubscription(r.t.Context(), name, entry.Earliest, nil))
}

func (p *producer) sendWith(metadata *pulsarpb.MessageMetadata) []message {
	p.send(entrytest.New("special", metadata))
	return p.take()
}

func TestTTLSparesYoungMessagesAtEveryCheck(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.policies.Expiry.Messages, r.policies.Dedup = time.Hour, policy.Dedup{Enabled: true, MaxProducers: 10, Forget: time.Hour}
		r.start()
		r.offlineSubscription("s")
		r.producer().publish(1)
		time.Sleep(30 * time.Minute)
		r.producer().publish(1)
		time.Sleep(29 * time.Minute)
		r.expectBacklogs(2)
		time.Sleep(2 * aCheck)
		r.expectBacklogs(1)
		r.restart()
		r.expectBacklogs(1)
		time.Sleep(30 * time.Minute)
		r.expectBacklogs(0)
	})
}

func TestTTLIgnoresTheProducersClock(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.policies.Expiry.Messages, r.policies.Rollover.MaxEntries = 5*time.Second, 1000
		r.start()
		r.offlineSubscription("s")
		p := r.producer()
		p.sendWith(&pulsarpb.MessageMetadata{PublishTime: new(uint64(time.Now().AddDate(1, 0, 0).UnixMilli()))})
		p.publish(10)
		time.Sleep(aCheck)
		r.expectBacklogs(0)
	})
}

func TestTTLFreesConsumersThatHoldExpiredMessages(t *testing.T) {
	for _, kind := range []dispatch.Type{dispatch.Exclusive, dispatch.Failover, dispatch.Shared, dispatch.KeyShared} {
		for _, fromDelivery := range []bool{false, true} {
			run(t, func(_ *testing.T, r *rig) {
				r.policies.Expiry = policy.Expiry{Messages: time.Minute, FromDelivery: fromDelivery}
				r.policies.Dispatch.MaxUnackedPerConsumer = 5
				r.start()
				c, err := r.trySubscribe(r.topic(), "s", true, kind)
				r.must(err)
				reader, err := r.trySubscribe(r.topic(), "reader", false, dispatch.Exclusive)
				r.must(err)
				p := r.producer()
				old := p.publish(25)
				r.must(<-c.ack(true, c.take()[1]))
				time.Sleep(aCheck)
				c.take()
				r.expectBacklogs(25, 0)
				young := p.publish(3)
				r.expect(c, young)
				c.Redeliver(nil, topic.NoEpoch, func() {})
				r.expect(c, young)
				r.expect(reader, slices.Concat(old, young))
			})
		}
	}
}

func TestTTLCanCountFromWhenAMessageIsDue(t *testing.T) {
	for _, fromDelivery := range []bool{false, true} {
		run(t, func(_ *testing.T, r *rig) {
			r.policies.Expiry = policy.Expiry{Messages: time.Hour, FromDelivery: fromDelivery}
			r.start()
			c, p := r.subscribe("s"), r.producer()
			p.publish(3)
			delayed := p.sendWith(&pulsarpb.MessageMetadata{DeliverAtTime: new(time.Now().Add(3 * time.Hour).UnixMilli())})
			p.publish(20)
			if c.take(); !fromDelivery {
				delayed = nil
			}
			time.Sleep(3*time.Hour + 59*time.Minute)
			r.expect(c, delayed)
			r.expectBacklogs(int64(len(delayed)))
			time.Sleep(2 * aCheck)
			r.expectBacklogs(0)
		})
	}
}

func TestTTLReachesASubscriptionThatIsMadeDuringItsScan(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.policies.Expiry = policy.Expiry{Messages: time.Minute, FromDelivery: true}
		r.start()
		c := r.subscribe("a")
		r.must(<-c.ack(true, r.producer().publish(4)[:2]...))
		r.store.SetFault(func(call memstore.Call) (fault memstore.Fault) {
			if call.Kind == memstore.Revision {
				fault.Delay = 2 * time.Second
			}
			return fault
		})
		time.Sleep(aCheck)
		r.store.SetFault(nil)
		r.offlineSubscription("b")
		r.expectBacklogs(2, 4)
		time.Sleep(2 * aCheck)
		r.expectBacklogs(0, 0)
	})
}

func TestSubscriptionIsIdleOnlyFromTheLoadAfterACrash(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.policies.Expiry.Subscriptions = 3 * time.Minute
		r.start()
		r.subscribe("s")
		r.producer().publish(10)
		time.Sleep(time.Hour)
		r.crash(nil)
		time.Sleep(time.Hour)
		r.start()
		time.Sleep(20 * time.Second)
		r.expectBacklogs(10)
		time.Sleep(aCheck)
		r.expectBacklogs(10)
		time.Sleep(aCheck)
		r.expectBacklogs()
		r.restart()
		r.expectBacklogs()
	})
}

func TestSubscriptionIsIdleFromWhenItsLastConsumerLeft(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.policies.Expiry.Subscriptions = 10 * time.Minute
		r.start()
		first, second := r.subscribe("s"), r.subscribe("s")
		first.Detach()
		time.Sleep(time.Hour)
		second.Detach()
		time.Sleep(9 * time.Minute)
		r.expectBacklogs(0)
		time.Sleep(2 * aCheck)
		r.expectBacklogs()
	})
}

func TestNothingExpiresUnderAPolicyThatIsNotConfirmed(t *testing.T) {
	doubts := map[string]func(r *rig, doubt bool){
		"etcd is away": func(r *rig, doubt bool) { r.store.SetDown(doubt) },
		"the cache cannot catch up": func(r *rig, doubt bool) {
			r.store.SetFault(func(call memstore.Call) memstore.Fault {
				return memstore.Fault{Drop: doubt && call.Kind == memstore.Revision}
			})
		},
		"the topic lags": func(r *rig, doubt bool) {
			var off *policy.Overrides
			if doubt {
				off = &policy.Overrides{MessageTtlSeconds: new(int32(0)), SubscriptionExpiryMinutes: new(int32(0))}
			}
			namespace, _ := r.scopes()
			r.must(r.SetPolicy(r.t.Context(), namespace, policy.MessageTTL, off))
			r.must(r.SetPolicy(r.t.Context(), namespace, policy.SubscriptionExpiry, off))
			r.topic().SetPolicies(new(r.policies))
		},
	}
	for what, setDoubt := range doubts {
		t.Run(what, func(t *testing.T) {
			for _, rules := range []policy.Expiry{{Messages: time.Minute}, {Messages: time.Minute, FromDelivery: true}, {Subscriptions: time.Minute}} {
				run(t, func(t *testing.T, r *rig) {
					r.policies.Expiry = rules
					r.start()
					r.offlineSubscription("s")
					r.producer().publish(3)
					loaded := r.topic()
					setDoubt(r, true)
					time.Sleep(3 * aCheck)
					if stats, err := loaded.Stats(); err != nil || len(stats.Subscriptions) != 1 || stats.Subscriptions[0].Backlog != 3 {
						t.Fatalf("under %+v there is %+v, %v", rules, stats.Subscriptions, err)
					}
					setDoubt(r, false)
					if time.Sleep(aCheck); rules.Messages > 0 {
						r.expectBacklogs(0)
					} else {
						r.expectBacklogs()
					}
				})
			}
		})
	}
}

func (r *rig) setRetention(minutes int32, megabytes int64) {
	r.t.Helper()
	namespace, _ := r.scopes()
	r.must(r.SetPolicy(r.t.Context(), namespace, policy.RetentionKind, &policy.Overrides{Retention: &policypb.Retention{Minutes: minutes, Megabytes: megabytes}}))
}

func (r *rig) expectRetained(want []message) {
	r.t.Helper()
	reader, err := r.trySubscribe(r.topic(), "reader", false, dispatch.Exclusive)
	r.must(err)
	defer reader.Detach()
	r.expect(reader, want)
}

func TestRetentionRaisedDuringATrimLosesNothing(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.start()
		c := r.subscribe("s")
		sent := r.producer().publish(35)
		r.setRetention(-1, -1)
		r.topic().SetPolicies(new(r.policies)) // As if the news had yet to reach it.
		r.must(<-c.ack(true, sent...))
		time.Sleep(aCheck)
		r.expectRetained(sent)
	})
}

func TestRetentionPolicyKeepsByTimeAndBySize(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.bookies.add(1)
		r.start()
		r.setRetention(60, -1)
		p := r.producer()
		var sent []message
		for i := range 45 {
			if i == 10 {
				time.Sleep(30 * time.Minute)
			}
			p.send(entrytest.New(strings.Repeat("x", 50<<10), nil))
			sent = append(sent, p.take()...)
		}
		time.Sleep(29 * time.Minute)
		r.expectRetained(sent)
		time.Sleep(2 * aCheck)
		r.expectRetained(sent[10:])
		r.setRetention(-1, 1)
		time.Sleep(2 * time.Hour)
		r.expectRetained(sent[20:])
	})
}
