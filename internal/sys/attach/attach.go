// Package attach stops a running process, reads it, and lets it go again.
package attach

import (
	"fmt"
	"os"
	"strconv"
	"strings"
)

// Process is a stopped process.
type Process struct {
	Threads []Thread // the first one first
	Memory  *Memory
}

// Thread holds register sets as the kernel gives them.
type Thread struct {
	ID      int
	General []byte
	Extra   []byte // nil if the kernel has no such set
}

// Memory is the address space of a process. A walk reads neighbouring words, so the last page is kept.
type Memory struct {
	file     *os.File
	page     []byte
	pageAddr uint64
}

// OpenMemory opens a process's memory. The name of this one is "self".
func OpenMemory(process string) (*Memory, error) {
	file, err := os.Open("/proc/" + process + "/mem")
	return &Memory{file: file}, err
}

// Close closes it.
func (m *Memory) Close() error { return m.file.Close() }

// ReadMemory fills b from addr, and reports whether all of it is mapped.
func (m *Memory) ReadMemory(b []byte, addr uint64) bool {
	const pageSize = 4096
	for len(b) != 0 {
		start := addr &^ (pageSize - 1)
		if m.page == nil || m.pageAddr != start {
			page := make([]byte, pageSize)
			_, err := m.file.ReadAt(page, int64(start))
			if err != nil {
				return false
			}
			m.page = page
			m.pageAddr = start
		}
		n := copy(b, m.page[addr-start:])
		b = b[n:]
		addr += uint64(n)
	}
	return true
}

// Mapping is a line of a process's list of mappings.
type Mapping struct {
	Start, End, Off uint64
	IsCode          bool
	Path            string
}

// Mappings returns those of a process, sorted.
func Mappings(process string) (list []Mapping, err error) {
	text, err := os.ReadFile("/proc/" + process + "/maps")
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(string(text)) {
		const beforePath = 5
		var m Mapping
		var permissions string
		_, err = fmt.Sscanf(line, "%x-%x %s %x", &m.Start, &m.End, &permissions, &m.Off)
		if err != nil {
			return nil, fmt.Errorf("its list of mappings has the line %s", strconv.Quote(line))
		}
		m.IsCode = strings.Contains(permissions, "x")
		if columns := strings.SplitN(line, " ", beforePath+1); len(columns) > beforePath {
			m.Path = strings.TrimLeft(strings.TrimSuffix(columns[beforePath], "\n"), " ")
		}
		list = append(list, m)
	}
	return list, nil
}
