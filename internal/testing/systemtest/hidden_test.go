//go:build tools

package systemtest

import (
	"cmp"
	"flag"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sframegen/sframegen/internal/flow"
	"github.com/sframegen/sframegen/internal/rows"
	"github.com/sframegen/sframegen/internal/source"
	"github.com/sframegen/sframegen/internal/source/inferred"
	"github.com/sframegen/sframegen/internal/sys/parallel"
	"github.com/sframegen/sframegen/internal/testing/fixture"
	"github.com/sframegen/sframegen/sframe"
)

var hiddenRoot = flag.String("hidden", "", "hide the CFI of all files in this directory, in place of a few libraries")

// The verdicts on a byte whose CFI was hidden.
const (
	sameRow     = "the CFI's row"
	sameMeaning = "another rule with the same value"
	faultOfCFI  = "the CFI is wrong"
	noRow       = "no row"
	unexplained = "unexplained"
)

func spelledOut(f *sframe.Frame, rule sframe.Rule) sframe.Rule {
	if rule.Base == sframe.CFA && !f.CFA.Deref {
		return sframe.Rule{Base: sframe.Register, Reg: f.CFA.Reg, Deref: rule.Deref, Offset: f.CFA.Offset + rule.Offset}
	}
	return rule
}

func isSameRow(cfi, ours *sframe.Frame) bool {
	agree := func(x, y sframe.Rule) bool { return spelledOut(cfi, x) == spelledOut(ours, y) }
	return cfi.CFA == ours.CFA && agree(cfi.FP, ours.FP) && agree(cfi.RA, ours.RA) && cfi.SignedRA == ours.SignedRA
}

func describe(f *source.File, row *sframe.Frame) string {
	abi := sframe.ABI(f.Arch.ABI)
	return fmt.Sprintf("CFA %s FP %s RA %s", row.CFA.Format(abi), row.FP.Format(abi), row.RA.Format(abi))
}

// difference is an instruction whose two rows are worded differently. It is small,
// since on AArch64 that is most of them.
type difference struct {
	addr      uint64
	size      uint8
	isReached bool
	ours, cfi outcome // the worst so far
}

func (d *difference) note(ours, cfi outcome) {
	d.isReached = true
	d.ours = max(d.ours, ours)
	d.cfi = max(d.cfi, cfi)
}

func (d *difference) verdict() string {
	switch {
	case !d.isReached || d.ours != isRight:
		return unexplained
	case d.cfi != isRight:
		return faultOfCFI
	}
	return sameMeaning
}

// comparison holds a file's inferred rows against its CFI.
type comparison struct {
	*source.File
	funcs       []rows.Func
	cfi         *rows.Finder
	ours        *inferred.Source
	differences []difference // sorted
	counts      map[string]uint64
}

// bothRows returns nil for a row that SFrame cannot say.
func (c *comparison) bothRows(addr uint64) (cfi, ours *sframe.Frame) {
	cfi, _ = c.cfi.Find(addr)
	if stretch, _ := c.ours.At(addr); stretch != nil && stretch.Reason == "" {
		ours = &stretch.Frame
	}
	return cfi, ours
}

func (c *comparison) compareWords(addr, size uint64) {
	switch cfi, ours := c.bothRows(addr); {
	case ours == nil:
		c.counts[noRow] += size
	case cfi != nil && isSameRow(cfi, ours):
		c.counts[sameRow] += size
	case ours.Outermost() && c.ELF.Header.Entry == c.funcs[rows.Search(c.funcs, addr)].Start:
		c.counts[faultOfCFI] += size // nothing calls a program's start
	default:
		c.differences = append(c.differences, difference{addr: addr, size: uint8(size)})
	}
}

// differenceAt returns nil if there is none.
func (c *comparison) differenceAt(addr uint64) *difference {
	i, differs := slices.BinarySearchFunc(c.differences, addr, func(d difference, addr uint64) int { return cmp.Compare(d.addr, addr) })
	if !differs {
		return nil
	}
	return &c.differences[i]
}

// tryBoth notes what try says of the two rows.
func (c *comparison) tryBoth(d *difference, try func(*sframe.Frame) outcome) {
	cfi, ours := c.bothRows(d.addr)
	if cfi == nil {
		cfi = ours // no table could copy that rule, so only ours is judged
	}
	d.note(try(ours), try(cfi))
}

// walkFromEntries evaluates both rows in the states that a walk finds from the entries which the CFI gives.
func (c *comparison) walkFromEntries() {
	var starts []uint64
	for _, fn := range c.funcs {
		starts = append(starts, fn.Start)
	}
	fixture.Must(0, flow.Visit(c.Program, starts, c.cfi.Find, func(addr uint64, bearsOut func(*sframe.Frame) bool) {
		d := c.differenceAt(addr)
		if d == nil {
			return
		}
		c.tryBoth(d, func(row *sframe.Frame) outcome {
			if bearsOut(row) {
				return isRight
			}
			return isWrong
		})
	}))
}

