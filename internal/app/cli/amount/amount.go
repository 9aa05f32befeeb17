// Package amount reads and writes sizes and spans of time as people type them: 10G, 7d.
//
// Invariants:
//   - What Format writes, Parse reads as the same number.
//   - Nothing is rounded, since a limit that came out lower could delete data.
package amount

import (
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

// A Unit is what a number counts.
type Unit struct {
	scale *scale
	// worth is in bytes or milliseconds.
	worth int64
	name  string
}

// The units in which numbers are kept.
var (
	Bytes        = Unit{sizes, 1, "bytes"}
	Megabytes    = Unit{sizes, 1 << 20, "MiB"}
	Milliseconds = Unit{spans, 1, "milliseconds"}
	Seconds      = Unit{spans, second, "seconds"}
	Minutes      = Unit{spans, 60 * second, "minutes"}
)

const (
	second = 1000
	day    = 86400 * second
	// maxLen bounds the arithmetic on one text.
	maxLen = 64
)

// A scale is the suffixes of sizes, or of spans.
type scale struct {
	noun, samples string
	// written are the suffixes that Format uses, largest first.
	written []string
	worth   map[string]int64
}

var (
	// As in pulsar-admin, a K is 1024.
	sizes = &scale{"SIZE", "a size such as 512K, 100M or 10G", []string{"P", "T", "G", "M", "K", ""},
		map[string]int64{"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40, "P": 1 << 50}}
	// These are in lower case only, since M could be meant as months.
	spans = &scale{"TIME", "a time such as 500ms, 30s, 90m, 1h30m, 7d, 2w or 1y", []string{"d", "h", "m", "s", "ms"},
		map[string]int64{"ms": 1, "s": second, "m": 60 * second, "h": 3600 * second, "d": day, "w": 7 * day, "y": 365 * day}}

	sizePattern = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?(?:([KMGTP])(?:I?B)?|B?)$`)
	spanPattern = regexp.MustCompile(`(\d+(?:\.\d+)?)(ms|[smhdwy])`)
)

// Placeholder stands for an amount in help.
func (u Unit) Placeholder() string { return u.scale.noun }

// terms returns the whole, the number and the suffix of each part of a text.
func (s *scale) terms(text string) [][]string {
	switch {
	case len(text) > maxLen:
		return nil
	case s == sizes:
		return sizePattern.FindAllStringSubmatch(strings.ToUpper(text), 1)
	case spanPattern.ReplaceAllString(text, "") != "":
		return nil
	}
	return spanPattern.FindAllStringSubmatch(text, -1)
}

// Parse returns how many of the unit a text comes to. A size with no suffix is in
// bytes, and a span needs one unless it is 0.
func (u Unit) Parse(text string) (int64, error) {
	if text == "0" {
		return 0, nil
	}
	terms := u.scale.terms(text)
	if len(terms) == 0 {
		return 0, fmt.Errorf("%.40q is not %s", text, u.scale.samples)
	}
	sum := new(big.Rat)
	for _, term := range terms {
		n, _ := new(big.Rat).SetString(term[1]) // The pattern admits only decimals.
		sum.Add(sum, n.Mul(n, big.NewRat(u.scale.worth[term[2]], u.worth)))
	}
	switch {
	case !sum.IsInt():
		return 0, fmt.Errorf("%s is not a whole number of %s, in which this is kept", text, u.name)
	case !sum.Num().IsInt64():
		return 0, fmt.Errorf("%s is too large", text)
	}
	return sum.Num().Int64(), nil
}

// Format writes n with the largest suffix that leaves a whole number.
func (u Unit) Format(n int64) string {
	for _, suffix := range u.scale.written {
		if each := u.scale.worth[suffix] / u.worth; n > 0 && each > 0 && n%each == 0 {
			return strconv.FormatInt(n/each, 10) + suffix
		}
	}
	return strconv.FormatInt(n, 10)
}
