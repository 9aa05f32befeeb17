package kafka

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/cluster/group"
)

// The kinds of coordinator that a client may ask for.
const groupCoordinator, transactionCoordinator, shareCoordinator = 0, 1, 2

func (c *conn) findCoordinator(r request, req *kmsg.FindCoordinatorRequest) kmsg.Response {
	ctx, cancel := r.bounded()
	defer cancel()
	const firstBatched = 4
	keys := req.CoordinatorKeys
	if r.version < firstBatched {
		keys = []string{req.CoordinatorKey}
	}
	resp, judge := kmsg.NewPtrFindCoordinatorResponse(), c.groupJudge()
	shards := map[int]kmsg.FindCoordinatorResponseCoordinator{}
	for _, key := range keys {
		err := c.checkCoordinatorType(req.CoordinatorType)
		if err == nil {
			err = judge.mayUse(ctx, key)
		}
		shard := group.ShardOf(key)
		answer, known := shards[shard]
		if err != nil {
			answer = noCoordinator(err)
		} else if !known {
			answer = c.coordinatorOf(ctx, shard)
			shards[shard] = answer
		}
		answer.Key = key
		resp.Coordinators = append(resp.Coordinators, answer)
	}
	if r.version < firstBatched {
		only := resp.Coordinators[0]
		resp.ErrorCode, resp.ErrorMessage, resp.NodeID, resp.Host, resp.Port = only.ErrorCode, only.ErrorMessage, only.NodeID, only.Host, only.Port
	}
	return resp
}

func (c *conn) checkCoordinatorType(kind int8) error {
	switch kind {
	case groupCoordinator:
		return nil
	case transactionCoordinator:
		// librdkafka gives up on no other code. Java's client hides the message of this one.
		code := kerr.InvalidRequest
		if c.usesLibrdkafka() {
			code = kerr.TransactionalIDAuthorizationFailed
		}
		return refusal{code, "transactions are not supported; leave transactional.id unset"}
	case shareCoordinator:
		return refusal{kerr.InvalidRequest, "share groups are not supported; use a consumer group, or a Shared subscription of Pulsar's"}
	}
	return refusal{kerr.InvalidRequest, fmt.Sprintf("%d is no type of coordinator", kind)}
}

func (c *conn) coordinatorOf(ctx context.Context, shard int) kmsg.FindCoordinatorResponseCoordinator {
	placed, err := c.server.opts.Broker.FindCoordinator(ctx, c.namespace, shard)
	if err != nil {
		return noCoordinator(err)
	}
	owner := c.leaderAt(&placed)
	if owner.id == noLeader {
		return noCoordinator(fmt.Errorf("the group's broker %q is away, or has no Kafka listener %q", placed.Name, c.listener.Name))
	}
	return kmsg.FindCoordinatorResponseCoordinator{NodeID: owner.id, Host: owner.host, Port: owner.port}
}

func noCoordinator(err error) kmsg.FindCoordinatorResponseCoordinator {
	code := coordinatorCode(err)
	if code == kerr.CoordinatorLoadInProgress.Code { // Some clients retry only the other.
		code = kerr.CoordinatorNotAvailable.Code
	}
	return kmsg.FindCoordinatorResponseCoordinator{ErrorCode: code, ErrorMessage: messageOf(err), NodeID: noLeader, Port: -1}
}
