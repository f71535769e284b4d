package main

import (
	"encoding/json"
	"fmt"
	"io"
	"math/bits"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// text is a string that may come from a file or a file name. It prints without
// anything that a terminal would act on.
type text string

func (t text) String() string { return escape(string(t), unicode.IsPrint) }

// MarshalText leaves control characters to JSON, and spells out bytes that are not UTF-8.
func (t text) MarshalText() ([]byte, error) {
	return []byte(escape(string(t), func(r rune) bool { return r < 0x7f || unicode.IsPrint(r) })), nil
}

func escape(s string, keep func(rune) bool) string {
	var b strings.Builder
	for len(s) != 0 {
		r, size := utf8.DecodeRuneInString(s)
		if keep(r) && (r != utf8.RuneError || size > 1) {
			b.WriteString(s[:size])
		} else {
			quoted := strconv.QuoteToASCII(s[:size])
			b.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[size:]
	}
	return b.String()
}

func texts(list []string) []text {
	out := make([]text, len(list))
	for i, s := range list {
		out[i] = text(s)
	}
	return out
}

// address is a string in JSON, since many readers round 64-bit numbers.
type address uint64

func (a address) String() string { return "0x" + strconv.FormatUint(uint64(a), 16) }

func (a address) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

func writeJSON(w io.Writer, v any) {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(v) // our types always encode, and a failed write sticks to the writer
}

// ratio rounds a percentage down to hundredths, so that 100 means all.
func ratio(part, whole uint64) float64 {
	if part >= whole {
		return 100
	}
	high, low := bits.Mul64(part, 10000)
	hundredths, _ := bits.Div64(high, low, whole)
	return float64(hundredths) / 100
}

func percent(part, whole uint64) string { return fmt.Sprintf("%.2f%%", ratio(part, whole)) }

func count[T int | int64 | uint64](n T, noun string) string {
	s := strconv.FormatInt(int64(n), 10)
	for i := len(s) - 3; i > 0; i -= 3 {
		s = s[:i] + "," + s[i:]
	}
	if n != 1 {
		noun += "s"
	}
	return s + " " + noun
}

func byteSize[T int | int64 | uint64](n T) string {
	switch v := float64(n); {
	case v >= 1<<20:
		return fmt.Sprintf("%.1f MiB", v/(1<<20))
	case v >= 1<<10:
		return fmt.Sprintf("%.1f KiB", v/(1<<10))
	}
	return fmt.Sprintf("%d B", n)
}

func bar(part, whole uint64) string {
	const width = 24
	filled := int(ratio(part, whole) * width / 100)
	return strings.Repeat("█", filled) + strings.Repeat("░", width-filled)
}

// when returns s if the condition holds.
func when(condition bool, s string) string {
	if condition {
		return s
	}
	return ""
}
