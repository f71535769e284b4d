package binfile

import (
	"cmp"
	"context"
	"slices"

	"github.com/sframegen/sframegen/internal/budget"
	"github.com/sframegen/sframegen/internal/check"
	"github.com/sframegen/sframegen/internal/format/machofile"
	"github.com/sframegen/sframegen/internal/input"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/sframe"
)

// VerifyOptions adjust [File.Verify]. A nil *VerifyOptions means the zero value.
type VerifyOptions struct {
	// CrossCheck also asks a second reader of the CFI, which shares no code with the first.
	CrossCheck bool
	// Audit also holds the CFI against the instructions, in a linked x86-64 or AArch64
	// file. The file then needs no table.
	Audit bool
	// AllFindings lists inexpressible and unjudged ranges too, not only wrong and missing ones.
	AllFindings bool
	// Waive names code whose wrong rows are known, and shall not fail the file. Each
	// is a pattern for the name of a section or symbol, as for [path.Match], or a
	// range of addresses in hex, such as "0x1030-0x1040".
	Waive []string
}

// Verdict is what a table is worth. For an archive the figures are sums over its members.
type Verdict struct {
	Kind    string // "linked", "object" or "archive"
	ABI     sframe.ABI
	Version sframe.Version // 0 if there is no readable table

	// Bytes of code. The code with CFI is right, wrong, missing, inexpressible or corrected.
	CFIBytes, RightBytes, WrongBytes, MissingBytes, InexpressibleBytes uint64
	UnjudgedBytes                                                      uint64 // with a row, and no CFI to judge it by
	CorrectedBytes                                                     uint64 // with a row that contradicts the CFI, and that the instructions prove
	WaivedBytes                                                        uint64 // of the wrong ones
	CodeBytes, CoveredCodeBytes                                        uint64 // of all code, without padding

	Faults     []string // broken rules of the format, or of the table's place in the file
	Warnings   []string
	Findings   []Finding
	Omitted    int         // findings that were counted, but are too many to list
	CrossCheck *CrossCheck // if it was asked for
	Mistakes   []Mistake   // in the CFI, by address, if an audit was asked for
}

// CrossCheck is the opinion of the second reader. It counts functions.
type CrossCheck struct {
	Judged, Sampled, Unjudged int
	// Disputed are the ranges where it disagrees. Their Reason is what differs, such as "CFA".
	Disputed []Finding
}

// The kinds of a [Finding].
const (
	Wrong         = string(check.Wrong)         // the row contradicts the CFI
	Missing       = string(check.Missing)       // there is no row, although the version could express the CFI
	Inexpressible = string(check.Inexpressible) // there is no row, and could be none
	Unjudged      = string(check.Unjudged)      // there is a row, and no CFI to judge it by
)

// Finding is a range of code that is not simply right.
type Finding struct {
	Kind       string
	Member     string // in an archive
	Section    string // in an object, where addresses count from its start
	Function   string // the symbol at the start, or else the section
	Start, End uint64
	Reason     string // for Inexpressible, a name such as [convert.SkipCFARegister]
	Waived     bool
	CFI, Table *Rule // at the start; nil where there is none
}

// Rule is what a table or the CFI says at one address.
type Rule struct {
	sframe.Frame
	Signal, KeyB bool
	// Beyond is set in place of the rest if no row could say the CFI's rule. It names the reason.
	Beyond string
}

// Passed reports whether there is a table that breaks no rule, and has no wrong row that is not waived.
// After an audit, the CFI must also have no mistake that fails.
func (v *Verdict) Passed() bool {
	isDisputed := v.CrossCheck != nil && slices.ContainsFunc(v.CrossCheck.Disputed, func(f Finding) bool { return !f.Waived })
	return v.WrongBytes == v.WaivedBytes && len(v.Faults) == 0 && !isDisputed && !slices.ContainsFunc(v.Mistakes, Mistake.Fails)
}

// Verify holds the file's table, whoever made it, against the rules of the format
// and against the CFI at every address. A file without a table fails with a fault.
func (f *File) Verify(ctx context.Context, o *VerifyOptions) (*Verdict, error) {
	if machofile.IsMachO(f.file) {
		return nil, reason.Refuse(reason.MachO, "a Mach-O file holds no SFrame table")
	}
	content, err := f.units()
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	defer f.pool.Enter()()
	v := verifier{Verdict: &Verdict{Kind: string(content.kind), ABI: content.units[0].ABI()}}
	if o != nil {
		v.options = *o
	}
	if v.options.CrossCheck {
		v.CrossCheck = &CrossCheck{}
	}
	tables := v.readTables(content.units)
	names := budget.NewNames(f.info.Size())
	for i, u := range content.units {
		u.Names = names
		err := v.judge(ctx, u, tables[i])
		if err == nil && v.options.Audit {
			err = v.audit(u)
		}
		if err != nil {
			return nil, u.Failed(err)
		}
	}
	return v.Verdict, nil
}

