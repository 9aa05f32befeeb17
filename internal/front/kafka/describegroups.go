package kafka

import (
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/cluster/group"
	"geminga/internal/cluster/group/membership"
)

const (
	// groupOperations is what whoever may use a group may do with it.
	groupOperations = 1<<kmsg.ACLOperationRead | 1<<kmsg.ACLOperationDelete | 1<<kmsg.ACLOperationDescribe
	// maxDescribedBytes ends a reply's descriptions. Clients ask again for the groups that it leaves out.
	maxDescribedBytes = 64 << 20
	// deadGroup is the state of one that does not exist.
	deadGroup = "Dead"
)

// groupDescriber describes the groups of one request.
type groupDescriber struct {
	judge *groupJudge
	bytes int
}

func (d *groupDescriber) describe(ctx context.Context, id string) (none membership.Description, _ error) {
	if err := d.judge.mayUse(ctx, id); err != nil {
		return none, err
	}
	if d.bytes > maxDescribedBytes {
		return none, refusal{kerr.CoordinatorLoadInProgress, "the reply is full; ask again for this group"}
	}
	described, err := readGroup(ctx, d.judge.conn, id, (*membership.Group).Describe)
	d.bytes += described.Bytes()
	return described, err
}

func (c *conn) describeGroups(r request, req *kmsg.DescribeGroupsRequest) kmsg.Response {
	ctx, cancel := r.bounded()
	defer cancel()
	resp, describer := kmsg.NewPtrDescribeGroupsResponse(), groupDescriber{judge: c.groupJudge()}
	for _, id := range req.Groups {
		out := kmsg.NewDescribeGroupsResponseGroup()
		d, err := describer.describe(ctx, id)
		if errors.Is(err, group.ErrNotFound) {
			if d.State = deadGroup; r.version < 6 {
				err = nil
			}
		}
		out.Group, out.ErrorCode, out.ErrorMessage = id, coordinatorCode(err), messageOf(err)
		out.State, out.ProtocolType, out.Protocol = d.State, d.ProtocolType, d.Protocol
		if d.State == membership.StateReconciling {
			out.State = membership.StateCompleting
		}
		if err == nil && req.IncludeAuthorizedOperations {
			out.AuthorizedOperations = groupOperations
		}
		for _, m := range d.Roll {
			if d.Type == membership.TypeConsumer {
				m.Metadata, m.Assignment = c.inClassicForm(m, d.Topics)
			}
			out.Members = append(out.Members, kmsg.DescribeGroupsResponseGroupMember{
				MemberID: m.Member, InstanceID: nullIfEmpty(m.Instance), ClientID: m.Client.ID, ClientHost: m.Client.Host,
				ProtocolMetadata: m.Metadata, MemberAssignment: m.Assignment,
			})
		}
		resp.Groups = append(resp.Groups, out)
	}
	return resp
}

// inClassicForm lets tools that predate the consumer protocol show its members, and their lag.
func (c *conn) inClassicForm(m membership.MemberDescription, topics map[membership.TopicID]membership.Topic) (metadata, assignment []byte) {
	subscribed := kmsg.ConsumerMemberMetadata{Topics: slices.DeleteFunc(slices.Clone(m.Subscription.Names), c.hidesTopic)}
	var assigned kmsg.ConsumerMemberAssignment
	for _, t := range namedPartitions(m.Assigned, topics) {
		if !c.hidesTopic(t.Topic) {
			assigned.Topics = append(assigned.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: t.Topic, Partitions: t.Partitions})
		}
	}
	return subscribed.AppendTo(nil), assigned.AppendTo(nil)
}
