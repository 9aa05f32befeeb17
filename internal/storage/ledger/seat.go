package ledger

import "geminga/internal/base/wire/bookiewire"

// slowTicks is how many of the writer's ticks make an add slow. Ticks, unlike the
// clock, do not pass while the writer's own process is paused.
const slowTicks = 8

// seat is one bookie's term at a position of a writer's ensemble. A bookie that
// returns gets a new seat, so the answers of its former term are told apart.
type seat struct {
	bookie   bookiewire.BookieID
	position int

	sent, answered int // Adds.
	// mark is what sent was age ticks ago.
	mark, age int
	// failure is an add's error since the last tick.
	failure error
}

func (s *seat) tick() {
	if s.answered >= s.mark {
		s.mark, s.age = s.sent, 0
	}
	s.age++
}

func (s *seat) waiting() bool { return s.answered < s.sent }
func (s *seat) slow() bool    { return s.answered < s.mark && s.age >= slowTicks }
func (s *seat) ailing() bool  { return s.failure != nil || s.slow() }
