// Package bookienet carries bookiewire.Bookie over a network. A Server exposes
// a bookie, and a Client stands for one that is remote.
//
// A client has up to one connection for each lane, which all ledgers share and
// on which requests are pipelined.
//
// Invariants:
//   - A request reaches only the bookie that it was meant for, whoever has taken
//     over its address.
//   - Success, ErrAbsent and ErrFenced come only from that bookie's answer to
//     that very request. Whatever goes wrong in between is ErrUnavailable (P8).
//   - Each call is answered exactly once, and never sent twice.
//   - Both ends bound their memory, and a connection that stalls or is garbled
//     is closed alone (P7).
//   - Neither end has a timer while it has no work.
package bookienet

import (
	"io"
	"time"

	"geminga/internal/storage/bookienet/codec"
)

// A lane is a class of requests that has a connection and credit of its own,
// so that nothing waits behind the large requests or replies of another.
type lane uint8

const (
	laneAdd lane = iota
	laneUrgentAdd
	laneRead // And lists.
	laneFencingRead
	laneControl // Fences and deletes.
	laneCount
)

func laneOf(kind codec.Kind, flags codec.Flags) lane {
	switch {
	case kind == codec.Add && flags == codec.FlagRecovery|codec.FlagReserve:
		return laneUrgentAdd
	case kind == codec.Add:
		return laneAdd
	case kind == codec.Read && flags == codec.FlagFence:
		return laneFencingRead
	case kind == codec.Read || kind == codec.List:
		return laneRead
	case kind == codec.Fence || kind == codec.Delete:
		return laneControl
	}
	return laneCount
}

func (l lane) carriesAdds() bool { return l == laneAdd || l == laneUrgentAdd }

// Both ends give up on a peer that makes no progress for patienceTicks ticks in
// a row. They count ticks and do not read the clock, so however long their own
// process is paused, the peer is charged one tick for it.
//
// A server that has work of a connection sends a heartbeat at each tick. A ping
// would not do: it waits behind a large request, or for credit.
const (
	tick          = 500 * time.Millisecond
	patienceTicks = 10
	patience      = patienceTicks * tick
)

// meteredReader reports the bytes that arrive.
type meteredReader struct {
	from io.Reader
	got  func(n int)
}

func (r meteredReader) Read(p []byte) (int, error) {
	n, err := r.from.Read(p)
	if n > 0 {
		r.got(n)
	}
	return n, err
}

// signal wakes the goroutine that waits on a channel with room for one.
func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
