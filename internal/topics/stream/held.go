package stream

import (
	"errors"
	"time"

	"geminga/internal/topics/partition"
)

// These serve those who hold the log by index, and must be asked where they are.

// WouldTrim reports whether Trim would cut anything off.
func (s *Stream) WouldTrim(hold int64, now time.Time) bool {
	return s.removable(hold, func(g *segment, newerBytes int64) bool { return s.retains(g, newerBytes, now) }) > 0
}

// SurveyIndexes returns the indexes that follow the oldest segment with entries, and
// the last that is closed. With no such segment, both are where the log starts.
func SurveyIndexes(records partition.Records) (afterOldest, end int64, _ error) {
	o, originErr := decodeOrigin(records)
	listings, err := decodeListings(records.Under(string(partition.Segments)))
	afterOldest, end = o.mark.index, o.mark.index
	for _, l := range listings {
		if extent := l.record.GetExtent(); extent != nil {
			if end = markOf(extent.GetEnd()).index; afterOldest == o.mark.index {
				afterOldest = end
			}
		}
	}
	return afterOldest, end, errors.Join(originErr, err)
}
