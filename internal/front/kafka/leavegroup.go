package kafka

import (
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/cluster/group/membership"
)

func (c *conn) leaveGroup(r request, req *kmsg.LeaveGroupRequest) kmsg.Response {
	resp := kmsg.NewPtrLeaveGroupResponse()
	if resp.ErrorCode = coordinatorCode(c.mayUseGroup(r.ctx, req.Group)); resp.ErrorCode != 0 {
		return resp
	}
	single := r.version < 3
	if single {
		req.Members = []kmsg.LeaveGroupRequestMember{{MemberID: req.MemberID}}
	}
	leavers := make([]membership.Identity, len(req.Members))
	for i, m := range req.Members {
		leavers[i] = memberIdentity(m.MemberID, m.InstanceID)
	}
	codes, err := askGroup(c, r, req.Group, false, func(now time.Time, g *membership.Group, reply func([]membership.Code)) {
		g.Leave(now, leavers, reply)
	})
	if errors.Is(err, errNoSuchMember) {
		codes, err = slices.Repeat([]membership.Code{membership.UnknownMemberID}, len(leavers)), nil
	}
	resp.ErrorCode = coordinatorCode(err)
	for i, code := range codes {
		if single {
			resp.ErrorCode = int16(code)
		}
		resp.Members = append(resp.Members, kmsg.LeaveGroupResponseMember{MemberID: req.Members[i].MemberID, InstanceID: req.Members[i].InstanceID, ErrorCode: int16(code)})
	}
	return resp
}
