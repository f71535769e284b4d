package process

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"sort"
	"strconv"
	"strings"

	"github.com/sframegen/sframegen/internal/sys/tree"
)

// NameOf returns the name of a frame's function as its file spells it, and the offset of PC in it, or "".
func (p *Process) NameOf(f *Frame) (name string, offset uint64) {
	switch m := f.Module; {
	case m == nil:
	case f.Site != nil && f.Site.isTrampoline: // a handler returns to its first instruction, not behind a call
		return m.File.nameAt(f.PC - m.Bias)
	case m.File != nil:
		name, offset = m.File.nameAt(f.Within() - m.Bias)
	default:
		name, offset = p.jitNameAt(f.Within())
	}
	if name == "" {
		return "", 0
	}
	return name, offset + f.PC - f.Within()
}

func (f *File) nameAt(addr uint64) (name string, offset uint64) {
	name, offset = f.Symbols().At(addr)
	if name != "" || !f.ELF.HasGoCode() {
		return name, offset
	}
	described, err := f.Described()
	if err != nil || described.Go == nil {
		return "", 0
	}
	return described.Go.NameAt(addr)
}

// listedName is a line of a text file of symbols.
type listedName struct {
	start, end uint64
	name       string
}

// nameList is sorted. Of several names for one address, the last counts.
type nameList []listedName

func (l nameList) at(addr uint64) (name string, offset uint64) {
	i := sort.Search(len(l), func(i int) bool { return l[i].start > addr }) - 1
	if i < 0 || addr >= l[i].end {
		return "", 0
	}
	return l[i].name, addr - l[i].start
}

// readNameList reads the first of the files that can be opened. parse gets the three columns of each line.
func readNameList(paths []string, parse func(start uint64, second, rest string) (listedName, bool)) (list nameList) {
	const maxSize = 256 << 20
	for _, path := range paths {
		f, _, err := tree.OpenRegular(path)
		if err != nil {
			continue
		}
		lines := bufio.NewScanner(io.LimitReader(f, maxSize))
		lines.Buffer(nil, 1<<20)
		for lines.Scan() {
			first, rest, _ := strings.Cut(lines.Text(), " ")
			second, rest, _ := strings.Cut(rest, " ")
			start, err := parseHex(first)
			if entry, isWanted := parse(start, second, rest); err == nil && isWanted {
				list = append(list, entry)
			}
		}
		_ = f.Close() // only read
		break
	}
	slices.SortStableFunc(list, func(a, b listedName) int { return cmp.Compare(a.start, b.start) })
	return list
}

func parseHex(s string) (uint64, error) {
	return strconv.ParseUint(strings.TrimPrefix(s, "0x"), 16, 64)
}

// jitNames are those that a JIT compiler has written down for perf.
type jitNames struct{ nameList }

func (p *Process) jitNameAt(addr uint64) (name string, offset uint64) {
	if p.jitNames == nil {
		paths := p.files.rooted(fmt.Sprintf("/tmp/perf-%d.map", p.PID))
		p.jitNames = &jitNames{readNameList(paths, func(start uint64, size, name string) (listedName, bool) {
			bytes, err := parseHex(size)
			return listedName{start, start + bytes, name}, err == nil
		})}
	}
	return p.jitNames.at(addr)
}
