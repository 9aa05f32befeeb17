package kafka

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/topics/access"
	"geminga/internal/topics/catalog"
)

func (c *conn) deleteGroups(r request, req *kmsg.DeleteGroupsRequest) kmsg.Response {
	ctx, cancel := r.bounded()
	defer cancel()
	resp, judge := kmsg.NewPtrDeleteGroupsResponse(), c.groupJudge()
	judge.catchUp(ctx)
	// Offsets are as a subscription is, which only those who may consume its topic can delete.
	permit := func(id catalog.ID) error {
		t, err := c.server.opts.Catalog.CachedTopic(id)
		if err == nil {
			err = c.judgeTopic(t.Name.Local, access.Consume)
		}
		switch {
		case err == nil, judge.current && errors.Is(err, catalog.ErrTopicNotFound):
			return nil
		case judge.current && errors.Is(err, kerr.TopicAuthorizationFailed):
			return refusal{kerr.GroupAuthorizationFailed, "the group has offsets on a topic that this role may not consume; delete the others alone"}
		}
		return errGrantsAway
	}
	for _, id := range req.Groups {
		err := judge.mayUse(ctx, id)
		if err == nil {
			err = c.server.opts.Broker.Groups().DeleteGroup(ctx, c.namespace, id, permit)
		}
		resp.Groups = append(resp.Groups, kmsg.DeleteGroupsResponseGroup{Group: id, ErrorCode: coordinatorCode(err), ErrorMessage: messageOf(err)})
	}
	return resp
}
