package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/cluster/broker"
	"geminga/internal/topics/access"
	"geminga/internal/topics/catalog"
)

func metadataAPIs() []api {
	return []api{
		on(0, 13, (*conn).metadata), on(0, 0, (*conn).describeTopicPartitions), on(0, 2, (*conn).describeCluster),
		on(0, 7, (*conn).createTopics), on(0, 6, (*conn).deleteTopics), on(0, 3, (*conn).createPartitions),
		on(0, 4, (*conn).describeConfigs), on(0, 2, (*conn).alterConfigs), on(0, 1, (*conn).incrementalAlterConfigs),
		on(0, 1, (*conn).listConfigResources), on(0, 0, (*conn).listPartitionReassignments),
	}
}

// topicRef is how a request names a topic: by its id, unless that is zero.
type topicRef struct {
	name string
	id   [16]byte
}

func refOf(kafkaName *string, id [16]byte) topicRef {
	if id != [16]byte{} || kafkaName == nil {
		return topicRef{id: id}
	}
	return topicRef{name: *kafkaName}
}

// listedTopic is a topic of an answer, or the reason why it has none.
type listedTopic struct {
	kafkaTopic
	asked topicRef
	err   error
	// The answer has the partitions from first up to end.
	first, end int32
}

func listWhole(t kafkaTopic, asked topicRef, err error) listedTopic {
	if errors.Is(err, kerr.NotLeaderForPartition) {
		err = kerr.LeaderNotAvailable
	}
	if err != nil {
		return listedTopic{asked: asked, err: err}
	}
	return listedTopic{kafkaTopic: t, asked: topicRef{t.Name.Local, t.ID}, end: t.count()}
}

func listingCost(topics []listedTopic) (bytes int64) {
	for i := range topics {
		bytes += listedTopicBytes + listedPartitionBytes*int64(topics[i].end-topics[i].first)
	}
	return bytes
}

func (c *conn) metadata(r request, req *kmsg.MetadataRequest) kmsg.Response {
	return c.withinCredit(r, func() (int64, func() kmsg.Response) {
		var topics []listedTopic
		if req.Topics == nil || r.version == 0 && len(req.Topics) == 0 {
			var listed bool
			if topics, listed = c.allTopics(access.Lookup); !listed {
				return 0, func() kmsg.Response { return nil }
			}
		} else {
			asked := make([]topicRef, len(req.Topics))
			for i, t := range req.Topics {
				asked[i] = refOf(t.Topic, t.TopicID)
			}
			topics = c.namedTopics(r, asked, req.AllowAutoTopicCreation || r.version < 4)
		}
		return listingCost(topics), func() kmsg.Response { return c.metadataOf(r, req, topics) }
	})
}

// allTopics returns those for which the caller meets a need, by name. If they cannot be
// read it ends the connection, since clients would take an empty list to be the truth.
func (c *conn) allTopics(need access.Need) (_ []listedTopic, listed bool) {
	var topics []catalog.Topic
	ns, err := c.server.opts.Catalog.CachedNamespace(c.namespace)
	if err == nil {
		topics, err = c.server.opts.Catalog.CachedTopics(c.namespace)
	}
	if err != nil && !errors.Is(err, catalog.ErrNamespaceNotFound) {
		c.log.Warn("cannot list topics", "cause", err)
		c.close(fmt.Errorf("list the topics of %s: %w", c.namespace, err))
		return nil, false
	}
	mayAll := c.mayInNamespace(need)
	visible := make([]listedTopic, 0, len(topics))
	for _, t := range topics {
		if c.sees(t) && (mayAll || c.judgeTopic(t.Name.Local, need) == nil) {
			visible = append(visible, listWhole(kafkaTopic{t, ns}, topicRef{}, nil))
		}
	}
	slices.SortFunc(visible, func(a, b listedTopic) int { return strings.Compare(a.asked.name, b.asked.name) })
	return visible, true
}

