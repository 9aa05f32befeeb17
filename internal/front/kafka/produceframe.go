package kafka

import (
	"math/bits"
	"sync"

	"geminga/internal/base/entry"
	"geminga/internal/base/wire/kafkabatch"
)

// A large frame with one batch becomes that batch's entry. From one with several, each is
// copied, so that no partition keeps another's bytes in memory. Then nothing refers to the
// frame once it is handled, and its memory can take the next, uncleared.

const (
	// maxFrameSlack is how much of a frame besides the entry may stay in memory with it.
	maxFrameSlack = batchCost
	// Frames of up to 2 MiB are reused, which covers clients with default settings.
	maxReusedFrameBits = 21
)

// spareFrames holds memory by the power of two of its size.
var spareFrames [maxReusedFrameBits + 1]sync.Pool

// frameMemory returns room for a large Produce, which is taken to be like the last one.
// returnFrame must follow its handling.
func (p *producing) frameMemory(size int) []byte {
	class := bits.Len(uint(size - 1))
	if !p.severalBatches || class > maxReusedFrameBits {
		return make([]byte, size)
	}
	if p.borrowed, _ = spareFrames[class].Get().(*[]byte); p.borrowed == nil {
		p.borrowed = new(make([]byte, 1<<class))
	}
	return (*p.borrowed)[:size]
}

func (p *producing) returnFrame() {
	if p.borrowed != nil {
		spareFrames[bits.Len(uint(len(*p.borrowed)-1))].Put(p.borrowed)
		p.borrowed = nil
	}
}

// inPlace returns a batch behind room for an entry's header, if it may stay in its frame.
func (run *produceRun) inPlace(batch kafkabatch.Batch) ([]byte, bool) {
	end := len(run.own)
	if run.flexible {
		end -= 3 // The empty tags of the partition, the topic and the request.
	}
	start := end - len(batch)
	if len(run.reply.parts) > 1 || run.producing.borrowed != nil || start < entry.HeaderSize || start > maxFrameSlack || &run.own[start] != &batch[0] {
		return nil, false
	}
	return run.own[start-entry.HeaderSize : end : end], true
}
