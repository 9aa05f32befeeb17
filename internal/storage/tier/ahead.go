package tier

const (
	// A sequential reader's window starts at firstWindow blocks, and grows only when the
	// reader has to wait, so a slow one holds little. At maxWindow it covers 30 ms at 600 MB/s.
	firstWindow, maxWindow, windowGrowth = 4, 48, 4
	// requestsPerWindow is how many requests a window is split into, to run side by side.
	requestsPerWindow = 6
)

// readAhead is called, under the cache's lock, when a read enters a block at its start.
// many says that it asks for more than one entry, as the probes of a search do not.
func (r *Reader) readAhead(x *index, it *item, many bool) {
	c, n := r.cache, it.key.number
	switch before := c.items[r.key(n-1)]; {
	case n == 0 && many:
		it.window = max(it.window, firstWindow)
	case n == 0 || before == nil || !before.finished || !many && 2*before.served < before.size:
		return
	case before.window == 0:
		it.window = firstWindow
	case it.place == nil:
		it.window = min(before.window*windowGrowth, maxWindow)
	default:
		it.window = before.window
	}
	span := max(it.window/requestsPerWindow, 2)
	// A request is made only when all of it is inside the window, so that requests stay large.
	for from := n + 1; from < len(x.heads) && min(from+span, len(x.heads))-1 <= n+it.window; from++ {
		to := from
		for to < min(from+span, len(x.heads)) && c.items[r.key(to)] == nil {
			to++
		}
		if to == from {
			continue
		}
		// Fast readers share half of the cache, and leave a quarter for everyone's next few blocks.
		quarters := int64(2)
		if to-1 <= n+firstWindow {
			quarters = 3
		}
		if !c.canFetchAhead(x.offsets[to]-x.offsets[from]+int64(to-from)*itemOverhead, quarters) {
			it.window = max(it.window/2, firstWindow)
			return
		}
		var items []*item
		for i := from; i < to; i++ {
			items = append(items, c.admit(r.key(i), x.blockSize(i), true))
		}
		c.start(items, r.blockFetcher(x))
	}
}
