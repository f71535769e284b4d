package main

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/spf13/pflag"

	"github.com/sframegen/sframegen/internal/check"
	"github.com/sframegen/sframegen/internal/generate"
	"github.com/sframegen/sframegen/internal/input"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/sframe"
)

func diffCommand() command {
	return command{
		name: "diff", args: "A [B]", minArgs: 1, maxArgs: 2, summary: "compare two tables of the same code",
		about: `Compares two tables, in any versions, by their meaning at every address: the ranges that
only one covers, those where they disagree, and which of them the CFI supports. With one
file, B is the table that convert would write. Padding between functions is passed over.
Exits 0 if they say the same and 1 if not.`,
		examples: []example{{"diff built-with-gsframe", "hold GNU's table against ours"}, {"diff ls.v2 ls.v3", "see what v3 adds"}},
		define: func(flags *pflag.FlagSet) runner {
			d := &differ{}
			formatFlag(flags, &d.version, "with one file, the version of our table (default that of its own)")
			d.read.debugFileFlag(flags)
			jsonFlag(flags, &d.json, "in all")
			flags.BoolVarP(&d.quiet, "quiet", "q", false, "print nothing; the exit status tells")
			flags.BoolVarP(&d.verbose, "verbose", "v", false, "list every range, not only the first of each kind")
			return d.run
		},
	}
}

type differ struct {
	read                 readFlags
	version              sframe.Version
	json, quiet, verbose bool
}

type diffResult struct {
	A           diffSide     `json:"a"`
	B           diffSide     `json:"b"`
	Same        bool         `json:"same"`
	OnlyA       uint64       `json:"only_a_bytes"`
	OnlyB       uint64       `json:"only_b_bytes"`
	Disagree    uint64       `json:"disagree_bytes"`
	Differences []difference `json:"differences"`
	Omitted     int          `json:"omitted,omitempty"`
}

type diffSide struct {
	File      text   `json:"file"`
	Generated bool   `json:"generated"`
	Format    string `json:"format"`
	TableSize int    `json:"table_size"`
}

type difference struct {
	Kind string `json:"kind"`
	span
	Supported string `json:"supported"`
	A         *rules `json:"a,omitempty"`
	B         *rules `json:"b,omitempty"`
	CFI       *rules `json:"cfi,omitempty"`
}

func (d *differ) run(a *app, args []string) error {
	if err := d.read.openDebugFile(); err != nil {
		return err
	}
	sides := make([][]input.Unit, len(args))
	for i, path := range args {
		var err error
		sides[i], err = d.read.openUnits(path)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(sides[i], input.Unit.HasTable) {
			return fmt.Errorf("%s: no SFrame table", path)
		}
	}
	last := len(args) - 1
	if !slices.EqualFunc(sides[0], sides[last], func(x, y input.Unit) bool { return x.Member == y.Member }) {
		return fmt.Errorf("%s and %s do not have the same members", args[0], args[last])
	}
	r := &diffResult{A: diffSide{File: text(args[0])}, B: diffSide{File: text(args[last]), Generated: last == 0}, Differences: []difference{}}
	for i, u := range sides[0] {
		if err := d.compare(a, r, u, sides[last][i]); err != nil {
			return err
		}
	}
	r.Same = len(r.Differences) == 0
	if !r.Same {
		a.found()
	}
	if d.json {
		writeJSON(a.out, r)
	} else if !d.quiet {
		r.print(a, d.verbose)
	}
	return nil
}

// tableOf returns u's table, or an empty one for a member that has none.
func (s *diffSide) tableOf(u input.Unit) (*program.Table, error) {
	if !u.HasTable() {
		return u.EmptyTable(sframe.V2), nil
	}
	t, err := u.Table()
	if err == nil {
		s.count(t)
	}
	return t, about(string(s.File), u.Failed(err))
}

func (s *diffSide) generate(a *app, u input.Unit, version sframe.Version) (*program.Table, error) {
	t, _, err := generate.InMemory(a.ctx, u.File, generate.Options{Version: version})
	if err == nil {
		s.count(t)
	}
	return t, about(string(s.File), u.Failed(err))
}

func (s *diffSide) count(t *program.Table) {
	s.Format = t.Parts[0].Version().String()
	s.TableSize += t.Size
}

func (d *differ) compare(a *app, r *diffResult, x, y input.Unit) error {
	if r.B.Generated && !x.HasTable() {
		return nil
	}
	if err := check.SameCode(x.Program, y.Program); err != nil {
		return fmt.Errorf("%s and %s: %w", string(r.A.File), string(r.B.File), x.Failed(err))
	}
	tableA, err := r.A.tableOf(x)
	if err != nil {
		return err
	}
	var tableB *program.Table
	if r.B.Generated {
		tableB, err = r.B.generate(a, x, cmp.Or(d.version, tableA.Parts[0].Version()))
	} else {
		tableB, err = r.B.tableOf(y)
	}
	if err != nil {
		return err
	}
	if x.CheckDescribed() != nil { // the CFI may have been stripped from one of them
		x = y
	}
	comparison, err := check.Diff(x.File, tableA, tableB)
	if err != nil {
		return about(string(r.A.File), x.Failed(err))
	}
	r.OnlyA += comparison.OnlyA
	r.OnlyB += comparison.OnlyB
	r.Disagree += comparison.Disagree
	r.Omitted += comparison.Omitted
	for _, diff := range comparison.Differences {
		r.Differences = append(r.Differences, difference{
			diff.Kind(), spanOf(x.PlaceOf(diff.Start, diff.End)), diff.Supported,
			claimRules(x.ABI(), diff.A), claimRules(x.ABI(), diff.B), truthRules(x.ABI(), diff.CFI),
		})
	}
	return nil
}

func (r *diffResult) print(a *app, verbose bool) {
	for i, side := range []diffSide{r.A, r.B} {
		a.printf("%c: %s%s: %s, %s\n", 'A'+i, when(side.Generated, "what convert would write for "), side.File, side.Format, count(side.TableSize, "byte"))
	}
	verdicts := map[string]string{"a": "the CFI supports A", "b": "the CFI supports B", "neither": "the CFI supports neither", "unknown": "no CFI to judge by"}
	kinds := map[string]string{"only-a": "only A covers", "only-b": "only B covers", "disagree": "they disagree at"}
	lines := limiter{all: verbose}
	for _, d := range r.Differences {
		if !lines.allows(d.Kind + d.Supported) {
			continue
		}
		a.printf("%s %s: %s\n", kinds[d.Kind], d.span, verdicts[d.Supported])
		if d.Kind == "disagree" || d.Supported == "neither" {
			a.printf("  A:   %s\n  B:   %s\n  CFI: %s\n", d.A, d.B, d.CFI)
		}
	}
	lines.finish(a, r.Omitted)
	if r.Same {
		a.printf("the tables say the same\n")
	} else {
		a.printf("only A covers %s, only B %d; they disagree on %d\n", count(r.OnlyA, "byte"), r.OnlyB, r.Disagree)
	}
}
