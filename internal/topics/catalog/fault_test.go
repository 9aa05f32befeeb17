package catalog

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"geminga/internal/base/bundle"
	"geminga/internal/base/meta"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/base/name"
)

// onNextCommit runs meanwhile just before the next commit, then gives it a fault.
func (f fixture) onNextCommit(fault memstore.Fault, meanwhile func()) {
	var used atomic.Bool
	f.store.SetFault(func(c memstore.Call) memstore.Fault {
		if c.Kind != memstore.Commit || used.Swap(true) {
			return memstore.Fault{}
		}
		if meanwhile != nil {
			meanwhile()
		}
		return fault
	})
}

func TestSlowLoadNeverReadsAsAbsent(t *testing.T) {
	run(t, func(f fixture) {
		topic := f.createTopic("t", 0)
		for delay, want := range map[time.Duration]error{3 * time.Second: nil, time.Minute: meta.ErrUnavailable} {
			f.store.SetFault(func(c memstore.Call) memstore.Fault {
				if c.Kind == memstore.List {
					return memstore.Fault{Delay: delay}
				}
				return memstore.Fault{}
			})
			f.fails(errOf(f.open().Resolve(f.Context(), topic.Name)), want)
			f.fails(errOf(f.open().Topics(f.Context(), name.Default())), want)
			f.fails(errOf(f.open().PendingDeletions(f.Context())), want)
		}
	})
}

func TestLaggingCacheNeverReadsAsAbsent(t *testing.T) {
	run(t, func(f fixture) {
		f.store.HoldWatches(true)
		creator := f.open()
		go func() { _, _ = creator.CreateTopic(f.Context(), topicName("t"), TopicSpec{}) }()
		time.Sleep(time.Second)
		time.AfterFunc(time.Second, func() { f.store.HoldWatches(false) })
		f.ok(errOf(f.other.Resolve(f.Context(), topicName("t"))))
	})
}

func TestHitsOutliveAnOutageAndMissesAreUnavailable(t *testing.T) {
	run(t, func(f fixture) {
		ctx, topic := f.Context(), f.createTopic("t", 2)
		f.store.SetDown(true)
		f.ok(errOf(f.c.Resolve(ctx, topic.Name.Partition(1))))
		f.ok(errOf(f.c.ResolveNamespace(ctx, name.Default())))
		f.fails(errOf(f.c.Resolve(ctx, topicName("u"))), meta.ErrUnavailable)
		f.fails(errOf(f.c.ResolveFresh(ctx, topic.Name)), meta.ErrUnavailable)
		f.fails(f.c.DeleteTopic(ctx, topic), meta.ErrUnavailable)
	})
}

func TestUnansweredCommitsSucceedOnce(t *testing.T) {
	for label, fault := range map[string]memstore.Fault{
		"lost reply":   {LoseReply: true},
		"lost request": {Drop: true},
		"late request": {Delay: memstore.Timeout + time.Second},
	} {
		t.Run(label, func(t *testing.T) {
			run(t, func(f fixture) {
				ctx, before := f.Context(), f.keys("")
				var ns Namespace
				var topic Topic
				for _, step := range []func() error{
					func() error { return errOf(f.c.CreateTenant(ctx, "a", TenantSpec{})) },
					func() error { return f.c.UpdateTenant(ctx, "a", TenantSpec{AdminRoles: []string{"r"}}) },
					func() (err error) {
						ns, err = f.c.CreateNamespace(ctx, name.Namespace{Tenant: "a", Name: "b"}, must(bundle.Even(1)), nil)
						return err
					},
					func() (err error) {
						topic, err = f.c.CreateTopic(ctx, topicName("a/b/t"), TopicSpec{})
						return err
					},
					func() error { return f.c.DeleteTopic(ctx, topic) },
					func() error { return f.c.FinishDeletion(ctx, topic.ID) },
					func() error { return f.c.DeleteNamespace(ctx, ns, meta.Txn{}) },
					func() error { return f.c.DeleteTenant(ctx, "a") },
				} {
					f.onNextCommit(fault, nil)
					f.ok(step())
					time.Sleep(time.Minute)
				}
				f.equal(f.keys(""), before)
			})
		})
	}
}

func TestLostRequestDoesNotClaimAnothersTopic(t *testing.T) {
	run(t, func(f fixture) {
		f.onNextCommit(memstore.Fault{Drop: true}, func() { f.createTopic("t", 0) })
		f.fails(errOf(f.other.CreateTopic(f.Context(), topicName("t"), TopicSpec{})), ErrExists)
	})
}

func TestRetriedDeletionSparesASuccessor(t *testing.T) {
	run(t, func(f fixture) {
		ctx := f.Context()
		must(f.c.CreateTenant(ctx, "a", TenantSpec{}))
		f.onNextCommit(memstore.Fault{Drop: true}, func() {
			f.ok(f.other.DeleteTenant(ctx, "a"))
			must(f.other.CreateTenant(ctx, "a", TenantSpec{}))
		})
		f.ok(f.c.DeleteTenant(ctx, "a"))
		f.ok(errOf(f.c.Tenant(ctx, "a")))
	})
}

