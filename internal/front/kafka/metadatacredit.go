package kafka

import (
	"cmp"
	"net"

	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/front/admission"
)

const (
	// listingBytes is the default bound on the memory of all large answers about topics that are being built or sent.
	listingBytes = 64 << 20
	// smallListingBytes take no credit, so that clients' routine requests never wait for a tool's.
	smallListingBytes = 256 << 10

	// What a part of an answer takes while it is built and encoded, roughly.
	listedTopicBytes     = 768
	listedPartitionBytes = 256
	listedConfigBytes    = 256
	// The encoded form is about one part in encodedShare of that.
	encodedShare = 8
)

type listingCredit struct{ *admission.Credit }

func (l *listingCredit) init(size int64) { l.Credit = admission.NewCredit(cmp.Or(size, listingBytes)) }

// withinCredit sends an answer that may be far larger than its request. plan says what
// building it will take. It is called again after a wait, during which nothing is kept.
func (c *conn) withinCredit(r request, plan func() (bytes int64, build func() kmsg.Response)) kmsg.Response {
	credit := c.server.listings.Credit
	bytes, build := plan()
	if bytes <= smallListingBytes {
		return build()
	}
	if !credit.TryTake(bytes) {
		if credit.Take(r.ctx, bytes) != nil {
			return nil // The connection is closing.
		}
		_, build = plan()
	}
	resp := build()
	if resp == nil {
		credit.Release(bytes)
		return nil
	}
	resp.SetVersion(r.version)
	return &encodedReply{
		Response: kmsg.ResponseForKey(r.key), body: net.Buffers{resp.AppendTo(make([]byte, 0, min(bytes, listingBytes)/encodedShare))},
		credit: credit, sent: func() { credit.Release(bytes) },
	}
}
