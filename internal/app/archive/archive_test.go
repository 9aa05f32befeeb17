package archive

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"geminga/internal/cluster/backup"
	"geminga/internal/storage/objstore"
)

func inBubble(t *testing.T, test func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(newRig(t)) })
}

// atEveryStep repeats a test with n = 1, 2, ... until it reports that its work had fewer steps.
func atEveryStep(t *testing.T, test func(r *rig, n int) (reached bool)) {
	t.Helper()
	n := 1
	for reached := true; reached && !t.Failed(); n++ {
		inBubble(t, func(r *rig) { reached = test(r, n) })
	}
	if t.Failed() || n < 10 {
		t.Fatalf("stopped at step %d", n-1)
	}
}

func TestALaterBackupCopiesOnlyWhatIsNew(t *testing.T) {
	inBubble(t, func(r *rig) {
		first, before := r.create(CreateOptions{}), r.source.snapshot()
		if want := (Contents{Topics: 3, Partitions: 3, Ledgers: 4, Bytes: 4500}); first.Contents != want || first.ReusedBytes != 0 {
			r.Fatalf("made %+v, want %+v", first, want)
		}
		r.source.append("a/x/t", 2, 4)
		r.source.append("a/x/t", 5, 2)
		r.source.read = 0
		second := r.create(CreateOptions{})
		if r.source.read != 6 || second.ReusedBytes != first.CopiedBytes || second.ID <= first.ID {
			r.Fatalf("read %d entries for %+v, after %+v", r.source.read, second, first)
		}
		r.restores(first.ID, before)
		r.restores("", r.source.snapshot())
	})
}

func TestCreateStoppedAtEveryStep(t *testing.T) {
	for _, kill := range []bool{true, false} {
		atEveryStep(t, func(r *rig, n int) bool {
			reached, _ := r.stopAt(n, kill, func(ctx context.Context) error {
				_, err := r.archive().Create(ctx, r.source, CreateOptions{})
				return err
			})
			if !kill && len(r.source.pins)+r.store.Unfinished() > 0 {
				r.Fatalf("left pins %v, and %d uploads", r.source.pins, r.store.Unfinished())
			}
			all := r.list()
			for _, b := range all {
				if b.State == Complete {
					r.restores(b.ID, r.source.snapshot())
				} else {
					r.fails(b.ID)
				}
			}
			stored := r.keys(ledgersPrefix)
			made := r.create(CreateOptions{})
			r.restores(made.ID, r.source.snapshot())
			if now := r.keys(ledgersPrefix); len(now) != 6 {
				r.Fatalf("had %v, and then %v", stored, now)
			}
			// A run that is killed before it writes its marker has pinned nothing.
			if len(all) > 0 && len(r.source.pins)+r.store.Unfinished() > 0 {
				r.Fatalf("still has pins %v, and %d uploads", r.source.pins, r.store.Unfinished())
			}
			return reached
		})
	}
}

func TestRestoreStoppedAtEveryStep(t *testing.T) {
	atEveryStep(t, func(r *rig, n int) bool {
		made, want, target := r.create(CreateOptions{}), r.source.snapshot(), newTarget()
		reached, err := r.stopAt(n, true, func(ctx context.Context) error {
			_, err := r.archive().Restore(ctx, target, RestoreOptions{})
			return err
		})
		if target.restoring != "" { // A newer backup does not take its place.
			r.source.append("a/x/t", 2, 1)
			r.create(CreateOptions{})
		}
		if err != nil {
			got, err := r.archive().Restore(r.Context(), target, RestoreOptions{})
			if err != nil || got.ID != made.ID {
				r.Fatalf("resumed as %+v, %v", got, err)
			}
		}
		if !target.finished || target.uploads != 4 || !reflect.DeepEqual(target.topics, want) {
			r.Fatalf("restored %v in %d uploads", target.topics, target.uploads)
		}
		return reached
	})
}

