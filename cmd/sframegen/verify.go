package main

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"github.com/spf13/pflag"

	"github.com/sframegen/sframegen/internal/check"
	"github.com/sframegen/sframegen/internal/compactunwind"
	"github.com/sframegen/sframegen/internal/parallel"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/sframe"
)

func verifyCommand() command {
	return command{
		name: "verify", args: "FILE...", minArgs: 1, summary: "check any producer's table against the CFI",
		about: `Checks the table's place in the file and the rules of the Linux unwinder, and then every
address against the CFI. A range is right, wrong, missing although expressible, inexpressible,
or without CFI to judge it by. Exits 1 on a wrong row, a broken rule, or a named file without
a table.`,
		examples: []example{
			{"verify ls.out", "check a table"},
			{"verify -r --cross-check --min-coverage 99 build/root", "check a tree with two evaluators"},
		},
		define: func(flags *pflag.FlagSet) runner {
			v := &verifier{}
			flags.BoolVar(&v.options.CrossCheck, "cross-check", false, "also ask delve's evaluator, which shares no code with ours")
			coverageFlags(flags, &v.minCoverage, &v.minCodeCoverage)
			v.source.debugFileFlag(flags)
			v.define(flags, "list every range that is not right, and files that are not ELF")
			return v.run
		},
	}
}

type verifier struct {
	batch
	options     check.Options
	source      source
	minCoverage minCoverage

	mu     sync.Mutex
	total  check.Bytes
	tables int // files that have one
}

func (v *verifier) run(a *app, args []string) error {
	if err := v.source.openDebugFile(); err != nil {
		return err
	}
	v.options.Pool = parallel.NewPool(v.cores())
	v.measureSkipped = v.source.skippedMeasurer(a, v.options.Pool)
	if err := v.batch.run(a, args, func(in input) (result, error) { return v.file(a, in) }); err != nil {
		return err
	}
	v.summarise(a, when(v.tables != 0, describeBytes(v.total)))
	if v.Recursive && v.tables == 0 {
		a.note("warning: no SFrame table was found in any file, so nothing was verified")
	}
	return nil
}

// judged is the JSON form of check.Bytes.
type judged struct {
	CFI           uint64 `json:"cfi_bytes"`
	Right         uint64 `json:"right_bytes"`
	Wrong         uint64 `json:"wrong_bytes"`
	Missing       uint64 `json:"missing_bytes"`
	Inexpressible uint64 `json:"inexpressible_bytes"`
	Unjudged      uint64 `json:"unjudged_bytes"`
}

func describeBytes(b check.Bytes) string {
	return fmt.Sprintf("%s right, %d wrong, %d missing, %d inexpressible, %d without CFI to judge by",
		count(b.Right, "byte"), b.Wrong, b.Missing, b.Inexpressible, b.Unjudged)
}

type verifyResult struct {
	outcome
	Kind    program.Kind `json:"kind"`
	Machine string       `json:"machine"`
	Format  string       `json:"format,omitempty"`
	codeShare
	Coverage float64 `json:"coverage"`
	judged
	Faults     []text       `json:"faults"`
	Findings   []finding    `json:"findings"`
	Omitted    int          `json:"omitted,omitempty"`
	CrossCheck *crossResult `json:"cross_check,omitempty"`

	verbose bool
}

type finding struct {
	Kind check.Kind `json:"kind"`
	span
	Reason string `json:"reason,omitempty"`
	CFI    *rules `json:"cfi,omitempty"`
	Table  *rules `json:"table,omitempty"`
}

type crossResult struct {
	Judged     int        `json:"judged_functions"`
	Sampled    int        `json:"sampled_functions"`
	Unjudged   int        `json:"unjudged_functions"`
	Mismatches []mismatch `json:"mismatches"`
}

type mismatch struct {
	span
	Differs string `json:"differs"`
	Table   *rules `json:"table,omitempty"`
}

func (v *verifier) file(a *app, in input) (result, error) {
	if compactunwind.IsMachO(in.File) {
		return nil, reason.Refuse(reason.MachO, "a Mach-O file holds no SFrame table")
	}
	defer v.options.Pool.Enter()()
	units, kind, err := v.source.units(in.File, in.info.Size())
	if err != nil {
		return nil, err
	}
	r := &verifyResult{Kind: kind, Machine: units[0].Arch.Name, Faults: []text{}, Findings: []finding{}, verbose: v.verbose}
	if v.options.CrossCheck {
		r.CrossCheck = &crossResult{Mismatches: []mismatch{}}
	}
	if !slices.ContainsFunc(units, unit.HasTable) && !in.entry.Named {
		// In a tree, a file that could have a table matters only to --min-coverage.
		if _, err := units[0].CFI(); err != nil && kind != program.Archive || v.minCoverage.percent == 0 {
			return nil, cmp.Or(err, reason.Refuse(reason.NoTable, "no SFrame table"))
		}
	}
	if err := v.judge(a, r, units); err != nil {
		return nil, err
	}
	r.Coverage, r.Message = ratio(r.Right, r.CFI), v.minCoverage.missedBy(r.Right, r.CFI)
	r.found = r.Wrong != 0 || len(r.Faults) != 0 || r.Message != "" || r.CrossCheck != nil && len(r.CrossCheck.Mismatches) != 0
	r.Outcome = cmp.Or(when(r.found, outcomeFailed), outcomePassed)
	v.mu.Lock()
	defer v.mu.Unlock()
	v.total.Add(check.Bytes(r.judged))
	if slices.ContainsFunc(units, unit.HasTable) {
		v.tables++
	}
	return r, nil
}

