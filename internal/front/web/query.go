package web

import (
	"cmp"
	"maps"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// maxNameBytes limits the name of a producer, consumer or reader, which is in every message or in stats.
const maxNameBytes = 1024

// query reads a request's parameters, and keeps the first error.
type query struct {
	values url.Values
	err    error
}

func parseQuery(raw string, known []string) (*query, error) {
	values, err := url.ParseQuery(raw)
	if err != nil { // Its text might quote a token.
		return nil, invalid("the query is malformed; percent-encode its values")
	}
	for _, parameter := range slices.Sorted(maps.Keys(values)) {
		switch {
		case !slices.Contains(known, parameter):
			return nil, invalid("the parameter %.40q is not supported; this route takes %s", parameter, strings.Join(known, ", "))
		case len(values[parameter]) > 1:
			return nil, invalid("the parameter %s is given twice", parameter)
		}
	}
	return &query{values: values}, nil
}

func (q *query) has(parameter string) bool { return q.values.Has(parameter) }

func (q *query) fail(format string, args ...any) { q.err = cmp.Or(q.err, invalid(format, args...)) }

func (q *query) name(parameter string) string {
	text := q.values.Get(parameter)
	if len(text) > maxNameBytes {
		q.fail("%s may have %d bytes at most", parameter, maxNameBytes)
	}
	return text
}

func (q *query) number(parameter string, fallback, lowest, highest int64) int64 {
	if !q.has(parameter) {
		return fallback
	}
	n, err := strconv.ParseInt(q.values.Get(parameter), 10, 64)
	if err != nil || n < lowest || n > highest {
		q.fail("%s must be a whole number from %d to %d, not %.40q", parameter, lowest, highest, q.values.Get(parameter))
	}
	return n
}

func (q *query) count(parameter string, fallback int) int {
	return int(q.number(parameter, int64(fallback), 0, math.MaxInt32))
}

func (q *query) millis(parameter string, fallback time.Duration) time.Duration {
	return time.Duration(q.count(parameter, int(fallback.Milliseconds()))) * time.Millisecond
}

// choice returns one of the choices, which is the first if the parameter is absent.
func (q *query) choice(parameter string, choices ...string) string {
	given := cmp.Or(q.values.Get(parameter), choices[0])
	at := slices.IndexFunc(choices, func(choice string) bool { return strings.EqualFold(choice, given) })
	if at < 0 {
		q.fail("%s=%.40q is not supported; it may be %s", parameter, given, strings.Join(choices, " or "))
	}
	return choices[max(at, 0)]
}
