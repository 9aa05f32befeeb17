package kafka_test

import (
	"net"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/base/wire/kafkabatch"
	"geminga/internal/front/fronttest"
)

// narrowSocket is openSocket, with little room for replies that are not read.
func narrowSocket(t *testing.T, n *fronttest.Node) socket {
	must := func(err error) {
		if t.Helper(); err != nil {
			t.Fatal(err)
		}
	}
	port, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(err)
	defer func() { _ = port.Close() }()
	near, err := net.Dial("tcp", port.Addr().String())
	must(err)
	t.Cleanup(func() { _ = near.Close() })
	must(near.SetDeadline(time.Now().Add(time.Minute)))
	far, err := port.AcceptTCP()
	must(err)
	must(far.SetWriteBuffer(4 << 10))
	n.KafkaServer.ServeConn(far, fetchListener)
	return socket{near, t}
}

func TestAProducerThatReadsLateHoldsUpNobodyAndGetsEveryReply(t *testing.T) {
	const version, requests = 9, 900
	c := fronttest.Start(t, fronttest.Options{Brokers: 1})
	// Each reply repeats the name, so together they overflow the sockets' buffers.
	late, prompt := newProduced(t, c, string(slices.Repeat([]byte("t"), 200))), newProduced(t, c, "prompt")
	late.socket = narrowSocket(t, late.node)
	batch := recordsOf(kafkabatch.Uncompressed, []byte("x"))
	for i := range requests / 20 {
		late.write(version, slices.Repeat([]*kmsg.ProduceRequest{late.request(-1, batch)}, 20)...)
		prompt.expect(version, batch, int64(i), nil)
	}
	for i := range requests {
		late.expectNext(version, int64(i), nil)
	}
}

func TestAConnectionSeesItsLastTopicReplaced(t *testing.T) {
	const byName, byID = 12, 13
	c := fronttest.Start(t, fronttest.Options{Brokers: 1})
	p, batch := newProduced(t, c, "t"), recordsOf(kafkabatch.Uncompressed, []byte("x"))
	p.expect(byName, batch, 0, nil)
	p.expect(byID, batch, 1, nil)
	if err := p.node.Broker.DeleteTopic(t.Context(), p.Name, true); err != nil {
		t.Fatal(err)
	}
	newProduced(t, c, "t")
	if !p.node.Catalog.CaughtUp(t.Context()) {
		t.Fatal("the catalog lags")
	}
	p.expect(byID, batch, -1, kerr.UnknownTopicID)
	p.expect(byName, batch, 0, nil)
	p.expect(byID, batch, -1, kerr.UnknownTopicID)
}
