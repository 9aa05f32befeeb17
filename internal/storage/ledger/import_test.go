package ledger

import (
	"bytes"
	"errors"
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

func importObject(t *testing.T, im *Importer, object io.Reader) {
	t.Helper()
	in, err := tier.NewDecoder(object)
	must(t, err)
	for e, err := in.Next(); !errors.Is(err, io.EOF); e, err = in.Next() {
		if gap, lost := errors.AsType[*tier.GapError](err); lost {
			err = im.Skip(gap.Through)
		} else if err == nil {
			err = im.Add(e.Payload)
		}
		must(t, err)
	}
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
			importObject(t, im, object)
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

func TestImportRefusesAnEndlessGap(t *testing.T) {
	inTier(t, func(t *testing.T, w *tiered) {
		wantError(t, w.create(single).Import(w.ctx).Skip(1<<60), ErrOutOfRange)
	})
}

func TestImportIsPipelinedAndBounded(t *testing.T) {
	inTier(t, func(t *testing.T, w *tiered) {
		w.bookies[0].Hold(ledgertest.Add)
		im, done := w.create(single).Import(w.ctx), make(chan error)
		go func() {
			var err error
			for i := 0; i < importAhead+4 && err == nil; i++ {
				err = im.Add(make([]byte, importBytes))
			}
			done <- err
		}()
		if synctest.Wait(); len(w.bookies[0].Held()) != importAhead {
			t.Errorf("%d adds are under way", len(w.bookies[0].Held()))
		}
		w.bookies[0].Fail(bookiewire.ErrFenced)
		wantError(t, <-done, ErrFenced)
	})
}
