package process

import (
	"debug/elf"
	"fmt"
	"sync"

	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/rows"
	"github.com/sframegen/sframegen/internal/source"
	"github.com/sframegen/sframegen/internal/source/dwarf"
)

// File is a program or a library, at its own addresses. Each part is read when it is first needed.
type File struct {
	*source.File
	Path    string // where it was found
	BuildID []byte

	table      func() *program.Table // its own, or nil
	finder     func() *rows.Finder   // nil if its CFI cannot be read
	ruleFinder func() *dwarf.RuleFinder
	nearby     func() *source.Nearby
	hasTable   bool
	files      *Files
	// The sites by their PC, where that is no return address and where it is.
	sites, returnSites map[uint64]*Site
}

func newFile(files *Files, path string, content *source.File) *File {
	f := &File{File: content, Path: path, BuildID: content.ELF.BuildID(), hasTable: content.HasTable(), files: files}
	f.sites = map[uint64]*Site{}
	f.returnSites = map[uint64]*Site{}
	f.table = sync.OnceValue(func() *program.Table {
		if !f.HasTable() && !files.NeedsTables {
			return nil
		}
		table, err := f.Table()
		if err != nil {
			files.warn(fmt.Errorf("%s: %w", path, err))
		}
		return table
	})
	f.finder = sync.OnceValue(func() *rows.Finder {
		list, err := f.Rows()
		if err != nil {
			files.warn(fmt.Errorf("%s: %w", path, err))
			return nil
		}
		return list.NewFinder()
	})
	f.ruleFinder = sync.OnceValue(func() *dwarf.RuleFinder {
		described, err := f.Described()
		if err != nil {
			return nil
		}
		return described.DWARF.NewRuleFinder()
	})
	f.nearby = sync.OnceValue(f.NewNearby)
	return f
}

// HasTable reports whether the file has an SFrame table, sound or not.
func (f *File) HasTable() bool { return f.hasTable }

// IsProgram reports whether the file is one that is started, and not a library that can be started too.
func (f *File) IsProgram() bool {
	dynamic, _ := f.ELF.Dynamic() // a file without one that can be read has no name as a library
	_, isLibrary := dynamic[elf.DT_SONAME]
	return !isLibrary && f.ELF.IsDeclaredProgram(dynamic)
}

// ReadMemory reads the code and the constants, which cores and recordings leave out.
func (f *File) ReadMemory(b []byte, addr uint64) bool {
	for _, s := range f.ELF.Progs {
		isConstant := s.Flags&elf.PF_W == 0 || s.Flags&elf.PF_X != 0
		if s.Type == elf.PT_LOAD && isConstant && addr-s.Vaddr < s.Filesz && uint64(len(b)) <= s.Filesz-(addr-s.Vaddr) {
			return f.ELF.ReadInto(b, s.Off+addr-s.Vaddr) == nil
		}
	}
	return false
}

// isInEntryCode reports whether addr is in the code that the kernel starts, where that has no CFI,
// as in the dynamic linker. A library's entry point may be any code, and does not count.
func (f *File) isInEntryCode(addr uint64) bool {
	const longest = 96
	entry := f.ELF.Header.Entry
	if entry == 0 || addr-entry >= longest || f.Symbols().Next(entry) <= addr && !f.isDynamicLinker() {
		return false
	}
	list, err := f.Rows()
	isProgram := f.ELF.Type() == elf.ET_EXEC || f.ELF.Prog(elf.PT_INTERP) != nil || f.isDynamicLinker()
	return err == nil && isProgram && !rows.Overlaps(list.Funcs, entry, addr+1)
}

func (f *File) isDynamicLinker() bool {
	symbols := f.Symbols()
	return len(symbols.Find("_dl_debug_state")) != 0 || len(symbols.Find("_dlstart")) != 0
}
