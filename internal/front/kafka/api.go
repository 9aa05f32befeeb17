package kafka

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// api is one kind of request that works.
type api struct {
	key            int16
	oldest, newest int16
	handle         func(*conn, request, kmsg.Request) kmsg.Response
}

// on declares that a handler answers the versions from oldest through newest.
//
// A handler runs on the connection's goroutine, once every earlier reply has gone,
// and may block until r.ctx ends. It returns the reply, whose version is set for it,
// or an *encodedReply. If it returns nil, nothing is sent.
//
// Produce's runs at once, returns nil, and gives its reply to the slot that it gets from
// c.replies.reserve. Its records are valid only until it returns, unless r.own is set.
func on[R kmsg.Request](oldest, newest int16, handle func(*conn, request, R) kmsg.Response) api {
	var none R
	return api{none.Key(), oldest, newest, func(c *conn, r request, req kmsg.Request) kmsg.Response {
		return handle(c, r, req.(R))
	}}
}

// request is what a handler knows besides the request's body.
type request struct {
	// ctx ends with the connection, or when the server starts to close. It names the
	// caller for the audit trail. See bounded.
	ctx         context.Context
	key         int16
	version     int16
	correlation int32
	flexible    bool
	// clientID is the client's own text, cut to maxClientIDBytes.
	clientID string
	// own is set for a Produce that was too large for the connection's buffer. It is
	// the memory that the records lie in, with entry.HeaderSize bytes of room before
	// the frame. The handler may keep and change it.
	own []byte
}

// bounded returns a context for work that waits for storage, metadata or a peer.
func (r request) bounded() (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(r.ctx, requestTimeout, errTimeout)
}

type apiTable map[int16]api

func newAPITable() apiTable {
	table := apiTable{}
	for _, a := range slices.Concat(sessionAPIs(), produceAPIs(), fetchAPIs(), metadataAPIs(), groupAPIs(), offsetAPIs()) {
		table[a.key] = a
	}
	return table
}

func (t apiTable) sorted() []api {
	return slices.SortedFunc(maps.Values(t), func(a, b api) int { return cmp.Compare(a.key, b.key) })
}
