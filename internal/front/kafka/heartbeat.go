package kafka

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/cluster/group/membership"
)

func (c *conn) heartbeat(r request, req *kmsg.HeartbeatRequest) kmsg.Response {
	resp := kmsg.NewPtrHeartbeatResponse()
	if resp.ErrorCode = coordinatorCode(c.mayUseGroup(r.ctx, req.Group)); resp.ErrorCode == 0 {
		resp.ErrorCode = groupOutcome(askGroup(c, r, req.Group, false, func(now time.Time, g *membership.Group, reply func(membership.Code)) {
			g.Heartbeat(now, memberIdentity(req.MemberID, req.InstanceID), req.Generation, reply)
		}))
	}
	return resp
}
