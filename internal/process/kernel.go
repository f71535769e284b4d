package process

import (
	"bytes"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/sframegen/sframegen/internal/format/elffile"
	"github.com/sframegen/sframegen/internal/format/wire"
)

// KernelName is what perf calls the kernel, in front of the symbol that its mapping starts at.
const KernelName = "[kernel.kallsyms]"

// Kernel names the addresses of a recorded kernel.
type Kernel struct {
	names nameList
	moved uint64 // from the recording's addresses to the list's, which may be of another boot
}

// NewKernel reads the running kernel's symbols if that has the build ID, and else those in
// perf's cache. The recording has had the symbol anchor at anchorAt. Without a build ID, isRunning decides.
func (fs *Files) NewKernel(buildID []byte, isRunning bool, anchor string, anchorAt uint64) *Kernel {
	var paths []string
	if buildID == nil && isRunning || buildID != nil && bytes.Equal(buildID, runningBuildID()) {
		paths = []string{"/proc/kallsyms"}
	}
	k := &Kernel{}
	for _, path := range slices.Concat(paths, fs.cached(buildID, "kallsyms")) {
		k.names = readNameList([]string{path}, func(start uint64, kind, rest string) (listedName, bool) {
			name, _, _ := strings.Cut(rest, "\t")
			if name == anchor && anchorAt != 0 {
				k.moved = start - anchorAt
			}
			// Without the right to see them, all addresses read as 0.
			return listedName{start, math.MaxUint64, strings.Clone(name)}, start != 0 && slices.Contains([]string{"t", "T", "w", "W"}, kind)
		})
		if len(k.names) != 0 {
			break
		}
	}
	return k
}

func runningBuildID() []byte {
	notes, _ := os.ReadFile("/sys/kernel/notes")
	little := elffile.FindBuildID(notes, 4, wire.Order{})
	if little != nil {
		return little
	}
	return elffile.FindBuildID(notes, 4, wire.Order{Big: true})
}

// NameAt returns the function that holds addr, or "".
func (k *Kernel) NameAt(addr uint64) string {
	const largestFunction = 1 << 20
	name, offset := k.names.at(addr + k.moved)
	if offset > largestFunction {
		return ""
	}
	return name
}
