package topic

import (
	"context"
	"errors"
	"time"

	"geminga/internal/storage/ledger"
	"geminga/internal/topics/dedup"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/sequence"
	"geminga/internal/topics/statelog"
	"geminga/internal/topics/stream"
)

// Shelving is what it takes to choose the segments to offload.
type Shelving struct {
	Segments []stream.Segment
	// Replayed is how many entries at the log's end a load may read. If only an object
	// store had those, publishing would wait for it (P6).
	Replayed int64
}

// Shelving describes the log, and starts the saves that shorten a load's replay.
func (t *Topic) Shelving() (s Shelving, err error) {
	err = t.call(func() error {
		end := t.stream.End()
		if s = (Shelving{t.stream.Segments(), end - t.replayHold(end)}); s.Replayed > 0 {
			t.maintainMarks(time.Now())
		}
		return nil
	})
	return s, err
}

// SurveyShelving is Shelving from a partition's records.
func SurveyShelving(records partition.Records) (Shelving, error) {
	end, segments, logErr := stream.Survey(records)
	saved, known, stateErr := statelog.Survey(records)
	if err := errors.Join(logErr, stateErr); err != nil || !known {
		return Shelving{segments, replayEntries}, err
	}
	marks, marksErr := dedup.Load(saved.Of(marksKey).Chunks, time.Now())
	sequences, sequencesErr := sequence.Load(saved.Of(sequencesKey).Chunks)
	if err := errors.Join(marksErr, sequencesErr); err != nil {
		return Shelving{}, err
	}
	for _, g := range segments {
		end += g.Entries
	}
	s := Shelving{Segments: segments}
	if marks.On() {
		s.Replayed = max(s.Replayed, end-marks.Covered())
	}
	if sequences.On() {
		s.Replayed = max(s.Replayed, end-sequences.Covered())
	}
	return s, nil
}

// TieredEnd returns the index that follows the messages whose ledgers have reached a state, or else Start.
func (h *History) TieredEnd(ctx context.Context, state ledger.OffloadState) (int64, error) {
	end, err := h.view.TieredEnd(ctx, state)
	return max(end, h.Start), err
}
