//go:build tools

package systemtest

import (
	"encoding/binary"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/generate"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/rows"
	"github.com/sframegen/sframegen/internal/source"
	"github.com/sframegen/sframegen/internal/testing/fixture"
	"github.com/sframegen/sframegen/sframe"
)

var (
	workload  = flag.String("workload", "", "single-step this command, which must not end, in place of a small program")
	stepCount = flag.Int("steps", 30_000, "how many instructions of it")
	goCommand = flag.String("go", "go", "build the Go programs with this command")
)

// sampler joins a process at any place, and holds each row that does not come from
// CFI against the last call that it has seen and that has not returned.
type sampler struct {
	walker
	files   map[string]*mappedFile
	mapped  []mapping
	counts  map[string]int
	visited map[uint64]bool
}

type mapping struct {
	program.Span
	path string
}

type mappedFile struct {
	*source.File
	bias  uint64
	table *sframe.Section
}

func newSampler(t *testing.T, a *arch.Arch, args []string, delay time.Duration) *sampler {
	s := &sampler{walker: walker{T: t, arch: a}, files: map[string]*mappedFile{}, counts: map[string]int{}, visited: map[uint64]bool{}}
	if a.Name == "x86-64" {
		s.stepper = startNative(t, a, args, delay)
	} else {
		s.stepper = startEmulated(t, a, "/usr/"+a.Name+"-linux-gnu", args, 8*delay)
	}
	for line := range strings.Lines(string(fixture.Must(os.ReadFile(fmt.Sprintf("/proc/%d/maps", s.processID()))))) {
		if fields := strings.Fields(line); len(fields) == 6 && fields[5][0] == '/' {
			start, end, _ := strings.Cut(fields[0], "-")
			s.mapped = append(s.mapped, mapping{program.Span{Start: hexValue(start), End: hexValue(end)}, fields[5]})
		}
	}
	return s
}

func (s *sampler) fileAt(pc uint64) *mappedFile {
	i := slices.IndexFunc(s.mapped, func(m mapping) bool { return m.Start <= pc && pc < m.End })
	if i < 0 {
		return nil
	}
	path := s.mapped[i].path
	if s.files[path] == nil {
		f := &mappedFile{File: openProgram(path)}
		f.bias = s.mapped[slices.IndexFunc(s.mapped, func(m mapping) bool { return m.path == path })].Start - f.Base&^0xfff
		table, _, err := generate.InMemory(s.Context(), f.File, generate.Options{Version: sframe.V3, Infer: true})
		f.table = fixture.Must(fixture.Must(table, err).LoadedAt(f.bias))[0]
		s.files[path] = f
	}
	return s.files[path]
}

func (s *sampler) Table(pc uint64) *sframe.Section {
	if f := s.fileAt(pc); f != nil {
		return f.table
	}
	return nil
}

// originAt returns NumOrigins for code that no source knows.
func (s *sampler) originAt(pc uint64) rows.Origin {
	f := s.fileAt(pc)
	if f == nil {
		return rows.NumOrigins
	}
	list := f.Rows
	if f.CheckProvable() == nil {
		list = f.ProvedRows
	}
	funcs := fixture.Must(list()).Funcs
	if i := rows.Search(funcs, pc-f.bias); i < len(funcs) && funcs[i].Start <= pc-f.bias {
		return funcs[i].Origin
	}
	return rows.NumOrigins
}

func (s *sampler) stepOn(steps int) {
	s.shadow = nil
	regs := s.registers()
	for range steps {
		s.check(&regs)
		pc := regs.PC
		sp, _ := regs.Get(s.arch.SP)
		fp, _ := regs.Get(s.arch.FP)
		s.step(false)
		regs = s.registers()
		newSP, _ := regs.Get(s.arch.SP)
		switch {
		case regs.PC != pc && s.isCall(pc):
			s.shadow = append(s.shadow, frame{pc: s.returnAddress(&regs), sp: sp, fp: fp})
		case len(s.shadow) != 0 && regs.PC == s.shadow[len(s.shadow)-1].pc && newSP == s.shadow[len(s.shadow)-1].sp:
			s.shadow = s.shadow[:len(s.shadow)-1]
		case s.isReturn(pc):
			// Assembly has returned past its caller. If that is not to behind a call, nothing is known any more.
			target := slices.IndexFunc(s.shadow, func(f frame) bool { return f.pc == regs.PC && f.sp == newSP })
			s.shadow = s.shadow[:max(target, 0)]
		}
	}
}