func TestTransactionsCheckParentsAndChildrenAgain(t *testing.T) {
	run(t, func(f fixture) {
		ctx := f.Context()
		ns := must(f.c.Namespace(ctx, name.Default()))
		race := func(meanwhile func()) { f.onNextCommit(memstore.Fault{}, meanwhile) }

		var topic Topic
		race(func() { topic = f.createTopic("t", 0) })
		f.fails(f.other.DeleteNamespace(ctx, ns, meta.Txn{}), ErrNotEmpty)
		race(func() { f.ok(f.c.DeleteTopic(ctx, topic)) })
		f.fails(f.other.DeleteTopic(ctx, topic), ErrTopicNotFound)
		race(func() { f.ok(f.c.DeleteNamespace(ctx, ns, meta.Txn{})) })
		f.fails(errOf(f.other.CreateTopic(ctx, topic.Name, TopicSpec{})), ErrNamespaceNotFound)

		race(func() { ns = must(f.c.CreateNamespace(ctx, ns.Name, ns.Bundles, nil)) })
		f.fails(f.other.DeleteTenant(ctx, "public"), ErrNotEmpty)
		f.ok(f.c.DeleteNamespace(ctx, ns, meta.Txn{}))
		race(func() { f.ok(f.c.DeleteTenant(ctx, "public")) })
		f.fails(errOf(f.other.CreateNamespace(ctx, ns.Name, ns.Bundles, nil)), ErrTenantNotFound)
	})
}

// Nodes create and delete the same few names through random faults. Whatever
// they are told, each stored record must be reachable, and each topic that was
// confirmed must exist or have its intent.
func TestConcurrentChangesOrphanNothing(t *testing.T) {
	for seed := range uint64(10) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			run(t, func(f fixture) {
				var mu sync.Mutex
				random := rand.New(rand.NewPCG(seed, 0))
				draw := func(n int) int {
					mu.Lock()
					defer mu.Unlock()
					return random.IntN(n)
				}
				f.store.SetFault(func(memstore.Call) memstore.Fault {
					if draw(50) == 0 {
						f.store.Compact()
						return memstore.Fault{Delay: 2 * memstore.Timeout}
					}
					return memstore.Fault{Delay: time.Duration(draw(1e8)), Drop: draw(20) == 0, LoseReply: draw(20) == 0}
				})
				confirmed := make([][]ID, 4)
				var wg sync.WaitGroup
				for node := range confirmed {
					c := f.open()
					wg.Go(func() {
						for range 100 {
							id, err := randomChange(f.Context(), c, draw)
							if errors.Is(err, meta.ErrBadRecord) || errors.Is(err, meta.ErrInvalidTxn) {
								f.Error(err)
							}
							if id != (ID{}) {
								confirmed[node] = append(confirmed[node], id)
							}
						}
					})
				}
				wg.Wait()
				f.store.SetFault(nil)
				time.Sleep(time.Minute)
				f.checkNoOrphans(slices.Concat(confirmed...))
			})
		})
	}
}

// randomChange returns the id of the topic that it created, if it did.
func randomChange(ctx context.Context, c *Catalog, draw func(int) int) (ID, error) {
	t := topicName("a/b/t")
	switch draw(6) {
	case 0:
		return ID{}, errOf(c.CreateTenant(ctx, "a", TenantSpec{}))
	case 1:
		return ID{}, errOf(c.CreateNamespace(ctx, t.Namespace, must(bundle.Even(1)), nil))
	case 2:
		topic, err := c.CreateTopic(ctx, t, TopicSpec{Partitions: draw(3)})
		return topic.ID, err
	case 3:
		return ID{}, c.DeleteTenant(ctx, "a")
	}
	r, err := c.Resolve(ctx, t)
	switch {
	case err == nil:
		err = c.DeleteTopic(ctx, r.Topic)
	case errors.Is(err, ErrTopicNotFound):
		err = c.DeleteNamespace(ctx, r.Namespace, meta.Txn{})
	}
	return ID{}, err
}

func (f fixture) checkNoOrphans(confirmed []ID) {
	ctx := f.Context()
	reachable := []string{bootstrapKey}
	for _, tenant := range must(f.c.Tenants(ctx)) {
		reachable = append(reachable, tenantNameKey(tenant.Name), tenantKey(tenant.ID))
		for _, ns := range must(f.c.Namespaces(ctx, tenant.Name)) {
			reachable = append(reachable, namespaceNameKey(tenant.ID, ns.Name), namespaceKey(ns.ID))
			for _, topic := range must(f.c.Topics(ctx, ns.Name)) {
				reachable = append(reachable, topicNameKey(ns.ID, topic.Name), topicKey(topic.ID))
			}
		}
	}
	for _, d := range must(f.c.PendingDeletions(ctx)) {
		reachable = append(reachable, deletionKey(d.Topic.ID))
	}
	slices.Sort(reachable)
	f.equal(f.keys(""), reachable)
	for _, id := range confirmed {
		if slices.Contains(reachable, topicKey(id)) == slices.Contains(reachable, deletionKey(id)) {
			f.Errorf("topic %s must have a record or an intent, and not both", id)
		}
	}
}
