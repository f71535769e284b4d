package trace

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"strings"

	"github.com/sframegen/sframegen/internal/format/corefile"
	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/sys/tree"
	"github.com/sframegen/sframegen/sframe"
)

// A core lists the files that were mapped, but holds little of their content. To walk
// through a module, we need its file and its bias: how far from its own addresses it
// was loaded. The build ID in the core's copy of its first page shows whether the file
// is the one that ran.

const maxModules, maxSegments = 1 << 12, 16

// module is a file in the process.
type module struct {
	name    string
	bias    uint64
	program *program.Program // nil if the file is missing or not the one that ran

	loaded, generated bool
	tables            []*sframe.Section
}

func (m *module) holds(addr uint64) bool {
	if m == nil || m.program == nil {
		return false
	}
	_, _, ok := m.program.ELF.Mapped(addr - m.bias)
	return ok
}

func (m *module) readConstant(b []byte, addr uint64) bool {
	if m.program == nil {
		return false
	}
	addr -= m.bias
	for _, s := range m.program.ELF.Progs {
		isConstant := s.Flags&elf.PF_W == 0 || s.Flags&elf.PF_X != 0
		if s.Type == elf.PT_LOAD && isConstant && addr-s.Vaddr < s.Filesz && uint64(len(b)) <= s.Filesz-(addr-s.Vaddr) {
			return m.program.ELF.ReadInto(b, s.Off+addr-s.Vaddr) == nil
		}
	}
	return false
}

func (p *process) findModules() error {
	if addr := p.Aux[corefile.AuxVDSO]; addr != 0 {
		if image := p.Memory(addr); image != nil {
			if vdso, err := program.Open(image, image.Size(), program.Options{}); err == nil && vdso.Kind == program.Linked {
				p.modules = append(p.modules, &module{name: "[vdso]", bias: addr - vdso.Base, program: vdso})
			}
		}
	}
	var exe *program.Program
	if p.options.Exe != "" {
		var err error
		exe, err = p.open(p.options.Exe)
		if err != nil {
			return fmt.Errorf("--exe: %w", err)
		}
	}
	switch {
	case len(p.Mappings) != 0:
	case exe == nil:
		p.warn("the core lists no files (NT_FILE): name the program with --exe, and the root of its libraries with --sysroot")
	default:
		m := &module{name: p.options.Exe}
		if entry, ok := p.Aux[corefile.AuxEntry]; ok {
			m.bias = entry - exe.ELF.Header.Entry
		}
		p.modules = append(p.modules, m)
		p.accept(m, exe, m.bias+exe.Base, nil)
		if m.program != nil {
			p.followLinkMap(m)
		}
	}
	return nil
}

