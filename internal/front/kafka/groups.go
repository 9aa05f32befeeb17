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

func groupAPIs() []api { return nil }

// grouping is what a connection remembers between requests about groups.
type grouping struct{}

// groupJudge judges the groups of one request. A group id is a subscription's name, which
// a role may use if it may consume under that name from some topic of the namespace.
type groupJudge struct {
	conn *conn
	// topic is one that the role may consume from, or empty if the namespace's grants decide.
	topic string
	// searched says that topic is up to date with the cache.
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
		j.asked, j.current, j.searched = true, j.conn.server.opts.Catalog.CaughtUp(ctx), false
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

func (j *groupJudge) cached(group string) error {
	err := j.through(j.topic, group)
	if err == nil || j.searched {
		return err
	}
	j.searched, j.topic = true, ""
	if j.through("", "") != nil {
		topics, _ := j.conn.server.opts.Catalog.CachedTopics(j.conn.namespace) // What cannot be listed grants nothing.
		for _, t := range topics {
			if j.conn.sees(t) && j.through(t.Name.Local, "") == nil {
				j.topic = t.Name.Local
				break
			}
		}
	}
	return j.through(j.topic, group)
}

func (j *groupJudge) through(topic, group string) error {
	c := j.conn
	return c.server.opts.Guard.CheckCached(c.caller(), access.Consume, access.OnTopic(c.topicName(topic), group))
}
