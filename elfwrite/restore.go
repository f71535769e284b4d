package elfwrite

import (
	"debug/elf"
	"hash/crc32"
	"io"
	"slices"

	"github.com/sframegen/sframegen/internal/budget"
	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/format/undo"
	"github.com/sframegen/sframegen/internal/sys/splice"
)

// A file that gets a table also gets a record of how to undo that. The record holds as
// long as its checksum does, which covers all headers, the dynamic section, and the bytes
// that undoing would overwrite. A tool that changes other bytes in place keeps its change.

// sectionTableAt is where a record pretends the section headers are. They lie behind the
// record, so their true offset depends on its size.
const sectionTableAt = 1 << 48

// undoSection returns nil if there is none.
func undoSection(f *elffile.File) *elffile.Section {
	s := f.Section(undoName)
	if s == nil || s.Allocated() || s.Type != elf.SHT_PROGBITS || s.Index == 0 || s.Index == f.NamesIndex {
		return nil
	}
	return s
}

// undoExtent returns where a file's record is. Without section headers it is the end of the file.
func undoExtent(f *elffile.File) (place extent, isFound bool) {
	if len(f.Sections) != 0 {
		s := undoSection(f)
		if s == nil {
			return place, false
		}
		return extent{s.Off, s.Off + s.Size}, true
	}
	end := uint64(f.Size)
	trailer, _ := f.Read(end-uint64(undo.TrailerSize), uint64(undo.TrailerSize))
	size := undo.SizeOf(trailer)
	return extent{end - size, end}, size != 0 && size <= end
}

// original is the file that a record describes.
type original struct {
	*undo.Record
	edited *elffile.File
	view   splice.Plan
}

// newOriginal returns it without its patches, and the checksum that its record should have.
func newOriginal(edited *elffile.File, record *undo.Record) (o *original, checksum uint32, err error) {
	o = &original{Record: &undo.Record{Size: record.Size, Ranges: slices.Clone(record.Ranges), Patches: record.Patches}, edited: edited}
	digest := crc32.NewIEEE()
	unsealed := *record
	unsealed.Checksum = 0
	digest.Write(unsealed.Encode())
	for i := range o.Ranges {
		if r := &o.Ranges[i]; r.From >= sectionTableAt {
			r.From += edited.Header.Shoff - sectionTableAt
		}
	}
	o.WriteRanges(splice.NewWriter(&o.view), edited.R)

	h := &edited.Header
	digest.Write(edited.Order.Append(nil, 8, uint64(edited.Size)))
	parts := []*io.SectionReader{
		io.NewSectionReader(edited.R, 0, elffile.HeaderSize),
		io.NewSectionReader(edited.R, int64(h.Phoff), int64(len(edited.Progs))*elffile.ProgSize),
		io.NewSectionReader(edited.R, int64(h.Shoff), int64(len(edited.Sections))*elffile.SectionSize),
	}
	if dynamic := edited.Prog(elf.PT_DYNAMIC); dynamic != nil {
		parts = append(parts, io.NewSectionReader(edited.R, int64(dynamic.Off), int64(dynamic.Filesz)))
	}
	buffer := make([]byte, 4<<10)
	for _, part := range parts {
		_, err = io.CopyBuffer(digest, part, buffer)
		if err != nil {
			return nil, 0, err
		}
	}
	window := splice.Window{R: &o.view}
	for _, p := range record.Patches {
		err = o.digestUnder(digest, &window, p)
		if err != nil {
			return nil, 0, err
		}
	}
	return o, digest.Sum32(), nil
}

func (o *original) digestUnder(digest io.Writer, window *splice.Window, p undo.Patch) error {
	const readAhead = 4 << 10 // patches come in clusters
	end := p.Off + uint64(len(p.Bytes))
	for at := p.Off; at < end; at += readAhead {
		under, err := window.At(at, min(readAhead, end-at), min(at+readAhead, o.Size))
		if err != nil {
			return err
		}
		_, _ = digest.Write(under) // a hash never fails
	}
	return nil
}

// findOriginal returns what the file was before it got its table, or nil if it has no record that holds.
func findOriginal(f *elffile.File) *original {
	place, isFound := undoExtent(f)
	if !isFound || !f.HasTable() {
		return nil
	}
	content, err := f.Read(place.off, place.end-place.off)
	if err != nil {
		return nil
	}
	record, err := undo.Decode(content)
	if err != nil || record.Size > budget.ZeroBytes.For(f.Size) {
		return nil
	}
	o, checksum, err := newOriginal(f, record)
	if err != nil || checksum != record.Checksum {
		return nil
	}
	o.WritePatches(splice.NewWriter(&o.view))
	_, err = elffile.Open(&o.view, int64(o.Size))
	if err != nil {
		return nil
	}
	return o
}

func (o *original) writeTo(dst Destination) (*Result, error) {
	out := splice.NewWriter(dst)
	o.WriteRanges(out, o.edited.R)
	o.WritePatches(out)
	result := &Result{Size: int64(o.Size), Restored: true}
	restored, err := elffile.Open(&o.view, result.Size)
	if err == nil && restored.HasTable() {
		result.Warnings = []string{"the table that it had before it was converted is back; removing again takes that out too"}
	}
	return result, out.Err()
}
