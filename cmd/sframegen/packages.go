package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/sframegen/sframegen/internal/check"
	"github.com/sframegen/sframegen/internal/pack"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/sys/parallel"
	"github.com/sframegen/sframegen/internal/sys/replace"
	"github.com/sframegen/sframegen/internal/sys/splice"
	"github.com/sframegen/sframegen/internal/sys/tree"
)

// A package is treated as a tree: each of its programs is copied into a temporary file
// without a name, and given to the command like one that was found in a directory.

var errNeedsPackages = reason.Refuse(reason.Package, "a package, archive or image, which is looked into only with --packages")

// packageResult is what became of a package and of the programs in it.
type packageResult struct {
	outcome
	Kind       pack.Kind `json:"kind"`
	*codeShare           // unless the command measures nothing
	SizeBefore int64     `json:"size_before"`
	SizeAfter  int64     `json:"size_after"`
	DryRun     bool      `json:"dry_run,omitempty"`
	Entries    []result  `json:"entries"`
}

// isPackage looks into the file only if the command can use a package.
func (b *batch) isPackage(in openFile) bool {
	return !b.read.raw && pack.Is(io.NewSectionReader(in.File, 0, in.info.Size()), in.entry.Path, in.entry.Named)
}

func (b *batch) packedFile(a *app, in openFile, work work) (result, error) {
	if !in.entry.Named && !b.packages {
		return nil, errNeedsPackages
	}
	p, err := pack.Open(io.NewSectionReader(in.File, 0, in.info.Size()), b.cores())
	if err != nil {
		return nil, err
	}
	defer p.Close()
	if b.rewriter == nil {
		return b.workOnEntries(a, p, in.entry, in.info.Size(), work), nil
	}
	target := replace.Target(*b.rewriter.targetFor(in))
	err = cmp.Or(p.Sealed, signedBeside(in.names, target.Path == "" && target.Writer == nil))
	if err != nil {
		return nil, err
	}
	r := b.workOnEntries(a, p, in.entry, in.info.Size(), work)
	written, err := replace.Original{File: in.File, Info: in.info}.Rewrite(&target, func(dst replace.Content, inPlace bool) (int64, bool, error) {
		if p.IsChanged() {
			size, err := p.Write(dst)
			return size, true, err
		}
		if inPlace {
			return in.info.Size(), false, nil
		}
		return in.info.Size(), false, splice.CopyAll(dst, in.File, in.info.Size())
	})
	if err != nil {
		return nil, err
	}
	r.SizeAfter = written.Size
	r.Warnings = append(texts(p.Warnings), b.rewriter.staleLinkWarnings(written.StaleLinks)...)
	return r, nil
}

// signedBeside refuses to replace a package that has a detached signature.
func signedBeside(paths []string, isReplaced bool) error {
	for _, path := range paths {
		for _, ending := range []string{".asc", ".sig", ".sigstore", ".sigstore.json"} {
			_, err := os.Lstat(path + ending)
			if err == nil && isReplaced {
				return reason.Refuse(reason.Signed, "the file beside it that ends in %s holds its signature, which any change would break: convert before signing", ending)
			}
		}
	}
	return nil
}

func (b *batch) imageLayout(a *app, dir *tree.File, work work) (result, error) {
	switch {
	case !dir.Named && !b.packages:
		return nil, errNeedsPackages
	case b.rewriter != nil && b.rewriter.outputGiven():
		return nil, errors.New("an OCI layout is changed in place: copy the directory, and leave out -o")
	}
	layout, err := pack.OpenLayout(dir.Real[0], b.cores())
	if err != nil {
		return nil, err
	}
	defer layout.Close()
	if b.rewriter != nil && layout.Sealed != nil {
		return nil, layout.Sealed
	}
	r := b.workOnEntries(a, layout.Package, dir, layout.Size, work)
	if layout.IsChanged() {
		r.SizeAfter, err = layout.Commit(b.rewriter.target.DryRun, b.rewriter.target.NoSync)
	}
	if err != nil {
		return nil, err
	}
	r.Warnings = texts(layout.Warnings)
	return r, nil
}

