package bookie

// spaceLevel says which adds the disks have room for. Fences and deletes are
// always taken.
type spaceLevel int

const (
	spaceAmple spaceLevel = iota
	// spaceReserved takes only adds that may use the reserve.
	spaceReserved
	spaceExhausted
)

// spaceLevel returns the level of the tightest directory that must be written,
// and its name. Entry logs can go to any ledger directory, so the roomiest
// stands for those; the first must still have room for the index.
func (o Options) spaceLevel(wasFull bool) (level spaceLevel, dir string) {
	level, dir = o.dirLevel(o.LedgerDirs[0], wasFull), o.LedgerDirs[0]
	if level == spaceExhausted {
		return level, dir
	}
	for _, d := range o.LedgerDirs[1:] {
		level = min(level, o.dirLevel(d, wasFull))
	}
	for _, d := range o.JournalDirs {
		if l := o.dirLevel(d, wasFull); l > level {
			level, dir = l, d
		}
	}
	return level, dir
}

// dirLevel asks more of a disk that was full, so that the level does not flap.
func (o Options) dirLevel(dir string, wasFull bool) spaceLevel {
	space, err := o.FS.Space(dir)
	if err != nil {
		// A write will tell, and fail safely.
		o.Logger.Warn("cannot measure free disk space", "error", err)
		return spaceAmple
	}
	reserve, threshold := o.ReserveBytes, o.DiskUsageThreshold
	if wasFull {
		reserve, threshold = reserve+reserve/4, threshold*0.99
	}
	switch {
	case space.Free < o.ReserveBytes/4:
		return spaceExhausted
	case space.Free < reserve, threshold > 0 && float64(space.Used) > threshold*float64(space.Used+space.Free):
		return spaceReserved
	}
	return spaceAmple
}

// dirForLog takes the ledger directories in turn, passing over full ones.
func (o Options) dirForLog(log uint64) (dir string) {
	best := spaceExhausted + 1
	for i := range uint64(len(o.LedgerDirs)) {
		d := o.LedgerDirs[(log+i)%uint64(len(o.LedgerDirs))]
		if level := o.dirLevel(d, false); level < best {
			best, dir = level, d
		}
	}
	return dir
}
