package elfwrite

import (
	"debug/elf"
	"io"
	"slices"

	"github.com/sframegen/sframegen/internal/format/elffile"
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

func newEditor(dst Destination, src io.ReaderAt, size int64, o *Options) (*editor, error) {
	if err := splice.CheckEmpty(dst); err != nil {
		return nil, err
	}
	in, err := elffile.Open(src, size)
	if err != nil {
		return nil, err
	}
	if dst == nil {
		dst = &splice.Plan{}
	}
	e := &editor{in: in, dst: dst, out: splice.NewWriter(dst), options: o.withDefaults(), header: in.Header, progs: slices.Clone(in.Progs)}
	all := make([]section, len(in.Sections))
	for i, s := range in.Sections {
		all[i] = section{Section: s, old: s}
		e.sections = append(e.sections, &all[i])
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
func (e *editor) finish(end uint64, tail []*section) (*Result, error) {
	if e.hasSections() {
		if err := e.renumber(); err != nil {
			return nil, err
		}
		if err := e.nameSections(); err != nil {
			return nil, err
		}
		end = e.pack(end, tail)
	}
	for _, p := range e.patches {
		e.out.Put(p.off, p.bytes)
	}
	for _, s := range slices.Concat(e.sections, slices.DeleteFunc(tail, func(s *section) bool { return s.Index >= 0 })) {
		if s.content != nil {
			e.out.Put(s.Off, s.content)
		} else if !e.staysInKept(s) {
			e.out.Copy(s.Off, e.in.R, s.old.Off, s.old.FileSize())
		}
	}
	e.result.Size = int64(e.writeHeaders(end))
	if err := e.out.Err(); err != nil {
		return nil, err
	}
	return &e.result, e.check()
}

func (e *editor) staysInKept(s *section) bool {
	return s.old.FileSize() == 0 || s.Off == s.old.Off+e.shift && s.old.Off+s.old.Size <= e.kept
}

// writeHeaders writes the three tables of headers and returns the size of the file.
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
		table := make([]byte, 0, count*elffile.SectionSize)
		for _, s := range e.sections {
			table = s.Append(table, o)
		}
		h.Shoff = elffile.AlignUp(end, wire.Align)
		e.out.Put(h.Shoff, table)
		end = h.Shoff + uint64(len(table))
	}
	e.out.Put(h.Phoff, elffile.EncodeProgs(e.progs, o))
	e.out.Put(0, elffile.EncodeHeader(h, o))
	return end
}
