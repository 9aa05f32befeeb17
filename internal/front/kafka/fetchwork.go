package kafka

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/errgroup"

	"geminga/internal/base/entry"
	"geminga/internal/topics/topic"
)

// readCode is codeOf for the requests that read a partition. Having no intact copy is a
// storage error, since a disk's read error may pass and repair may mend the rest, and
// Java's consumer throws at CORRUPT_MESSAGE.
func readCode(err error) int16 {
	return codeOf(err, kerr.KafkaStorageError,
		coding{topic.ErrOutOfRange, kerr.OffsetOutOfRange}, coding{topic.ErrClosed, kerr.NotLeaderForPartition},
		coding{entry.ErrUnreadable, kerr.CorruptMessage})
}

// checkEpoch compares the leader epoch that a client believes in, unless that is negative.
func (p ledPartition) checkEpoch(believed int32) error {
	switch {
	case believed < 0 || believed == p.epoch:
		return nil
	case believed < p.epoch:
		return kerr.FencedLeaderEpoch
	}
	return kerr.UnknownLeaderEpoch
}

// partitionWork is a request's work on its partitions, which load together and run a few at a time.
type partitionWork struct {
	conn   *conn
	ctx    context.Context
	finder topicFinder
	code   func(error) int16
	jobs   []func()
}

// add queues work on a partition of a topic, unless that was not found. The outcome goes to code.
func (w *partitionWork) add(t kafkaTopic, topicErr error, index, epoch int32, code *int16, work func(ledPartition) error) {
	err := topicErr
	if err == nil {
		_, _, err = w.conn.warm(t, index)
	}
	if *code = w.code(err); err != nil {
		return
	}
	w.jobs = append(w.jobs, func() {
		p, err := w.conn.partition(w.ctx, t, index)
		if err == nil {
			err = cmp.Or(p.checkEpoch(epoch), context.Cause(w.ctx))
		}
		if err == nil {
			err = work(p)
		}
		*code = w.code(err)
	})
}

func (w *partitionWork) find(kafkaName string) (kafkaTopic, error) {
	return w.finder.find(w.ctx, kafkaName, [16]byte{})
}

func (w *partitionWork) run() {
	var running errgroup.Group
	running.SetLimit(parallelReads)
	for _, job := range w.jobs {
		running.Go(func() error { job(); return nil })
	}
	_ = running.Wait() // None fails.
}
