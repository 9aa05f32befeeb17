package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"time"

	"geminga/internal/front/browse"
	"geminga/internal/front/view"
	"geminga/internal/topics/access"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/payload"
	"geminga/internal/topics/schema"
	"geminga/internal/topics/topic"
)

var browseRoutes = []route{
	on("GET", topicViewPath+"/messages", access.Consume, (*Server).browse, "Read a page of messages, decoded by their schemas").
		query("from", "time", "direction", "page", "limit", "maxBytes", "decode").gives(view.Messages{}),
}

const (
	maxMessagesPage = 500
	// maxDecoders bounds the parsed schemas that a page keeps, and schemaPatience the wait for one.
	maxDecoders    = 16
	schemaPatience = 3 * time.Second
)

// browsing is a request for a page of messages.
type browsing struct {
	browse.Options
	// since, if set, is a time that stands for the point in From.
	since  *int64
	decode bool
}

func (r *request) browsing() (b browsing, _ error) {
	var errs [4]error
	b.Limit, errs[0] = r.count("limit", "20", 1, maxMessagesPage)
	b.MaxBytes, errs[1] = r.count("maxBytes", "16384", 4, browse.MaxText)
	b.decode, errs[2] = r.flag("decode", true)
	query := r.URL.Query()
	from, at, page, direction := query.Get("from"), query.Get("time"), query.Get("page"), query.Get("direction")
	var err error
	switch {
	case direction != "" && direction != "forward" && direction != "backward":
		err = fmt.Errorf("direction must be forward or backward, not %.40q", direction)
	case page != "" && from+at+direction != "", from != "" && at != "":
		err = errors.New("give only one of from, time and page, and no direction with a page")
	case page != "":
		b.From, err = browse.ParseToken(page)
	case at != "":
		b.since, b.From.Backward = new(int64), direction == "backward"
		*b.since, errs[3] = wholeNumber("time", at, 0, math.MaxInt64)
	default:
		from = cmp.Or(from, "latest")
		b.From, err = browse.ParseStart(from, direction == "backward" || direction == "" && from == "latest")
	}
	if err != nil {
		return b, fail(http.StatusBadRequest, "Cannot tell where to start: %v", err)
	}
	return b, cmp.Or(errs[:]...)
}

// browse holds a slot until the answer has been sent.
func (s *Server) browse(ctx context.Context, r *request) (any, error) {
	b, err := r.browsing()
	if err != nil {
		return nil, err
	}
	found, err := r.resolveLog(ctx, s.resolveForReading)
	if err != nil {
		return nil, err
	}
	release, err := s.messageSlots.take(ctx, r.relayed())
	if err != nil {
		return nil, err
	}
	page, err := errand[view.Messages]{
		method: http.MethodGet, view: true, path: "/messages?" + r.URL.Query().Encode(),
		here: func(ctx context.Context, t *topic.Topic) (view.Messages, error) {
			if b.decode {
				b.Decoder = s.decoders(ctx, found.Topic)
			}
			return b.read(ctx, t)
		},
	}.run(ctx, s, r, r.topic)
	var answer response
	if err == nil {
		answer, err = jsonResponse(page)
	}
	return answer.thenRelease(release, err)
}

// read starts again if trimming or compaction has taken what it was reading.
func (b browsing) read(ctx context.Context, t *topic.Topic) (page view.Messages, err error) {
	if b.since != nil {
		if b.From.Point, err = pointAt(ctx, t, *b.since); err != nil {
			return page, err
		}
	}
	for {
		walk, err := t.WalkFrom(b.From.ID)
		if err != nil {
			return page, err
		}
		b.Oldest, b.Next, b.Start = walk.Oldest, walk.Next, walk.Start
		gathered, visit := browse.NewPage(b.Options), walk.Forward
		if b.From.Backward {
			visit = walk.Backward
		}
		err = visit(ctx, func(s topic.Stored) bool { return gathered.Add(s.ID, s.Entry) })
		if err == nil || ctx.Err() != nil || !t.Overtook(walk.History) {
			return gathered.Finish(), err
		}
	}
}

func pointAt(ctx context.Context, t *topic.Topic, millis int64) (point browse.Point, err error) {
	if point.ID, err = t.FindTime(ctx, time.UnixMilli(millis), true); err != nil {
		return point, err
	}
	walk, err := t.WalkFrom(point.ID)
	if err != nil {
		return point, err
	}
	err = walk.Forward(ctx, func(s topic.Stored) bool {
		point = browse.FirstSince(s.ID, s.Entry, millis)
		return false
	})
	return point, err
}

// decoders waits at most once for a registry that does not answer.
func (s *Server) decoders(ctx context.Context, t catalog.Topic) func(schema.Version) *payload.Decoder {
	known := map[schema.Version]*payload.Decoder{}
	var away *payload.Decoder
	return func(version schema.Version) *payload.Decoder {
		if d := cmp.Or(known[version], away); d != nil {
			return d
		}
		if len(known) == maxDecoders {
			clear(known)
		}
		ctx, cancel := context.WithTimeout(ctx, schemaPatience)
		defer cancel()
		switch stored, err := s.schemaOf(ctx, t, version); {
		case err == nil:
			known[version] = payload.New(stored.Schema)
		case errors.Is(err, schema.ErrNotFound):
			known[version] = payload.Failed(err)
		default:
			away = payload.Failed(fmt.Errorf("the schema cannot be read: %w", err))
		}
		return cmp.Or(known[version], away)
	}
}

// schemaOf gives the schema of plain bytes as the latest of a topic that has none.
func (s *Server) schemaOf(ctx context.Context, t catalog.Topic, version schema.Version) (schema.Stored, error) {
	switch {
	case version != browse.Latest:
		return s.opts.Schemas.Get(ctx, t, version)
	case s.opts.Schemas.Typed(ctx, t):
		return s.opts.Schemas.Latest(ctx, t)
	}
	return schema.Stored{}, nil
}
