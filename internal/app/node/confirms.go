package node

import (
	dto "github.com/prometheus/client_model/go"

	"geminga/internal/cluster/peer"
)

// confirmBuckets reads the histogram of confirmations. An add that is slower than the
// last bucket counts in it.
func (m *metrics) confirmBuckets() (buckets []peer.Bucket) {
	var read dto.Metric
	_ = m.confirms.Write(&read) // A histogram's never fails.
	for _, b := range read.GetHistogram().GetBucket() {
		buckets = append(buckets, peer.Bucket{Seconds: b.GetUpperBound(), Count: b.GetCumulativeCount()})
	}
	buckets[len(buckets)-1].Count = read.GetHistogram().GetSampleCount()
	return buckets
}
