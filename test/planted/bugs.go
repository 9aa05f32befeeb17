package main

// bug is a mistake that real systems have made, as edits to the product's source.
type bug struct {
	name  string
	edits []edit
}

// edit replaces text that occurs once in a file under internal.
type edit struct{ file, old, new string }

// These mark the bugs that only some seeds can find: those with Kafka's clients, and those that offload.
const kafkaPrefix, tierPrefix = "Kafka: ", "tier: "

var bugs = []bug{
	{"no sync of the journal", []edit{
		{"storage/bookie/journal/writer.go", "err = old.Sync()", "_ = old"},
	}},
	{"no sync of an entry log", []edit{
		{"storage/bookie/entrylog/writer.go", "w.err = w.file.Sync()", "_ = w"},
		{"storage/bookie/entrylog/writer.go", "return w.file.Sync()", "return nil"},
	}},
	{"a bookie ignores fences", []edit{
		{"storage/bookie/write.go", " || !req.Recovery && b.state.isFenced(ledger)", ""},
	}},
	{"absent from a wiped bookie", []edit{
		{"storage/bookie/read.go", "&& b.state.inLimbo(req.Ledger)", "&& false"},
	}},
	{"a receipt one copy early", []edit{
		{"storage/ledger/pipeline.go", ".count() < p.quorums.Ack {", ".count() < max(1, p.quorums.Ack-1) {"},
	}},
	{"stale acks kept over an ensemble change", []edit{
		{"storage/ledger/pipeline.go", "b.seated.stored&^p.changing | b.incoming.stored", "b.seated.stored | b.incoming.stored"},
	}},
	{"no fence on a recovery read", []edit{
		{"storage/ledger/recover.go", "RecoveryBytes, Fence: true}", "RecoveryBytes}"},
	}},
	{"recovery takes an error for absent", []edit{
		{"storage/ledger/votes.go", "if errors.Is(err, bookiewire.ErrAbsent) {", "if err != nil || errors.Is(err, bookiewire.ErrAbsent) {"},
	}},
	{"recovery leaves its tail with one copy", []edit{
		{"storage/ledger/recover.go", "if err := r.rewrite(ctx, run); err != nil {", "if err != nil {"},
	}},
	{"collection on a short listing", []edit{
		{"storage/ledger/disposal.go", "listed, err := c.List(ctx)\n", "listed, _ := c.List(ctx)\n"},
		{"storage/ledger/disposal.go", "if named[id] {", "if _, ok := named[id]; !ok {\nd.Deleted = append(d.Deleted, id)\ncontinue\n} else if named[id] {"},
	}},
	{"an old owner may write a partition's records", []edit{
		{"topics/partition/claim.go", "If:   []meta.Cond{meta.Unchanged(c.Key(claimKey), c.revision)},", ""},
	}},
	{"trimming by an unsaved cursor", []edit{
		{"topics/cursor/save.go", "return min(c.first, c.inFlight, c.durable)", "return c.first"},
	}},
	{"an acknowledgement confirmed before it is saved", []edit{
		{"topics/topic/ack.go", "if acks.Confirm && err == nil {", "if false {"},
	}},
	{"a cursor's gaps taken for acknowledged at a load", []edit{
		{"topics/cursor/save.go", "c.Ack(int64(ordinals.Next()))", "c.AckBelow(int64(ordinals.Next()) + 1)"},
	}},
	{"serving before policies load", []edit{
		{"cluster/broker/load.go", "b.policiesOf(found.Topic, layers)", "b.policiesOf(found.Topic, catalog.Layers{})"},
		{"cluster/broker/load.go", "layers, err := b.opts.Catalog.Policies(", "_, err = b.opts.Catalog.Policies("},
		{"cluster/broker/load.go", "b.sendPolicies(s)", "time.AfterFunc(3*time.Second, func() { b.mu.Lock(); defer b.mu.Unlock(); b.sendPolicies(s) })"},
	}},
	{"a freeze that stops no trimming", []edit{
		{"app/node/dynamic.go", "inDoubt || s.DeletionFrozen", "inDoubt"},
		{"base/removal/removal.go", "txn.If = append(txn.If, NotFrozen())", ""},
	}},
	{"the trash holds back no messages", []edit{
		{"topics/topic/trash.go", "range t.trashed {\n\t\tif !yield(sub) {", "range t.trashed {\n\t\tif false && !yield(sub) {"},
	}},
	{"permits that wake nobody", []edit{
		{"topics/topic/consumer.go", "if c.sub != nil {\n\t\t\tc.sub.wake()\n\t\t}", ""},
	}},
	{"a failed send keeps its buffer", []edit{
		{"front/pulsar/send.go", "pub.buffer.Release(pub.cost)", "if err == nil {\npub.buffer.Release(pub.cost)\n}"},
	}},
	{tierPrefix + "cleaning up after a commit whose outcome is unknown", []edit{
		{"storage/ledger/offload.go", "if errors.Is(err, ErrNotFound) || err == nil && !rec.object.is(key) {", "if !rec.object.is(key) {"},
	}},
	{tierPrefix + "a release before the object is read back", []edit{
		{"storage/ledger/offload.go", "held.object.ofLedger(id)); err != nil {", "held.object.ofLedger(id)); false {"},
	}},
	{kafkaPrefix + "producer state is only as new as its last save", []edit{
		{"topics/topic/sequences.go", "s.Replay(b, placeOf(e, ordinal))", "_ = b"},
	}},
	{kafkaPrefix + "a commit confirmed before it is durable", []edit{
		{"cluster/group/events.go", "s.after(&g.written, done)", "done()"},
	}},
	{kafkaPrefix + "a silent coordinator holds nothing", []edit{
		{"topics/topic/holds.go", "floor = 0", "floor = 1 << 62"},
	}},
	{kafkaPrefix + "a commit calls off no trim", []edit{
		{"cluster/group/holds.go", "st == unheld || h == nil || o.Next < h.highest(partition)", "st == unheld || h == nil && partition < 0"},
	}},
}
