package process

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sframegen/sframegen/internal/arch"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/source"
	"github.com/sframegen/sframegen/internal/sys/parallel"
	"github.com/sframegen/sframegen/internal/sys/tree"
)

// Options say where the files are, and how to walk.
type Options struct {
	Exe      string // the program, in place of the path that was recorded
	Sysroot  string // is tried in front of the recorded paths
	Cache    string // perf's folder of files by their build ID, or ""
	Strict   bool   // use only the tables that the files have
	MaxDepth int
}

// Identity says which file was mapped.
type Identity struct {
	Path    string
	BuildID []byte // nil if it is not known
	// Elsewhere are other ways to the very same file, which are tried first.
	Elsewhere []string

	isExe bool
}

// Files finds and keeps the files of any number of processes. It belongs to one goroutine.
type Files struct {
	Options
	Arch     *arch.Arch
	Warnings []string
	// NeedsTables asks for a warning about each file that a walk comes to and that has no table.
	NeedsTables bool
	// VDSO returns the code that the kernel maps into processes, or nil. It may be nil itself.
	VDSO func() []byte

	pool     *parallel.Pool
	found    map[foundKey]found
	opened   []openedFile
	handles  []*os.File
	numSites int
}

type foundKey struct {
	path, buildID string
	isExe         bool
}

type found struct {
	file *File
	err  error
}

// openedFile lets a file with many names be read once.
type openedFile struct {
	info fs.FileInfo
	file *File
}

const vdsoName = "[vdso]"

// NewFiles returns a Files that has opened nothing. Arch must be set before the first walk.
func NewFiles(o Options) *Files {
	files := &Files{Options: o, pool: parallel.NewPool(1), found: map[foundKey]found{}}
	files.pool.Enter()
	return files
}

// Close closes the files.
func (fs *Files) Close() {
	for _, f := range fs.handles {
		_ = f.Close() // only read
	}
}

func (fs *Files) warn(err error) {
	const maxWarnings = 100
	if len(fs.Warnings) < maxWarnings && !slices.Contains(fs.Warnings, err.Error()) {
		fs.Warnings = append(fs.Warnings, err.Error())
	}
}

func (fs *Files) find(id Identity) (*File, error) {
	const maxFiles = 1 << 14
	key := foundKey{id.Path, string(id.BuildID), id.isExe}
	result, isKnown := fs.found[key]
	if isKnown {
		return result.file, result.err
	}
	if len(fs.found) == maxFiles {
		return nil, fmt.Errorf("more than %d files are mapped, and the rest are not opened", maxFiles)
	}
	result.file, result.err = fs.search(id)
	fs.found[key] = result
	return result.file, result.err
}

// search returns the first candidate that is the file that ran, or else the most telling error.
func (fs *Files) search(id Identity) (*File, error) {
	var failure error
	try := func(file *File, err error) bool {
		if err == nil {
			err = id.checkIs(file)
		}
		if err != nil && (failure == nil || errors.Is(failure, os.ErrNotExist) && !errors.Is(err, os.ErrNotExist)) {
			failure = err
		}
		return err == nil
	}
	for _, path := range id.Elsewhere {
		file, err := fs.open(path)
		if err == nil && !id.isExe && id.checkIs(file) == nil {
			return file, nil
		}
	}
	if id.Path == vdsoName {
		file, err := fs.openVDSO()
		if try(file, err) {
			return file, nil
		}
	}
	for _, path := range fs.candidates(id) {
		file, err := fs.open(path)
		if try(file, err) {
			return file, nil
		}
	}
	if errors.Is(failure, os.ErrNotExist) && !id.isExe {
		return nil, fmt.Errorf("%s: %w", id.Path, errors.Unwrap(failure))
	}
	return nil, failure
}

// candidates has the plain path behind that in the sysroot, since an emulator maps its guest's libraries from both.
// perf's cache comes last: a converted file keeps its build ID, and the cache may hold the unconverted one.
func (fs *Files) candidates(id Identity) (paths []string) {
	switch {
	case id.isExe:
		return []string{fs.Exe}
	case id.Path == vdsoName:
		return fs.cached(id.BuildID, "vdso")
	}
	return slices.Concat(fs.rooted(strings.TrimSuffix(id.Path, " (deleted)")), fs.cached(id.BuildID, "elf"))
}

