package process

import (
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"slices"
	"sort"
	"strings"

	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/format/elffile"
)

// A core and a stopped process show their memory, which tells more than the mappings do.
// The first page of a mapped file has its build ID and its program headers. The dynamic
// linker's list has each library's bias, which still holds where its code has been
// copied to other pages, and which is all there is in an emulator's core.

// Snapshot is a process whose memory can be read.
type Snapshot struct {
	PID      int32
	Memory   arch.Memory
	Mappings []Mapping // of files, sorted
	Code     []Mapping // what else is executable
	// From the auxiliary vector, or 0.
	Entry, Headers, VDSO uint64
}

// load is an entry of the dynamic linker's list.
type load struct {
	Module
	identity Identity
	dynamic  uint64 // the address of its dynamic section
	isOpened bool
}

// snapshotReader reads structures from a Snapshot.
type snapshotReader struct {
	*Snapshot
	*Process
}

// Restore returns the process of a snapshot.
func (fs *Files) Restore(s *Snapshot) (*Process, error) {
	r := snapshotReader{s, fs.NewProcess(s.PID)}
	r.addMappings()
	if fs.Exe != "" {
		_, err := fs.find(Identity{isExe: true})
		if err != nil {
			return nil, fmt.Errorf("--exe: %w", err)
		}
	}
	listsFiles := len(s.Mappings) != 0
	if !listsFiles && fs.Exe == "" {
		fs.warn(errors.New("the core lists no files (NT_FILE): name the program with --exe, and the root of its libraries with --sysroot"))
	}
	r.readLinkMap(listsFiles)
	r.addVDSO()
	return r.Process, nil
}

func (r snapshotReader) addMappings() {
	images := map[string]image{}
	for _, m := range r.Mappings {
		if m.Off == 0 && !isAnonymous(m.Path) && images[m.Path].buildID == nil {
			images[m.Path] = r.imageAt(m.Start)
		}
	}
	for _, m := range r.Code {
		r.Map(m)
	}
	for i := range r.Mappings {
		m := &r.Mappings[i]
		m.BuildID = images[m.Path].buildID
		m.headers = images[m.Path].headers
		r.Map(*m)
	}
	r.program = ""
	if m := cmp.Or(r.fileAt(r.Headers), r.fileAt(r.Entry)); m != nil {
		r.program = m.Path
	}
}

// fileAt also finds the mappings of data.
func (r snapshotReader) fileAt(addr uint64) *Mapping { return mappingAt(r.Mappings, addr) }

func (r snapshotReader) addVDSO() {
	const pageSize, largest = 4096, 64 << 10
	var image []byte
	page := make([]byte, pageSize)
	for r.VDSO != 0 && len(image) < largest && r.Memory.ReadMemory(page, r.VDSO+uint64(len(image))) {
		image = append(image, page...)
	}
	r.files.VDSO = func() []byte { return image }
	file, err := r.files.find(Identity{Path: vdsoName})
	if err == nil {
		module := Module{Name: vdsoName, Bias: r.VDSO - file.Base, File: file}
		r.addLoad(load{Module: module, dynamic: r.VDSO, isOpened: true})
	}
}

// image is what the first page of a mapped ELF file tells.
type image struct {
	headers []elffile.Prog
	buildID []byte
}

func (r snapshotReader) imageAt(addr uint64) (found image) {
	const maxSize = 4 << 10 // a core holds the first page
	order := r.files.Arch.Order
	b := make([]byte, elffile.HeaderSize)
	if !r.Memory.ReadMemory(b, addr) || !bytes.HasPrefix(b, []byte(elf.ELFMAG)) {
		return found
	}
	header := elffile.DecodeHeader(b, order)
	b = make([]byte, min(int(header.Phnum)*elffile.ProgSize, maxSize))
	if !r.Memory.ReadMemory(b, addr+header.Phoff) {
		return found
	}
	found.headers = elffile.DecodeProgs(b, order)
	// A library's header page may be mapped above its other segments.
	first := slices.IndexFunc(found.headers, func(p elffile.Prog) bool { return p.Type == elf.PT_LOAD && p.Off == 0 })
	left := uint64(maxSize)
	for _, p := range found.headers {
		if p.Type != elf.PT_NOTE || found.buildID != nil || first < 0 {
			continue
		}
		b = make([]byte, min(p.Filesz, left))
		left -= uint64(len(b))
		if r.Memory.ReadMemory(b, addr-found.headers[first].Vaddr+p.Vaddr) {
			found.buildID = elffile.FindBuildID(b, p.Align, order)
		}
	}
	return found
}

func (r snapshotReader) word(addr uint64) uint64 {
	word, _ := r.files.Arch.ReadWord(r.Memory, addr) // 0 ends a list
	return word
}

func (r snapshotReader) text(addr uint64) string {
	const maxPath = 4096
	var text []byte
	for b := []byte{0}; len(text) < maxPath && r.readByte(b, addr+uint64(len(text))) && b[0] != 0; {
		text = append(text, b[0])
	}
	return string(text)
}

