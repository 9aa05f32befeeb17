package kafka

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/cluster/group/membership"
)

func (c *conn) syncGroup(r request, req *kmsg.SyncGroupRequest) kmsg.Response {
	resp := kmsg.NewPtrSyncGroupResponse()
	if resp.ErrorCode = coordinatorCode(c.mayUseGroup(r.ctx, req.Group)); resp.ErrorCode != 0 {
		return resp
	}
	sync := membership.SyncRequest{
		Identity: memberIdentity(req.MemberID, req.InstanceID), Generation: req.Generation,
		ProtocolType: emptyIfNull(req.ProtocolType), Protocol: emptyIfNull(req.Protocol), Assignments: map[string][]byte{},
	}
	for _, a := range req.GroupAssignment {
		sync.Assignments[a.MemberID] = a.MemberAssignment
	}
	reply, err := askGroup(c, r, req.Group, len(sync.Assignments) > 0, func(now time.Time, g *membership.Group, reply func(membership.SyncReply)) {
		g.Sync(now, sync, reply)
	})
	if resp.ErrorCode = groupOutcome(reply.Code, err); resp.ErrorCode == 0 {
		resp.ProtocolType, resp.Protocol, resp.MemberAssignment = &reply.ProtocolType, &reply.Protocol, reply.Assignment
	}
	return resp
}
