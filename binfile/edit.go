package binfile

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/sframegen/sframegen/convert"
	"github.com/sframegen/sframegen/elfwrite"
	"github.com/sframegen/sframegen/internal/format/ar"
	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/sys/replace"
	"github.com/sframegen/sframegen/internal/sys/splice"
)

// Convert gives the file a table, in place of any that it has. A file that has
// this very table is not touched. The Report is as for [convert.Converter.File].
func (f *File) Convert(ctx context.Context, c *convert.Converter, to *Target) (*convert.Report, *Written, error) {
	var report *convert.Report
	written, err := f.rewrite(to, func(dst replace.Content, inPlace bool) (size int64, changed bool, err error) {
		// Look first where there may be nothing to do, so that a second run writes nothing.
		if dst != nil && inPlace && f.hasTable() {
			report, err = c.File(ctx, nil, f.file, f.info.Size())
			if err != nil || report.Unchanged {
				return f.info.Size(), false, err
			}
		}
		report, err = c.File(ctx, dst, f.file, f.info.Size())
		if err != nil {
			return 0, false, err
		}
		return report.FileSize, !report.Unchanged, nil
	})
	if err != nil && report != nil && report.FDEs != 0 {
		report = nil // it describes a file that does not exist
	}
	return report, written, err
}

func (f *File) hasTable() bool {
	file, err := elffile.Open(f.file, f.info.Size())
	return err == nil && file.HasTable()
}

// Remove takes the table out of the file, or out of each member of an archive,
// whoever made it. That gives back the very bytes that Convert was given, unless something
// else has edited the file since; see [Written.Restored]. A file without one gives a refusal with [convert.RefusedNoTable].
func (f *File) Remove(to *Target) (*Written, error) {
	var result *elfwrite.Result
	written, err := f.rewrite(to, func(dst replace.Content, _ bool) (size int64, changed bool, err error) {
		if ar.Is(f.file) {
			result, err = f.removeFromArchive(dst)
		} else {
			result, err = elfwrite.Remove(dst, f.file, f.info.Size())
		}
		if err != nil {
			return 0, false, err
		}
		return result.Size, true, nil
	})
	if err == nil {
		written.Warnings = result.Warnings
		written.Restored = result.Restored
	}
	return written, err
}

func (f *File) removeFromArchive(dst elfwrite.Destination) (*elfwrite.Result, error) {
	archive, err := ar.Open(f.file, f.info.Size())
	if err != nil {
		return nil, err
	}
	hasTable := make([]bool, len(archive.Members))
	for i, m := range archive.Members {
		file, err := elffile.Open(m, m.Size())
		if err != nil && reason.Of(err) == "" {
			return nil, fmt.Errorf("member %s: %w", m.Name, err)
		}
		hasTable[i] = err == nil && file.IsObject() && file.HasTableHeader()
	}
	if !slices.Contains(hasTable, true) {
		return nil, reason.Refuse(reason.NoTable, "no member has an SFrame table")
	}
	total := &elfwrite.Result{Restored: true}
	total.Size, err = archive.Rewrite(dst, func(i int) (*io.SectionReader, error) {
		if !hasTable[i] {
			return nil, nil
		}
		var out splice.Buffer
		m := archive.Members[i]
		result, err := elfwrite.Remove(&out, m, m.Size())
		if err != nil {
			return nil, err
		}
		total.Restored = total.Restored && result.Restored
		if len(total.Warnings) == 0 && len(result.Warnings) != 0 { // the others would say the same
			total.Warnings = []string{"member " + m.Name + ": " + result.Warnings[0]}
		}
		return out.Reader(), nil
	})
	return total, err
}
