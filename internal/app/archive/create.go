package archive

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"geminga/internal/cluster/backup"
)

// CreateOptions says what to back up.
type CreateOptions struct {
	// Namespaces are written tenant/namespace. None means all.
	Namespaces []string
	// Afresh reuses nothing but what an interrupted run with Afresh has copied.
	Afresh bool
}

// Created is a backup that was just made.
type Created struct {
	Backup
	// CopiedBytes and ReusedBytes add up to the size of its pieces.
	CopiedBytes int64 `json:"copiedBytes"`
	ReusedBytes int64 `json:"reusedBytes"`
}

// creation is one run of Create.
type creation struct {
	*Archive
	source   backup.Source
	marker   marker
	manifest manifest
	chains   partWriter
	others   []*stored
	result   Created
}

// Create backs up a cluster. After a failure or an interruption, the next call takes
// new points under a new id, and reuses what this one has copied.
func (a *Archive) Create(ctx context.Context, source backup.Source, opts CreateOptions) (Created, error) {
	a.meter.begin("starting", 0)
	c := &creation{Archive: a, source: source}
	if err := c.begin(ctx, opts); err != nil {
		return Created{}, err
	}
	err := c.mark(ctx)
	if err == nil {
		err = whileBeating(ctx, c.copyAll, c.mark, c.renew)
	}
	if err != nil {
		c.stop(ctx)
		return Created{}, err
	}
	// The pins go first, since nobody cleans up after a backup with a manifest.
	a.meter.begin("finishing", 0)
	if err := c.release(ctx, c.marker.ID); err != nil {
		a.warnf("%v", err)
	}
	if err := whileBeating(ctx, c.commit, c.mark); err != nil {
		c.stop(ctx)
		return Created{}, err
	}
	c.result.Backup = Backup{Origin: c.manifest.Origin, Contents: c.manifest.Contents, State: Complete}
	return c.result, nil
}

func (c *creation) begin(ctx context.Context, opts CreateOptions) error {
	if err := c.retry(ctx, func() error { return c.store.Prepare(ctx) }); err != nil {
		return err
	}
	all, err := c.listFiles(ctx)
	if err != nil {
		return err
	}
	var newest string
	if len(all) > 0 {
		newest = all[len(all)-1].ID
	}
	now := time.Now().UTC()
	origin := Origin{ID: newID(now, newest), Time: now, Namespaces: slices.Compact(slices.Sorted(slices.Values(opts.Namespaces)))}
	err = c.retry(ctx, func() (err error) {
		origin.Cluster, err = c.source.Begin(ctx, origin.ID, backup.Scope{Namespaces: origin.Namespaces})
		return err
	})
	switch {
	case err != nil:
	case origin.Cluster.Version > backup.Version:
		err = faultf(ErrNewer, "the cluster is of a later release than this command; use the cluster's own geminga")
	case !clusterPattern.MatchString(origin.Cluster.ID):
		err = fmt.Errorf("the cluster gives %.80q as its id; check that --admin-url is the HTTP port of a geminga broker", origin.Cluster.ID)
	}
	if err != nil {
		tidy, cancel := tidying(ctx)
		defer cancel()
		_ = c.source.End(tidy, origin.ID) // It has pinned nothing yet, and lapses anyway.
		return err
	}
	c.marker = marker{Origin: origin, Afresh: opts.Afresh, Process: c.opts.Process}
	c.manifest.Origin = origin
	c.chains = partWriter{archive: c.Archive, id: origin.ID, kind: kindLedgers}
	return nil
}

func (c *creation) mark(ctx context.Context) error {
	return c.writeMarker(ctx, fileKey(c.marker.ID, kindMarker), c.marker)
}

func (c *creation) renew(ctx context.Context) error {
	return c.retry(ctx, func() error { return c.source.Renew(ctx, c.marker.ID) })
}

func (c *creation) copyAll(ctx context.Context) error {
	if err := c.refuseDuringDeletion(ctx); err != nil {
		return err
	}
	all, err := c.survey(ctx)
	if err != nil {
		return err
	}
	c.others = slices.DeleteFunc(all, func(s *stored) bool { return s.ID == c.marker.ID || s.Cluster.ID != c.marker.Cluster.ID })
	c.tidyAfterKilled(ctx)
	stock, err := c.takeStock(ctx)
	if err != nil {
		return err
	}
	if err := c.copyCatalog(ctx); err != nil {
		return err
	}
	return c.copyLedgers(ctx, stock)
}