// rooted returns where a recorded path may lead.
func (fs *Files) rooted(path string) []string {
	if fs.Sysroot == "" {
		return []string{path}
	}
	return []string{filepath.Join(fs.Sysroot, filepath.Clean("/"+path)), path}
}

// byBuildID returns the path under which folders of debug files keep a build ID, or "".
func byBuildID(id []byte) string {
	if len(id) < 2 {
		return ""
	}
	return filepath.Join(".build-id", hex.EncodeToString(id[:1]), hex.EncodeToString(id[1:]))
}

// cached returns the path, if there can be one, at which perf keeps a file of some kind.
func (fs *Files) cached(id []byte, kind string) []string {
	if fs.Cache == "" || byBuildID(id) == "" {
		return nil
	}
	return []string{filepath.Join(fs.Cache, byBuildID(id), kind)}
}

// checkIs allows for perf, which keeps twenty bytes of a build ID, and in older versions always twenty.
func (id *Identity) checkIs(file *File) error {
	const keptByPerf = 20
	kept := func(b []byte) []byte { return bytes.TrimRight(b[:min(len(b), keptByPerf)], "\x00") }
	if id.BuildID == nil || bytes.Equal(kept(id.BuildID), kept(file.BuildID)) {
		return nil
	}
	return fmt.Errorf("%s: the build ID does not match: %x ran, and the file has %x; the file is not used", file.Path, id.BuildID, file.BuildID)
}

func (fs *Files) open(path string) (*File, error) {
	handle, info, err := tree.OpenRegular(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	for _, known := range fs.opened {
		if os.SameFile(known.info, info) {
			return known.file, handle.Close()
		}
	}
	file, err := fs.read(path, io.NewSectionReader(handle, 0, info.Size()))
	if err != nil {
		return nil, errors.Join(err, handle.Close())
	}
	fs.handles = append(fs.handles, handle)
	fs.opened = append(fs.opened, openedFile{info, file})
	return file, nil
}

func (fs *Files) openVDSO() (*File, error) {
	var image []byte
	if fs.VDSO != nil {
		image = fs.VDSO()
	}
	if image == nil {
		return nil, fmt.Errorf("%s: %w", vdsoName, os.ErrNotExist)
	}
	return fs.read(vdsoName, io.NewSectionReader(bytes.NewReader(image), 0, int64(len(image))))
}

func (fs *Files) read(path string, content *io.SectionReader) (*File, error) {
	p, err := program.Open(content, content.Size(), program.Options{})
	if err == nil && (p.Kind != program.Linked || p.Arch != fs.Arch) {
		err = fmt.Errorf("not a program or library for %s", fs.Arch.Name)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	p = fs.withDebugFile(p, path, content)
	return newFile(fs, path, source.New(p, fs.pool)), nil
}

// withDebugFile returns the program with its installed debug file, if one with its build ID is found.
func (fs *Files) withDebugFile(p *program.Program, path string, content *io.SectionReader) *program.Program {
	const installed = "/usr/lib/debug"
	id := p.ELF.BuildID()
	if byBuildID(id) == "" {
		return p
	}
	candidates := slices.Concat(fs.rooted(filepath.Join(installed, byBuildID(id)+".debug")), fs.cached(id, "debug"))
	if name := debugLink(p); name != "" {
		folder := filepath.Dir(path)
		candidates = append(candidates, filepath.Join(folder, name), filepath.Join(folder, ".debug", name))
		candidates = append(candidates, fs.rooted(filepath.Join(installed, strings.TrimPrefix(folder, filepath.Clean(fs.Sysroot)), name))...)
	}
	for _, candidate := range candidates {
		handle, info, err := tree.OpenRegular(candidate)
		if err != nil {
			continue
		}
		fs.handles = append(fs.handles, handle)
		both, err := program.Open(content, content.Size(), program.Options{DebugFile: io.NewSectionReader(handle, 0, info.Size())})
		if err == nil && candidate != path {
			return both
		}
	}
	return p
}

func debugLink(p *program.Program) string {
	section := p.ELF.Section(".gnu_debuglink")
	if section == nil {
		return ""
	}
	content, _ := p.ELF.Data(section)
	name, _, _ := bytes.Cut(content, []byte{0})
	return filepath.Base("/" + string(name))
}
