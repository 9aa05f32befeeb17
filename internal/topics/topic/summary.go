package topic

import "time"

// Summary is some of the Stats of many topics, added up.
type Summary struct {
	In, Out                              Traffic
	StorageBytes, Subscriptions, Backlog int64
}

// Summarize leaves out topics that are closing. Every scrape of a broker's
// metrics calls it for all that are loaded, so it allocates nothing for each.
func Summarize(topics []*Topic) (sum Summary) {
	var t *Topic
	visited := make(chan struct{}, 1)
	visit := func() {
		if t.serving() {
			sum.add(t, time.Now())
		}
		visited <- struct{}{}
	}
	for _, t = range topics {
		t.host.Loop.Run(visit)
		<-visited
	}
	return sum
}

func (s *Summary) add(t *Topic, now time.Time) {
	s.In.Add(t.in.read(now))
	s.Out.Add(t.indexed.traffic(now))
	s.StorageBytes += t.stream.Bytes()
	s.Subscriptions += int64(len(t.subscriptions))
	for _, sub := range t.subscriptions {
		s.Out.Add(sub.out.read(now))
		if !t.stream.Volatile() {
			s.Backlog += sub.cursor.Backlog(t.stream.End())
		}
	}
}
