package archive

import (
	"context"
	"errors"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"geminga/internal/cluster/backup"
)

// State says whether a backup can be restored, as far as a listing shows.
type State string

// The states of a backup. Only Verify looks at the ledgers of one that is Complete.
const (
	Complete   State = "complete"
	Running    State = "running"
	Incomplete State = "incomplete"
	Damaged    State = "damaged"
	Newer      State = "newer-format"
)

// Contents counts what a backup holds, or a restore brings.
type Contents struct {
	Topics     int64 `json:"topics"`
	Partitions int64 `json:"partitions"`
	Ledgers    int64 `json:"ledgers"`
	// Bytes is the size of the ledgers' entries.
	Bytes int64 `json:"bytes"`
}

func (c *Contents) count(r catalogRecord) {
	switch {
	case r.Point != nil:
		for _, ledger := range r.Point.Ledgers() {
			c.Ledgers++
			c.Bytes += ledger.Bytes
		}
	case r.Item.Kind == backup.KindTopic:
		c.Topics++
		c.Partitions += int64(max(r.Item.Partitions, 1))
	}
}

// Backup describes one backup. An unfinished one has no Contents.
type Backup struct {
	Origin
	Contents
	State State `json:"state"`
	// Problem says why it is Damaged or Newer.
	Problem string `json:"problem,omitempty"`
}

type manifest struct {
	Origin
	Contents
	CatalogParts []part `json:"catalogParts"`
	LedgerParts  []part `json:"ledgerParts"`
}

// stored is a backup as the store has it.
type stored struct {
	Backup
	files    map[string]int64 // The size of each key under its prefix.
	manifest *manifest        // Nil unless it is there and sound.
	marker   *marker          // Likewise, and read only if there is no manifest.
}

// List describes every backup, oldest first.
func (a *Archive) List(ctx context.Context) ([]Backup, error) {
	a.meter.begin("looking for backups", 0)
	all, err := a.survey(ctx)
	backups := make([]Backup, len(all))
	for i, s := range all {
		backups[i] = s.Backup
	}
	return backups, err
}

// listFiles returns every backup, oldest first, with no more than its id and its files.
func (a *Archive) listFiles(ctx context.Context) ([]*stored, error) {
	sizes, err := a.sizes(ctx, backupsPrefix)
	var all []*stored
	for _, key := range slices.Sorted(maps.Keys(sizes)) {
		match := filePattern.FindStringSubmatch(key)
		if match == nil {
			continue
		}
		if id := match[1]; len(all) == 0 || all[len(all)-1].ID != id {
			all = append(all, &stored{Backup: Backup{Origin: Origin{ID: id, Time: timeOfID(id)}}, files: map[string]int64{}})
		}
		all[len(all)-1].files[key] = sizes[key]
	}
	return all, err
}

// survey returns every backup, oldest first.
func (a *Archive) survey(ctx context.Context) ([]*stored, error) {
	all, err := a.listFiles(ctx)
	if err != nil {
		return nil, err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(smallCalls)
	for _, s := range all {
		group.Go(func() error {
			read := a.readMarker
			if _, ok := s.files[fileKey(s.ID, kindManifest)]; ok {
				read = a.readManifest
			}
			switch err := read(ctx, s); {
			case errors.Is(err, ErrNewer):
				s.State, s.Problem = Newer, err.Error()
			case errors.Is(err, ErrDamaged):
				s.State, s.Problem = Damaged, err.Error()
			default:
				return err
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return all, nil
}

func (a *Archive) readMarker(ctx context.Context, s *stored) error {
	s.State = Incomplete
	m, err := readRecord[marker](ctx, a, fileKey(s.ID, kindMarker), kindMarker)
	if errors.Is(err, ErrDamaged) || err == nil && (m.ID != s.ID || !clusterPattern.MatchString(m.Cluster.ID)) {
		return nil // It is incomplete either way.
	} else if err != nil {
		return err
	}
	if s.Origin, s.marker = m.Origin, &m; a.underWay(m) {
		s.State = Running
	}
	return nil
}

func (a *Archive) readManifest(ctx context.Context, s *stored) error {
	key := fileKey(s.ID, kindManifest)
	m, err := readRecord[manifest](ctx, a, key, kindManifest)
	switch {
	case err != nil:
		return err
	case m.ID != s.ID || !clusterPattern.MatchString(m.Cluster.ID):
		return a.damage(key, "is the manifest of another backup")
	case m.Cluster.Version > backup.Version:
		return a.blame(key, faultf(ErrNewer, "records of version %d", m.Cluster.Version))
	}
	s.Origin, s.Contents, s.manifest, s.State = m.Origin, m.Contents, &m, Complete
	for _, p := range m.CatalogParts {
		if err := a.checkSize(s.files, partKey(s.ID, kindCatalog, p.Number), p.Size); err != nil {
			return err
		}
	}
	for _, p := range m.LedgerParts {
		if err := a.checkSize(s.files, partKey(s.ID, kindLedgers, p.Number), p.Size); err != nil {
			return err
		}
	}
	return nil
}

func (a *Archive) checkSize(sizes map[string]int64, key string, want int64) error {
	if size, ok := sizes[key]; !ok {
		return a.damage(key, "is missing")
	} else if size != want {
		return a.damage(key, "has %d bytes, and should have %d", size, want)
	}
	return nil
}

// find returns the backup with an id, or the newest for "".
func (a *Archive) find(all []*stored, id string) (*stored, error) {
	if len(all) == 0 {
		return nil, faultf(ErrNoBackup, "there is no backup at %s; give the URL that geminga backup create was given", a.store.URL())
	}
	for _, s := range slices.Backward(all) {
		if id == "" || s.ID == id {
			return s, nil
		}
	}
	return nil, faultf(ErrNoBackup, "there is no backup %.64q at %s; geminga backup list shows the ids", id, a.store.URL())
}

// unfinished reports whether the backup has no manifest at all.
func (s *stored) unfinished() bool { return s.State == Running || s.State == Incomplete }

// unusable says why a backup cannot be restored, or returns nil.
func (s *stored) unusable() error {
	switch s.State {
	case Complete:
		return nil
	case Newer:
		return faultf(ErrNewer, "%s", s.Problem)
	case Damaged:
		return faultf(ErrDamaged, "%s", s.Problem)
	case Running:
		return faultf(ErrIncomplete, "it is incomplete, and still being made")
	}
	return faultf(ErrIncomplete, "it is incomplete: it has no manifest")
}
