package harness

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"

	"geminga/internal/base/porttest"
)

// Nodes take their ports from below those that systems give to outgoing
// connections and to port 0, and from above those of etcdtest. So a port stays
// free while its node is down.
const firstPort, endPort = 32000, 32768

// The places of a node's ports in its block.
const (
	guardPort = iota
	httpPort
	pulsarPort
	bookiePort
	metaPort
	metaPeerPort
	listenerPort
	kafkaPort
	blockSize
)

// portBlock is a node's ports. Listening on the first keeps every other test,
// of any process, from the rest.
type portBlock struct {
	first int
	guard net.Listener
}

func reservePorts() (portBlock, error) {
	for _, i := range rand.Perm((endPort - firstPort) / blockSize) {
		b := portBlock{first: firstPort + i*blockSize}
		var err error
		if b.guard, err = net.Listen("tcp", b.address(guardPort)); err != nil {
			continue
		}
		if b.isFree() {
			return b, nil
		}
		b.release()
	}
	return portBlock{}, errors.New("every block of ports is taken; run fewer clusters at once")
}

func (b portBlock) isFree() bool {
	for place := guardPort + 1; place < blockSize; place++ {
		if !porttest.IsFree(b.first + place) {
			return false
		}
	}
	return true
}

func (b portBlock) release() { _ = b.guard.Close() }

func (b portBlock) port(place int) string    { return fmt.Sprint(b.first + place) }
func (b portBlock) address(place int) string { return "127.0.0.1:" + b.port(place) }
