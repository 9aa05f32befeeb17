package browse

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"

	"geminga/internal/base/entry"
)

// Point lies just before a message of an entry, or before where that would be.
type Point struct {
	entry.ID
	Index int
}

func (p Point) compare(q Point) int { return cmp.Or(p.Compare(q.ID), cmp.Compare(p.Index, q.Index)) }

func after(id entry.ID) Point { return Point{ID: entry.ID{Ledger: id.Ledger, Entry: id.Entry + 1}} }

// Place is where a page starts, and which way it goes.
type Place struct {
	Point
	Backward bool
}

// The words that open a token.
const older, newer = "older", "newer"

// String returns the token that ParseToken takes.
func (p Place) String() string {
	way := newer
	if p.Backward {
		way = older
	}
	return fmt.Sprintf("%s:%d:%d:%d", way, p.Ledger, p.Entry, p.Index)
}

// ParseToken reads a page's Older or Newer.
func ParseToken(token string) (Place, error) {
	way, id, _ := strings.Cut(token, ":")
	point, indexed, ok := parsePoint(id)
	if !ok || !indexed || way != older && way != newer {
		return Place{}, fmt.Errorf("%.60q is not the older or newer of an earlier page", token)
	}
	return Place{point, way == older}, nil
}

// ParseStart reads earliest, latest or a message's id. The page includes that message.
func ParseStart(start string, backward bool) (Place, error) {
	switch start {
	case "earliest":
		return Place{Point{ID: entry.Earliest}, backward}, nil
	case "latest":
		return Place{Point{ID: entry.Latest}, backward}, nil
	}
	point, indexed, ok := parsePoint(start)
	switch {
	case !ok:
		return Place{}, fmt.Errorf("%.60q is not earliest, latest, LEDGER:ENTRY or LEDGER:ENTRY:INDEX", start)
	case backward && indexed && point.Index < math.MaxInt32:
		point.Index++
	case backward:
		point.Index = math.MaxInt32
	}
	return Place{point, backward}, nil
}

func parsePoint(text string) (p Point, indexed, ok bool) {
	parts := strings.SplitN(text, ":", 4)
	if len(parts) != 2 && len(parts) != 3 {
		return p, false, false
	}
	var numbers [3]int64
	for i, part := range parts {
		var err error
		if numbers[i], err = strconv.ParseInt(part, 10, 64); err != nil || numbers[i] < -1 {
			return p, false, false
		}
	}
	p = Point{entry.ID{Ledger: numbers[0], Entry: numbers[1]}, int(min(max(numbers[2], 0), math.MaxInt32))}
	return p, len(parts) == 3 && numbers[2] >= 0, true
}