func (s *sampler) isReturn(pc uint64) bool {
	const ret, anyRegister = 0xd65f0000, 31 << 5
	code := make([]byte, 4)
	return s.arch.Name == "aarch64" && s.ReadMemory(code, pc) && binary.LittleEndian.Uint32(code)&^anyRegister == ret
}

func (s *sampler) check(regs *sframe.Registers) {
	s.counts["steps"]++
	origin := s.originAt(regs.PC)
	if len(s.shadow) == 0 || origin == rows.CFI || origin == rows.PLT {
		return
	}
	var c sframe.Cursor
	c.Reset(sframe.ABI(s.arch.ABI), s, regs)
	if !c.Step() {
		s.counts[c.End().String()]++
		if origin == rows.Go {
			s.shadow = nil // the runtime may be about to move the stack, or to run another goroutine
		}
		return
	}
	s.counts["checked "+origin.String()]++
	s.visited[regs.PC] = true
	want, got := s.shadow[len(s.shadow)-1], c.Registers()
	sp, _ := got.Get(s.arch.SP)
	fp, _ := got.Get(s.arch.FP)
	if c.PC() == want.pc && sp == want.sp && (fp == want.fp || s.arch.Name == "s390x") { // there Go has no frame pointer
		return
	}
	if s.counts["wrong"]++; s.counts["wrong"] <= 5 {
		f := s.fileAt(regs.PC)
		s.Errorf("at %s@%#x the caller is %#x with SP %#x and FP %#x, not %#v", f.Symbols().Name(regs.PC-f.bias), regs.PC-f.bias, c.PC(), sp, fp, want)
	}
}

func (s *sampler) report(origin rows.Origin) {
	s.Logf("%s: %v at %d addresses", s.arch.Name, s.counts, len(s.visited))
	if s.counts["checked "+origin.String()] < 1000 {
		s.Errorf("the run reached too few rows of the origin %s", origin)
	}
}

func TestInferredRowsAtEveryStep(t *testing.T) {
	commands := [][]string{strings.Fields(*workload)}
	if *workload == "" {
		commands = nil
		for _, machine := range []string{"x86_64", "aarch64"} {
			path := t.TempDir() + "/formats"
			run(t, machine+"-linux-gnu-gcc", "-O2", "-static", "-D_start=main", "-w", fixture.Path("src/formats.c"), "-o", path)
			// The C library stays as it is, but its CFI is no longer found.
			run(t, machine+"-linux-gnu-objcopy", "--rename-section", ".eh_frame=.hidden", path)
			commands = append(commands, []string{path})
		}
	}
	for _, args := range commands {
		const burst = 5000 // short bursts reach more code than one long run
		s := newSampler(t, openProgram(args[0]).Arch, args, map[bool]time.Duration{true: 100 * time.Millisecond, false: 2 * time.Second}[*workload == ""])
		for range *stepCount / burst {
			s.stepOn(burst)
			s.runFor(3 * time.Millisecond)
		}
		s.report(rows.Inferred)
	}
}

func TestGoRowsAtEveryStep(t *testing.T) {
	for abi, goarch := range map[uint8]string{3: "amd64", 2: "arm64", 4: "s390x"} {
		t.Run(goarch, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			build := exec.Command(*goCommand, "build", "-o", dir+"/stacks", fixture.Path("src/stacks/main.go"))
			build.Dir, build.Env = dir, append(os.Environ(), "GOARCH="+goarch, "CGO_ENABLED=0", "GOROOT=", "GOFLAGS=")
			if out, err := build.CombinedOutput(); err != nil {
				t.Fatalf("%v: %s", err, out)
			}
			s := newSampler(t, arch.ForABI(abi), []string{dir + "/stacks", dir + "/callers"}, 0)
			if goarch != "s390x" { // there it has stopped in assembly, which has no rows
				s.compareWithRuntime(string(fixture.Must(os.ReadFile(dir + "/callers"))))
			}
			s.stepOn(*stepCount / map[bool]int{true: 1, false: 4}[goarch == "amd64"])
			s.report(rows.Go)
		})
	}
}

func (s *sampler) compareWithRuntime(callers string) {
	var c sframe.Cursor
	c.Reset(sframe.ABI(s.arch.ABI), s, new(s.registers()))
	walked := ""
	for c.Step() {
		pc := c.PC()
		if !c.IsReturnAddress() {
			pc++ // as the runtime does, so that all its addresses are looked up alike
		}
		walked += fmt.Sprintf(" %x", pc)
	}
	if c.End() != sframe.EndOutermost || len(callers) < 20 || !strings.HasSuffix(walked, callers) {
		s.Errorf("the walk gives%s and ends with %s, but runtime.Callers gives %s", walked, c.End(), callers)
	}
}
