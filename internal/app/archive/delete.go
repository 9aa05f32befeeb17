package archive

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// Deleted is what a deletion has done.
type Deleted struct {
	IDs        []string `json:"ids"`
	FreedBytes int64    `json:"freedBytes"`
}

// Delete removes backups, and the pieces that no other needs. It refuses while a backup
// is being made. After a failure or an interruption, the same call goes on.
func (a *Archive) Delete(ctx context.Context, ids []string) (Deleted, error) {
	a.meter.begin("deleting", 0)
	result := Deleted{IDs: slices.Compact(slices.Sorted(slices.Values(ids)))}
	all, err := a.listFiles(ctx)
	if err != nil {
		return Deleted{}, err
	}
	for _, id := range result.IDs {
		if !idPattern.MatchString(id) {
			return Deleted{}, faultf(ErrNoBackup, "%.64q is not the id of a backup; geminga backup list shows the ids", id)
		}
		if _, err := a.find(all, id); err != nil {
			return Deleted{}, err
		}
	}

	m := marker{Origin: Origin{ID: newID(time.Now(), "")}, Process: a.opts.Process}
	mark := func(ctx context.Context) error { return a.writeMarker(ctx, deletingPrefix+m.ID, m) }
	defer func() {
		ctx, cancel := tidying(ctx)
		defer cancel()
		if err := a.remove(ctx, deletingPrefix+m.ID); err != nil {
			a.warnf("new backups may be refused for %v: %v", staleAfter, err)
		}
	}()
	if err = mark(ctx); err == nil {
		err = whileBeating(ctx, func(ctx context.Context) error { return a.deleteMarked(ctx, &result) }, mark)
	}
	return result, err
}

func (a *Archive) deleteMarked(ctx context.Context, result *Deleted) error {
	all, err := a.survey(ctx)
	if err != nil {
		return err
	}
	var doomed, kept []*stored
	for _, s := range all {
		switch {
		case s.State == Running:
			return faultf(ErrBusy, "backup %s is being made on %s, and may need what would be freed; wait for it, or for %v if it was killed",
				s.ID, s.marker.Process.Host, staleAfter)
		case s.State == Newer:
			return s.unusable()
		case slices.Contains(result.IDs, s.ID):
			doomed = append(doomed, s)
		default:
			kept = append(kept, s)
		}
	}
	unneeded, err := a.unneeded(ctx, kept)
	if isFlaw(err) {
		a.warnf("no ledger data is freed, since what another backup needs is unknown; delete that one too: %v", err)
	} else if err != nil {
		return err
	}
	// First a backup stops being complete. Its other files go last, so that it can be named again.
	rest := map[string]int64{}
	for _, s := range doomed {
		if s.marker == nil { // Its marker still shows the last beat of the run that made it.
			err = a.writeMarker(ctx, fileKey(s.ID, kindMarker), marker{Origin: s.Origin, Stopped: true})
			rest[fileKey(s.ID, kindMarker)] = 0
		} else {
			err = a.abortUploads(ctx, filesPrefix(s.ID), piecesPrefix(s.Cluster.ID, s.ID))
		}
		if err != nil {
			return err
		}
		if err := a.remove(ctx, fileKey(s.ID, kindManifest)); err != nil {
			return err
		}
		maps.Copy(rest, s.files)
	}
	for _, objects := range []map[string]int64{unneeded, rest} {
		workers, ctx := errgroup.WithContext(ctx)
		workers.SetLimit(smallCalls)
		for key, size := range objects {
			result.FreedBytes += size
			workers.Go(func() error { return a.remove(ctx, key) })
		}
		if err := workers.Wait(); err != nil {
			return err
		}
	}
	return nil
}

// unneeded returns the pieces that none of some backups has made or recorded. It
// returns a flaw if a finished one cannot say what it needs (P4).
func (a *Archive) unneeded(ctx context.Context, kept []*stored) (map[string]int64, error) {
	sizes, err := a.sizes(ctx, ledgersPrefix)
	if err != nil {
		return nil, err
	}
	unfinished := map[string]bool{}
	for _, s := range kept {
		report := reporter(stopAtFlaw)
		if unfinished[s.ID] = s.unfinished(); s.unfinished() {
			report = func(error) error { return nil }
		} else if s.manifest == nil {
			return nil, s.unusable()
		}
		err := a.eachChain(ctx, s, report, func(c chain) {
			for _, p := range c.Pieces {
				delete(sizes, p.key(s.Cluster.ID, c.Ledger))
			}
		})
		if err != nil {
			return nil, err
		}
	}
	maps.DeleteFunc(sizes, func(key string, _ int64) bool {
		_, p, ours := parsePieceKey(key)
		return !ours || unfinished[p.Maker]
	})
	return sizes, nil
}

func (a *Archive) remove(ctx context.Context, key string) error {
	return a.retry(ctx, func() error { return a.store.Delete(ctx, key) })
}

// refuseDuringDeletion keeps a backup from counting on pieces that are about to go.
func (a *Archive) refuseDuringDeletion(ctx context.Context) error {
	markers, err := a.sizes(ctx, deletingPrefix)
	if err != nil {
		return err
	}
	for key := range markers {
		m, err := readRecord[marker](ctx, a, key, kindMarker)
		switch {
		case errors.Is(err, ErrDamaged): // It has ended, or the last check before the manifest must do.
		case err != nil:
			return err
		case a.underWay(m):
			return fmt.Errorf("%s is %w: backups are being deleted on %s; wait for that, or for %v if it was killed",
				a.store.URL(), ErrBusy, m.Process.Host, staleAfter)
		}
	}
	return nil
}
