// Package process walks and names the stacks of a process, whether that is a core, a
// running one, or one that perf has recorded.
//
// A [Process] is a list of mappings. The file behind one is opened when a walk first
// gets there, and is shared through [Files] by all processes. What a file says about
// one address is worked out once, as a [Site], so the cost follows the code that ran
// and not the size of the files. A [Walker] steps from site to site.
package process

import (
	"debug/elf"
	"slices"
	"sort"
	"strings"

	"github.com/sframegen/sframegen/internal/format/elffile"
)

// Mapping is a range of a process.
type Mapping struct {
	Start, End, Off uint64
	IsData          bool // it is known not to be executable
	Identity
	// headers are the program headers of the file that ran, if its memory shows them.
	// They come first, since converting may have put a page in front of the file since.
	headers []elffile.Prog
	module  *Module // once it has been looked for
}

// Module is a file at its place in a process, or code without a file, such as a JIT's.
type Module struct {
	Name string
	Bias uint64 // an address in the process, less the same address in the file
	File *File  // nil if it is missing, or is not the one that ran
	// IsAnonymous says that the code has never been in a file.
	IsAnonymous bool
}

// Process is an address space.
type Process struct {
	PID int32

	files    *Files
	mappings []Mapping // sorted
	isShared bool      // with a parent or a child, so they are copied before a change
	program  string    // the path of the first file with code that was mapped
	loads    []load    // what the dynamic linker knows of; sorted
	jitNames *jitNames
}

// NewProcess returns a process without mappings.
func (fs *Files) NewProcess(pid int32) *Process { return &Process{PID: pid, files: fs} }

// Fork returns a copy with another ID.
func (p *Process) Fork(pid int32) *Process {
	p.isShared = true
	child := *p
	child.PID = pid
	child.jitNames = nil
	return &child
}

func isAnonymous(path string) bool {
	if path == vdsoName {
		return false
	}
	prefixes := []string{"//anon", "/dev/zero", "/anon_hugepage", "/SYSV", "/memfd:"}
	return !strings.HasPrefix(path, "/") || slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(path, prefix) })
}

// Map puts a mapping in the place of whatever it overlaps. One of data only removes that.
func (p *Process) Map(m Mapping) {
	const maxMappings = 1 << 16 // as many as Linux allows by default
	if m.Start >= m.End {
		return
	}
	isCode := !m.IsData
	first := firstEndingAfter(p.mappings, m.Start)
	last := first
	for last < len(p.mappings) && p.mappings[last].Start < m.End {
		last++
	}
	covered := p.mappings[first:last]
	if len(covered) == 0 && (!isCode || len(p.mappings) >= maxMappings) || p.keeps(covered, &m) {
		return
	}
	var pieces []Mapping
	if len(covered) != 0 && covered[0].Start < m.Start {
		before := covered[0]
		before.End = m.Start
		pieces = append(pieces, before)
	}
	if isCode {
		pieces = append(pieces, m)
	}
	if len(covered) != 0 && covered[len(covered)-1].End > m.End {
		behind := covered[len(covered)-1]
		behind.Off += m.End - behind.Start
		behind.Start = m.End
		pieces = append(pieces, behind)
	}
	if isCode && p.program == "" && !isAnonymous(m.Path) {
		p.program = m.Path
	}
	if p.isShared {
		p.mappings = slices.Clone(p.mappings)
		p.isShared = false
	}
	p.mappings = slices.Replace(p.mappings, first, last, pieces...)
}

// keeps reports whether a new mapping leaves the code under it what it was. A JIT makes its
// code writable while that is on the stack, and a program may move its own text to huge pages.
func (p *Process) keeps(covered []Mapping, m *Mapping) bool {
	if len(covered) != 1 || !isAnonymous(m.Path) {
		return false
	}
	old := &covered[0]
	isWithin := old.Start <= m.Start && m.End <= old.End
	return isAnonymous(old.Path) && (m.IsData || isWithin) || old.Path == p.program && isWithin
}

func firstEndingAfter(sorted []Mapping, addr uint64) int {
	return sort.Search(len(sorted), func(i int) bool { return sorted[i].End > addr })
}

func mappingAt(sorted []Mapping, addr uint64) *Mapping {
	i := firstEndingAfter(sorted, addr)
	if i == len(sorted) || sorted[i].Start > addr {
		return nil
	}
	return &sorted[i]
}

// ModuleAt returns the module at addr, or nil. It opens files as they are needed, so that unused ones may be missing.
func (p *Process) ModuleAt(addr uint64) *Module {
	if loaded := p.loadedModuleAt(addr); loaded != nil {
		return loaded
	}
	m := mappingAt(p.mappings, addr)
	if m == nil {
		return nil
	}
	if m.module == nil {
		m.module = p.moduleOf(m)
	}
	return m.module
}

func (p *Process) moduleOf(m *Mapping) *Module {
	module := &Module{Name: m.Path, Bias: m.Start - m.Off}
	if isAnonymous(m.Path) && len(m.Elsewhere) == 0 {
		return &Module{Name: "[anonymous]", IsAnonymous: true}
	}
	identity := m.Identity
	if m.Path == p.program && p.files.Exe != "" {
		module.Name = p.files.Exe
		identity.isExe = true
	}
	file, err := p.files.find(identity)
	headers := m.headers
	switch {
	case err != nil && isAnonymous(m.Path):
		return &Module{Name: m.Path, IsAnonymous: true}
	case err != nil:
		p.files.warn(err)
	case headers == nil:
		headers = file.ELF.Progs
	}
	module.File = file
	bias, isFound := biasOf(headers, m)
	switch {
	case file != nil && file.ELF.Type() == elf.ET_EXEC && file.Segments.Overlaps(m.Start, m.End):
		module.Bias = 0
	case isFound:
		module.Bias = bias
	}
	return module
}

// biasOf goes by the executable segment that the mapping shows. Other mappings of the
// same file, or of the same page at another distance from its offset, play no part.
func biasOf(headers []elffile.Prog, m *Mapping) (bias uint64, isFound bool) {
	const pageSize = 4096
	for _, s := range headers {
		if s.Type != elf.PT_LOAD {
			continue
		}
		first := s.Vaddr &^ (pageSize - 1)
		pages := (s.Vaddr + s.Memsz - first + pageSize - 1) &^ (pageSize - 1)
		isCode := s.Flags&elf.PF_X != 0
		switch {
		case isCode && pages == m.End-m.Start:
			return m.Start - first, true // also if the segment has moved within the file since
		case m.Off >= s.Off+s.Filesz || s.Off >= m.Off+(m.End-m.Start):
		case isCode:
			return m.Start - m.Off + s.Off - s.Vaddr, true
		case !isFound:
			bias = m.Start - m.Off + s.Off - s.Vaddr
			isFound = true
		}
	}
	return bias, isFound
}
