package kafka

import (
	"math/rand/v2"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// initProducerID gives a random id, which needs no metadata store and grants nothing. As in
// Kafka, a producer that has had one gets another.
func (c *conn) initProducerID(_ request, req *kmsg.InitProducerIDRequest) kmsg.Response {
	resp := kmsg.NewPtrInitProducerIDResponse()
	if req.TransactionalID != nil {
		// Of the codes that speak of transactions, this is the one that no client retries.
		resp.ErrorCode, resp.ProducerID, resp.ProducerEpoch = kerr.TransactionalIDAuthorizationFailed.Code, -1, -1
		if c.server.complaints.Allow() {
			c.log.Warn("refused a Kafka producer", "cause", errTransactional)
		}
		return resp
	}
	resp.ProducerID, resp.ProducerEpoch = rand.Int64(), 0
	return resp
}
