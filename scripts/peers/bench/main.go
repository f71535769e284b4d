// Command bench measures sframegen beside its peers. scripts/bench builds them
// all into one directory and runs it there.
package main

import (
	"debug/elf"
	"encoding/binary"
	"flag"
	"fmt"
	"log"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/testing/synth"
	"github.com/sframegen/sframegen/sframe"
)

var (
	tools    = flag.String("tools", "", "the folder of scripts/toolchains")
	assembly = flag.String("assembly", "", "a large x86-64 assembly file")
	chart    = flag.String("chart", "", "where to write the chart")
	large    = flag.String("large", "/usr/lib/x86_64-linux-gnu/libLLVM.so.22.1", "a large x86-64 library")
	rounds   = flag.Int("rounds", 101, "runs of each command")
)

const convert = "./sframegen convert -q "

func main() {
	flag.Parse()
	speed := converting()
	verifying()
	size := sizes()
	assembling()
	lookups()
	scaling()
	writeChart(*chart, speed, size)
}

func library(machine, name string) string {
	return output(machine + "-linux-gnu-gcc -print-file-name=" + name)
}

func table(flags, file string) []byte {
	output(convert + "--raw -o table " + flags + " " + file)
	return must(os.ReadFile("table"))
}

func converting() panel {
	table("", *large)
	cp := &contender{name: "cp", line: "cp " + *large + " out"}
	otel := &contender{name: "OpenTelemetry Extract (reads only)", line: "./otel " + *large}
	all := []*contender{
		{name: "sframegen convert -o", line: convert + "-o out " + *large},
		{name: "sframegen convert -o -j 1", line: convert + "-j 1 -o out " + *large},
		{name: "sframegen convert -o --compact", line: convert + "--compact -o out " + *large},
		cp,
		{name: "delve Parse (no rows)", line: "./delve " + *large},
		{name: "objcopy --add-section", line: "objcopy --add-section .sframe=table " + *large + " out"},
		otel,
	}
	race(*rounds, all...)
	heading("Converting", "Command", "Wall ms", "CPU ms", "Peak MiB", "Wall / cp", "CPU / OpenTelemetry")
	p := panel{title: "libLLVM 22: CPU time", format: "%.0f ms"}
	for _, c := range all {
		fmt.Printf("| %s | %.0f | %.0f | %.0f | %.2f | %.2f |\n", c.name, c.wall, c.cpu, c.mib, c.wall/cp.wall, c.cpu/otel.cpu)
		p.bars = append(p.bars, bar{c.name, c.cpu, strings.HasPrefix(c.name, "sframegen")})
	}
	start := &contender{line: "./sframegen --version"}
	small := &contender{line: convert + "-o out /usr/bin/true"}
	race(10**rounds, start, small)
	fmt.Printf("\nConverting /usr/bin/true takes %.1f ms, of which starting the process is %.1f.\n", small.wall, start.wall)
	return p
}

func verifying() {
	output(convert + "-o converted " + *large)
	ours := &contender{line: "./sframegen verify converted"}
	readelf := &contender{line: "readelf --debug-dump=frames-interp --debug-dump=no-follow-links " + *large}
	race(5, ours, readelf)
	fmt.Printf("\nVerifying takes %.0f ms, %.2f of the %.0f ms of readelf.\n", ours.wall, ours.wall/readelf.wall, readelf.wall)
}

func sizes() panel {
	heading("Size", "Library", ".eh_frame and index", "v2", "v2 compact", "Ratio", "v3", "v3 compact", "Ratio")
	p := panel{title: "Compact v2 table against the plain one", format: "%.2f"}
	means := [2]float64{}
	for _, name := range []string{"libc.so.6", "libstdc++.so.6"} {
		for _, machine := range []string{"x86_64", "aarch64", "s390x"} {
			path := library(machine, name)
			file := must(elf.Open(path))
			fmt.Printf("| %s, %s | %d |", name, machine, file.Section(".eh_frame").Size+file.Section(".eh_frame_hdr").Size)
			for i, format := range []string{"--format v2", "--format v3"} {
				plain := len(table(format, path))
				compact := len(table(format+" --compact", path))
				ratio := float64(compact) / float64(plain)
				fmt.Printf(" %d | %d | %.2f |", plain, compact, ratio)
				means[i] += math.Log(ratio) / 6
				if i == 0 {
					p.bars = append(p.bars, bar{name + ", " + machine, ratio, true})
				}
			}
			fmt.Println()
		}
	}
	fmt.Printf("| Geometric mean | | | | %.3f | | | %.3f |\n", math.Exp(means[0]), math.Exp(means[1]))
	p.bars = append(p.bars, bar{"plain", 1, false})
	return p
}