func TestDeleteStoppedAtEveryStep(t *testing.T) {
	atEveryStep(t, func(r *rig, n int) bool {
		old, before := r.create(CreateOptions{}), r.source.snapshot()
		delete(r.source.topics["persistent://a/x/t"], 1)
		kept := r.create(CreateOptions{})
		remove := func(ctx context.Context) error {
			_, err := r.archive().Delete(ctx, []string{old.ID})
			return err
		}
		reached, _ := r.stopAt(n, true, remove)
		if all := r.list(); len(all) == 2 {
			if all[0].State == Complete {
				r.restores(old.ID, before)
			}
			r.must(remove(r.Context()))
		}
		r.restores(kept.ID, r.source.snapshot())
		if left := append(r.keys(ledgersPrefix), r.keys(filesPrefix(old.ID))...); len(left) != 3 {
			r.Fatalf("left %v", left)
		}
		r.create(CreateOptions{})
		return reached
	})
}

func TestEveryObjectIsChecked(t *testing.T) {
	inBubble(t, func(r *rig) {
		made := r.create(CreateOptions{})
		keys := slices.DeleteFunc(r.store.Keys(), func(key string) bool { return key == fileKey(made.ID, kindMarker) })
		for i, key := range keys {
			sound, err := objstore.GetBytes(r.Context(), r.store, key, 1<<20)
			r.must(err)
			// A neighbour's bytes are sound in themselves, and often of the same size.
			swapped, err := objstore.GetBytes(r.Context(), r.store, keys[(i+1)%len(keys)], 1<<20)
			r.must(err)
			flipped := func(at int) []byte {
				data := bytes.Clone(sound)
				data[at] ^= 1
				return data
			}
			for _, bad := range [][]byte{flipped(0), flipped(len(sound) / 2), flipped(len(sound) - 1), sound[:len(sound)-1], append(bytes.Clone(sound), 0), swapped, {}} {
				r.must(objstore.PutBytes(r.Context(), r.store, key, bad, objstore.PutOptions{}))
				if said := r.fails(made.ID); !strings.Contains(said, key) {
					r.Fatalf("verify does not name %s: %s", key, said)
				}
			}
			r.store.Lose(key)
			r.fails(made.ID)
			target := newTarget()
			if _, err := r.archive().Restore(r.Context(), target, RestoreOptions{}); err == nil || target.restoring != "" {
				r.Fatalf("without %s, a restore began: %v", key, err)
			}
			r.must(objstore.PutBytes(r.Context(), r.store, key, sound, objstore.PutOptions{}))
		}
		r.restores(made.ID, r.source.snapshot())
	})
}

func TestDamageDoesNotOutliveABackupMadeAfresh(t *testing.T) {
	inBubble(t, func(r *rig) {
		first := r.create(CreateOptions{})
		pieces := r.keys(ledgersPrefix)
		r.store.Lose(pieces[1])
		r.restores(r.create(CreateOptions{}).ID, r.source.snapshot())
		if !strings.Contains(r.warnings[0], pieces[1]) {
			r.Fatalf("warned %q", r.warnings)
		}
		r.store.Flip(pieces[0], 1000)
		if said := r.fails(first.ID); !strings.Contains(said, pieces[0]) || !strings.Contains(said, pieces[1]) {
			r.Fatalf("verify says %s", said)
		}
		if made := r.create(CreateOptions{Afresh: true}); made.ReusedBytes != 0 {
			r.Fatalf("made %+v", made)
		}
		if made := r.create(CreateOptions{}); made.CopiedBytes != 0 {
			r.Fatalf("made %+v", made)
		}
		r.restores("", r.source.snapshot())
	})
}

