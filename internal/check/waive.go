package check

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"

	"github.com/sframegen/sframegen/internal/program"
)

// A table may have a wrong row that its owner knows of and cannot mend, such as
// the one that GNU ld writes for .plt.got. A waiver names such code. The row is
// still counted and listed as wrong, but no longer fails the file.

var addressRange = regexp.MustCompile(`^(?i)(?:0x)?([0-9a-f]{1,16})-(?:0x)?([0-9a-f]{1,16})$`)

// ValidateWaiver returns an error if a waiver is neither a range of addresses nor a pattern.
func ValidateWaiver(waiver string) error {
	if span, isRange := parseRange(waiver); isRange && span.Start >= span.End {
		return fmt.Errorf("the range %q is empty", waiver)
	}
	if _, err := path.Match(waiver, ""); err != nil || waiver == "" {
		return fmt.Errorf("%q is neither a range of addresses nor a pattern for a name", waiver)
	}
	return nil
}

func parseRange(waiver string) (span program.Span, isRange bool) {
	match := addressRange.FindStringSubmatch(waiver)
	if match == nil {
		return span, false
	}
	span.Start, _ = strconv.ParseUint(match[1], 16, 64) // the pattern lets only numbers through
	span.End, _ = strconv.ParseUint(match[2], 16, 64)
	return span, true
}

// Waived returns the code that the waivers name.
func Waived(p *program.Program, waivers []string) (program.Ranges, error) {
	var spans []program.Span
	for _, waiver := range waivers {
		if err := ValidateWaiver(waiver); err != nil {
			return nil, err
		}
		if span, isRange := parseRange(waiver); isRange {
			// An object's addresses are made up, so no range means them.
			if p.Kind == program.Linked {
				spans = append(spans, span)
			}
			continue
		}
		spans = append(spans, p.Symbols().Named(func(name string) bool {
			matches, _ := path.Match(waiver, name)
			return matches
		})...)
	}
	slices.SortFunc(spans, func(a, b program.Span) int { return cmp.Compare(a.Start, b.Start) })
	var joined program.Ranges
	for _, span := range spans {
		joined = joined.Joined(span.Start, span.End)
	}
	return joined, nil
}