func assembling() {
	heading("Against as --gsframe", "Format", "as ms", "as --gsframe ms", "convert on the object ms", "GNU's linked table", "Ours", "Compact")
	for _, format := range []string{"v2", "v3"} {
		dir := *tools + "/" + format + "-x86_64/"
		output(dir + "as -o plain.o " + *assembly)
		without := &contender{line: dir + "as -o out " + *assembly}
		with := &contender{line: dir + "as --gsframe -o gnu.o " + *assembly}
		ours := &contender{line: convert + "--format " + format + " -o out plain.o"}
		race(*rounds, without, with, ours)
		output("gcc -fno-use-linker-plugin -shared gnu.o -o gnu.so -B" + dir)
		fmt.Printf("| %s | %.0f | %.0f | %.0f | %d | %d | %d |\n", format, without.cpu, with.cpu, ours.cpu, must(elf.Open("gnu.so")).Section(".sframe").Size,
			len(table("--format "+format, "gnu.so")), len(table("--compact --format "+format, "gnu.so")))
	}
}

func lookups() {
	heading("Lookup", "Table", "Lookup ns", "sframe_find_fre ns", "Speed-up")
	for _, path := range []string{library("x86_64", "libc.so.6"), *large} {
		text := must(elf.Open(path)).Section(".text")
		random := rand.New(rand.NewPCG(1, 2))
		pcs := make([]uint64, 1<<19)
		for i := range pcs {
			pcs[i] = text.Addr + random.Uint64N(text.Size)
		}
		must(0, os.WriteFile("pcs", must(binary.Append(nil, binary.LittleEndian, pcs)), 0o644))
		for _, kind := range []string{"v2", "v2 --compact", "v3", "v3 --compact"} {
			section := must(sframe.Parse(table("--format "+kind, path), 0))
			var ours, theirs []float64
			for range 7 {
				ns, want := timeLookups(section, pcs)
				var got [2]uint64
				var peer float64
				must(fmt.Sscan(output("./libsframe-"+kind[:2]+" table pcs"), &got[0], &got[1], &peer))
				if got != want {
					log.Fatalf("%s %s: libsframe finds %v, we %v", path, kind, got, want)
				}
				ours = append(ours, ns)
				theirs = append(theirs, peer)
			}
			name, _, _ := strings.Cut(path[strings.LastIndexByte(path, '/')+1:], ".")
			fmt.Printf("| %s, %s | %.0f | %.0f | %.1f |\n", name, kind, median(ours), median(theirs), median(theirs)/median(ours))
		}
	}
}

// timeLookups also returns how many rows it found, and the sum of their offsets.
func timeLookups(s *sframe.Section, pcs []uint64) (ns float64, sums [2]uint64) {
	start := time.Now()
	for _, pc := range pcs {
		if _, row, ok := s.Lookup(pc); ok {
			sums[0], sums[1] = sums[0]+1, sums[1]+uint64(row.Offset)
		}
	}
	return float64(time.Since(start).Nanoseconds()) / float64(len(pcs)), sums
}

// synthetic writes a library of functions with nine rows each, in shuffled order.
func synthetic(functions, cieSize int) {
	const size = 64
	a := arch.ForABI(uint8(sframe.AMD64))
	random := rand.New(rand.NewPCG(3, 4))
	e := synth.EHFrame{Arch: a}
	cie := e.CIE("", a.RA, append(synth.Entry(a), slices.Repeat([]byte{0x83, 2}, cieSize/2)...))
	for _, i := range random.Perm(functions) {
		var code synth.Code
		for _, cfa := range []uint64{16, 24, 32, 40 + 8*random.Uint64N(30), 32, 24, 16, 8} {
			code = code.Op(0x41+byte(random.IntN(7))).Op(0x0e, cfa)
		}
		e.FDE(cie, synth.TextAddr+uint64(i)*size, size-4, code)
	}
	must(0, os.WriteFile("synthetic", synth.Library(a, make([]byte, functions*size), e.Bytes, 2), 0o644))
}

func scaling() {
	heading("Growth", "Functions", "convert CPU ms", "MiB", "--compact CPU ms", "MiB", "verify CPU ms", "MiB")
	for _, c := range []struct{ functions, cieSize int }{{10_000, 0}, {100_000, 0}, {1_000_000, 0}, {100_000, 4 << 20}} {
		synthetic(c.functions, c.cieSize)
		output(convert + "-o converted synthetic")
		all := []*contender{{line: convert + "-o out synthetic"}, {line: convert + "--compact -o out synthetic"}, {line: "./sframegen verify converted"}}
		race(5, all...)
		fmt.Printf("| %d%s |", c.functions, map[bool]string{true: " with one CIE of 4 MiB"}[c.cieSize != 0])
		for _, c := range all {
			fmt.Printf(" %.0f | %.0f |", c.cpu, c.mib)
		}
		fmt.Println()
	}
}