func TestALedgerIDThatIsIssuedAgainReusesNothing(t *testing.T) {
	for _, recorded := range []bool{true, false} {
		inBubble(t, func(r *rig) {
			first := r.create(CreateOptions{})
			for _, key := range r.keys(filesPrefix(first.ID)) {
				if !recorded && key != fileKey(first.ID, kindMarker) {
					r.store.Lose(key)
				}
			}
			r.source.topics, r.source.history = model{}, "again"
			r.source.append("a/x/t", 1, 30)
			r.source.append("a/x/t", 2, 9)
			r.restores(r.create(CreateOptions{}).ID, r.source.snapshot())
		})
	}
}

func TestClustersAndScopesShareAURL(t *testing.T) {
	inBubble(t, func(r *rig) {
		one, first := r.source, r.create(CreateOptions{})
		r.source = newSource("c2")
		narrow := r.create(CreateOptions{Namespaces: []string{"a/x"}})
		r.restores(first.ID, one.snapshot())
		for namespace, want := range map[string]Created{"a/x": narrow, "b/x": first} {
			target := newTarget()
			got, err := r.archive().Restore(r.Context(), target, RestoreOptions{Namespaces: []string{namespace}})
			if err != nil || got.ID != want.ID || len(target.topics) != int(got.Topics) || got.Topics == 3 {
				r.Fatalf("restored %s as %+v, %v", namespace, got, err)
			}
		}
		if _, err := r.archive().Restore(r.Context(), newTarget(), RestoreOptions{Namespaces: []string{"a/y"}}); !errors.Is(err, backup.ErrNotFound) {
			r.Fatal(err)
		}
		if !slices.ContainsFunc(r.warnings, func(text string) bool { return strings.Contains(text, "several clusters") }) {
			r.Fatalf("warned %q", r.warnings)
		}
	})
}

func TestRestorePassesOverAnIncompleteBackupButNotADamagedOrNewerOne(t *testing.T) {
	inBubble(t, func(r *rig) {
		if _, err := r.archive().Restore(r.Context(), newTarget(), RestoreOptions{}); !errors.Is(err, ErrNoBackup) {
			r.Fatal(err)
		}
		first, second := r.create(CreateOptions{}), r.create(CreateOptions{})
		key := fileKey(second.ID, kindManifest)
		for want, file := range map[error]string{ErrDamaged: "junk", ErrNewer: "geminga backup 2 manifest\n?"} {
			r.must(objstore.PutBytes(r.Context(), r.store, key, []byte(file), objstore.PutOptions{}))
			if _, err := r.archive().Restore(r.Context(), newTarget(), RestoreOptions{}); !errors.Is(err, want) {
				r.Fatalf("got %v, want %v", err, want)
			}
		}
		r.store.Lose(key)
		got, err := r.archive().Restore(r.Context(), newTarget(), RestoreOptions{})
		if err != nil || got.ID != first.ID || len(r.warnings) != 2 || !strings.Contains(r.warnings[0], second.ID) || r.warnings[1] != "adapted" {
			r.Fatalf("restored %+v, %v, with warnings %q", got, err, r.warnings)
		}
	})
}

func TestDeleteFreesNothingWhileANeedIsUnknown(t *testing.T) {
	inBubble(t, func(r *rig) {
		first, second := r.create(CreateOptions{}), r.create(CreateOptions{})
		r.store.Flip(partKey(second.ID, kindLedgers, 1), 300)
		_, err := r.archive().Delete(r.Context(), []string{first.ID})
		r.must(err)
		r.store.Flip(partKey(second.ID, kindLedgers, 1), 300)
		r.restores(second.ID, r.source.snapshot())
		if _, err = r.archive().Delete(r.Context(), []string{second.ID}); err != nil || len(r.store.Keys()) > 0 {
			r.Fatalf("left %v, %v", r.store.Keys(), err)
		}
	})
}

