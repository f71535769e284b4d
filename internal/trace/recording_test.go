package trace_test

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"math/bits"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/format/perfdata"
	"github.com/sframegen/sframegen/internal/process"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/testing/fixture"
	"github.com/sframegen/sframegen/internal/trace"
)

// replay returns a line for each sample, and then the warnings.
func replay(file []byte, sysroot string) (lines []string) {
	recording, err := perfdata.Open(bytes.NewReader(file), int64(len(file)))
	if err != nil {
		return []string{err.Error()}
	}
	report, err := trace.Recording(context.Background(), recording, process.Options{Sysroot: sysroot, MaxDepth: 16}, func(s *trace.Sample) error {
		words := []string{s.Command + ":"}
		for i := range s.Frames {
			name, _ := s.Process.NameOf(&s.Frames[i])
			words = append(words, name)
		}
		lines = append(lines, strings.TrimSpace(strings.Join(append(words, string(s.Obstacle)), " ")))
		return nil
	})
	if err != nil {
		return []string{err.Error()}
	}
	return slices.Concat(lines, report.Damage, report.Warnings)
}

func TestCommittedRecordings(t *testing.T) {
	root := fixture.Path("fixtures/recordings")
	for _, name := range []string{"file", "packed", "pipe"} {
		file := fixture.Read(t, "recordings/"+name+".data")
		lines := replay(file, root)
		counts := map[string]int{}
		for _, line := range lines {
			counts[line]++
		}
		if len(counts) != 2 || counts["spin: spin in_child run _start"] < 3 || counts["spin: spin in_parent run _start"] < 3 {
			t.Errorf("%s: %v", name, counts)
		}
		// However it is cut, a recording gives an error, or says so and gives no other stacks.
		for size := 0; size < len(file)-8; size += 97 {
			got := replay(file[:size], root)
			isSaid := slices.ContainsFunc(got, func(line string) bool { return counts[line] == 0 && !strings.HasPrefix(line, "spin:") })
			if isAtRecordsEnd := name == "pipe" && size%8 == 0; !isSaid && !isAtRecordsEnd && size < len(file)/2 {
				t.Fatalf("%s, cut at %d: %q", name, size, got)
			}
		}
	}
}

// recorder writes a recording as perf does into a pipe. The layouts are those of linux/perf_event.h.
type recorder struct {
	*arch.Arch
	bytes []byte
	// The register numbers are those of asm/perf_regs.h.
	registers, pc, sp, ra uint64
}

func (r *recorder) words(values ...uint64) (b []byte) {
	for _, v := range values {
		b = r.Order.Append(b, 8, v)
	}
	return b
}

func (r *recorder) halves(values ...uint64) (b []byte) {
	for _, v := range values {
		b = r.Order.Append(b, 4, v)
	}
	return b
}

func padded(text string) []byte { return append([]byte(text), make([]byte, 8-len(text)%8)...) }

func (r *recorder) record(kind, misc uint64, parts ...[]byte) {
	body := slices.Concat(parts...)
	r.bytes = slices.Concat(r.bytes, r.halves(kind), r.Order.Append(nil, 2, misc), r.Order.Append(nil, 2, uint64(8+len(body))), body)
}

const threadAndTime, userState = 1<<1 | 1<<2, 1<<12 | 1<<13

func (r *recorder) start(sampled uint64) {
	flags := uint64(1 << 18) // sample_id_all
	if r.Order.Big {
		flags = bits.Reverse64(flags)
	}
	r.bytes = r.words(0x32454c4946524550, 16)
	r.record(64, 0, r.halves(1, 96), r.words(0, 1000, sampled, 0, flags, 0, 0, 0, 0, r.registers, 64))
}

func (r *recorder) mapping(time, pid, start, size, off, protection uint64, path string) {
	r.record(10, 2, r.halves(pid, pid), r.words(start, size, off, 0, 0, 0), r.halves(protection, 0), padded(path), r.halves(pid, pid), r.words(time))
}

func (r *recorder) exec(time, pid uint64, name string) {
	r.record(3, 1<<13, r.halves(pid, pid), padded(name), r.halves(pid, pid), r.words(time))
}

func (r *recorder) fork(time, parent, child uint64) {
	r.record(7, 0, r.halves(child, parent, child, parent), r.words(time), r.halves(parent, parent), r.words(time))
}

