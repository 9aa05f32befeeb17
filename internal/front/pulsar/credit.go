package pulsar

import (
	"context"

	"geminga/internal/front/admission"
)

// take is for the connection's reader, which reads nothing while it waits.
func (c *conn) take(b *admission.Credit, n int64) error {
	if b.TryTake(n) {
		return nil
	}
	defer c.pause()()
	return b.Take(c.ctx, n)
}

// PublishBufferBytes returns the memory that sends hold on their way to the disk.
func (s *Server) PublishBufferBytes() int64 { return s.limits.BufferedBytes() }

// awaitLargeReply admits a small request that may get a large reply. They go one
// at a time, and only while the client reads what it is sent.
func (c *conn) awaitLargeReply(ctx context.Context) (release func(), err error) {
	select {
	case c.large <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	release = func() { <-c.large }
	if err := c.out.awaitRoom(ctx); err != nil {
		release()
		return nil, err
	}
	return release, nil
}
