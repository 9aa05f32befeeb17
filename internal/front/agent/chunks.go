package agent

import (
	"fmt"
	"slices"

	"geminga/internal/base/entry"
	"geminga/internal/base/wire/pulsarbatch"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
)

const (
	// maxChunks bounds one message's entries, and so the size of its id.
	maxChunks = 1024
	// Past either bound the oldest incomplete message is dropped, as Pulsar's clients do. It is
	// not acknowledged, so it comes again to the next consumer.
	maxIncomplete, maxIncompleteBytes = 10, pulsarbatch.MaxPayloadBytes
)

// assembly joins the chunks of messages. They are in order of their first chunk.
type assembly []*incomplete

type incomplete struct {
	inlet   *inlet
	uuid    string
	next    int32
	payload []byte     // It has room for the whole.
	entries []entry.ID // With those of repeated chunks, which need acknowledging too.
}

func (a assembly) bytes() (sum int64) {
	for _, m := range a {
		sum += int64(cap(m.payload))
	}
	return sum
}

// add returns the payload and the earlier entries of a message, if this chunk completes it.
func (a *assembly) add(in *inlet, id entry.ID, metadata *pb.MessageMetadata, chunk []byte) (payload []byte, earlier []entry.ID, complete bool, err error) {
	size, number := int64(metadata.GetTotalChunkMsgSize()), metadata.GetChunkId()
	if size < 0 || size > maxIncompleteBytes || metadata.GetNumChunksFromMsg() > maxChunks {
		return nil, nil, false, fmt.Errorf("a chunked message may have %d MiB in %d chunks at most", maxIncompleteBytes>>20, maxChunks)
	}
	at := slices.IndexFunc(*a, func(m *incomplete) bool { return m.inlet == in && m.uuid == metadata.GetUuid() })
	if number == 0 {
		m := &incomplete{inlet: in, uuid: metadata.GetUuid()}
		if at >= 0 { // It is sent or delivered again.
			m.entries, *a = (*a)[at].entries, slices.Delete(*a, at, at+1)
		}
		for len(*a) >= maxIncomplete || a.bytes()+size > maxIncompleteBytes {
			*a = slices.Delete(*a, 0, 1)
		}
		m.payload, at, *a = make([]byte, 0, size), len(*a), append(*a, m)
	}
	if at < 0 { // Its beginning is before the subscription's.
		return nil, nil, false, nil
	}
	m := (*a)[at]
	if number == m.next {
		if len(m.payload)+len(chunk) > cap(m.payload) {
			return nil, nil, false, fmt.Errorf("its message's chunks have over the %d bytes that they claim", cap(m.payload))
		}
		m.payload, m.next = append(m.payload, chunk...), m.next+1
	}
	if m.next == metadata.GetNumChunksFromMsg() {
		*a = slices.Delete(*a, at, at+1)
		return m.payload, m.entries, true, nil
	}
	if len(m.entries) < maxChunks && !slices.Contains(m.entries, id) {
		m.entries = append(m.entries, id)
	}
	return nil, nil, false, nil
}
