package ledger

import (
	"bytes"
	"io"
	"testing"
	"testing/synctest"

	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/ledger/ledgertest"
	"geminga/internal/storage/tier"
)

func (w *tiered) export(id, first, last int64) *bytes.Buffer {
	w.t.Helper()
	var object bytes.Buffer
	_, err := w.client.Export(w.ctx, id, first, last, &object)
	must(w.t, err)
	return &object
}

func TestGapsSurviveOffloadExportAndImport(t *testing.T) {
	inTier(t, func(t *testing.T, w *tiered) {
		const want = "--+++++---+++++++++-"
		l := w.closed()
		w.lose(l, 0, 1, 7, 8, 9, 19)
		_, err := w.client.Offload(w.ctx, l.id, here)
		wantError(t, err, ErrDamaged)
		w.wantObjects()
		w.acceptLoss(l, true)
		start := w.export(l.id, 0, 8)
		w.release(l)

		copied := w.create(striped)
		im := copied.Import(w.ctx)
		for _, object := range []io.Reader{start, w.export(l.id, 9, 8), w.export(l.id, 9, 19)} {
			_, err := im.Append(object)
			must(t, err)
		}
		end, err := im.Finish(true)
		if must(t, err); end != (End{19, 14 * payloadSize}) || !copied.EndForced() {
			t.Fatalf("it ends at %+v", end)
		}
		for _, l := range []*Ledger{l, copied, w.open(copied.id)} {
			if got := w.survivors(l); got != want {
				t.Fatalf("ledger %d has %s, want %s", l.id, got, want)
			}
		}
		if f, err := w.client.Audit(w.ctx, copied.id); err != nil || !f.Sound() {
			t.Fatalf("got %+v and %v", f, err)
		}
	})
}

func TestExportLeavesTheWriterAlone(t *testing.T) {
	inTier(t, func(t *testing.T, w *tiered) {
		l := w.create(striped)
		a := w.newAuthor(l)
		a.append(10)
		if s, err := tier.Verify(w.export(l.id, 3, 9)); err != nil || s.First != 3 || s.Entries != 7 {
			t.Fatalf("got %+v and %v", s, err)
		}
		a.append(10)
		must(t, l.Close(w.ctx, a.seal()))
		_, err := w.client.Export(w.ctx, l.id, 0, 20, io.Discard)
		wantError(t, err, ErrOutOfRange)
	})
}

func TestImportRefusesBadObjects(t *testing.T) {
	inTier(t, func(t *testing.T, w *tiered) {
		l := w.closed()
		var endless bytes.Buffer
		out := tier.NewWriter(&endless, tier.Header{})
		must(t, out.Skip(1<<60))
		_, err := out.Finish()
		must(t, err)
		cut := w.export(l.id, 0, 19)
		cut.Truncate(cut.Len() - 1)
		for object, want := range map[io.Reader]error{cut: tier.ErrDamaged, w.export(l.id, 1, 19): ErrOutOfRange, &endless: ErrOutOfRange} {
			target := w.create(single)
			im := target.Import(w.ctx)
			_, err := im.Append(object)
			wantError(t, err, want)
			if _, err = im.Finish(false); err == nil || w.open(target.id).Closed() {
				t.Fatal("a failed import was closed")
			}
		}
	})
}

func TestImportIsPipelinedAndBounded(t *testing.T) {
	inTier(t, func(t *testing.T, w *tiered) {
		var object bytes.Buffer
		out := tier.NewWriter(&object, tier.Header{})
		for entry := range int64(importAhead + 4) {
			must(t, out.Add(entry, make([]byte, importBytes)))
		}
		_, err := out.Finish()
		must(t, err)
		w.bookies[0].Hold(ledgertest.Add)
		im, done := w.create(single).Import(w.ctx), make(chan error)
		go func() {
			_, err := im.Append(&object)
			done <- err
		}()
		if synctest.Wait(); len(w.bookies[0].Held()) != importAhead {
			t.Errorf("%d adds are under way", len(w.bookies[0].Held()))
		}
		w.bookies[0].Fail(bookiewire.ErrFenced)
		wantError(t, <-done, ErrFenced)
	})
}

func TestReservedIDsAreNotIssued(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		must(t, w.client.ReserveIDsThrough(w.ctx, 1000))
		must(t, w.client.ReserveIDsThrough(w.ctx, 10))
		if id := w.create(single).ID(); id != 1001 {
			t.Fatalf("got id %d", id)
		}
	})
}
