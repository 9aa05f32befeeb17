package kafka

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/cluster/group/membership"
)

func (c *conn) joinGroup(r request, req *kmsg.JoinGroupRequest) kmsg.Response {
	join := membership.JoinRequest{
		Identity: memberIdentity(req.MemberID, req.InstanceID), Client: c.groupClient(r), ProtocolType: req.ProtocolType,
		SessionTimeout:   time.Duration(req.SessionTimeoutMillis) * time.Millisecond,
		RebalanceTimeout: time.Duration(req.RebalanceTimeoutMillis) * time.Millisecond, // Negative in version 0.
		TakesIDFirst:     r.version >= 4, CanSkipAssignment: r.version >= 9,
	}
	// One too many is enough to be refused for.
	for _, p := range req.Protocols[:min(len(req.Protocols), membership.MaxProtocols+1)] {
		join.Protocols = append(join.Protocols, membership.Protocol{Name: p.Name, Metadata: p.Metadata})
	}
	var reply membership.JoinReply
	err := c.mayUseGroup(r.ctx, req.Group)
	if err == nil {
		reply, err = askGroup(c, r, req.Group, true, func(now time.Time, g *membership.Group, reply func(membership.JoinReply)) {
			g.Join(now, join, reply)
		})
	}
	resp := kmsg.NewPtrJoinGroupResponse()
	if err != nil {
		resp.ErrorCode, resp.MemberID = coordinatorCode(err), req.MemberID
		return resp
	}
	resp.ErrorCode, resp.Generation, resp.MemberID, resp.LeaderID = int16(reply.Code), reply.Generation, reply.Member, reply.Leader
	if reply.Code == membership.OK {
		resp.ProtocolType, resp.Protocol, resp.SkipAssignment = &reply.ProtocolType, &reply.Protocol, reply.SkipAssignment
	}
	for _, m := range reply.Members {
		resp.Members = append(resp.Members, kmsg.JoinGroupResponseMember{MemberID: m.Member, InstanceID: nullIfEmpty(m.Instance), ProtocolMetadata: m.Metadata})
	}
	return resp
}