// namedTopics has each topic once, however often and in whichever way it is named.
func (c *conn) namedTopics(r request, asked []topicRef, mayCreate bool) (topics []listedTopic) {
	ctx, cancel := r.bounded()
	defer cancel()
	finder, seen := c.topicFinder(access.Lookup), map[topicRef]bool{}
	for _, ref := range asked {
		if seen[ref] {
			continue
		}
		t, err := finder.find(ctx, ref.name, ref.id)
		if mayCreate && errors.Is(err, kerr.UnknownTopicOrPartition) {
			t, err = c.createOnUse(ctx, ref.name)
		}
		if seen[ref] = true; err == nil {
			seen[topicRef{name: t.Name.Local}], seen[topicRef{id: t.ID}] = true, true
		}
		topics = append(topics, listWhole(t, ref, err))
	}
	return topics
}

func (c *conn) metadataOf(r request, req *kmsg.MetadataRequest, topics []listedTopic) kmsg.Response {
	resp, leaders := kmsg.NewPtrMetadataResponse(), c.leadersOf(r.ctx, topics)
	resp.Topics = make([]kmsg.MetadataResponseTopic, len(topics))
	for i := range topics {
		t, out := &topics[i], &resp.Topics[i]
		out.Default()
		out.ErrorCode, out.TopicID = codeOf(t.err, kerr.LeaderNotAvailable), t.asked.id
		if t.asked.name != "" || t.asked.id == [16]byte{} || r.version < 12 {
			out.Topic = new(t.asked.name)
		}
		if req.IncludeTopicAuthorizedOperations && t.err == nil {
			out.AuthorizedOperations = c.topicOperations(t.Name.Local)
		}
		out.Partitions = make([]kmsg.MetadataResponseTopicPartition, t.end)
		for index := range t.end {
			l := leaders.next(t)
			out.Partitions[index] = kmsg.MetadataResponseTopicPartition{
				ErrorCode: l.code(), Partition: index, Leader: l.id, LeaderEpoch: l.epoch, Replicas: l.replicas, ISR: l.replicas,
			}
		}
	}
	brokers, controller := c.liveBrokers(leaders.owners()...)
	for _, b := range brokers {
		resp.Brokers = append(resp.Brokers, kmsg.MetadataResponseBroker{NodeID: b.id, Host: b.host, Port: b.port})
	}
	resp.ClusterID, resp.ControllerID = new(c.server.opts.ClusterID), controller
	if req.IncludeClusterAuthorizedOperations {
		resp.AuthorizedOperations = c.clusterOperations()
	}
	return resp
}

// listedLeader is a partition's leader, which is its only replica, since bookies hold the copies.
type listedLeader struct {
	partitionLeader
	replicas []int32
}

func (l listedLeader) code() int16 {
	if l.id == noLeader {
		return kerr.LeaderNotAvailable.Code
	}
	return 0
}

// listedLeaders yields the leaders of an answer's partitions, in their order.
type listedLeaders struct {
	conn     *conn
	placed   []*broker.Placement
	byBundle map[*broker.Placement]listedLeader
}

func (c *conn) leadersOf(ctx context.Context, topics []listedTopic) *listedLeaders {
	l := &listedLeaders{conn: c, byBundle: map[*broker.Placement]listedLeader{}}
	var ns catalog.Namespace
	var hashes []uint32
	place := func() {
		l.placed, hashes = append(l.placed, c.server.opts.Broker.Placements(ctx, ns, hashes)...), nil
	}
	for i := range topics {
		t := &topics[i]
		if t.err == nil && t.namespace.ID != ns.ID { // Also if it was made anew during the request.
			place()
			ns = t.namespace
		}
		for index := t.first; index < t.end; index++ {
			hashes = append(hashes, t.hash(index))
		}
	}
	place()
	return l
}

func (l *listedLeaders) next(t *listedTopic) listedLeader {
	placed := l.placed[0]
	l.placed = l.placed[1:]
	leader, known := l.byBundle[placed]
	if !known {
		if leader.partitionLeader = l.conn.leaderAt(placed); leader.id != noLeader {
			leader.replicas = []int32{leader.id}
		}
		l.byBundle[placed] = leader
	}
	if leader.id != noLeader {
		leader.epoch = t.Epoch(leader.epoch)
	}
	return leader
}

// owners returns the leaders that have been yielded.
func (l *listedLeaders) owners() (named []partitionLeader) {
	for _, leader := range l.byBundle {
		if leader.id != noLeader {
			named = append(named, leader.partitionLeader)
		}
	}
	return named
}
