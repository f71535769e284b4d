package elfwrite

import (
	"cmp"
	"debug/elf"
	"io"
	"slices"

	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/format/undo"
	"github.com/sframegen/sframegen/internal/format/wire"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/sys/splice"
)

// Sections that we add beside the table. Released files carry these names, and
// later releases find their own work by them.
const (
	oldHeaderName = ".sframe.oldhdr"  // covers the first ELF header after a page went in front
	oldProgsName  = ".sframe.phdr"    // the program headers that this old header points to
	paddingName   = ".sframe.pad"     // fills a dynamic loader's last page
	vacatedName   = ".sframe.vacated" // keeps strip from closing up the place that a section has left
	undoName      = ".unwind_undo"    // is not loaded, and says how to get the input back
	staleName     = ".stale_unwind"   // a former table that lies amid loaded bytes
)

// editor holds the output while it is planned. The output is the first kept
// bytes of the input, moved up by shift; then the new segment; then the tail:
// the remaining sections, packed, and the section headers.
type editor struct {
	in      *elffile.File
	dst     Destination
	out     *splice.Writer
	options Options
	result  Result

	header   elf.Header64
	progs    []elffile.Prog
	sections []*section // in their new order
	symbols  []*symbolTable

	kept, shift uint64
	patches     []patch
	overwritten []extent // all that was written after the kept bytes

	// hasOurTable says that the input's table is one that we once wrote, and that no record of it holds.
	hasOurTable bool
}

type section struct {
	elffile.Section                 // as it will be; Index stays the old one until the end
	old             elffile.Section // zero for a new section
	content         []byte          // if not nil, in place of the old bytes
	placed          bool            // its offset is final
	detached        bool            // it goes, unless it is claimed again
}

// patch is bytes at an output offset.
type patch struct {
	off   uint64
	bytes []byte
}

// open returns the input, and what that was before we gave it a table, or nil.
func open(dst Destination, src io.ReaderAt, size int64) (*elffile.File, *original, error) {
	if err := splice.CheckEmpty(dst); err != nil {
		return nil, nil, err
	}
	in, err := elffile.Open(src, size)
	if err != nil {
		return nil, nil, err
	}
	return in, findOriginal(in), nil
}

// startAdding starts from the original where there is one, so that one record lasts through any number of tables.
func startAdding(dst Destination, src io.ReaderAt, size int64, o *Options) (*editor, error) {
	in, before, err := open(dst, src, size)
	if err != nil {
		return nil, err
	}
	options := o.withDefaults()
	if before != nil {
		options.MoveHeaders = true // if that is needed, it was allowed the first time
		in, err = elffile.Open(&before.view, int64(before.Size))
	}
	if err != nil {
		return nil, err
	}
	return newEditor(dst, in, options)
}

func newEditor(dst Destination, in *elffile.File, options Options) (*editor, error) {
	if dst == nil {
		dst = &splice.Plan{}
	}
	e := &editor{in: in, dst: dst, out: splice.NewWriter(dst), options: options, header: in.Header, progs: slices.Clone(in.Progs)}
	all := make([]section, len(in.Sections))
	for i, s := range in.Sections {
		all[i] = section{Section: s, old: s}
		e.sections = append(e.sections, &all[i])
	}
	_, hasRecord := undoExtent(in)
	e.hasOurTable = hasRecord && in.HasTable()
	if s := undoSection(in); s != nil {
		all[s.Index].detached = true
	}
	if len(all) != 0 && (in.NamesIndex == 0 || all[in.NamesIndex].Allocated()) {
		return nil, reason.Refuse(reason.Unsupported, "the section names are missing or loaded, so none can be added")
	}
	return e, e.refuseSignature()
}

func (e *editor) refuseSignature() error {
	for _, s := range e.sections {
		switch s.Name {
		case "signature", ".signature", ".sig", ".sign", ".note.signature", ".note.sig", ".sha256_sig", ".module_sig":
			return reason.Refuse(reason.Signed, "section %s holds a signature, which any change would break: convert before signing", s.Name)
		}
	}
	return nil
}

// claim returns the detached section with this name, so that no index changes, or a new one.
func (e *editor) claim(header elffile.Section) *section {
	i := slices.IndexFunc(e.sections, func(s *section) bool { return s.detached && s.Name == header.Name })
	if i < 0 {
		i = len(e.sections)
		e.sections = append(e.sections, &section{Section: elffile.Section{Index: i}})
	}
	s := e.sections[i]
	header.Index = s.Index
	header.NameOff = s.NameOff
	s.Section = header
	s.detached = false
	return s
}

