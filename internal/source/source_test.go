package source_test

import (
	"bytes"
	"testing"

	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/source"
	"github.com/sframegen/sframegen/internal/sys/parallel"
	"github.com/sframegen/sframegen/internal/testing/fixture"
)

// Whatever the input, functions ascend, and each source's pieces cover its function exactly.
func FuzzSources(f *testing.F) {
	for _, name := range fixture.All(f, ".") {
		f.Add(fixture.Read(f, name), false)
	}
	f.Add(fixture.Read(f, "macho/universal.dylib"), true)
	f.Fuzz(func(t *testing.T, in []byte, arm bool) {
		options := program.Options{Arch: "x86_64"}
		if arm {
			options.Arch = "arm64"
		}
		p, err := program.Open(bytes.NewReader(in), int64(len(in)), options)
		if err != nil {
			return
		}
		all, err := source.New(p, parallel.NewPool(1)).Rows()
		if err != nil {
			return
		}
		reader, end := all.NewReader(), uint64(0)
		for _, fn := range all.Funcs {
			if fn.Start < end || fn.Start >= fn.End {
				t.Fatalf("%+v follows %#x", fn, end)
			}
			end = fn.Start
			body := reader.Read(fn)
			for i, piece := range body.Pieces {
				if piece.Start != end || piece.Start >= piece.End || (piece.Reason == "") != (len(body.RowsOf(i)) != 0) {
					t.Fatalf("%+v: %+v follows %#x", fn, piece, end)
				}
				end = piece.End
			}
			if end != fn.End {
				t.Fatalf("%+v: its pieces end at %#x", fn, end)
			}
		}
	})
}
