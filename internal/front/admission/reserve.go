package admission

const (
	// reserveShare is the part of the publish buffer that is kept for light connections.
	reserveShare = 16
	// LightBytes is the most that a light connection has on its way to the disk.
	// It holds one batch of a Kafka client with default settings.
	LightBytes = 32 << 10
)

// TryStore takes n bytes of the publish buffer with no wait, and returns the credit that they
// go back to. With nil, the caller is to wait for Storing. own is the connection's share,
// from which n is taken already.
//
// A light connection need not queue behind those that flood (P7). It overtakes nobody
// at Storing, so any number of light ones cannot starve a large send.
func (l *Limits) TryStore(own *Credit, n int64) *Credit {
	switch {
	case l.Storing.TryTake(n):
		return l.Storing
	case own.Taken() <= LightBytes && n <= min(LightBytes, l.reserve.Size()) && l.reserve.TryTake(n):
		return l.reserve
	}
	return nil
}
