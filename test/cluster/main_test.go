// Package cluster tests replicated storage and the sharing of topics among brokers
// from outside: real processes, the stock Go client and the real commands.
//
// Every test publishes through a flow, which records what became of each send,
// and ends by checking the topic against that record.
package cluster

import (
	"flag"
	"os"
	"runtime"
	"strconv"
	"testing"
)

// TestMain runs more tests at once than there are cores, since they mostly wait
// for leases and timeouts. The command line can still say otherwise.
func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", strconv.Itoa(min(runtime.GOMAXPROCS(0)+1, 8))); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}
