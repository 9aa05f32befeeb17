package sim

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	"geminga/internal/app/archive"
	"geminga/internal/cluster/backup"
	"geminga/internal/storage/objstore"
	"geminga/test/history"
)

// watchedSource notes what a backup is told.
type watchedSource struct {
	backup.Source
	cluster *cluster

	mu      sync.Mutex
	entries map[int64]int64 // By ledger.
}

func (s *watchedSource) Begin(ctx context.Context, id string, scope backup.Scope) (backup.Cluster, error) {
	s.cluster.mu.Lock()
	s.cluster.backups = append(s.cluster.backups, id)
	s.cluster.mu.Unlock()
	return s.Source.Begin(ctx, id, scope)
}

func (s *watchedSource) Points(ctx context.Context, id string, partitions []backup.Partition, visit func(backup.Point) error) error {
	return s.Source.Points(ctx, id, partitions, func(p backup.Point) error {
		s.mu.Lock()
		for _, l := range p.Segments {
			s.entries[l.ID] = l.Entries
		}
		s.mu.Unlock()
		return visit(p)
	})
}

func (c *cluster) backupSource(m *machine) backup.Source {
	return backup.NewClient(&http.Client{Transport: c.http.Transport}, "http://"+m.address(httpPort))
}

// backUp may fail, like most operations. One that succeeds must verify, and must
// hold each entry that a client had been told of and that is not trimmed.
func (o operator) backUp(m *machine) {
	ctx, cancel := context.WithTimeout(o.ctx, patience)
	defer cancel()
	_, shown := o.witness.snapshot()
	source := &watchedSource{Source: o.backupSource(m), cluster: o.cluster, entries: map[int64]int64{}}
	a := archive.New(objstore.NewMemory("s3://backups", o.plan.seed), archive.Options{})
	_, err := a.Create(ctx, source, archive.CreateOptions{})
	o.log.Info("a backup ends", "error", err)
	if backup.Final(err) {
		o.history.Violate(history.Misbehaved, "a backup fails for good, though nothing is damaged: %v", err)
	}
	if err != nil {
		return
	}
	if _, err := a.Verify(o.ctx, ""); err != nil {
		o.history.Violate(history.Lost, "a finished backup does not verify: %v", err)
	}
	for _, t := range o.topics {
		keys := o.keys("partitions/" + o.storedID("persistent/"+t.kafkaName()) + "/")
		for id, last := range shown {
			listed := slices.ContainsFunc(keys, func(key string) bool { return strings.HasSuffix(key, fmt.Sprintf("/%016x", id)) })
			if listed && source.entries[id] <= last {
				o.history.Violate(history.Lost, "%s: a backup has %d entries of ledger %d, after a client was told of entry %d", t.name, source.entries[id], id, last)
			}
		}
	}
}

// endBackups spares a run the wait for the pins of those that were cut short.
func (o operator) endBackups() error {
	for ; len(o.backups) > 0; o.backups = o.backups[1:] {
		if err := o.backupSource(pick(o.rng, o.brokers...)).End(o.ctx, o.backups[0]); err != nil {
			return err
		}
	}
	return nil
}
