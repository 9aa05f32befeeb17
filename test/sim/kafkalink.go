package sim

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/test/history"
)

// kafkaLink is a connection of the Kafka protocol. Any error closes it.
type kafkaLink struct {
	history        *history.History
	address        string
	conn           net.Conn
	reader         *bufio.Reader
	release        func() bool
	closed         bool
	sent, answered int32
	// epochs are the highest leader epochs that its broker has named, by partition.
	epochs map[int32]int32
}

func (l *kafkaLink) close() {
	l.closed = true
	l.release()
	_ = l.conn.Close() // It cannot fail.
}

func (l *kafkaLink) send(req kmsg.Request) error {
	_ = l.conn.SetWriteDeadline(time.Now().Add(requestTimeout)) // It cannot fail.
	l.sent++
	_, err := l.conn.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID("simulated")).AppendRequest(nil, req, l.sent))
	if err != nil {
		l.close()
	}
	return err
}

// receive reads the answer to the oldest request that has none.
func (l *kafkaLink) receive(req kmsg.Request) (_ kmsg.Response, err error) {
	defer func() {
		if err != nil {
			l.close()
		}
	}()
	_ = l.conn.SetReadDeadline(time.Now().Add(requestTimeout)) // It cannot fail.
	var size [4]byte
	if _, err := io.ReadFull(l.reader, size[:]); err != nil {
		return nil, err
	}
	frame := kbin.Reader{Src: make([]byte, binary.BigEndian.Uint32(size[:]))}
	if _, err := io.ReadFull(l.reader, frame.Src); err != nil {
		return nil, err
	}
	l.answered++
	correlation, resp := frame.Int32(), req.ResponseKind()
	if resp.IsFlexible() {
		kmsg.SkipTags(&frame)
	}
	if err := resp.ReadFrom(frame.Src); err != nil || correlation != l.answered {
		l.history.Violate(history.Altered, "%s answered request %d, a %s, as number %d: %v", l.address, l.answered, kmsg.NameForKey(req.Key()), correlation, err)
		return nil, io.ErrUnexpectedEOF
	}
	return resp, nil
}

// Request makes the link a kmsg.Requestor. The link's own context ends the wait.
func (l *kafkaLink) Request(_ context.Context, req kmsg.Request) (kmsg.Response, error) {
	if err := l.send(req); err != nil {
		return nil, err
	}
	return l.receive(req)
}

// kafkaClient is what all Kafka clients share: connections, and the leaders of
// one topic. It belongs to one goroutine.
type kafkaClient struct {
	cluster *cluster
	topic   *topic
	name    string
	rng     *rand.Rand
	ctx     context.Context
	links   map[string]*kafkaLink
	topicID [16]byte
	leaders map[int32]kafkaLeader
}

type kafkaLeader struct {
	// epoch is the highest that the client has seen. As stock clients do, it believes nothing older.
	epoch   int32
	address string // Empty if it has to ask.
}

func (o operator) newKafkaClient(ctx context.Context, t *topic, name string) kafkaClient {
	return kafkaClient{cluster: o.cluster, topic: t, name: name, rng: fork(o.rng), ctx: ctx, links: map[string]*kafkaLink{}, leaders: map[int32]kafkaLeader{}}
}

// repeat takes steps until the client's context ends. Each says how long to rest.
func (c *kafkaClient) repeat(step func() (rest time.Duration, _ error)) {
	defer c.hangUp()
	for rest := time.Duration(0); sleep(c.ctx, rest); {
		var err error
		if rest, err = step(); err != nil {
			c.cluster.log.Debug("client fails", "client", c.name, "topic", c.topic.name, "cause", err)
			rest = 100*time.Millisecond + upTo(c.rng, time.Second)
		}
	}
}

func (c *kafkaClient) hangUp() {
	for _, l := range c.links {
		l.close()
	}
}

func (c *kafkaClient) stormy() bool { return isStorm(c.cluster.phase.Load()) }

