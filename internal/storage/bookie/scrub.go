package bookie

import (
	"encoding/binary"
	"slices"
	"time"

	"geminga/internal/base/vfs"
	"geminga/internal/storage/bookie/entrylog"
	"geminga/internal/storage/bookie/index"
)

const (
	// scrubSaveInterval is the most scrubbing that a crash makes it repeat.
	scrubSaveInterval = 10 * time.Second
	// scrubRetry is the pause after a step that could not be taken.
	scrubRetry = time.Minute
)

// scrubber is where the archive stands in reading its logs to find damage.
type scrubber struct {
	pass scrubPass
	// saved is what the index has of pass.
	saved   scrubPass
	savedAt time.Time
	// due is the earliest time for the next step of a pass.
	due time.Time
	// suspects are the logs to check at once, the first of them from suspectFrom.
	suspects    []uint64
	suspectFrom int64
	bytes       int64
}

// scrubPass outlives restarts.
type scrubPass struct {
	// finished is when the last pass ended, in Unix milliseconds.
	finished int64
	// A pass is under way unless lastLog is 0. It stands at offset in log.
	log, lastLog uint64
	offset       int64
}

func (p scrubPass) encode() (b []byte) {
	for _, n := range [...]uint64{uint64(p.finished), p.log, p.lastLog, uint64(p.offset)} {
		b = binary.BigEndian.AppendUint64(b, n)
	}
	return b
}

// decodeScrubPass takes what it cannot read to mean that a pass is overdue.
func decodeScrubPass(b []byte) scrubPass {
	if len(b) != 4*8 {
		return scrubPass{}
	}
	field := func(n int) uint64 { return binary.BigEndian.Uint64(b[8*n:]) }
	return scrubPass{finished: int64(field(0)), log: field(1), lastLog: field(2), offset: int64(field(3))}
}

func (s *scrubber) suspect(log uint64) {
	if !slices.Contains(s.suspects, log) {
		s.suspects = append(s.suspects, log)
	}
}

// checkSuspect takes a step through a log that is known to be damaged, and
// reports false if it has none to take.
func (a *archive) checkSuspect() (bool, error) {
	s := &a.scrub
	if len(s.suspects) == 0 {
		return false, nil
	}
	log, from := s.suspects[0], max(s.suspectFrom, entrylog.Start)
	next, ok, err := a.check(log, from, maxStepBytes)
	if s.suspectFrom = next; ok && next >= a.accounts[log].Size {
		s.suspects, s.suspectFrom = s.suspects[1:], 0
	}
	return ok, err
}

// scrubStep goes on with a pass, if that is due. It returns how long it can rest.
func (a *archive) scrubStep() (time.Duration, error) {
	s, p, start := &a.scrub, &a.scrub.pass, time.Now()
	if p.lastLog == 0 {
		p.finished = min(p.finished, start.UnixMilli()) // The clock may have been wrong.
		if rest := time.UnixMilli(p.finished).Add(a.opts.ScrubInterval).Sub(start); rest > 0 {
			return rest, nil
		}
		p.log, p.offset, p.lastLog = 0, entrylog.Start, a.lastLog
	}
	if rest := s.due.Sub(start); rest > 0 {
		return rest, nil
	}
	if p.offset >= a.accounts[p.log].Size {
		p.log, p.offset = a.logAfter(p.log, p.lastLog), entrylog.Start
	}
	if p.log == 0 {
		*p = scrubPass{finished: start.UnixMilli()}
		return a.opts.ScrubInterval, a.saveScrub()
	}
	rate := a.opts.ScrubBytesPerSecond
	next, ok, err := a.check(p.log, p.offset, min(max(rate/2, vfs.BlockSize), maxStepBytes))
	rest := scrubRetry
	if ok {
		rest = time.Duration(float64(next-p.offset) / float64(rate) * float64(time.Second))
	}
	if p.offset, s.due = next, start.Add(rest); err == nil && start.Sub(s.savedAt) >= scrubSaveInterval {
		err = a.saveScrub()
	}
	return time.Until(s.due), err
}

// logAfter returns the lowest log above one and up to another, or 0.
func (a *archive) logAfter(after, last uint64) (next uint64) {
	for log := range a.accounts {
		if log > after && log <= last && (next == 0 || log < next) {
			next = log
		}
	}
	return next
}

func (a *archive) saveScrub() error {
	s := &a.scrub
	if s.pass == s.saved {
		return nil
	}
	s.saved, s.savedAt = s.pass, time.Now()
	return a.index.Commit(index.Batch{Summary: index.Summary{Scrub: s.pass.encode()}})
}

// check verifies about so many bytes of a log, past every cache of ours, and
// returns where to go on. It reports false if it must be tried again later.
func (a *archive) check(log uint64, from, bytes int64) (next int64, ok bool, err error) {
	to := min(from+bytes, a.accounts[log].Size)
	if from >= to {
		return from, true, nil
	}
	next, flaw := a.logs.Check(log, from, to)
	var suspects []entrylog.Run
	trouble := flaw
	if flaw == nil || entrylog.Lasting(flaw) {
		suspects, trouble = a.verifyRuns(log, from, next)
	}
	if trouble != nil {
		a.opts.Logger.Warn("cannot check an entry log for damage", "error", trouble)
		return from, false, nil
	}
	a.scrub.bytes += next - from
	if err := a.review(suspects); err != nil || flaw == nil || a.accounts[log].Flawed {
		return next, true, err
	}
	c := newChange()
	a.noteFlaw(c, log, flaw)
	return next, true, a.commit(c)
}

// verifyRuns returns those of the runs that start in a part of a log that do
// not read as the index expects.
func (a *archive) verifyRuns(log uint64, from, to int64) (suspects []entrylog.Run, _ error) {
	var runs []entrylog.Run
	err := a.index.LogRuns(log, from, func(run entrylog.Run) bool {
		if run.Offset < to {
			runs = append(runs, run)
		}
		return run.Offset < to
	})
	if err != nil {
		return nil, err
	}
	for len(runs) > 0 {
		n := 1
		for n < len(runs) && runs[n-1].Precedes(runs[n]) {
			n++
		}
		_, err := a.logs.Read(runs[:n])
		if err != nil && !entrylog.Lasting(err) {
			return nil, err
		}
		for _, run := range runs[:n] {
			if err != nil || run.Bad != "" {
				suspects = append(suspects, run)
			}
		}
		runs = runs[n:]
	}
	return suspects, nil
}