func (p *process) open(path string) (*program.Program, error) {
	f, info, err := tree.OpenRegular(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	for _, known := range p.opened {
		if os.SameFile(known.info, info) {
			return known.program, f.Close()
		}
	}
	p.files = append(p.files, f)
	file, err := program.Open(f, info.Size(), program.Options{})
	if err == nil && (file.Kind != program.Linked || file.Arch != p.Arch) {
		err = fmt.Errorf("not a program or library for %s", p.Arch.Name)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	p.opened = append(p.opened, openedFile{info, file})
	return file, nil
}

// openedFile lets a file that the core names many times be read once.
type openedFile struct {
	info    fs.FileInfo
	program *program.Program
}

// openNamed looks in the sysroot first. An emulator maps its guest's libraries
// from both, so the plain path comes next.
func (p *process) openNamed(path string) (*program.Program, error) {
	path = strings.TrimSuffix(path, " (deleted)")
	if p.options.Sysroot != "" {
		if file, err := p.open(filepath.Join(p.options.Sysroot, path)); !errors.Is(err, os.ErrNotExist) {
			return file, err
		}
	}
	return p.open(path)
}

// accept gives m its file, unless that is not the one whose header is mapped at addr.
func (p *process) accept(m *module, file *program.Program, addr uint64, err error) {
	image, inCore := p.ImageAt(addr)
	switch {
	case err != nil:
		p.warn("%v", err)
	case inCore && image.BuildID != nil && !bytes.Equal(image.BuildID, file.ELF.BuildID()):
		p.warn("%s: the build ID does not match: the core has %x, the file %x; the file is not used", m.name, image.BuildID, file.ELF.BuildID())
	default:
		m.program = file
	}
}

func (p *process) mappingAt(addr uint64) int {
	i := sort.Search(len(p.Mappings), func(i int) bool { return p.Mappings[i].Start > addr }) - 1
	if i >= 0 && addr >= p.Mappings[i].End {
		return -1
	}
	return i
}

// moduleAt opens modules as they are needed, so that unused ones may be missing.
func (p *process) moduleAt(addr uint64) *module {
	i := p.mappingAt(addr)
	if m := p.mapped[i]; m != nil {
		return m
	}
	if p.recent.holds(addr) {
		return p.recent
	}
	for _, m := range p.modules {
		if m.holds(addr) {
			p.recent = m
			return m
		}
	}
	if i < 0 {
		return nil
	}
	if len(p.mapped) < maxModules {
		p.mapped[i] = p.openMapped(i)
	}
	return p.mapped[i]
}

func (p *process) openMapped(i int) *module {
	// A small file's first page is mapped several times, so go back to the first of its mappings.
	mapping := p.Mappings[i]
	first := i
	for first > max(i-maxSegments*4, 0) && p.Mappings[first-1].Path == mapping.Path && p.Mappings[first-1].Off <= p.Mappings[first].Off {
		first--
	}
	m := &module{name: mapping.Path}
	base := p.Mappings[first].Start - p.Mappings[first].Off
	// A library's header page, with offset 0, is mapped behind its other segments.
	for next := i; p.Mappings[first].Off != 0 && next < min(i+maxSegments, len(p.Mappings)); next++ {
		if later := p.Mappings[next]; later.Path == mapping.Path && later.Off == 0 {
			base = later.Start
			break
		}
	}
	var file *program.Program
	var err error
	if main := p.mappingAt(p.Aux[corefile.AuxEntry]); p.options.Exe != "" && main >= 0 && p.Mappings[main].Path == mapping.Path {
		m.name = p.options.Exe
		file, err = p.open(m.name)
	} else {
		file, err = p.openNamed(m.name)
	}
	m.bias = base
	// The core's own headers come first: converting may have put a page in front since.
	if image, ok := p.ImageAt(base); ok {
		m.bias = image.Bias
	} else if err == nil && file.ELF.Type() == elf.ET_EXEC {
		m.bias = 0
	} else if load := loadOf(file); load != nil {
		m.bias = base - (load.Vaddr - load.Off)
	}
	p.accept(m, file, base, err)
	p.modules = append(p.modules, m)
	return m
}

// loadOf returns the segment that holds the ELF header.
func loadOf(file *program.Program) *elffile.Prog {
	if file == nil {
		return nil
	}
	if i := slices.IndexFunc(file.ELF.Progs, func(p elffile.Prog) bool { return p.Type == elf.PT_LOAD && p.Off == 0 }); i >= 0 {
		return &file.ELF.Progs[i]
	}
	return file.ELF.Prog(elf.PT_LOAD)
}

func (p *process) word(addr uint64) uint64 {
	var b [8]byte
	if !p.Core.ReadMemory(b[:], addr) {
		return 0
	}
	return p.Arch.Order.U64(b[:])
}

// followLinkMap finds the libraries through the dynamic linker's own list.
func (p *process) followLinkMap(exe *module) {
	dynamic := exe.program.ELF.Prog(elf.PT_DYNAMIC)
	tags, _ := exe.program.ELF.Dynamic()
	debug, ok := tags[elf.DT_DEBUG]
	if !ok || exe.program.ELF.Prog(elf.PT_INTERP) == nil {
		return
	}
	const firstEntry, name, dynamicAt, next = 8, 8, 16, 24 // in r_debug and link_map
	entry := p.word(p.word(exe.bias+dynamic.Vaddr+debug.Off-dynamic.Off) + firstEntry)
	if entry == 0 {
		p.warn("the list of libraries is not in the core, or %s is not its program", exe.name)
	}
	for seen := map[uint64]bool{0: true}; !seen[entry] && len(seen) < maxModules; entry = p.word(entry + next) {
		seen[entry] = true
		m := &module{name: p.text(p.word(entry + name)), bias: p.word(entry)}
		if !strings.Contains(m.name, "/") { // the program, or the vDSO
			continue
		}
		file, err := p.openNamed(m.name)
		addr := m.bias
		if err == nil {
			// Such cores rarely hold a build ID; the place of .dynamic is the next best thing.
			if d := file.ELF.Prog(elf.PT_DYNAMIC); d == nil || d.Vaddr+m.bias != p.word(entry+dynamicAt) {
				err = fmt.Errorf("%s: not the file that ran: its dynamic section is elsewhere", m.name)
			}
			addr += file.Base
		}
		p.accept(m, file, addr, err)
		p.modules = append(p.modules, m)
	}
}

func (p *process) text(addr uint64) string {
	const maxPath = 4096
	var s []byte
	// Read in pieces while that works, and the last bytes of a mapping one by one.
	for piece := make([]byte, 256); len(s) < maxPath; {
		if !p.ReadMemory(piece, addr+uint64(len(s))) {
			if len(piece) == 1 {
				break
			}
			piece = piece[:len(piece)/2]
			continue
		}
		part, _, isEnd := bytes.Cut(piece, []byte{0})
		s = append(s, part...)
		if isEnd {
			break
		}
	}
	return string(s)
}