func (v *verifier) judge(a *app, r *verifyResult, units []unit) error {
	version, tables := sframe.V2, make([]*program.Table, len(units))
	for i, u := range units {
		var err error
		if !u.HasTable() {
			continue
		}
		if tables[i], err = u.Table(); err != nil {
			r.Faults = append(r.Faults, text(u.failed(err).Error()))
			continue
		}
		version = tables[i].Parts[0].Version()
		r.Format = version.String()
	}
	if r.Format == "" && len(r.Faults) == 0 {
		r.Faults = append(r.Faults, "there is no SFrame table")
	}
	for i, u := range units {
		options, table := v.options, tables[i]
		if table == nil { // so that its CFI counts as missing
			options.Bare, options.CrossCheck, table = true, false, u.EmptyTable(version)
		}
		verdict, err := check.Verify(a.ctx, u.Program, table, options)
		if err != nil && (tables[i] != nil || reason.Of(err) == "") {
			return u.failed(err)
		}
		if err == nil {
			r.add(u, verdict, tables[i] != nil, v.json)
		}
	}
	return nil
}

func (r *verifyResult) add(u unit, v *check.Verdict, hasTable, all bool) {
	(*check.Bytes)(&r.judged).Add(v.Bytes)
	code := r.coverage()
	code.Add(v.Code)
	r.codeShare = shareOf(code)
	prefix := when(u.member != "", u.names.Take(u.member)+": ")
	if !hasTable {
		if u.member != "" && v.Missing != 0 {
			r.Warnings = append(r.Warnings, text(prefix+"no SFrame table"))
		}
		return
	}
	for _, fault := range v.Faults {
		r.Faults = append(r.Faults, text(prefix+fault))
	}
	for _, warning := range v.Warnings {
		r.Warnings = append(r.Warnings, text(prefix+warning))
	}
	r.Omitted += v.Omitted
	for _, f := range v.Findings {
		if all || r.verbose || f.Kind == check.Wrong || f.Kind == check.Missing {
			r.Findings = append(r.Findings, finding{f.Kind, u.span(f.Start, f.End), f.Reason, truthRules(u.abi(), f.CFI), claimRules(u.abi(), f.Table)})
		}
	}
	if c := r.CrossCheck; c != nil {
		c.Judged, c.Sampled, c.Unjudged = c.Judged+v.Cross.Judged, c.Sampled+v.Cross.Sampled, c.Unjudged+v.Cross.Unjudged
		for _, m := range v.Cross.Mismatches {
			shown := mismatch{span: u.span(m.Start, m.End), Differs: m.What}
			if m.Table != nil {
				shown.Table = frameRules(u.abi(), *m.Table)
			}
			c.Mismatches = append(c.Mismatches, shown)
		}
	}
}

func (r *verifyResult) print(a *app) {
	a.printf("%s: %s, %s%s; %s\n", r.File, r.Outcome, when(r.Format != "", r.Format+", "), r.beside(r.Right, r.CFI), describeBytes(check.Bytes(r.judged)))
	if r.Message != "" {
		a.printf("  %s\n", r.Message)
	}
	for _, fault := range r.Faults {
		a.printf("  fault: %s\n", fault)
	}
	lines := limiter{all: r.verbose}
	for _, f := range r.Findings {
		if lines.allows(string(f.Kind)) {
			a.printf("  %s %s%s\n    CFI:   %s\n    table: %s\n", f.Kind, f.span, when(f.Reason != "", ": "+f.Reason), f.CFI, f.Table)
		}
	}
	if c := r.CrossCheck; c != nil {
		a.printf("  cross-check: %s judged, %d sampled, %d could not be judged; %s\n",
			count(c.Judged, "function"), c.Sampled, c.Unjudged, count(len(c.Mismatches), "disagreement"))
		for _, m := range c.Mismatches {
			switch {
			case !lines.allows("delve"):
			case m.Table == nil:
				a.printf("  only the second reader finds the FDE at %s\n", m.span)
			default:
				a.printf("  delve disagrees on %s at %s\n    table: %s\n", m.Differs, m.span, m.Table)
			}
		}
	}
	lines.finish(a, r.Omitted)
}
