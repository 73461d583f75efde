// Package units reads and writes durations, sizes and signals as people and
// systemd spell them.
//
// An error says what was wrong and what is accepted. It quotes the rejected
// text, and leaves it to the caller to name the flag or property.
package units

import (
	"math"
	"strconv"
	"strings"
	"unicode"
)

// term is one number and the word after it, as in "30min" or "1.5 G".
type term struct{ number, unit string }

// terms splits text such as "1h 30min". It returns nil for anything that is
// not a sequence of unsigned numbers, each with an optional word.
func terms(s string) []term {
	var all []term
	s = strings.TrimPrefix(strings.TrimSpace(s), "+")
	for s != "" {
		n := numberLength(s)
		if n == 0 {
			return nil
		}
		word := strings.TrimLeftFunc(s[n:], unicode.IsSpace)
		rest := strings.TrimLeftFunc(word, unicode.IsLetter)
		all = append(all, term{s[:n], word[:len(word)-len(rest)]})
		s = strings.TrimLeftFunc(rest, unicode.IsSpace)
	}
	return all
}

// numberLength measures the decimal number that s starts with.
func numberLength(s string) int {
	const digits = "0123456789"
	rest := strings.TrimLeft(s, digits)
	rest = strings.TrimLeft(strings.TrimPrefix(rest, "."), digits)
	if !strings.ContainsAny(s[:len(s)-len(rest)], digits) {
		return 0
	}
	// An E without digits is a unit: exbibytes.
	if rest != "" && (rest[0] == 'e' || rest[0] == 'E') {
		exponent := rest[1:]
		if exponent != "" && (exponent[0] == '-' || exponent[0] == '+') {
			exponent = exponent[1:]
		}
		if after := strings.TrimLeft(exponent, digits); after != exponent {
			rest = after
		}
	}
	return len(s) - len(rest)
}

// addTo adds the term's number times scale to sum. A number above zero adds at
// least 1, since zero often means "no limit". It reports false on overflow.
func (t term) addTo(sum, scale int64) (int64, bool) {
	room := math.MaxInt64 - sum
	if whole, err := strconv.ParseInt(t.number, 10, 64); err == nil {
		return sum + whole*scale, whole <= room/scale
	}
	f, err := strconv.ParseFloat(t.number, 64)
	if f = math.Round(f * float64(scale)); err != nil || f >= float64(room) {
		return 0, false
	}
	mantissa, _, _ := strings.Cut(strings.ToLower(t.number), "e")
	if f == 0 && strings.ContainsAny(mantissa, "123456789") {
		f = 1
	}
	return sum + int64(f), true
}
