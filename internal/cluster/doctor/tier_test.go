package doctor_test

import (
	"strings"
	"testing"
	"time"

	"geminga/internal/cluster/doctor"
	"geminga/internal/storage/objstore"
)

func TestTheTierIsChecked(t *testing.T) {
	run(t, 1, func(r *rig) {
		_, first := r.segment(0)
		_, second := r.segment(1)
		both := got(r.ledgers.Offload(r.Context(), second, r.objects.URL()))
		fail := func(fault objstore.Fault) {
			r.objects.Inject(func(objstore.Op, string) objstore.Fault { return fault })
		}
		wantNamed := func(kind, name string) {
			r.Helper()
			if f := r.expect(kind).Findings; len(f) != 1 || !strings.Contains(f[0].Problem, name) {
				r.Fatalf("%s is not named in %+v", name, f)
			}
		}
		fail(objstore.Fail)
		r.expect("warning tier")
		fail(objstore.NoFault)
		got(r.ledgers.Offload(r.Context(), first, r.objects.URL()))
		only := got(r.ledgers.Release(r.Context(), first))
		r.expect()

		leaked := only.Key[:len(only.Key)-16] + "0123456789abcdef"
		r.must(objstore.PutBytes(r.Context(), r.objects, leaked, []byte("x"), objstore.PutOptions{}))
		wantNamed("warning tier", leaked)
		r.objects.Lose(leaked)

		r.objects.Flip(both.Key, uint64(8*both.Size-1))
		wantNamed("warning tier", both.Key)
		r.objects.Flip(both.Key, uint64(8*both.Size-1))
		r.objects.Flip(only.Key, uint64(8*only.Size-1))
		wantNamed("damage tier", only.Key)
		r.objects.Lose(only.Key)
		wantNamed("damage tier", only.Key)
		got(r.Doctor().Repair(r.Context(), []string{r.expect("damage tier").Findings[0].ID}, doctor.Options{}))
		if !got(r.ledgers.Audit(r.Context(), first)).Lost {
			r.Fatal("the auditor would not report the loss")
		}
		wantNamed("damage tier", only.Key)
		got(r.ledgers.AcceptLoss(r.Context(), first))
		r.expect()

		got(r.ledgers.Release(r.Context(), second))
		for _, trouble := range []func(){func() { fail(objstore.Hang) }, func() { r.objects.SetLatency(time.Hour) }} {
			trouble()
			began := time.Now()
			report := got(r.Doctor().Check(r.Context(), doctor.Options{}))
			if report.Unchecked != 1 || report.Findings[0].Check != doctor.Tier || time.Since(began) > 5*time.Minute {
				r.Fatalf("after %v: %+v", time.Since(began), report)
			}
		}
	})
}
