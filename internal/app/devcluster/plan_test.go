package devcluster

import (
	"net"
	"testing"
)

func TestBrokersTakeTheNextFreePortsAndNoneTwice(t *testing.T) {
	// Other programs may take a port at any time, so a try can be refused.
	var err error
	for range 20 {
		var free net.Listener
		if free, err = net.Listen("tcp", loopback+":0"); err != nil {
			t.Fatal(err)
		}
		first := free.Addr().(*net.TCPAddr).Port
		_ = free.Close()
		var pulsar, http []int
		if pulsar, http, err = choosePorts(t.Context(), Options{Brokers: 2, PulsarPort: first, HTTPPort: first + 1}); err != nil {
			continue
		}
		if pulsar[0] != first || http[0] != first+1 || pulsar[1] <= http[0] || http[1] <= http[0] || http[1] == pulsar[1] {
			t.Errorf("from %d: got %v and %v", first, pulsar, http)
		}
		return
	}
	t.Fatal(err)
}
