package node

import (
	"context"
	"errors"
	"slices"
)

// stops holds the ways to stop some parts, in the order of their starting.
type stops []func(context.Context) error

func (s *stops) push(stop func(context.Context) error) { *s = append(*s, stop) }

func (s *stops) add(stop func() error) {
	s.push(func(context.Context) error { return stop() })
}

// addSure adds a stop that cannot fail.
func (s *stops) addSure(stop func()) {
	s.push(func(context.Context) error {
		stop()
		return nil
	})
}

// run stops every part, the last first.
func (s stops) run(ctx context.Context) (err error) {
	for _, stop := range slices.Backward(s) {
		err = errors.Join(err, stop(ctx))
	}
	return err
}
