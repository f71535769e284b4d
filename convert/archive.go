package convert

import (
	"cmp"
	"context"
	"io"

	"github.com/sframegen/sframegen/elfwrite"
	"github.com/sframegen/sframegen/internal/ar"
	"github.com/sframegen/sframegen/internal/budget"
	"github.com/sframegen/sframegen/internal/compactunwind"
	"github.com/sframegen/sframegen/internal/gaps"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/splice"
)

// archive converts every member that is an object with CFI, and keeps the rest.
func (c *Converter) archive(ctx context.Context, dst elfwrite.Destination, src io.ReaderAt, size int64) (*Report, error) {
	if c.options.Compact {
		return nil, errCompactObject
	}
	a, err := ar.Open(src, size)
	if err != nil {
		return nil, err
	}
	reports, refusals := make([]*Report, len(a.Members)), make([]error, len(a.Members))
	codeBytes := make([]uint64, len(a.Members))
	newSize, err := a.Rewrite(dst, func(i int) ([]byte, error) {
		m := a.Members[i]
		var out splice.Buffer
		p, err := c.open(m, m.Size())
		switch {
		case err == nil && p.Kind != program.Object:
			return nil, ctx.Err()
		case err == nil:
			reports[i], err = c.file(ctx, &out, p)
			codeBytes[i] = c.codeBytes(ctx, p, reports[i])
		case compactunwind.IsMachO(m):
			err = errMachO
		}
		if reason.Of(err) != "" {
			refusals[i] = err
			return nil, ctx.Err()
		}
		return out.Bytes, err
	})
	if err != nil {
		return nil, err
	}
	total := &Report{Kind: string(program.Archive), Version: c.options.Version, FileSize: newSize, Unchanged: true}
	var telling error // the refusal that says most about why nothing was converted
	names := budget.NewNames(size)
	for i, m := range a.Members {
		total.CodeBytes += codeBytes[i]
		if reports[i] != nil {
			total.addMember(m.Name, reports[i], names)
		}
		switch why := reason.Of(refusals[i]); why {
		case "":
			if reports[i] != nil {
				total.Members, total.Unchanged = total.Members+1, total.Unchanged && reports[i].Unchanged
			}
		case reason.NotELF, reason.NoCFI:
		default:
			if telling = cmp.Or(telling, refusals[i]); why != reason.HasTable && reports[i] == nil {
				total.Warnings = append(total.Warnings, m.Name+" is left as it is: "+refusals[i].Error())
			}
		}
	}
	if total.Members == 0 {
		return nil, cmp.Or(telling, reason.Refuse(reason.NoCFI, "no member of the archive is an object with CFI"))
	}
	return total, nil
}

// codeBytes measures a member's code, also if it got no table.
func (c *Converter) codeBytes(ctx context.Context, p *program.Program, report *Report) uint64 {
	if report != nil {
		return report.CodeBytes
	}
	survey, err := gaps.OfProgram(ctx, c.pool, p)
	if err != nil {
		return p.Text.Size()
	}
	return survey.CodeBytes
}