func TestRunsThatOverlapDoNoDamage(t *testing.T) {
	for delay := -12; delay < 24; delay++ {
		inBubble(t, func(r *rig) {
			old := r.create(CreateOptions{})
			r.source.append("a/x/t", 2, 5)
			r.store.SetLatency(time.Second)
			var runs sync.WaitGroup
			var errs [3]error
			for i := range 2 {
				runs.Go(func() {
					time.Sleep(time.Duration(12+i) * time.Second)
					_, errs[i] = New(r.store, Options{}).Create(r.Context(), r.source, CreateOptions{})
				})
			}
			time.Sleep(time.Duration(12+delay) * time.Second)
			_, errs[2] = New(r.store, Options{}).Delete(r.Context(), []string{old.ID})
			runs.Wait()
			for _, err := range errs {
				if !errors.Is(err, ErrBusy) {
					r.must(err)
				}
			}
			for _, b := range r.list() {
				if b.State == Complete && b.ID != old.ID {
					r.restores(b.ID, r.source.snapshot())
				}
			}
		})
	}
}

func TestPassingFailuresAreRiddenOutForAWhile(t *testing.T) {
	for seed := range uint64(10) {
		inBubble(t, func(r *rig) {
			r.store = objstore.NewMemory("s3://bucket", seed)
			r.store.InjectByChance(0.2, objstore.Fail, objstore.Throttle, objstore.Hang, objstore.LoseReply, objstore.LandLate)
			calls := seed
			r.source.fail = func() error {
				if calls++; calls%7 == 0 {
					return errors.New("the broker is restarting")
				}
				return nil
			}
			r.restores(r.create(CreateOptions{}).ID, r.source.snapshot())
			r.store.InjectByChance(1, objstore.Throttle)
			began := time.Now()
			if _, err := r.archive().List(r.Context()); !errors.Is(err, objstore.ErrThrottled) || time.Since(began) < DefaultPatience {
				r.Fatalf("after %v: %v", time.Since(began), err)
			}
		})
	}
}

func TestAChainStaysShortAndIsSeldomCopiedAgain(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const small = 10_000
		var pieces []piece
		var total, copied int64
		for _, more := range rapid.SliceOfN(rapid.Int64Range(1, 100), 200, 300).Draw(t, "growth") {
			total += more
			pieces = makeRoom(pieces, small)
			pieces = append(pieces, piece{Size: total - sizeOf(pieces)})
			copied += pieces[len(pieces)-1].Size
			if len(pieces) > maxSmallPieces*int(1+total/small) {
				t.Fatalf("%d pieces hold %d bytes", len(pieces), total)
			}
		}
		if copied > 10*total {
			t.Fatalf("copied %d bytes for %d", copied, total)
		}
	})
}

func TestAGrowingLedgerHasFewPieces(t *testing.T) {
	inBubble(t, func(r *rig) {
		a := New(r.store, Options{})
		for range 3 * maxSmallPieces {
			r.source.append("a/x/t", 2, 1)
			_, err := a.Create(r.Context(), r.source, CreateOptions{})
			r.must(err)
		}
		all, err := a.survey(r.Context())
		r.must(err)
		o, err := a.open(r.Context(), all[len(all)-1].manifest, stopAtFlaw)
		if r.must(err); len(o.pieces[2]) > maxSmallPieces {
			r.Fatalf("it has %d pieces", len(o.pieces[2]))
		}
		r.restores("", r.source.snapshot())
	})
}

func FuzzDecodeFile(f *testing.F) {
	f.Add([]byte("geminga backup 1 ledgers\n{\"ledger\":1,\"pieces\":[{\"maker\":\"../x\",\"last\":3}]}\n"))
	f.Fuzz(func(t *testing.T, body []byte) {
		for _, file := range [][]byte{body, fmt.Appendf(bytes.Clone(body), "%x\n", sha256.Sum256(body))} {
			chains, err := decodeFile[chain](kindLedgers, file)
			if err != nil && !isFlaw(err) {
				t.Fatal(err)
			}
			for _, c := range chains {
				for _, p := range joined(c.Pieces) {
					if err := objstore.CheckKey(p.key("c", c.Ledger)); err != nil {
						t.Fatal(err)
					}
				}
			}
		}
	})
}
