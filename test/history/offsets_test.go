package history

import (
	"slices"
	"testing"
)

// kafkaPlay is a history of one partition, with a group that is owed it all.
type kafkaPlay struct {
	*History
	group *Group
	first *Commit
}

func (p *kafkaPlay) send() *Send {
	s := p.Send("p", "producer", "key", 20)
	s.ThroughKafka(true)
	return s
}

func (p *kafkaPlay) produce(offset int64) *Send {
	s := p.send()
	s.ConfirmedAt(offset)
	return s
}

func (p *kafkaPlay) fetch(from, offset int64, epoch int32, s *Send) {
	records := []Record{{Offset: offset, Epoch: epoch, Key: []byte("key"), Value: s.Payload()}}
	p.Fetched("p", Fetch{From: from, HighWatermark: offset + 1, Records: records})
	p.group.Received(records)
}

func (p *kafkaPlay) read(sends ...*Send) {
	for offset, s := range sends {
		p.fetch(int64(offset), int64(offset), 1, s)
	}
}

func (p *kafkaPlay) recall(answer func(int64, string) error, offset int64, metadata string) {
	if stale := answer(offset, metadata); stale != nil {
		p.Violate(Unacknowledged, "%v", stale)
	}
}

func TestKafkaVerdicts(t *testing.T) {
	for name, c := range map[string]struct {
		script func(p *kafkaPlay)
		want   Kind
	}{
		"all is read":                    {func(p *kafkaPlay) { p.read(p.produce(0), p.send()); p.send() }, ""},
		"a record never reaches a group": {func(p *kafkaPlay) { p.produce(0) }, Lost},
		"nor does a Pulsar message":      {func(p *kafkaPlay) { p.Send("p", "other", "", 20).Confirmed(at(0)) }, Lost},
		"a fetch leaves a gap":           {func(p *kafkaPlay) { p.fetch(0, 1, 1, p.produce(1)) }, Lost},
		"an offset is given twice":       {func(p *kafkaPlay) { p.read(p.produce(0)); p.read(p.send()) }, Altered},
		"a repeat is stored":             {func(p *kafkaPlay) { s := p.produce(0); p.read(s, s) }, Duplicated},
		"sends change places":            {func(p *kafkaPlay) { a, b := p.send(), p.send(); p.read(b, a) }, Reordered},
		"the epoch falls":                {func(p *kafkaPlay) { p.fetch(0, 0, 2, p.send()); p.fetch(1, 1, 1, p.send()) }, Reordered},
		"an epoch has two leaders":       {func(p *kafkaPlay) { p.Led("p", 1, 1); p.Led("p", 1, 2) }, Misbehaved},
		"the end is out of range":        {func(p *kafkaPlay) { p.OutOfRange("p", 0) }, Lost},
		"a hold is ignored":              {func(p *kafkaPlay) { p.read(p.produce(0)); p.OutOfRange("p", 0) }, Lost},
		"an offset below the high watermark is used again": {func(p *kafkaPlay) {
			p.Fetched("p", Fetch{HighWatermark: 1})
			p.read(p.send())
		}, Altered},
		"compaction may leave a gap": {func(p *kafkaPlay) {
			p.Compact("p")
			p.group.Committing(1, 1)
			p.fetch(0, 1, 1, p.produce(1))
		}, ""},
		"but not ahead of a group": {func(p *kafkaPlay) { p.Compact("p"); p.fetch(0, 1, 1, p.produce(1)) }, Lost},
		"the protocols disagree on the order": {func(p *kafkaPlay) {
			a, b := p.produce(0), p.produce(1)
			p.read(a, b)
			reader := p.Attach("p", "s")
			reader.Received(at(0), b.Payload())
			reader.Received(at(1), a.Payload())
		}, Reordered},
		"a commit of unknown outcome may free the log": {func(p *kafkaPlay) {
			p.read(p.produce(0))
			p.group.Committing(1, 1)
			p.OutOfRange("p", 0)
		}, ""},
		"or land late": {func(p *kafkaPlay) {
			late := p.group.Committing(1, 1)
			p.group.Committing(1, 2).Confirmed()
			p.recall(p.group.Recalling(), 1, late.Metadata())
		}, ""},
		"an answer may miss a commit that was confirmed after the question": {func(p *kafkaPlay) {
			answer := p.group.Recalling()
			p.group.Committing(1, 1).Confirmed()
			p.recall(answer, 0, p.first.Metadata())
		}, ""},
		"a commit is rolled back": {func(p *kafkaPlay) {
			p.group.Committing(1, 1).Confirmed()
			p.recall(p.group.Recalling(), 0, p.first.Metadata())
		}, Unacknowledged},
		"an offset vanishes":      {func(p *kafkaPlay) { p.recall(p.group.Recalling(), -1, "") }, Unacknowledged},
		"an offset is made up":    {func(p *kafkaPlay) { p.recall(p.group.Recalling(), 7, p.first.Metadata()) }, Altered},
		"a former member commits": {func(p *kafkaPlay) { p.group.Assigned(2); p.group.Committing(1, 0).Confirmed() }, Misbehaved},
	} {
		t.Run(name, func(t *testing.T) {
			p := &kafkaPlay{History: New()}
			p.group = p.Group("p", "g")
			p.first = p.group.Committing(-1, 0)
			p.first.Confirmed()
			c.script(p)
			var got, want []Kind
			for _, v := range p.Check().Violations {
				got = append(got, v.Kind)
			}
			if c.want != "" {
				want = append(want, c.want)
			}
			if !slices.Equal(got, want) {
				t.Errorf("found %v, want %v", p.Check().Violations, want)
			}
		})
	}
}