// copyCatalog takes the points. A walk that fails starts again, since its order is
// what makes it consistent.
func (c *creation) copyCatalog(ctx context.Context) error {
	c.meter.begin("reading the catalog and the partitions", 0)
	parts := partWriter{archive: c.Archive, id: c.marker.ID, kind: kindCatalog}
	add := func(r catalogRecord) error {
		c.manifest.count(r)
		return parts.add(ctx, r)
	}
	err := c.retry(ctx, func() error {
		parts.restart()
		c.manifest.Contents = Contents{}
		return backup.Walk(ctx, c.source, c.marker.ID, c.marker.Namespaces, func(item backup.Item, points []backup.Point) error {
			err := add(catalogRecord{Item: &item})
			for i := 0; i < len(points) && err == nil; i++ {
				err = add(catalogRecord{Point: &points[i]})
			}
			return err
		})
	})
	if err == nil {
		err = parts.flush(ctx)
	}
	c.manifest.CatalogParts = parts.written
	return err
}

// commit writes the manifest, once the store shows all that a restore would look for.
func (c *creation) commit(ctx context.Context) error {
	o, err := c.open(ctx, &c.manifest, stopAtFlaw)
	if err == nil {
		err = c.eachRecord(ctx, &c.manifest, stopAtFlaw, o.checkPoint)
	}
	if err != nil {
		return err
	}
	key := fileKey(c.marker.ID, kindManifest)
	if err := c.writeRecord(ctx, key, kindManifest, c.manifest); err != nil {
		return err
	}
	_, err = readRecord[manifest](ctx, c.Archive, key, kindManifest)
	return err
}

// stop records what a run that cannot go on has copied, and cleans up after it.
func (c *creation) stop(ctx context.Context) {
	c.meter.begin("cleaning up", 0)
	ctx, cancel := tidying(ctx)
	defer cancel()
	flushed := make(chan struct{})
	go func() {
		defer close(flushed)
		_ = c.chains.flush(ctx) // Without it, the next run reads those pieces back.
	}()
	// The cluster and the store each get their chance while the other is away.
	ended := c.source.End(ctx, c.marker.ID)
	<-flushed
	if err := errors.Join(ended, c.abortOwn(ctx, c.marker.ID)); err != nil {
		c.warnf("could not clean up, which the next backup will do: %v", err)
		return
	}
	c.marker.Stopped = true
	_ = c.mark(ctx) // Without it, the next run cleans up again.
}

// release drops a run's pins and unfinished uploads.
func (c *creation) release(ctx context.Context, id string) error {
	ctx, cancel := tidying(ctx)
	defer cancel()
	aborted := c.abortOwn(ctx, id)
	if aborted != nil {
		aborted = fmt.Errorf("backup %s may have left unfinished uploads: %w", id, aborted)
	}
	if err := c.retry(ctx, func() error { return c.source.End(ctx, id) }); err != nil {
		return errors.Join(aborted, fmt.Errorf("the pins of backup %s stay for up to %v: %w", id, backup.PinLifetime, err))
	}
	return aborted
}

func (c *creation) abortOwn(ctx context.Context, id string) error {
	return c.abortUploads(ctx, piecesPrefix(c.marker.Cluster.ID, id), filesPrefix(id))
}

// tidyAfterKilled cleans up after runs that could not. One that is alive after all
// loses its pins and fails, and nothing that it stored is touched.
func (c *creation) tidyAfterKilled(ctx context.Context) {
	for _, s := range c.others {
		if s.State != Incomplete || s.marker == nil || s.marker.Stopped || ctx.Err() != nil {
			continue
		}
		err := c.release(ctx, s.ID)
		if s.marker.Stopped = true; err == nil {
			err = c.writeMarker(ctx, fileKey(s.ID, kindMarker), *s.marker)
		}
		if err != nil && ctx.Err() == nil {
			c.warnf("%v", err)
		}
	}
}
