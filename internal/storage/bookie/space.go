package bookie

import (
	"cmp"
	"math"
	"slices"

	"geminga/internal/base/vfs"
)

const (
	maxDefaultReserve = 512 << 20
	// minFittedSize is the least that a small volume makes of a file or cache.
	minFittedSize = 64 << 10
)

// spaceLevel says which adds the disks have room for. Fences and deletes are
// always taken.
type spaceLevel int

const (
	spaceAmple spaceLevel = iota
	// spaceTight takes all adds, but is worth more compaction.
	spaceTight
	// spaceReserved takes only adds that may use the reserve.
	spaceReserved
	spaceExhausted
)

func (l spaceLevel) full() bool { return l >= spaceReserved }

// room is what some disks can still take.
type room struct {
	level spaceLevel
	// dir is on the disk that sets the level.
	dir string
	// plain and reserved bound the bytes that may be admitted and not yet be in
	// the entry logs, for a plain add and for one that may use the reserve.
	plain, reserved int64
}

var boundless = room{level: spaceAmple, plain: math.MaxInt64, reserved: math.MaxInt64}

// and is the room when both must be written, and or when either will do.
func (r room) and(o room) room {
	if o.level > r.level {
		r.level, r.dir = o.level, o.dir
	}
	r.plain, r.reserved = min(r.plain, o.plain), min(r.reserved, o.reserved)
	return r
}

func (r room) or(o room) room {
	if o.level < r.level {
		r.level, r.dir = o.level, o.dir
	}
	r.plain, r.reserved = max(r.plain, o.plain), max(r.reserved, o.reserved)
	return r
}

// budget is for the adds that are taken at the present level.
func (r room) budget() int64 {
	if r.level.full() {
		return r.reserved
	}
	return r.plain
}

// space is a measurement of all of a bookie's disks.
type space struct {
	room
	// free and total are of the ledger disks, and forLog of the roomiest.
	free, total, forLog int64
}

// volume is a file system with some of the bookie's directories, or else the
// cap on all of them.
type volume struct {
	vfs.Space
	dir                     string
	journals, logs, indexed bool
}

// volumes leaves out what it cannot measure. A write will tell, and fail safely.
func (o Options) volumes() (disks []volume, limit *volume) {
	var used int64
	for i, dir := range slices.Concat(o.LedgerDirs, o.JournalDirs) {
		s, err := o.FS.Space(dir)
		if err == nil && o.MaxDiskBytes > 0 {
			var bytes int64
			bytes, err = o.FS.Usage(dir)
			used += bytes
		}
		if err != nil {
			o.Logger.Warn("cannot measure free disk space", "error", err)
			continue
		}
		n := slices.IndexFunc(disks, func(v volume) bool { return v.Device == s.Device })
		if n < 0 {
			n, disks = len(disks), append(disks, volume{Space: s, dir: dir, indexed: i == 0})
		}
		if i < len(o.LedgerDirs) {
			disks[n].logs = true
		} else {
			disks[n].journals = true
		}
	}
	if o.MaxDiskBytes > 0 {
		used = min(used, o.MaxDiskBytes)
		limit = &volume{Space: vfs.Space{Used: used, Free: o.MaxDiskBytes - used}, dir: o.LedgerDirs[0], journals: true, logs: true}
	}
	return disks, limit
}

// fitted lowers the sizes that a small volume could not afford. The reserve must
// hold the journal's growth, and a copy of a log that is being compacted.
func (o Options) fitted() Options {
	fit := func(size *int64, most int64) { *size = min(*size, max(most, minFittedSize)) }
	volumes, limit := o.volumes()
	if limit != nil {
		volumes = append(volumes, *limit)
	}
	for _, v := range volumes {
		fit(&o.WriteCacheSize, v.Total()/16)
		if v.journals {
			fit(&o.JournalFileSize, v.Total()/128/int64(len(o.JournalDirs)))
		}
		if v.logs {
			fit(&o.EntryLogSize, min(v.Total()/32, o.reserve(v)/2))
		}
	}
	return o
}

func (o Options) reserve(v volume) int64 {
	return cmp.Or(o.ReserveBytes, min(v.Total()/5, maxDefaultReserve))
}

// measure takes the tightest of all that must be written. Entry logs can go to
// any ledger directory, so the roomiest stands for those; the first must still
// have room for the index.
func (o Options) measure(wasFull bool) space {
	s := space{room: boundless}
	disks, limit := o.volumes()
	var logs *room
	for _, v := range disks {
		r := o.roomOn(v, wasFull)
		if v.journals || v.indexed && r.level == spaceExhausted {
			s.room = s.and(r)
		}
		if v.logs {
			if logs != nil {
				r = logs.or(r)
			}
			logs, s.free, s.total, s.forLog = &r, s.free+v.Free, s.total+v.Total(), max(s.forLog, v.Free)
		}
	}
	if logs != nil {
		s.room = s.and(*logs)
	} else {
		s.forLog = math.MaxInt64
	}
	if limit != nil {
		s.room = s.and(o.roomOn(*limit, wasFull))
		s.free, s.total, s.forLog = min(s.free, limit.Free), min(s.total, limit.Total()), min(s.forLog, limit.Free)
	}
	return s
}

// roomOn asks more of a disk that was full, so that the level does not flap.
// Plain adds that were admitted in time may spill into a quarter of the reserve.
func (o Options) roomOn(v volume, wasFull bool) room {
	reserve, threshold := o.reserve(v), o.DiskUsageThreshold
	r := room{dir: v.dir, plain: v.Free - reserve/4*3, reserved: v.Free - reserve/4}
	if v.journals && v.logs { // It takes each entry twice.
		r.plain, r.reserved = r.plain/2, r.reserved/2
	}
	if wasFull {
		reserve, threshold = reserve+reserve/4, threshold*0.99
	}
	over := func(share float64) bool { return share > 0 && float64(v.Used) > share*float64(v.Total()) }
	switch {
	case r.reserved <= 0:
		r.level = spaceExhausted
	case v.Free < reserve || over(threshold):
		r.level = spaceReserved
	case v.Free < 2*reserve || over(threshold*0.95):
		r.level = spaceTight
	}
	return r
}

// dirForLog takes the ledger directories in turn, passing over fuller ones.
func (o Options) dirForLog(log uint64) (dir string) {
	best := spaceExhausted + 1
	for i := range uint64(len(o.LedgerDirs)) {
		d, level := o.LedgerDirs[(log+i)%uint64(len(o.LedgerDirs))], spaceExhausted
		if s, err := o.FS.Space(d); err == nil {
			level = o.roomOn(volume{Space: s}, false).level
		}
		if level < best {
			best, dir = level, d
		}
	}
	return dir
}
