package main

import (
	"context"
	"errors"
	"fmt"
	"math"

	"golang.org/x/sync/errgroup"

	"geminga/internal/app/perf"
)

const (
	backlogMessageSize = 64 << 10
	// runway is the messages at the backlog's end that the reader leaves, so that
	// its prefetching never reaches those of the steady load.
	runway = 2 * backlogInFlight
)

var catchUpLayout = layout{brokers: 1, bookies: 3, quorums: defaultQuorums}

// A catchUpResult is one window of the steady load on a topic with a backlog.
type catchUpResult struct {
	WithReader         bool        `json:"withReader"`
	BacklogMiB         int         `json:"backlogMiB"`
	Load               perf.Result `json:"load"`
	ReaderMiBPerSecond float64     `json:"readerMiBPerSecond"`
	EntryLogReads      int64       `json:"entryLogReads"`
	JournalReads       int64       `json:"journalReads"`
	// TailMisses counts the steady load's messages that were read from a bookie.
	TailMisses int64 `json:"tailMisses"`
	Met        bool  `json:"met"`
}

// A backlog is the start of a topic, in entries of one size.
type backlog struct {
	topic    string
	messages int64
	// entrySize is a message's size on a bookie.
	entrySize float64
}

func (s *storageSuite) measureCatchUp(ctx context.Context, c *cluster) error {
	cfg := s.load(workloadNamed("steady"), s.warmup, s.window)
	b := backlog{topic: cfg.Topic, messages: int64(s.backlogMiB) << 20 / backlogMessageSize}
	if err := c.createRetained(ctx, b.topic); err != nil {
		return err
	}
	written, err := increaseDuring(ctx, c.bookies, func() error {
		return writeBacklog(ctx, c.newDriver, b.topic, b.messages+runway, backlogMessageSize)
	})
	if err != nil {
		return err
	}
	if b.entrySize = written.of(bytesWritten) / written.of(entriesWritten); written.err != nil {
		return written.err
	}
	// The reader comes first, so that the window without it is clear of the backlog's last flush.
	var results [2]catchUpResult
	for i, withReader := range []bool{true, false} {
		r := &results[1-i]
		r.WithReader, r.BacklogMiB = withReader, s.backlogMiB
		moved, err := increaseDuring(ctx, c.bookies, func() error { return s.applySteady(ctx, c, cfg, b, r) })
		if err != nil {
			return err
		}
		r.EntryLogReads, r.JournalReads = int64(moved.of(entryLogReads)), int64(moved.of(journalReads))
		r.TailMisses = b.smallEntries(moved.of(entriesRead), moved.of(bytesRead), cfg.Size)
		if moved.err != nil {
			return moved.err
		}
		r.Met = r.JournalReads == 0 && r.TailMisses == 0
	}
	s.report.CatchUp = results[:]
	return nil
}

// applySteady runs the load, with a reader through its window if r calls for one.
func (s *storageSuite) applySteady(ctx context.Context, c *cluster, cfg perf.Config, b backlog, r *catchUpResult) error {
	var (
		background errgroup.Group
		read       int64
		hooks      perf.Hooks
	)
	readCtx, stopReading := context.WithCancel(ctx)
	defer stopReading()
	if r.WithReader {
		if err := evictLedgers(c); err != nil {
			return err
		}
		hooks.WindowClosed = stopReading
		hooks.WindowOpened = func() {
			s.startProfiles(ctx, &background, "catch-up", c.servers())
			background.Go(func() (err error) {
				read, err = b.readRepeatedly(readCtx, c)
				return err
			})
		}
	}
	result, err := apply(ctx, c.newDriver, cfg, hooks)
	stopReading()
	if err := errors.Join(err, background.Wait()); err != nil {
		return err
	}
	if r.WithReader && read == 0 {
		return errors.New("the catch-up reader got no message in the window")
	}
	r.Load, r.ReaderMiBPerSecond = *result, float64(read)/(1<<20)/result.Seconds
	return nil
}

// readRepeatedly returns the bytes that it had read when ctx ended.
func (b backlog) readRepeatedly(ctx context.Context, c *cluster) (bytes int64, err error) {
	for err == nil {
		err = readFromStart(ctx, c.serviceURL(), b.topic, b.messages, func(size int) { bytes += int64(size) })
		if ctx.Err() != nil {
			return bytes, nil
		}
		err = errors.Join(err, evictLedgers(c))
	}
	return bytes, err
}

// smallEntries works out how many of some entries were not the backlog's, from
// the bytes by which they fall short of all being so.
func (b backlog) smallEntries(entries, bytes float64, smallSize int) int64 {
	return max(0, int64(math.Round((entries*b.entrySize-bytes)/float64(backlogMessageSize-smallSize))))
}

// evictLedgers makes the next reads of the bookies' entry logs go to the disk.
func evictLedgers(c *cluster) error {
	for _, n := range c.bookies {
		if err := evictFromPageCache(n.dataDir()); err != nil {
			return fmt.Errorf("evict the files of %s from the page cache: %w", n.name, err)
		}
	}
	return nil
}
