package main

import (
	"slices"
	"sync"

	"github.com/spf13/pflag"

	"github.com/sframegen/sframegen/binfile"
	"github.com/sframegen/sframegen/internal/check"
	"github.com/sframegen/sframegen/internal/format/machofile"
	"github.com/sframegen/sframegen/internal/input"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/reason"
)

func verifyCommand() command {
	return command{
		name: "verify", args: "FILE...", summary: "check any producer's table against the CFI",
		about: `Checks the table's place in the file and the rules of the Linux unwinder, and then every
address against the CFI. A range is right, wrong, missing although expressible, inexpressible,
or without CFI to judge it by. Exits 1 on a wrong row, a broken rule, or a named file without
a table.`,
		examples: []example{
			{"verify ls.out", "check a table"},
			{"verify -r --cross-check --min-coverage 99 build/root", "check a tree with two evaluators"},
			{"verify --audit libcrypto.so.3", "find mistakes in hand-written CFI"},
			{"verify --waive .plt.got built-with-gsframe", "check GNU's table but for ld's known mistake"},
		},
		define: func(flags *pflag.FlagSet) runner {
			v := &verifier{}
			flags.BoolVar(&v.options.CrossCheck, "cross-check", false, "also ask delve's evaluator, which shares no code with ours")
			flags.BoolVar(&v.options.Audit, "audit", false, "also report where the instructions prove the CFI wrong; the file needs no table")
			flags.StringArrayVar(&v.options.Waive, "waive", nil,
				"let known wrong rows pass in `CODE`: a section, a symbol (both may be globs) or START-END in hex; may be repeated")
			coverageFlags(flags, &v.minCoverage, &v.minCodeCoverage)
			v.read.debugFileFlag(flags)
			v.define(flags, "list every range that is not right, and files that are not ELF")
			return v.run
		},
	}
}

type verifier struct {
	batch
	options     binfile.VerifyOptions
	minCoverage minCoverage

	mu     sync.Mutex
	total  check.Bytes
	tables int // files that have one
}

func (v *verifier) run(a *app, args []string) error {
	for _, waiver := range v.options.Waive {
		if err := check.ValidateWaiver(waiver); err != nil {
			return usageError("--waive: " + err.Error())
		}
	}
	if err := v.read.openDebugFile(); err != nil {
		return err
	}
	v.options.AllFindings = v.json || v.verbose
	v.countsCode = true
	v.outcomes.otherwise = outcomePassed
	if err := v.batch.run(a, args, func(in openFile) (result, error) { return v.file(a, in) }); err != nil {
		return err
	}
	v.summarise(a, when(v.tables != 0, describeBytes(v.total)))
	if v.Recursive && v.tables == 0 && !v.options.Audit {
		a.note("warning: no SFrame table was found in any file, so nothing was verified")
	}
	return nil
}

func (v *verifier) file(a *app, in openFile) (result, error) {
	if !in.entry.Named {
		if err := v.whyPassOver(in); err != nil {
			return nil, err
		}
	}
	f, err := v.open(in)
	if err != nil {
		return nil, err
	}
	verdict, err := f.Verify(a.ctx, &v.options)
	if err != nil {
		return nil, err
	}
	r := newVerifyResult(verdict, v.verbose)
	if v.options.Audit {
		r.Audit = newAuditResult(verdict)
	}
	r.Message = v.minCoverage.missedBy(r.Right+r.Corrected, r.CFI)
	r.found = !verdict.Passed() || r.Message != ""
	r.Outcome = outcomePassed
	if r.found {
		r.Outcome = outcomeFailed
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.total.Add(check.Bytes(r.judged))
	if verdict.Version != 0 {
		v.tables++
	}
	return r, nil
}

// whyPassOver returns the refusal of a file in a tree that has no table. If it could
// have one, it matters to --min-coverage, and is then not passed over.
func (v *verifier) whyPassOver(in openFile) error {
	if machofile.IsMachO(in.File) {
		return nil // Verify has the words for that
	}
	units, kind, err := v.units(in)
	if err != nil || slices.ContainsFunc(units, input.Unit.HasTable) {
		return err
	}
	if kind != program.Archive {
		err = units[0].CheckDescribed()
	}
	if err == nil && v.minCoverage.percent == 0 && !v.options.Audit {
		err = reason.Refuse(reason.NoTable, "no SFrame table")
	}
	return err
}
