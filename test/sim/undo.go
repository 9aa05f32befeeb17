package sim

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"geminga/internal/cluster/trash"
	"geminga/internal/storage/ledger"
)

// stragglers is how long a request may still take effect once the faults have ended.
const stragglers = 35 * time.Second

// accident is a deletion that is to be undone. Whatever it took stays owed.
type accident struct {
	topic *topic
	// subscription is nil if the whole topic went.
	partition    string
	subscription *subscriptionPlan
	// tidy says that no request to create or delete it is still under way.
	tidy bool
}

// things are what the history calls all that the accident took.
func (a *accident) things() []string {
	if a.subscription != nil {
		return []string{subscriptionName(a.partition, a.subscription.name)}
	}
	names := []string{a.topic.name}
	for _, partition := range a.topic.partitionNames() {
		for _, sub := range a.topic.subscriptions {
			names = append(names, subscriptionName(partition, sub.name))
		}
	}
	return names
}

var undoings = []eventKind{
	{"delete and restore a topic", nil, func(d dice) action {
		plan, gone := d.plan.newTopic(d.Rand, "undone"+d.label), d.absence()
		plan.policy, plan.deduplicated, plan.compacted, plan.producersEach = ledger.Quorums{}, false, false, min(plan.producersEach, 1)
		return action{fmt.Sprint(plan.name, ", gone for ", gone), func(o operator) func() {
			t, tidy := o.create(o.ctx, plan)
			return func() { o.befall(&accident{topic: t, tidy: tidy}, t.path(), gone) }
		}}
	}},
	{"delete and restore a subscription", nil, func(d dice) action {
		sub, gone := newSubscription(d.Rand, "undone"+d.label), d.absence()
		return d.onPartition(fmt.Sprintf("%s (%s), gone for %s", sub.name, sub.kind, gone), func(o operator, t *topic, partition string) func() {
			tidy := o.subscribe(o.ctx, t, partition, sub)
			t.locked(func() { t.lasting[partition] = append(t.lasting[partition], sub) })
			return func() {
				o.befall(&accident{t, partition, &sub, tidy}, adminPath(partition)+"/subscription/"+sub.name, gone)
			}
		})
	}},
}

func (d dice) absence() time.Duration {
	return upTo(d.Rand, pick(d.Rand, 10*time.Millisecond, time.Second, 12*time.Second)).Round(time.Millisecond)
}

func (p *Plan) undoes() bool {
	return slices.ContainsFunc(undoings, func(kind eventKind) bool { return p.Events()[kind.name] > 0 })
}

// befall deletes something, and tries once to restore it while the storm lasts.
func (o operator) befall(a *accident, path string, gone time.Duration) {
	o.mu.Lock()
	o.accidents = append(o.accidents, a)
	o.mu.Unlock()
	if !a.tidy {
		return // A late request to create it could take its name, which a restore never overwrites.
	}
	for _, name := range a.things() {
		o.history.Deleting(name)
	}
	var ok bool
	if ok, a.tidy = o.insist(http.MethodDelete, path+"?force=true", nil, http.StatusNotFound); ok {
		o.history.Deleted(a.things()[0])
	}
	sleep(o.ctx, gone)
	o.history.Restoring(a.things()[0])
	_ = o.restore(a) // It is tried again after the storm.
}

var errNotInTrash = errors.New("it is not in the trash")

func (o operator) trashed(name, subscription string) (items []trash.Item, err error) {
	var listing struct{ Items []trash.Item }
	err = o.get("geminga/trash?"+url.Values{"name": {name}, "subscription": {subscription}}.Encode(), &listing)
	return listing.Items, err
}

func (o operator) restore(a *accident) error {
	subscription := ""
	if a.subscription != nil {
		subscription = a.subscription.name
	}
	items, err := o.trashed(a.topic.name, subscription)
	if err != nil {
		return err
	} else if len(items) == 0 {
		return errNotInTrash
	}
	return o.do(http.MethodPost, "geminga/trash/restore", map[string]string{"id": items[0].ID})
}

// undoAccidents follows a storm. From then on the topics are as lasting as any other.
func (o operator) undoAccidents() bool {
	if slices.ContainsFunc(o.accidents, func(a *accident) bool { return !a.tidy }) {
		sleep(o.ctx, stragglers)
	}
	for _, a := range o.accidents {
		if !o.await("restore "+a.things()[0], func() error {
			if err := o.restore(a); !errors.Is(err, errNotInTrash) {
				return err
			}
			return nil // It is back, or the checks will miss it.
		}) {
			return false
		}
		for _, name := range a.things() {
			o.history.Restored(name)
		}
		if a.subscription == nil {
			o.topics = append(o.topics, a.topic)
		}
	}
	o.accidents = nil
	return true
}

// purge may fail, like most operations.
func (o operator) purge(name, subscription string) {
	items, _ := o.trashed(name, subscription)
	for _, item := range items {
		_ = o.do(http.MethodPost, "geminga/trash/purge", map[string]any{"ids": []string{item.ID}})
	}
}

func (o operator) emptyTrash() error {
	if len(o.keys("trash/index/"))+len(o.keys("trash/contents/")) == 0 {
		return nil
	}
	err := o.do(http.MethodPost, "geminga/trash/purge", map[string]bool{"all": true})
	return errors.Join(fmt.Errorf("the trash had %v", o.keys("trash/")), err)
}