func (b *batch) workOnEntries(a *app, p *pack.Package, file *tree.File, size int64, work work) *packageResult {
	r := &packageResult{Kind: p.Kind, SizeBefore: size, SizeAfter: size, DryRun: b.rewriter != nil && b.rewriter.target.DryRun, Entries: []result{}}
	var code check.Coverage
	parallel.InOrder(b.cores(), len(p.Entries), func(i int) result {
		entry, err := b.workOnEntry(a, p, p.Entries[i], work)
		return concluded(entry, err, &tree.File{Path: file.Path + ":" + p.Entries[i].Name})
	}, func(entry result) {
		r.Entries = append(r.Entries, entry)
		if measured, hasCode := entry.(withCoverage); hasCode {
			code.Add(measured.coverage())
		}
	})
	if b.countsCode {
		r.codeShare = new(shareOf(code))
	}
	r.Warnings = texts(p.Warnings)
	r.Outcome = cmp.Or(when(p.IsChanged(), b.outcomes.changed), b.outcomes.otherwise)
	return r
}

func (b *batch) workOnEntry(a *app, p *pack.Package, e *pack.Entry, work work) (result, error) {
	if b.rewriter != nil && e.Sealed != nil {
		work = func(openFile) (result, error) { return nil, e.Sealed }
	}
	spool, err := tree.NewSpool()
	if err != nil {
		return nil, err
	}
	defer spool.Close()
	copyErr := splice.CopyAll(spool, e.Content, e.Content.Size())
	info, err := spool.Stat()
	err = cmp.Or(copyErr, err)
	if err != nil {
		return nil, fmt.Errorf("a temporary file: %w", tree.WithoutPath(err))
	}
	output := &bytes.Buffer{}
	r, err := b.workOnFile(a, openFile{File: spool, info: info, entry: &tree.File{}, output: output}, work)
	if err == nil && b.rewriter != nil && r.head().Outcome == b.outcomes.changed {
		err = p.Replace(e, output.Bytes())
	}
	return r, err
}

// conclude settles the package's outcome by those of its entries, once the limits on coverage have been applied to them.
func (r *packageResult) conclude() {
	counts := r.counts()
	for _, entry := range r.Entries {
		r.found = r.found || entry.head().found
	}
	lacksTables := counts[outcomePassed]+counts[outcomeFailed] == 0 && r.countOfReason(reason.NoTable) != 0
	switch {
	case r.Outcome != outcomePassed:
	case r.found || counts[outcomeError] != 0:
		r.Outcome = outcomeFailed
	case lacksTables && r.isNamed:
		r.Outcome = outcomeFailed
		r.Message = "none of its programs has an SFrame table"
		r.found = true
	case lacksTables:
		r.Outcome = outcomeSkipped
		r.Reason = reason.NoTable
		r.Message = "none of its programs has an SFrame table"
	}
}

func (r *packageResult) counts() map[string]int {
	counts := map[string]int{}
	for _, entry := range r.Entries {
		counts[entry.head().Outcome]++
	}
	return counts
}

func (r *packageResult) countOfReason(why string) (n int) {
	for _, entry := range r.Entries {
		if entry.head().Reason == why {
			n++
		}
	}
	return n
}

func (r *packageResult) print(a *app) {
	list, total := listCounts(r.counts())
	a.printf("%s: %s %s; %s%s", r.File, r.Kind, r.Outcome, count(total, "ELF file"), when(total != 0, ": "+list))
	if r.codeShare != nil && r.CodeBytes != 0 {
		a.printf("; %s of code covered", percent(r.CoveredCode, r.CodeBytes))
	}
	a.printf("%s", when(r.SizeAfter != r.SizeBefore, fmt.Sprintf("; %+d bytes", r.SizeAfter-r.SizeBefore)))
	a.printf("%s%s\n", when(r.Message != "", "; "+r.Message.String()), when(r.DryRun, " (dry run)"))
}