type verifier struct {
	*Verdict
	options VerifyOptions
}

// readTables returns each unit's table, or nil for one that has none to read.
func (v *verifier) readTables(units []input.Unit) []*program.Table {
	tables := make([]*program.Table, len(units))
	for i, u := range units {
		if !u.HasTable() {
			continue
		}
		table, err := u.Table()
		if err != nil {
			v.Faults = append(v.Faults, u.Failed(err).Error())
			continue
		}
		tables[i] = table
		v.Version = table.Parts[0].Version()
	}
	if v.Version == 0 && len(v.Faults) == 0 && !v.options.Audit {
		v.Faults = append(v.Faults, "there is no SFrame table")
	}
	return tables
}

func (v *verifier) judge(ctx context.Context, u input.Unit, table *program.Table) error {
	prefix := ""
	if u.Member != "" {
		prefix = u.Names.Take(u.Member) + ": "
	}
	if table == nil {
		return v.countAsMissing(ctx, u, prefix)
	}
	waived, err := check.Waived(u.Program, v.options.Waive)
	if err != nil {
		return err
	}
	result, err := check.Verify(ctx, u.File, table, check.Options{CrossCheck: v.options.CrossCheck, Waived: waived})
	if err != nil {
		return err
	}
	v.addCounts(result)
	v.Omitted += result.Omitted
	for _, fault := range result.Faults {
		v.Faults = append(v.Faults, prefix+fault)
	}
	for _, warning := range result.Warnings {
		v.Warnings = append(v.Warnings, prefix+warning)
	}
	for _, found := range result.Findings {
		if v.options.AllFindings || found.Kind == check.Wrong || found.Kind == check.Missing {
			v.Findings = append(v.Findings, newFinding(u, found))
		}
	}
	if c := v.CrossCheck; c != nil {
		c.Judged += result.Cross.Judged
		c.Sampled += result.Cross.Sampled
		c.Unjudged += result.Cross.Unjudged
		for _, m := range result.Cross.Mismatches {
			found := check.Finding{Kind: check.Wrong, Start: m.Start, End: m.End, Reason: m.What, Waived: waived.Holds(m.Start, m.End)}
			if m.Table != nil {
				found.Table = &check.Claim{Frame: *m.Table}
			}
			c.Disputed = append(c.Disputed, newFinding(u, found))
		}
	}
	return nil
}

// countAsMissing judges a unit without a table as if it had an empty one.
func (v *verifier) countAsMissing(ctx context.Context, u input.Unit, prefix string) error {
	result, err := check.Verify(ctx, u.File, u.EmptyTable(cmp.Or(v.Version, sframe.V2)), check.Options{Bare: true})
	if reason.Of(err) != "" {
		v.CodeBytes += u.CodeBytes()
		return nil
	}
	if err != nil {
		return err
	}
	v.addCounts(result)
	if u.Member != "" && result.Missing != 0 {
		v.Warnings = append(v.Warnings, prefix+"no SFrame table")
	}
	return nil
}

func (v *verifier) addCounts(result *check.Verdict) {
	v.CFIBytes += result.CFI
	v.RightBytes += result.Right
	v.WrongBytes += result.Wrong
	v.MissingBytes += result.Missing
	v.InexpressibleBytes += result.Inexpressible
	v.UnjudgedBytes += result.Unjudged
	v.WaivedBytes += result.Waived
	v.CorrectedBytes += result.Corrected
	v.CodeBytes += result.Code.Bytes
	v.CoveredCodeBytes += result.Code.Covered
}

func newFinding(u input.Unit, found check.Finding) Finding {
	place := u.PlaceOf(found.Start, found.End)
	f := Finding{
		Kind: string(found.Kind), Member: place.Member, Section: place.Section, Function: place.Function,
		Start: place.Start, End: place.End, Reason: found.Reason, Waived: found.Waived, Table: ruleOf(found.Table),
	}
	switch truth := found.CFI; {
	case truth == nil:
	case truth.Beyond != "":
		f.CFI = &Rule{Beyond: truth.Beyond}
	default:
		f.CFI = ruleOf(&truth.Claim)
	}
	return f
}

func ruleOf(c *check.Claim) *Rule {
	if c == nil {
		return nil
	}
	return &Rule{Frame: c.Frame, Signal: c.Signal, KeyB: c.KeyB}
}
