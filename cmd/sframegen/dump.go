package main

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/spf13/pflag"

	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/source/compact"
	"github.com/sframegen/sframegen/sframe"
)

func dumpCommand() command {
	return command{
		name: "dump", args: "FILE", minArgs: 1, maxArgs: 1, summary: "print a table",
		about: `Prints every FDE and row of a table of any version, or of a Mach-O file's compact unwind.
sp+16 is a value, c-16 the stack slot at CFA-16, *(fp-8) any other load, u a register that is
not saved, and [s] a signed return address.`,
		examples: []example{{"dump ls.out", "print a program's table"}, {"dump --function main app", "print one function"}, {"dump --raw --json table.sframe", "print a bare section as JSON"}},
		define: func(flags *pflag.FlagSet) runner {
			var s readFlags
			var functions []string
			var asJSON bool
			s.tableFlags(flags)
			flags.StringArrayVar(&functions, "function", nil, "print only the FDEs of the function or section `NAME`, or at an address in hex; may be repeated")
			jsonFlag(flags, &asJSON, "a table")
			return func(a *app, args []string) error {
				tables, err := s.tables(a, args[0])
				if err != nil {
					return err
				}
				chosen, err := chooseCode(tables, functions)
				if err != nil {
					return about(args[0], err)
				}
				for i, t := range tables {
					if functions != nil && chosen[i] == nil {
						continue
					}
					for _, part := range t.table.Parts {
						if err := dumpPart(a, args[0], t, part, chosen[i], asJSON); err != nil {
							return about(args[0], t.Failed(err))
						}
					}
				}
				return nil
			}
		},
	}
}

// chooseCode returns, for each table, the code that the names mean.
func chooseCode(tables []shown, names []string) ([][]program.Span, error) {
	chosen := make([][]program.Span, len(tables))
	finders := newSymbolFinders(tables)
	for _, name := range names {
		found := false
		for i, finder := range finders {
			if spellings := finder.spellings(name); spellings != nil {
				chosen[i] = append(chosen[i], finder.Symbols().Named(func(s string) bool { return slices.Contains(spellings, s) })...)
				found = true
			}
		}
		if found {
			continue
		}
		at, err := placeAt(tables, name, 0)
		if err != nil {
			return nil, fmt.Errorf("%q: %w", name, err)
		}
		chosen[0] = append(chosen[0], program.Span{Start: at.addr, End: at.addr + 1})
	}
	return chosen, nil
}

type dumpedTable struct {
	File          text    `json:"file"`
	Member        text    `json:"member,omitempty"`
	Machine       string  `json:"machine"`
	Format        string  `json:"format"`
	Address       address `json:"address"`
	TableSize     int     `json:"table_size"`
	Sorted        bool    `json:"sorted"`
	PCRelative    bool    `json:"pc_relative"`
	CallSitesOnly bool    `json:"call_sites_only,omitempty"`
}

type dumpedFDE struct {
	span
	Repeat   uint8       `json:"repeat,omitempty"`
	Signal   bool        `json:"signal,omitempty"`
	KeyB     bool        `json:"key_b,omitempty"`
	Flexible bool        `json:"flexible,omitempty"`
	Rows     []dumpedRow `json:"rows,omitempty"`
}

type dumpedRow struct {
	Offset uint32 `json:"offset"`
	*rules
	Inferred bool `json:"inferred,omitempty"`
}

func (t shown) describe(f sframe.Func) dumpedFDE {
	d := dumpedFDE{span: span{Start: address(f.Start), End: address(f.End())}, Repeat: f.Repeat, Signal: f.Signal, KeyB: f.KeyB, Flexible: f.Flexible}
	if !t.isBare() {
		d.span = spanOf(t.PlaceOf(f.Start, f.End()))
		d.Member = "" // the table's head names it
	}
	return d
}

// dumpPart streams, because a large library has a million rows. If any code
// is chosen, it prints only the FDEs that have a part in that.
func dumpPart(a *app, path string, t shown, part program.Part, chosen []program.Span, asJSON bool) error {
	head := dumpedTable{
		text(path), text(t.Member), part.ABI().String(), part.Version().String(), address(part.Addr), part.Size(),
		part.Sorted(), part.PCRelative(), t.callSitesOnly(),
	}
	var line bytes.Buffer
	if asJSON {
		writeJSON(&line, head)
		a.printf(`%s,"fdes":[`, bytes.TrimSuffix(line.Bytes(), []byte("}\n")))
		defer a.printf("]}\n")
	} else {
		head.print(a, part.NumFuncs())
	}
	var rows []sframe.Row
	printed := 0
	for i := range part.NumFuncs() {
		f, _ := part.Func(i)
		touches := func(s program.Span) bool { return s.Start < f.End() && f.Start < s.End }
		if chosen != nil && !slices.ContainsFunc(chosen, touches) {
			continue
		}
		printed++
		var err error
		rows, err = part.Rows(rows[:0], i)
		if err != nil {
			return err
		}
		d := t.describe(f)
		for _, row := range rows {
			d.Rows = append(d.Rows, dumpedRow{row.Offset, frameRules(part.ABI(), row.Frame), t.isInferred(f.Start+uint64(row.Offset), &row.Frame)})
		}
		if !asJSON {
			d.print(a)
			continue
		}
		line.Reset()
		writeJSON(&line, d)
		a.printf("%s%s", when(printed > 1, ","), bytes.TrimSpace(line.Bytes()))
	}
	if chosen != nil && printed == 0 && !asJSON {
		a.printf("no FDE covers it; sframegen lookup says why\n")
	}
	return nil
}

func (h dumpedTable) print(a *app, fdes int) {
	if h.CallSitesOnly {
		a.printf("%s: compact unwind, %s, %s; %s\n\n", h.File, h.Machine, count(fdes, "FDE"), compact.CallSitesOnly)
		return
	}
	a.printf("%s%s: SFrame %s, %s, %s, %s at %s%s%s\n\n", h.File, when(h.Member != "", "("+h.Member.String()+")"), h.Format, h.Machine,
		count(fdes, "FDE"), count(h.TableSize, "byte"), h.Address, when(h.Sorted, ", sorted"), when(h.PCRelative, ", PC-relative"))
}

func (d dumpedFDE) print(a *app) {
	a.printf("FDE %s%s\n", d.span, when(d.Repeat != 0, fmt.Sprintf(", repeats every %d bytes", d.Repeat))+
		when(d.Flexible, ", flexible")+when(d.Signal, ", signal frame")+when(d.KeyB, ", key B"))
	a.printf("  %-16s  %-11s %-11s RA\n", cmp.Or(when(d.Repeat != 0, "OFFSET"), "START"), "CFA", "FP")
	for _, row := range d.Rows {
		if d.Repeat != 0 {
			a.printf("  %-16s  ", "+"+address(row.Offset).String())
		} else {
			a.printf("  %016x  ", uint64(d.Start)+uint64(row.Offset))
		}
		mark := when(row.Inferred, "  (inferred)")
		if row.Outermost {
			a.printf("%s%s\n", row.rules, mark)
		} else {
			a.printf("%-11s %-11s %s%s%s\n", row.CFA, row.FP, row.RA, when(row.SignedRA, "[s]"), mark)
		}
	}
	a.printf("\n")
}
