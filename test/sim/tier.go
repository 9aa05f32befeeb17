package sim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"time"

	"geminga/internal/base/config"
	"geminga/internal/storage/objstore"
)

const tierBucket = "tier"

func usesTier(seed uint64) bool { return seed%3 == 0 }

// addTier has a finished plan offload. Its events replace some of each storm's, so that a run costs about the same.
func (p *Plan) addTier() {
	if !usesTier(p.seed) {
		return
	}
	rng := rand.New(rand.NewPCG(p.seed, 0x74696572))
	s := &p.settings
	s.LedgerMaxEntries = min(s.LedgerMaxEntries, 25)
	s.Offload.Store = config.OffloadStore{Driver: config.S3Driver, Bucket: tierBucket}
	s.Offload.ThresholdBytes, s.Offload.ThresholdSeconds = pick[int64](rng, -1, 0, 0, 8<<10), pick[int64](rng, -1, -1, 3)
	s.Offload.DeletionLagMs = pick[int64](rng, 0, 0, 500, 5000)
	for i := range p.storms {
		storm, d := &p.storms[i], dice{Rand: rng, plan: p}
		kinds := slices.Repeat([]eventKind{offloadRequest}, 1+rng.IntN(3))
		for range 1 + rng.IntN(4) {
			kinds = append(kinds, pick(rng, tierEvents...))
		}
		for range min(len(kinds), len(storm.events)/3) {
			dropped := rng.IntN(len(storm.events))
			storm.events = slices.Delete(storm.events, dropped, dropped+1)
		}
		for _, kind := range kinds {
			storm.events = append(storm.events, event{at: upTo(rng, storm.length), lasts: upTo(rng, 16*time.Second), kind: kind.name, action: kind.plan(d)})
		}
		slices.SortStableFunc(storm.events, func(a, b event) int { return cmp.Compare(a.at, b.at) })
	}
}

var offloadRequest = eventKind{"offload", nil, func(d dice) action {
	return d.onPartition("", func(o operator, _ *topic, partition string) func() {
		_ = o.offload(partition)
		return nil
	})
}}

// offload asks for all the closed ledgers of a partition to go to the tier.
func (o operator) offload(partition string) error {
	var last json.RawMessage
	if err := o.get(adminPath(partition)+"/lastMessageId", &last); err != nil {
		return err
	}
	return o.do(http.MethodPut, adminPath(partition)+"/offload", last)
}

func storeFault(name string, odds []int, faults ...objstore.Fault) eventKind {
	return eventKind{name, nil, func(d dice) action {
		m := mishap{pick(d.Rand, odds...), faults}
		return action{risk{odds: m.odds}.String(), func(o operator) func() { return o.objects.arm(m) }}
	}}
}

var tierEvents = []eventKind{
	storeFault("store outage", []int{1}, objstore.Fail, objstore.Hang),
	storeFault("store throttling", []int{1, 2, 5}, objstore.Throttle),
	storeFault("store errors", []int{2, 5}, objstore.Fail),
	storeFault("lost store replies", []int{1, 2, 5}, objstore.LoseReply),
	storeFault("late store writes", []int{1, 2, 5}, objstore.LandLate),
	storeFault("bits flipped on the way", []int{1, 2, 5}, objstore.Garble),
	{"slow store", nil, func(d dice) action {
		r := risk{odds: pick(d.Rand, 1, 4), longest: pick(d.Rand, 300*time.Millisecond, 3*time.Second, 15*time.Second)}
		return action{r.String(), func(o operator) func() { return o.objects.slow.arm(r.from(o)) }}
	}},
	{"crash at a store call", nil, crashAt(dice.brokers, func(m *machine) *trap { return &m.objectTrap }, 8)},
	{"lost metadata replies", nil, loseMetadataReplies},
	// An offload makes so many calls that replies lost by chance would seldom let it get this far.
	{"lost replies once an object is recorded", nil, func(d dice) action {
		r := risk{odds: pick(d.Rand, 1, 3), longest: pick(d.Rand, 20*time.Millisecond, time.Second)}
		return action{r.String(), func(o operator) func() { return o.objects.doubt.arm(r.from(o)) }}
	}},
	{"back up", nil, func(d dice) action {
		return d.on(d.brokers(), "", func(o operator, m *machine) func() { o.backUp(m); return nil })
	}},
}

// outlastStore offloads all that it can of a sound cluster, and hangs the store. Producers, and consumers
// that have kept up, must go on without it, even after their partitions have to be loaded again (P6).
func (o operator) outlastStore() bool {
	if !usesTier(o.plan.seed) {
		return true
	}
	for _, t := range o.topics {
		for _, partition := range t.partitionNames() {
			_ = o.offload(partition) // An earlier request may be running.
		}
	}
	sleep(o.ctx, time.Second+time.Duration(o.plan.settings.Offload.DeletionLagMs)*time.Millisecond)
	o.log.Info("only the store fails")
	defer o.objects.arm(mishap{1, []objstore.Fault{objstore.Hang}})()
	goesOn := func() bool {
		o.phase.Add(2) // In each calm, every producer sends an entry.
		return o.await("publish with no store", o.checkProducers) && o.await("tail with no store", func() error { return o.checkBacklogs(false) })
	}
	if !goesOn() {
		return false
	}
	if oneIn(o.rng, 2) {
		crashAll(false)(dice{}).begin(o)()
	} else {
		_ = o.do(http.MethodPut, "namespaces/"+namespace+"/unload", nil)
	}
	return goesOn()
}

// emptyTier deletes every topic once the clients have gone. Their objects must go with them,
// and one sweep must take whatever crashes and late writes have left.
func (o operator) emptyTier() {
	if !usesTier(o.plan.seed) {
		return
	}
	store := o.objects.memory
	named := slices.DeleteFunc(store.Keys(), func(key string) bool { return o.witness.naming(key) == nil })
	for _, t := range slices.Concat(o.topics, o.removed) {
		o.insist(http.MethodDelete, t.path()+"?force=true", nil, http.StatusNotFound)
	}
	o.await("delete the topics' objects", func() error {
		left := slices.DeleteFunc(store.Keys(), func(key string) bool { return !slices.Contains(named, key) })
		if err := o.emptyTrash(); err != nil || len(left)+len(o.keys("ledger-deletions/")) == 0 {
			return err
		}
		return fmt.Errorf("the store has %v, and the ledgers %v are being deleted", left, o.keys("ledger-deletions/"))
	})
	checkEmpty := func() error {
		if keys, unfinished := store.Keys(), store.Unfinished(); len(keys)+unfinished > 0 {
			return fmt.Errorf("it has %d unfinished uploads, and the objects %v", unfinished, keys)
		}
		return nil
	}
	if checkEmpty() == nil {
		return
	}
	for _, m := range o.machines { // Sweeps are hours apart, but a new auditor starts with one.
		m.stop()()
	}
	o.await("have every node ready", o.checkReady)
	o.await("sweep the store", checkEmpty)
}
