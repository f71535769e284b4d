//go:build tools

package systemtest

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sframegen/sframegen/internal/arch/decode"
	"github.com/sframegen/sframegen/internal/flow"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/rows"
	"github.com/sframegen/sframegen/internal/source"
	"github.com/sframegen/sframegen/internal/sys/parallel"
	"github.com/sframegen/sframegen/internal/testing/fixture"
)

var assembly = flag.String("assembly", "", "measure the code without CFI in these files, separated by spaces")

func openProgram(path string) *source.File {
	data := fixture.Must(os.ReadFile(path))
	return source.New(fixture.Must(program.Open(bytes.NewReader(data), int64(len(data)), program.Options{})), parallel.NewPool(1))
}

// openSource returns nil for a file whose instructions cannot be followed.
func openSource(path string) *source.File {
	data := fixture.Must(os.ReadFile(path))
	p, err := program.Open(bytes.NewReader(data), int64(len(data)), program.Options{})
	if err != nil || p.Kind != program.Linked || !flow.CanRead(p) {
		return nil
	}
	return source.New(p, parallel.NewPool(1))
}

// eachInstruction leaves out padding, so that it cannot flatter a figure.
func eachInstruction(f *source.File, start, end uint64, visit func(addr, size uint64)) {
	code, machine := make([]byte, end-start), decode.For(f.Arch)
	fixture.Must(0, f.ReadCode(code, start))
	var in decode.Inst
	for at := 0; at < len(code); at += int(in.Length) {
		if machine.Decode(&in, code[at:], start+uint64(at)); !in.IsPadding {
			visit(start+uint64(at), uint64(in.Length))
		}
	}
}

func TestCodeWithoutCFIGetsRows(t *testing.T) {
	paths := strings.Fields(*assembly)
	if len(paths) == 0 {
		paths = fixture.Must(filepath.Glob("/usr/lib/*/libdav1d.so.6"))
	}
	for _, path := range paths {
		f := openSource(path)
		proved, counts, all := fixture.Must(f.Inferred()), map[string]uint64{}, uint64(0)
		for _, bare := range flow.WithoutStubs(f.Program, fixture.Must(f.Survey()).Bare) {
			eachInstruction(f, bare.Start, bare.End, func(addr, size uint64) {
				if s, _ := proved.At(addr); s != nil {
					counts[s.Reason], all = counts[s.Reason]+size, all+size
				}
			})
		}
		covered := counts[""]
		delete(counts, "")
		t.Logf("| %s | %s | %d | %.1f%% | %s", filepath.Base(path), f.Arch.Name, all, float64(1000*covered/max(all, 1))/10, fmt.Sprint(counts))
		if *assembly == "" && covered*100 < all*88 {
			t.Errorf("%s: only %d of %d bytes have a row", path, covered, all)
		}
	}
	if len(paths) == 0 {
		t.Error("there is no file to measure")
	}
}

// BenchmarkInfer sets the analysis of the gaps beside merely decoding them, for each file and for all.
func BenchmarkInfer(b *testing.B) {
	type gaps struct {
		*source.File
		scope program.Ranges
		known *rows.Finder
	}
	measure := func(name string, files []gaps) {
		size := int64(0)
		for _, f := range files {
			size += int64(f.scope.Size())
		}
		for kind, work := range map[string]func(gaps){
			"infer": func(f gaps) { fixture.Must(flow.Infer(f.Program, f.scope, f.known.Find)) },
			"decode": func(f gaps) {
				for _, bare := range f.scope {
					eachInstruction(f.File, bare.Start, bare.End, func(_, _ uint64) {})
				}
			},
		} {
			b.Run(name+"/"+kind, func(b *testing.B) {
				b.SetBytes(size)
				for b.Loop() {
					for _, f := range files {
						work(f)
					}
				}
			})
		}
	}
	var all []gaps
	for _, path := range strings.Fields(*assembly) {
		f := openSource(path)
		all = append(all, gaps{f, flow.WithoutStubs(f.Program, fixture.Must(f.Survey()).Bare), fixture.Must(f.Rows()).NewFinder()})
		measure(f.Arch.Name+"/"+filepath.Base(path), all[len(all)-1:])
	}
	measure("all", all)
}
