// Package lanes bounds how many goroutines of a process are inside a computation
// that takes much memory. The computation must wait for nothing else.
//
// It uses mutexes alone, so it may be a global that synctest's bubbles share.
package lanes

import (
	"runtime"
	"sync"
	"sync/atomic"
)

// Most is the number of lanes, where there are as many cores.
const Most = 16

var inUse = uint32(min(runtime.GOMAXPROCS(0), Most))

// Count is the number of lanes in this process.
func Count() int { return int(inUse) }

// Lanes is ready for use as it is.
type Lanes struct {
	turn  atomic.Uint32
	locks [Most]sync.Mutex
}

// Enter waits for a lane, and returns it locked. The caller must not hold another of these.
func (l *Lanes) Enter() *sync.Mutex {
	for i := range inUse {
		if l.locks[i].TryLock() {
			return &l.locks[i]
		}
	}
	lane := &l.locks[l.turn.Add(1)%inUse]
	lane.Lock()
	return lane
}
