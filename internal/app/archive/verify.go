package archive

import (
	"context"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"geminga/internal/cluster/backup"
)

// Verified is what reading all of a backup has shown.
type Verified struct {
	Backup
	// Problems name all that is missing or damaged. The backup is whole only if there are none.
	Problems []string `json:"problems"`
}

// Verify reads every byte of the backup with an id, or of the newest for "". Its error
// means that it could not tell; what is wrong with the backup is in the result.
func (a *Archive) Verify(ctx context.Context, id string) (Verified, error) {
	a.meter.begin("looking for backups", 0)
	all, err := a.survey(ctx)
	if err != nil {
		return Verified{}, err
	}
	s, err := a.find(all, id)
	if err != nil {
		return Verified{}, err
	}
	return (&verifier{Archive: a, sound: map[soundPiece]bool{}}).verify(ctx, s)
}

// VerifyAll is Verify for every backup, oldest first. It reads a shared piece once.
func (a *Archive) VerifyAll(ctx context.Context) (results []Verified, _ error) {
	a.meter.begin("looking for backups", 0)
	all, err := a.survey(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := a.find(all, ""); err != nil {
		return nil, err
	}
	v := &verifier{Archive: a, sound: map[soundPiece]bool{}}
	for _, s := range all {
		result, err := v.verify(ctx, s)
		if err != nil {
			return results, err
		}
		results = append(results, result)
	}
	return results, nil
}

type verifier struct {
	*Archive

	mu       sync.Mutex
	sound    map[soundPiece]bool
	problems []string // Of the backup being read.
}

type soundPiece struct {
	key      string
	checksum uint64
}

func (v *verifier) verify(ctx context.Context, s *stored) (Verified, error) {
	result := Verified{Backup: s.Backup}
	if s.manifest == nil {
		result.Problems = []string{s.unusable().Error()}
		return result, nil
	}
	v.problems = []string{}
	v.meter.begin("reading "+s.ID, s.Bytes)
	o, err := v.open(ctx, s.manifest, v.report)
	if err != nil {
		return result, err
	}
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(v.opts.Parallel)
	err = v.eachRecord(ctx, s.manifest, v.report, func(topic string, r catalogRecord) error {
		if r.Point != nil {
			for _, l := range r.Point.Ledgers() {
				workers.Go(func() error { return v.verifyLedger(ctx, o, topic, r.Point.Partition, l) })
			}
		}
		return context.Cause(ctx)
	})
	if failure := workers.Wait(); failure != nil {
		err = failure
	}
	slices.Sort(v.problems)
	if result.Problems = v.problems; len(v.problems) > 0 {
		result.State = Damaged
	}
	return result, err
}

func (v *verifier) report(flaw error) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.problems = append(v.problems, flaw.Error())
	return nil
}

func (v *verifier) verifyLedger(ctx context.Context, o *opened, topic string, of backup.Partition, l backup.Ledger) error {
	progress := &tally{meter: &v.meter}
	defer progress.set(l.Bytes)
	pieces, err := o.checkLedger(topic, of, l, v.report)
	for i := 0; i < len(pieces) && err == nil; i++ {
		err = reporter(v.report).of(inPartition(topic, of, v.verifyPiece(ctx, o, l.ID, pieces[i], progress)))
	}
	return err
}

func (v *verifier) verifyPiece(ctx context.Context, o *opened, ledger int64, p piece, progress *tally) error {
	name, before := soundPiece{p.key(o.Cluster.ID, ledger), p.Checksum}, progress.n
	v.mu.Lock()
	known := v.sound[name]
	v.mu.Unlock()
	if known {
		return nil
	}
	err := v.retryRead(ctx, func() error {
		progress.set(before)
		return o.readPiece(ctx, ledger, p, progress)
	})
	v.mu.Lock()
	defer v.mu.Unlock()
	v.sound[name] = err == nil
	return err
}