// sample is at a function's first instruction, of which 8 bytes of stack could be copied.
func (r *recorder) sample(time, pid, pc, returnAddress uint64) {
	values := map[uint64]uint64{r.ra: returnAddress, r.pc: pc, r.sp: 0x7ffc0000}
	var registers []byte
	for n := range uint64(64) {
		if r.registers>>n&1 != 0 {
			registers = append(registers, r.words(values[n])...)
		}
	}
	r.record(9, 2, r.halves(pid, pid), r.words(time, 2), registers, r.words(16, returnAddress, 0, 8))
}

var recorders = map[string]recorder{
	"x86_64":  {Arch: arch.ForABI(3), registers: 0xff0fff, pc: 8, sp: 7, ra: 63},
	"aarch64": {Arch: arch.ForABI(2), registers: 1<<33 - 1, pc: 32, sp: 31, ra: 30},
	"s390x":   {Arch: arch.ForABI(4), registers: 1<<34 - 1, pc: 33, sp: 15, ra: 14},
}

func TestRecordsOfEachMachine(t *testing.T) {
	const base, code, data = 0x550000000000, 5, 3
	for _, machine := range slices.Sorted(maps.Keys(recorders)) {
		r := recorders[machine]
		exe := fixture.Read(t, "hello-"+machine)
		p := fixture.Must(program.Open(bytes.NewReader(exe), int64(len(exe)), program.Options{}))
		add := base + p.Symbols().Find("add")[0]
		inStart := base + p.ELF.Header.Entry + map[string]uint64{"x86_64": 0x21, "aarch64": 0x30, "s390x": 0x40}[machine]
		path := "/hello-" + machine

		r.start(threadAndTime | userState)
		// The first CPU's records come first, though the second's are older.
		r.sample(30, 1, add, inStart)
		r.record(68, 0)
		r.exec(10, 1, "hello")
		r.mapping(10, 1, base, 0x1000, 0, code, path)
		r.mapping(11, 1, base, 0x3000, 0, code, "/was-overlaid")
		r.mapping(12, 1, base, 0x1000, 0, code, path)
		r.record(68, 0)
		r.fork(40, 1, 2)
		r.mapping(41, 1, base, 0x1000, 0, data, "/data")
		r.sample(42, 1, add, inStart)
		r.sample(43, 2, add, inStart)
		r.sample(44, 2, 0, inStart) // a call through a null pointer
		r.mapping(45, 2, base, 0x1000, base, code, "//anon")
		r.sample(46, 2, add, inStart) // the program has moved its text
		r.exec(50, 2, "other")
		r.sample(51, 2, add, inStart)
		want := []string{"hello: add _start", "hello:  not-in-code", "hello: add _start", "hello:  _start", "hello: add _start", "other:  not-in-code"}
		if got := replay(r.bytes, fixture.Path("fixtures")); !slices.Equal(got, want) {
			t.Errorf("%s:\ngot  %q\nwant %q", machine, got, want)
		}

		r.start(threadAndTime)
		if got := replay(r.bytes, ""); !strings.Contains(fmt.Sprint(got), "perf record --call-graph dwarf") {
			t.Errorf("%s, without stacks: %q", machine, got)
		}
	}
}

// counter looks at records and opens no file, so that damaged paths lead nowhere.
type counter struct{ bytes int }

func (c *counter) Sample(s *perfdata.Sample) error {
	c.bytes += len(s.Stack) + len(s.Kernel)
	return nil
}
func (c *counter) Mapping(m *perfdata.Mapping) { c.bytes += len(m.Path) }
func (c *counter) Task(t *perfdata.Task)       { c.bytes += len(t.Name) }

func readAny(t *testing.T, file []byte) {
	recording, err := perfdata.Open(bytes.NewReader(file), int64(len(file)))
	if err != nil {
		return
	}
	var c counter
	_ = recording.Read(&c)
	if isPacked := bytes.Contains(file, []byte("\x28\xb5\x2f\xfd")); c.bytes > len(file) && !isPacked {
		t.Errorf("%d bytes have given %d", len(file), c.bytes)
	}
}

func TestDamagedRecordings(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 4))
	for _, name := range []string{"file", "packed", "pipe"} {
		whole := fixture.Read(t, "recordings/"+name+".data")
		for range 300 {
			file := bytes.Clone(whole)
			for range 1 + random.IntN(8) {
				file[random.IntN(min(len(file), 500<<random.IntN(8)))] = byte(random.Uint32())
			}
			readAny(t, file)
		}
	}
}

func FuzzRecording(f *testing.F) {
	for _, name := range []string{"file", "packed", "pipe"} {
		f.Add(fixture.Read(f, "recordings/"+name+".data"))
	}
	f.Fuzz(readAny)
}