// readByte also looks in the program, which holds the name of the dynamic linker.
func (r snapshotReader) readByte(b []byte, addr uint64) bool {
	if r.Memory.ReadMemory(b, addr) {
		return true
	}
	m := r.loadedModuleAt(addr)
	return m != nil && m.File.ReadMemory(b, addr-m.Bias)
}

// addProgram returns nil if the program's file is not to be had.
func (r snapshotReader) addProgram(listsFiles bool) *Module {
	identity := Identity{Path: r.program, isExe: r.files.Exe != ""}
	if i := slices.IndexFunc(r.Mappings, func(m Mapping) bool { return m.Path == r.program }); i >= 0 {
		identity.BuildID = r.Mappings[i].BuildID
		identity.Elsewhere = r.Mappings[i].Elsewhere
	}
	if r.program == "" && !identity.isExe {
		return nil
	}
	file, err := r.files.find(identity)
	if err != nil || listsFiles && r.Entry == 0 {
		return nil
	}
	module := Module{Name: cmp.Or(r.files.Exe, r.program), File: file}
	if r.Entry != 0 {
		module.Bias = r.Entry - file.ELF.Header.Entry
	}
	if !listsFiles {
		identity.BuildID = r.imageAt(module.Bias + file.Base).buildID
		err = identity.checkIs(file)
	}
	if err != nil {
		r.files.warn(err)
		return nil
	}
	r.addLoad(load{Module: module, dynamic: module.Bias + file.ELF.Header.Entry, isOpened: true})
	return &module
}

func (r snapshotReader) readLinkMap(listsFiles bool) {
	const maxLibraries = 1 << 12
	const firstEntry, name, dynamicAt, next = 8, 8, 16, 24 // in r_debug and link_map
	exe := r.addProgram(listsFiles)
	if exe == nil {
		return
	}
	dynamic := exe.File.ELF.Prog(elf.PT_DYNAMIC)
	tags, _ := exe.File.ELF.Dynamic()
	debug, hasList := tags[elf.DT_DEBUG]
	if !hasList || exe.File.ELF.Prog(elf.PT_INTERP) == nil {
		return
	}
	entry := r.word(r.word(exe.Bias+dynamic.Vaddr+debug.Off-dynamic.Off) + firstEntry)
	if entry == 0 && !listsFiles {
		r.files.warn(fmt.Errorf("the list of libraries is not in the core, or %s is not its program", exe.Name))
	}
	for seen := map[uint64]bool{0: true}; !seen[entry] && len(seen) < maxLibraries; entry = r.word(entry + next) {
		seen[entry] = true
		l := load{Module: Module{Name: r.text(r.word(entry + name)), Bias: r.word(entry)}, dynamic: r.word(entry + dynamicAt)}
		if !strings.Contains(l.Name, "/") { // the program, or the vDSO
			continue
		}
		l.identity.Path = l.Name
		if m := r.fileAt(l.dynamic); m != nil {
			l.Name = m.Path
			l.identity = m.Identity
		}
		if !listsFiles {
			r.openUnlisted(&l)
		}
		r.addLoad(l)
	}
}

// openUnlisted opens a library at once, since no mapping would tell later that it is missing.
func (r snapshotReader) openUnlisted(l *load) {
	err := r.open(l)
	if err == nil {
		l.identity.BuildID = r.imageAt(l.Bias + l.File.Base).buildID
		err = l.identity.checkIs(l.File)
	}
	if err != nil {
		l.File = nil
		r.files.warn(err)
	}
}

func (p *Process) addLoad(l load) {
	p.loads = slices.Insert(p.loads, p.firstLoadAbove(l.dynamic), l)
}

func (p *Process) firstLoadAbove(addr uint64) int {
	return sort.Search(len(p.loads), func(i int) bool { return p.loads[i].dynamic > addr })
}

func (p *Process) open(l *load) error {
	l.isOpened = true
	file, err := p.files.find(l.identity)
	if err != nil {
		return err
	}
	// Not all cores hold build IDs. The place of the dynamic section is the next best thing.
	if d := file.ELF.Prog(elf.PT_DYNAMIC); d == nil || d.Vaddr+l.Bias != l.dynamic {
		return fmt.Errorf("%s: not the file that ran: its dynamic section is elsewhere", l.Name)
	}
	l.File = file
	return nil
}

// loadedModuleAt tries the two modules between whose dynamic sections addr lies.
func (p *Process) loadedModuleAt(addr uint64) *Module {
	if len(p.loads) == 0 {
		return nil
	}
	above := p.firstLoadAbove(addr)
	for i := min(above, len(p.loads)-1); i >= max(above-1, 0); i-- {
		l := &p.loads[i]
		if !l.isOpened {
			_ = p.open(l) // if the file is needed, its mapping will report that
		}
		if l.File == nil {
			continue
		}
		if _, _, isHeld := l.File.ELF.Mapped(addr - l.Bias); isHeld {
			return &l.Module
		}
	}
	return nil
}