func (c *kafkaClient) partitionName(index int32) string { return c.topic.partitionNames()[index] }

func (c *kafkaClient) link(address string) (*kafkaLink, error) {
	if l := c.links[address]; l != nil && !l.closed {
		return l, nil
	}
	conn, err := c.cluster.dial(c.ctx, address)
	if err != nil {
		return nil, err
	}
	c.links[address] = &kafkaLink{
		history: c.cluster.history, address: address, conn: conn, reader: bufio.NewReader(conn), epochs: map[int32]int32{},
		release: context.AfterFunc(c.ctx, func() { _ = conn.Close() }),
	}
	return c.links[address], nil
}

func (c *kafkaClient) anyBroker() (*kafkaLink, error) {
	return c.link(pick(c.rng, c.cluster.brokers...).address(kafkaPort))
}

// judge turns an answer's code into an error. A code that is neither retriable
// nor among those expected would be the end of a stock client.
func (c *kafkaClient) judge(request string, code int16, expected ...error) error {
	err := kerr.ErrorForCode(code)
	if err == nil {
		return nil
	}
	if (!kerr.IsRetriable(err) || errors.Is(err, kerr.CorruptMessage)) && !isAny(err, expected...) {
		c.cluster.history.Violate(history.Misbehaved, "%s: a %s of %s was answered with %v", c.topic.name, request, c.name, err)
	}
	return fmt.Errorf("%s: %w", request, err)
}

func isAny(err error, targets ...error) bool {
	for _, target := range targets {
		if errors.Is(err, target) {
			return true
		}
	}
	return false
}

var errNoLeader = errors.New("no leader of a current epoch is known")

// leader connects to a partition's leader, and returns that one's epoch.
func (c *kafkaClient) leader(index int32) (l *kafkaLink, epoch int32, err error) {
	if c.leaders[index].address == "" {
		if err := c.refresh(); err != nil {
			return nil, 0, err
		}
	}
	leader := c.leaders[index]
	if leader.address == "" {
		return nil, 0, errNoLeader
	}
	l, err = c.link(leader.address)
	return l, leader.epoch, err
}

func (c *kafkaClient) doubtLeader(index int32) {
	c.leaders[index] = kafkaLeader{epoch: c.leaders[index].epoch}
}

// sawEpoch notes a leader epoch that came with a record or a committed offset.
func (c *kafkaClient) sawEpoch(index, epoch int32) {
	if epoch > c.leaders[index].epoch {
		c.leaders[index] = kafkaLeader{epoch: epoch}
	}
}

func (c *kafkaClient) refresh() error {
	l, err := c.anyBroker()
	if err != nil {
		return err
	}
	req := kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: new(c.topic.kafkaName())}}}
	resp, err := req.RequestWith(c.ctx, l)
	if err != nil {
		return err
	}
	if err := c.judge("Metadata", resp.Topics[0].ErrorCode); err != nil {
		return err
	}
	addresses := map[int32]string{}
	for _, b := range resp.Brokers {
		addresses[b.NodeID] = kafkaAddress(b.Host, b.Port)
	}
	c.topicID = resp.Topics[0].TopicID
	for _, p := range resp.Topics[0].Partitions {
		if c.judge("Metadata", p.ErrorCode) != nil {
			continue
		}
		h, name := c.cluster.history, c.partitionName(p.Partition)
		h.Led(name, p.LeaderEpoch, p.Leader)
		if before := l.epochs[p.Partition]; p.LeaderEpoch < before {
			h.Violate(history.Misbehaved, "%s: %s gave leader epoch %d after %d", name, l.address, p.LeaderEpoch, before)
		}
		l.epochs[p.Partition] = p.LeaderEpoch
		if p.LeaderEpoch >= c.leaders[p.Partition].epoch {
			c.leaders[p.Partition] = kafkaLeader{p.LeaderEpoch, addresses[p.Leader]}
		}
	}
	return nil
}

func kafkaAddress(host string, port int32) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}
