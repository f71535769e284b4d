package convert

import (
	"cmp"
	"context"
	"io"

	"github.com/sframegen/sframegen/elfwrite"
	"github.com/sframegen/sframegen/internal/budget"
	"github.com/sframegen/sframegen/internal/format/ar"
	"github.com/sframegen/sframegen/internal/format/machofile"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/sys/splice"
)

// memberResult is what became of one member of an archive.
type memberResult struct {
	report    *Report // nil if it got no table
	refusal   error
	codeBytes uint64
}

// archive converts every member that is an object with CFI, and keeps the rest.
func (c *Converter) archive(ctx context.Context, dst elfwrite.Destination, src io.ReaderAt, size int64) (*Report, error) {
	if err := c.tableOptions().Check(program.Archive); err != nil {
		return nil, err
	}
	a, err := ar.Open(src, size)
	if err != nil {
		return nil, err
	}
	results := make([]memberResult, len(a.Members))
	newSize, err := a.Rewrite(dst, func(i int) (*io.SectionReader, error) {
		content, err := c.member(ctx, a.Members[i], &results[i])
		if reason.Of(err) != "" {
			results[i].refusal = err
			return nil, ctx.Err()
		}
		return content, cmp.Or(err, ctx.Err())
	})
	if err != nil {
		return nil, err
	}
	total := &Report{Kind: string(program.Archive), Version: c.options.Version, FileSize: newSize, Unchanged: true, Origins: map[string]uint64{}}
	var telling error // the refusal that says most about why nothing was converted
	names := budget.NewNames(size)
	for i, result := range results {
		name := a.Members[i].Name
		total.CodeBytes += result.codeBytes
		if result.report != nil {
			total.addMember(name, result.report, names)
		}
		switch why := reason.Of(result.refusal); {
		case why == "" && result.report != nil:
			total.Members++
			total.Unchanged = total.Unchanged && result.report.Unchanged
		case why == "" || why == reason.NotELF || why == reason.NoCFI:
		default:
			telling = cmp.Or(telling, result.refusal)
			if why != reason.HasTable && result.report == nil {
				total.Warnings = append(total.Warnings, name+" is left as it is: "+result.refusal.Error())
			}
		}
	}
	if total.Members == 0 {
		return nil, cmp.Or(telling, reason.Refuse(reason.NoCFI, "no member of the archive is an object with CFI"))
	}
	return total, nil
}

// member returns the new content of an object, and nil for any other member.
func (c *Converter) member(ctx context.Context, m ar.Member, result *memberResult) (*io.SectionReader, error) {
	if machofile.IsMachO(m) {
		return nil, errMachO
	}
	f, err := c.open(m, m.Size())
	if err != nil || f.Kind != program.Object {
		return nil, err
	}
	var out splice.Buffer
	result.report, err = c.file(ctx, &out, f)
	result.codeBytes = f.CodeBytes()
	return out.Reader(), err
}
