// Package convert makes SFrame tables from what a file already has: its CFI, Go's
// table, and on request the instructions themselves.
//
// It takes linked ELF files, objects and GNU archives of x86-64, AArch64 and
// s390x, and reads Mach-O files for a bare table. Code whose rules the format
// cannot say exactly is left out and listed in the [Report]; it is never an
// error and never a guess. The output depends on the input and the [Options]
// alone, not on Jobs or the host.
package convert

import (
	"cmp"
	"context"
	"io"
	"runtime"

	"github.com/sframegen/sframegen/elfwrite"
	"github.com/sframegen/sframegen/emit"
	"github.com/sframegen/sframegen/internal/format/ar"
	"github.com/sframegen/sframegen/internal/format/machofile"
	"github.com/sframegen/sframegen/internal/generate"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/source"
	"github.com/sframegen/sframegen/internal/sys/parallel"
	"github.com/sframegen/sframegen/internal/sys/splice"
	"github.com/sframegen/sframegen/sframe"
)

// Options adjust a conversion. The zero value gives a plain version 2 table.
type Options struct {
	Version sframe.Version
	// Jobs limits the goroutines that compute at once, over all calls of one
	// Converter together. The default is the number of cores.
	Jobs int
	// Compact joins and shares rows, so that an FDE is no longer one function.
	// It needs version 2 or 3, and a linked file.
	Compact bool
	// Infer also gives rows to code without CFI, and corrects CFI, where the instructions
	// prove a row. That works in linked x86-64 and AArch64 files; others get a warning.
	Infer bool
	// KeepExisting refuses a file that has a table, instead of replacing that.
	KeepExisting bool
	// MoveHeaders allows the layouts of [elfwrite.Options.MoveHeaders] where there is no other room.
	MoveHeaders bool
	// Names fills in Skip.Function, which costs reading the symbols.
	Names bool
	// DebugFile is a separate debug file with the input's build ID, for its .debug_frame.
	DebugFile *io.SectionReader
	// Arch chooses the slice of a universal Mach-O file: "x86_64" or "arm64".
	Arch string
}

// Refusal is the error for a sound file that is not one to convert. Its fields
// are Reason, a stable name such as "no-cfi", and Message. Any other error means
// damage, or a failure to read or write.
type Refusal = reason.Refusal

// Converter converts files. It is safe for concurrent use.
type Converter struct {
	options Options
	pool    *parallel.Pool
}

// New returns a Converter.
func New(o Options) *Converter {
	o.Version = cmp.Or(o.Version, sframe.V2)
	return &Converter{options: o, pool: parallel.NewPool(cmp.Or(max(o.Jobs, 0), runtime.GOMAXPROCS(0)))}
}

// File writes src to the empty dst with a table in it. With a nil dst it only
// reports what it would do. If there is CFI but no row can be expressed, it
// returns the Report as well as a Refusal.
func (c *Converter) File(ctx context.Context, dst elfwrite.Destination, src io.ReaderAt, size int64) (*Report, error) {
	if err := splice.CheckEmpty(dst); err != nil {
		return nil, err
	}
	defer c.pool.Enter()()
	if ar.Is(src) {
		return c.archive(ctx, dst, src, size)
	}
	if machofile.IsMachO(src) {
		return nil, errMachO
	}
	f, err := c.open(src, size)
	if err != nil {
		return nil, err
	}
	return c.file(ctx, dst, f)
}

// Table returns the bare table of an ELF or Mach-O file, for the address
// Report.Addr. An object's code gets made-up addresses.
func (c *Converter) Table(ctx context.Context, src io.ReaderAt, size int64) ([]byte, *Report, error) {
	defer c.pool.Enter()()
	if ar.Is(src) {
		return nil, nil, reason.Refuse(reason.Unsupported, "an archive has a table in each member, not one of its own")
	}
	f, err := c.open(src, size)
	if err != nil {
		return nil, nil, err
	}
	table, report, err := c.build(ctx, f)
	if err != nil {
		return nil, report, err
	}
	report.Addr = f.BareAddress()
	report.FileSize = int64(table.Size())
	data, err := table.Append(nil, report.Addr)
	if err != nil {
		return nil, nil, err
	}
	return data, report, nil
}

func (c *Converter) open(src io.ReaderAt, size int64) (*source.File, error) {
	p, err := program.Open(src, size, program.Options{DebugFile: c.options.DebugFile, Arch: c.options.Arch})
	if err != nil {
		return nil, err
	}
	return source.New(p, c.pool), nil
}

func (c *Converter) tableOptions() generate.Options {
	return generate.Options{Version: c.options.Version, Compact: c.options.Compact, Infer: c.options.Infer}
}

// build makes the table of f. It returns a Report with an error only if nothing is expressible.
func (c *Converter) build(ctx context.Context, f *source.File) (*emit.Builder, *Report, error) {
	result, err := generate.Build(ctx, f, c.tableOptions())
	if result == nil {
		return nil, nil, err
	}
	return result.Table, c.newReport(f, result), err
}