func (s *section) setContent(b []byte) {
	s.content = b
	s.Size = uint64(len(b))
}

func (e *editor) warn(message string) { e.result.Warnings = append(e.result.Warnings, message) }

func (e *editor) hasSections() bool { return len(e.in.Sections) != 0 }

// finish writes all but the kept bytes. end is where the tail starts.
func (e *editor) finish(end uint64, tail []*section, addsTable bool) (*Result, error) {
	// Getting back a file with an older table of ours would be no undoing.
	isRecorded := addsTable && !e.hasOurTable
	recordSection := &section{}
	if e.hasSections() {
		if isRecorded {
			recordSection = e.claimUndo()
		}
		if err := e.renumber(); err != nil {
			return nil, err
		}
		if err := e.nameSections(); err != nil {
			return nil, err
		}
		end = e.pack(end, tail)
	}
	all := slices.Concat(e.sections, slices.DeleteFunc(tail, func(s *section) bool { return s.Index >= 0 }))
	e.writeContents(all)
	var record *undo.Record
	err := e.out.Err()
	if isRecorded && err == nil {
		record, err = e.makeRecord(all)
		recordSection.Off = end
		recordSection.setContent(record.Encode())
		e.out.Put(end, recordSection.content)
		end += recordSection.Size
	}
	e.result.Size = int64(e.writeHeaders(end))
	err = cmp.Or(err, e.out.Err())
	if isRecorded && err == nil {
		err = e.seal(record, recordSection.content, recordSection.Off)
	}
	if err != nil {
		return nil, err
	}
	if !addsTable && e.hasOurTable {
		e.warn("it is not byte for byte what was converted: another tool has edited it since, or an earlier release converted it")
	}
	return &e.result, e.check()
}

func (e *editor) writeContents(all []*section) {
	put := func(off uint64, b []byte) {
		e.out.Put(off, b)
		e.overwritten = append(e.overwritten, extent{off, off + uint64(len(b))})
	}
	for _, p := range e.patches {
		put(p.off, p.bytes)
	}
	for _, s := range all {
		if s.content != nil {
			put(s.Off, s.content)
		} else if !e.staysInKept(s) {
			e.out.Copy(s.Off, e.in.R, s.old.Off, s.old.FileSize())
			e.overwritten = append(e.overwritten, extent{s.Off, s.Off + s.old.FileSize()})
		}
	}
	put(e.header.Phoff, elffile.EncodeProgs(e.progs, e.in.Order))
}

func (e *editor) encodeSections() []byte {
	table := make([]byte, 0, len(e.sections)*elffile.SectionSize)
	for _, s := range e.sections {
		table = s.Append(table, e.in.Order)
	}
	return table
}

func (e *editor) staysInKept(s *section) bool {
	return s.old.FileSize() == 0 || s.Off == s.old.Off+e.shift && s.old.Off+s.old.Size <= e.kept
}

// writeHeaders writes the ELF header and the section headers, and returns the size of the file.
func (e *editor) writeHeaders(end uint64) uint64 {
	h := &e.header
	o := e.in.Order
	h.Phnum = uint16(min(len(e.progs), elffile.ManyProgs))
	if e.hasSections() {
		// Counts that do not fit the header go into section 0.
		first := e.sections[0]
		count := len(e.sections)
		names := e.namesSection().Index
		first.Size = 0
		first.Link = 0
		first.Info = 0
		h.Shnum = uint16(count)
		if count >= int(elf.SHN_LORESERVE) {
			h.Shnum = 0
			first.Size = uint64(count)
		}
		h.Shstrndx = uint16(names)
		if names >= int(elf.SHN_LORESERVE) {
			h.Shstrndx = uint16(elf.SHN_XINDEX)
			first.Link = uint32(names)
		}
		if h.Phnum == elffile.ManyProgs {
			first.Info = uint32(len(e.progs))
		}
		table := e.encodeSections()
		h.Shoff = elffile.AlignUp(end, wire.Align)
		e.out.Put(h.Shoff, table)
		end = h.Shoff + uint64(len(table))
	}
	e.out.Put(0, elffile.EncodeHeader(h, o))
	return end
}
