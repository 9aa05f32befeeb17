package kafka

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"geminga/internal/base/audit"
	"geminga/internal/base/formats"
	"geminga/internal/base/meta"
	"geminga/internal/base/name"
	"geminga/internal/base/removal"
	"geminga/internal/topics/access"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/policy"
)

const (
	// longestAdminRequest bounds the timeout that a client may ask for.
	longestAdminRequest = time.Minute
	// topicChangesAtOnce bounds the topics that one request works on together.
	topicChangesAtOnce = 8
)

var topicAdminCodings = []coding{
	{catalog.ErrExists, kerr.TopicAlreadyExists},
	{catalog.ErrTopicNotFound, kerr.UnknownTopicOrPartition},
	{catalog.ErrNamespaceNotFound, kerr.PolicyViolation},
	{catalog.ErrTooManyPartitions, kerr.InvalidPartitions},
	{catalog.ErrFewerPartitions, kerr.InvalidPartitions},
	{catalog.ErrInvalid, kerr.InvalidPartitions},
	{catalog.ErrLimit, kerr.PolicyViolation},
	{catalog.ErrReadOnly, kerr.PolicyViolation},
	{formats.ErrNotYet, kerr.PolicyViolation},
	{removal.ErrFrozen, kerr.PolicyViolation},
	{policy.ErrInvalid, kerr.InvalidConfig},
	{name.ErrInvalid, kerr.InvalidTopicException},
	{meta.ErrBadRecord, kerr.UnknownServerError},
}

// topicAdminCode gives REQUEST_TIMED_OUT to whatever may pass, and may have taken effect.
func topicAdminCode(err error) int16 {
	if errors.Is(err, kerr.NotLeaderForPartition) {
		return kerr.RequestTimedOut.Code
	}
	return codeOf(err, kerr.RequestTimedOut, topicAdminCodings...)
}

// topicChange is the part of an administrative request that is about one topic.
type topicChange struct {
	asked topicRef
	// apply is given the topic, or the zero one if it is to be created. It returns
	// what the audit trail is to show of the change, if anything.
	apply func(context.Context, kafkaTopic) (value any, _ error)

	// These are set by topicAdmin.run.
	topic kafkaTopic
	err   error
}

// topicAdmin is a request that changes topics. It takes the rights, and leaves the
// audit records, that the REST routes do.
type topicAdmin struct {
	// why is the request's summary in the audit trail.
	why           string
	creates       bool
	validateOnly  bool
	timeoutMillis int32
}

// run makes the changes, and returns those that need an answer: one for each topic.
func (a topicAdmin) run(c *conn, r request, changes []*topicChange) []*topicChange {
	changes = refuseRepeats(changes)
	ctx, cancel := context.WithTimeoutCause(r.ctx, min(max(time.Duration(a.timeoutMillis)*time.Millisecond, requestTimeout), longestAdminRequest), errTimeout)
	defer cancel()
	away := c.server.opts.Catalog.Barrier(ctx) // No change rests on a right that is gone.
	finder := c.topicFinder(access.TenantAdmin)
	var work errgroup.Group
	work.SetLimit(topicChangesAtOnce)
	for _, change := range changes {
		if change.err != nil {
			continue
		}
		if away != nil {
			change.err = errCatalogAway
			continue
		}
		change.topic, change.err = finder.cached(change.asked.name, change.asked.id)
		if a.creates && errors.Is(change.err, kerr.UnknownTopicOrPartition) {
			change.err = nil
		}
		if change.err == nil {
			work.Go(func() error {
				change.err = a.apply(ctx, c, r, change)
				return nil
			})
		}
	}
	_ = work.Wait() // Each change has its own error.
	return changes
}

func (a topicAdmin) apply(ctx context.Context, c *conn, r request, change *topicChange) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err := c.server.opts.Broker.RequireFormat(ctx, formats.Kafka); err != nil {
		return err
	}
	about := change.topic.Name
	if a.creates {
		about = c.topicName(change.asked.name)
	}
	value, err := change.apply(ctx, change.topic)
	status := http.StatusOK
	if code := topicAdminCode(err); code == kerr.RequestTimedOut.Code {
		status = http.StatusServiceUnavailable
	} else if code != 0 {
		return err
	}
	if !a.validateOnly {
		var body []byte
		if value != nil {
			body, _ = json.Marshal(value) // It is made of numbers and texts.
		}
		c.server.opts.Trail.Request(ctx, audit.Event{
			Actor: audit.ActorFrom(ctx), Kind: string(removal.Topic), Name: about.String(), Why: a.why,
			Details: map[string]string{"route": "Kafka " + kmsg.NameForKey(r.key)},
		}, body, status)
	}
	return err
}

// refuseRepeats keeps the first change of each topic, and fails it if there are others.
func refuseRepeats(changes []*topicChange) (distinct []*topicChange) {
	first := map[topicRef]*topicChange{}
	for _, change := range changes {
		if earlier := first[change.asked]; earlier != nil {
			earlier.err = errRepeatedTopic
			continue
		}
		first[change.asked], distinct = change, append(distinct, change)
	}
	return distinct
}

var errRepeatedTopic = refusal{kerr.InvalidRequest, "the request names this topic more than once"}

var errAssignedReplicas = refusal{kerr.InvalidReplicaAssignment,
	"replica assignments are not supported, since bookies hold the copies and the cluster chooses leaders; give counts instead"}

func refuseAs(code *kerr.Error, format string, args ...any) error {
	return refusal{code, fmt.Sprintf(format, args...)}
}
