package cli

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"
)

// These write the cells of tables. An empty one is shown as a dash.

func numberCell[T int | int32 | int64](n T) string { return strconv.FormatInt(int64(n), 10) }

// knownCell is for a number that is negative when it is unknown.
func knownCell[T int | int64](n T) string {
	if n < 0 {
		return ""
	}
	return numberCell(n)
}

func rateCell(perSecond float64) string { return fmt.Sprintf("%.0f", perSecond) }

// timeCell takes milliseconds since 1970, of which 0 is unknown.
func timeCell(millis int64) string {
	if millis <= 0 {
		return ""
	}
	return time.UnixMilli(millis).UTC().Format(time.RFC3339)
}

// pairsTable lists a map by its keys.
func pairsTable(heading string, values map[string]string) table {
	rows := table{{heading, "VALUE"}}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		rows = append(rows, []string{key, values[key]})
	}
	return rows
}
