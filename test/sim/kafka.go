package sim

import (
	"context"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"path"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/cluster/group"
)

// kafkaPlan is a topic's Kafka clients.
type kafkaPlan struct {
	// producer and reader ask for one on each partition.
	producer, reader    bool
	idempotent, visitor bool
	groups              []groupPlan
}

type groupPlan struct {
	group   string
	members int
	// modern uses the protocol of KIP-848.
	modern bool
	// late has members only at the end, so until then only its hold keeps the log.
	late bool
	// chatty commits so much that the group log is compacted.
	chatty bool
}

func usesKafka(seed uint64) bool { return seed%2 == 0 }

// shareWithKafka gives some of a topic's work to Kafka's clients. They replace
// Pulsar's, so that a run costs about the same.
func (p *Plan) shareWithKafka(t *topicPlan) {
	if !usesKafka(p.seed) {
		return
	}
	rng := rand.New(rand.NewPCG(p.seed, uint64(crc32.ChecksumIEEE([]byte(t.name)))))
	k := &t.kafka
	if k.producer, k.reader = !oneIn(rng, 5), oneIn(rng, 3); k.producer {
		t.producersEach--
	}
	k.groups = []groupPlan{{group: "g", members: 1 + rng.IntN(2), modern: oneIn(rng, 2), chatty: oneIn(rng, 10)}}
	k.idempotent = !oneIn(rng, 8)
	t.subscriptions = slices.DeleteFunc(t.subscriptions, func(s subscriptionPlan) bool { return s.name == "s1" })
	if last := len(t.subscriptions) - 1; t.subscriptions[last].late && !oneIn(rng, 3) {
		t.subscriptions, k.groups = t.subscriptions[:last], append(k.groups, groupPlan{group: "late", members: 1, modern: oneIn(rng, 2), late: true})
	} else if k.visitor = !t.subscriptions[last].late && p.settings.RetentionMinutes == 0; k.visitor && oneIn(rng, 3) {
		k.groups = nil // So the topic's hold comes and goes.
	}
}

func (k kafkaPlan) String() string {
	if !k.visitor && len(k.groups) == 0 {
		return ""
	}
	text := fmt.Sprintf("; Kafka: producer %t, idempotent %t, reader %t, visitor %t,", k.producer, k.idempotent, k.reader, k.visitor)
	for _, g := range k.groups {
		text += fmt.Sprintf(" %s (%d, KIP-848 %t, chatty %t)", g.group, g.members, g.modern, g.chatty)
	}
	return text
}

func (t *topic) kafkaName() string { return path.Base(t.name) }

// groupName puts a topic's groups in one partition of the group log, so that the
// late one's only commit has to outlast all the others'.
func (t *topic) groupName(g groupPlan) string {
	for i := 0; ; i++ {
		if name := fmt.Sprint(t.kafkaName(), "-", g.group, "-", i); group.ShardOf(name) == group.ShardOf(t.name) {
			return name
		}
	}
}

// foundGroups commits offset 0 for each group from outside, as an operator's reset
// does. It comes before any send, so the groups are owed everything.
func (o operator) foundGroups(ctx context.Context, t *topic) {
	for _, g := range t.kafka.groups {
		c := o.newKafkaConsumer(ctx, t, g, "founder")
		c.generation = -1
		for index := range t.partitionNames() {
			o.await("found group "+c.group, func() error {
				return c.withCoordinator(func(l *kafkaLink) error { return c.commit(l, c.newClaim(int32(index))) })
			})
		}
		c.hangUp()
	}
}

// startKafka starts a topic's Kafka clients, except those that are to come late.
func (o operator) startKafka(ctx context.Context, t *topic) {
	for index := range int32(len(t.partitionNames())) {
		if t.kafka.producer {
			p := &kafkaProducer{kafkaClient: o.newKafkaClient(ctx, t, "kafka-producer"), index: index}
			if !t.kafka.idempotent || o.plan.leaps {
				p.identity = &kmsg.InitProducerIDResponse{ProducerID: -1, ProducerEpoch: -1}
			}
			t.kafkaProducers = append(t.kafkaProducers, p)
			o.clients.Go(func() { p.repeat(p.step) })
		}
		if t.kafka.reader {
			reader := o.newKafkaClient(ctx, t, "kafka-reader")
			o.clients.Go(func() { reader.follow(index) })
		}
	}
	if t.kafka.visitor {
		v := &kafkaVisitor{kafkaConsumer: o.newKafkaConsumer(ctx, t, groupPlan{}, "visitor"), storedID: o.storedID("persistent/" + t.kafkaName())}
		v.generation = -1
		o.clients.Go(func() { v.repeat(v.step) })
	}
	o.startGroups(ctx, t, false)
}

func (o operator) startGroups(ctx context.Context, t *topic, late bool) {
	for _, g := range t.kafka.groups {
		for i := 0; i < g.members && g.late == late; i++ {
			c := o.newKafkaConsumer(ctx, t, g, fmt.Sprint(g.group, i))
			o.clients.Go(func() { c.repeat(c.step) })
		}
	}
}

// checkGroups wants all of a topic's records read and committed.
func (o operator) checkGroups(t *topic, evenLate bool) error {
	for _, g := range t.kafka.groups {
		for _, partition := range t.partitionNames() {
			if err := o.history.Group(partition, t.groupName(g)).Behind(); err != nil && (evenLate || !g.late) {
				return err
			}
		}
	}
	return nil
}
