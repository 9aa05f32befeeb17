package bookienet

import (
	"fmt"
	"net"
	"testing"

	"geminga/internal/base/wire/bookiewire"
)

// instantBookie acknowledges adds and keeps nothing.
type instantBookie struct{ bookiewire.Bookie }

func (instantBookie) Add(_ bookiewire.Add, done func(error)) { done(nil) }

// BenchmarkAdd measures both ends together, over loopback TCP.
func BenchmarkAdd(b *testing.B) {
	for _, shape := range []struct{ inFlight, entries, size int }{
		{1, 1, 1 << 10}, {1024, 1, 100}, {1024, 1, 1 << 10}, {64, 64, 1 << 10}, {16, 1, 1 << 20},
	} {
		b.Run(fmt.Sprintf("inFlight=%d/entries=%d/size=%d", shape.inFlight, shape.entries, shape.size), func(b *testing.B) {
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			if err != nil {
				b.Fatal(err)
			}
			server := NewServer(ServerOptions{ClusterID: clusterID, ID: bookieID, Bookie: instantBookie{}})
			defer server.Close()
			go server.Serve(listener)
			client := NewClient(ClientOptions{ClusterID: clusterID, ID: bookieID, Address: listener.Addr().String})
			defer client.Close()

			req, window := plain(1, 0, shape.entries, shape.size), make(chan struct{}, shape.inFlight)
			done := func(err error) {
				if err != nil {
					b.Error(err)
				}
				<-window
			}
			b.SetBytes(int64(shape.entries * shape.size))
			b.ReportAllocs()
			for b.Loop() {
				window <- struct{}{}
				client.Add(req, done)
			}
			for range shape.inFlight {
				window <- struct{}{}
			}
		})
	}
}