// replayTheRest evaluates them where no such walk has come, or where it has refuted
// both, as a path does that is never taken.
func (c *comparison) replayTheRest() {
	var funcs []int
	for i := range c.differences {
		d := &c.differences[i]
		if d.ours == isWrong && d.cfi == isWrong {
			*d = difference{addr: d.addr, size: d.size}
		}
		if !d.isReached {
			funcs = append(funcs, rows.Search(c.funcs, d.addr))
		}
	}
	jumpers := sync.OnceValue(c.findJumpers)
	for _, i := range slices.Compact(funcs) {
		r := c.newReplay(i)
		if r.first.CFA != entryCFA(c.File) { // a cold part
			for _, hot := range jumpers()[i] {
				r.takeJumpsOf(c.newReplay(hot))
			}
		}
		r.eachInstruction(func(addr uint64) {
			if d := c.differenceAt(addr); d != nil && !d.isReached {
				c.tryBoth(d, r.try)
			}
		})
	}
}

func (c *comparison) newReplay(i int) *replay {
	r := newReplay(c.File, c.cfi, c.funcs[i])
	// LLVM can put the CFI of a prologue in front of it.
	if c.Arch.FixedRA == 0 && lookAhead(c.File, c.cfi, r.fn, r.fn.Start).cfa == entryCFA(c.File) {
		r.first = sframe.Frame{CFA: entryCFA(c.File)}
	}
	return r
}

// findJumpers returns, for each function, the others that jump into it.
func (c *comparison) findJumpers() map[int][]int {
	jumpers := map[int][]int{}
	for from, fn := range c.funcs {
		for target := range newReplay(c.File, c.cfi, fn).joins {
			if target >= fn.Start && target < fn.End {
				continue
			}
			to := rows.Search(c.funcs, target)
			if known := jumpers[to]; len(known) == 0 || known[len(known)-1] != from {
				jumpers[to] = append(known, from)
			}
		}
	}
	return jumpers
}

// verdictByNeighbours is the last resort.
func (c *comparison) verdictByNeighbours(addr uint64) string {
	cfi, ours := c.bothRows(addr)
	cfi = cmp.Or(cfi, &sframe.Frame{})
	next := lookAhead(c.File, c.cfi, c.funcs[rows.Search(c.funcs, addr)], addr)
	isCFAShown := ours.CFA == next.cfa || ignoresMoveOfSP(c.File, c.cfi, addr, ours)
	isLeafShown := next.shows(ours.FP, c.Arch.FP) && (next.shows(ours.RA, c.Arch.RA) || ours.RA == cfi.RA)
	if isCFAShown && (isLeafShown || ours.CFA != cfi.CFA && ours.CFA.Reg == cfi.CFA.Reg) {
		return faultOfCFI
	}
	return unexplained
}

func hideCFI(t *testing.T, path string, f *source.File) map[string]uint64 {
	described, err := f.Described()
	if err != nil || f.ELF.HasGoCode() {
		return nil
	}
	nothing := func(uint64) (*sframe.Frame, int) { return nil, 0 }
	scope := flow.WithoutStubs(f.Program, f.Text)
	c := &comparison{
		File: f, cfi: described.NewFinder(), counts: map[string]uint64{},
		ours:  inferred.New(fixture.Must(flow.Infer(f.Program, scope, nothing)), rows.Inferred),
		funcs: slices.DeleteFunc(slices.Clone(described.Funcs), func(fn rows.Func) bool { return !scope.Holds(fn.Start, fn.End) }),
	}
	for _, fn := range c.funcs {
		eachInstruction(f, fn.Start, fn.End, c.compareWords)
	}
	c.walkFromEntries()
	c.replayTheRest()
	shownUpTo := uint64(0)
	for i := range c.differences {
		d := &c.differences[i]
		verdict := d.verdict()
		if verdict == unexplained {
			verdict = c.verdictByNeighbours(d.addr)
		}
		if verdict == unexplained && d.addr > shownUpTo {
			cfi, ours := c.bothRows(d.addr)
			t.Logf("%s: %s at %#x: the CFI has %s, and we %s", verdict, path, d.addr, describe(f, cmp.Or(cfi, &sframe.Frame{})), describe(f, ours))
			shownUpTo = d.addr + 64
		}
		c.counts[verdict] += uint64(d.size)
	}
	return c.counts
}

func systemLibraries(t *testing.T) (paths []string) {
	for _, machine := range []string{"x86_64", "aarch64"} {
		for _, name := range []string{"libc.so.6", "libm.so.6", "libgomp.so.1"} {
			paths = append(paths, strings.TrimSpace(run(t, machine+"-linux-gnu-gcc", "-print-file-name="+name)))
		}
	}
	return paths
}

func TestInferredRowsAgainstHiddenCFI(t *testing.T) {
	paths := systemLibraries(t)
	if *hiddenRoot != "" {
		paths = nil
		fixture.Must(0, filepath.WalkDir(*hiddenRoot, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				paths = append(paths, path)
			}
			return err
		}))
	}
	var mu sync.Mutex
	total, all := map[string]uint64{}, uint64(0)
	pool := parallel.NewPool(4)
	defer pool.Enter()()
	fixture.Must(0, pool.Each(t.Context(), len(paths), func(i int) error {
		if f := openSource(paths[i]); f != nil {
			counts := hideCFI(t, paths[i], f)
			mu.Lock()
			defer mu.Unlock()
			for verdict, n := range counts {
				total[verdict], all = total[verdict]+n, all+n
			}
		}
		return nil
	}))
	for verdict, n := range total {
		t.Logf("| %s | %d | %.3f%% |", verdict, n, 100*float64(n)/float64(all))
	}
	if right := total[sameRow] + total[sameMeaning]; right*100 < all*95 || all == 0 || total[unexplained] != 0 {
		t.Errorf("%d of %d bytes are right, and %d differ for no known reason", right, all, total[unexplained])
	}
}
