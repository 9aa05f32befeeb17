package kafka

import (
	"context"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"

	"geminga/internal/topics/access"
)

// maxGroupIDBytes is the longest subscription name that a grant can have.
const maxGroupIDBytes = 1024

// errGrantsAway stands in for a refusal that rests on a stale cache, which clients would take as final.
var errGrantsAway = refusal{kerr.CoordinatorLoadInProgress, "the metadata store does not answer, so grants cannot be read; try again"}

func groupAPIs() []api {
	return []api{
		on(0, 9, (*conn).joinGroup), on(0, 5, (*conn).syncGroup), on(0, 4, (*conn).heartbeat), on(0, 5, (*conn).leaveGroup),
		on(0, 1, (*conn).consumerGroupHeartbeat), on(0, 1, (*conn).consumerGroupDescribe),
		on(0, 6, (*conn).describeGroups), on(0, 5, (*conn).listGroups), on(0, 3, (*conn).deleteGroups),
	}
}

// grouping is what a connection remembers so that a heartbeat searches no namespace.
type grouping struct {
	// topic is the last that the role was found to be allowed to consume, or empty if the namespace's grants decide.
	topic   string
	matches regexMatches
}

// groupJudge judges the groups of one request. A group id is a subscription's name, which
// a role may use if it may consume under that name from some topic of the namespace.
type groupJudge struct {
	conn *conn
	// searched says that the connection's grouping.topic is up to date with the cache.
	searched bool
	// asked says that the cache has been told to catch up, and current that it has.
	asked, current bool
}

func (c *conn) groupJudge() *groupJudge { return &groupJudge{conn: c} }

// mayUseGroup is groupJudge.mayUse for one group.
func (c *conn) mayUseGroup(ctx context.Context, group string) error {
	return c.groupJudge().mayUse(ctx, group)
}

// mayUse returns an error with Kafka's code unless the caller may join, see and commit for a group.
// An offset also takes access.Consume on its own topic.
func (j *groupJudge) mayUse(ctx context.Context, group string) error {
	if group == "" || len(group) > maxGroupIDBytes || !utf8.ValidString(group) {
		return refusal{kerr.InvalidGroupID, fmt.Sprintf("a group id must be 1 to %d bytes of UTF-8", maxGroupIDBytes)}
	}
	return j.judge(ctx, group)
}

// judge takes an empty group to mean any.
func (j *groupJudge) judge(ctx context.Context, group string) error {
	err := j.cached(group)
	if err != nil && !j.asked {
		j.catchUp(ctx)
		err = j.cached(group)
	}
	switch {
	case err == nil:
		return nil
	case j.current && errors.Is(err, access.ErrDenied):
		return refusal{kerr.GroupAuthorizationFailed, err.Error()}
	}
	return errGrantsAway
}

func (j *groupJudge) catchUp(ctx context.Context) {
	j.asked, j.current, j.searched = true, j.conn.server.opts.Catalog.CaughtUp(ctx), false
}

func (j *groupJudge) cached(group string) error {
	known := &j.conn.grouping
	if err := j.through(known.topic, group); err == nil || j.searched {
		return err
	}
	j.searched, known.topic = true, j.consumableTopic()
	return j.through(known.topic, group)
}

func (j *groupJudge) consumableTopic() string {
	if j.through("", "") == nil {
		return ""
	}
	topics, _ := j.conn.server.opts.Catalog.CachedTopics(j.conn.namespace) // What cannot be listed grants nothing.
	for _, t := range topics {
		if j.conn.sees(t) && j.through(t.Name.Local, "") == nil {
			return t.Name.Local
		}
	}
	return ""
}

func (j *groupJudge) through(topic, group string) error {
	c := j.conn
	return c.server.opts.Guard.CheckCached(c.caller(), access.Consume, access.OnTopic(c.topicName(topic), group))
}
