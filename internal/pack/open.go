package pack

import (
	"bytes"
	"debug/elf"
	"io"
	"path"
	"regexp"
	"slices"

	"github.com/sframegen/sframegen/internal/format/ar"
	"github.com/sframegen/sframegen/internal/format/compression"
	"github.com/sframegen/sframegen/internal/format/tarfile"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/sys/replace"
)

const (
	rpmMagic = "\xed\xab\xee\xdb"
	zipMagic = "PK\x03\x04"
)

var (
	errRPM = reason.Refuse(reason.Unsupported, "an rpm, whose header holds the digests of its files and is usually signed: "+
		"rebuild it with %%sframe_enable in its spec file")
	errConda = reason.Refuse(reason.Unsupported, "a conda package, whose info/paths.json holds the digests of its files: "+
		`end its build script with sframegen convert -r "$PREFIX/lib" "$PREFIX/bin", or convert the installed environment with -r`)
)

// Only these are unpacked to see what they hold, unless they are named. A tree has thousands of compressed manual pages.
var packedName = regexp.MustCompile(`\.(tar\.\w+|tgz|txz|tzst|tbz2?|whl|conda|apk)$`)

// Is reports whether a file is a package, also one that Open refuses. Unless isNamed, the name must suggest it too.
func Is(file *io.SectionReader, name string, isNamed bool) bool {
	prefix := prefixOf(file, tarfile.BlockSize)
	kind := compression.Of(prefix)
	switch {
	case bytes.HasPrefix(prefix, []byte(elf.ELFMAG)):
		return false
	case ar.IsDebianPackage(file) || bytes.HasPrefix(prefix, []byte(rpmMagic)) || tarfile.Is(prefix):
		return true
	case !isNamed && !packedName.MatchString(name):
		return false
	case bytes.HasPrefix(prefix, []byte(zipMagic)):
		return isZipPackage(file, name)
	case kind == nil:
		return false
	}
	plain, err := kind.NewReader(fromStart(file))
	if err != nil {
		return packedName.MatchString(name) // so that it is reported as damaged
	}
	defer plain.Close()
	block := make([]byte, tarfile.BlockSize)
	_, err = io.ReadFull(plain, block)
	return tarfile.Is(block) || err != nil && packedName.MatchString(name)
}

// Open opens a file that [Is] a package. Up to jobs of its parts are worked on at once.
func Open(file *io.SectionReader, jobs int) (*Package, error) {
	p := newPackage(file.Size(), jobs)
	var err error
	switch prefix := prefixOf(file, len(rpmMagic)); {
	case string(prefix) == rpmMagic:
		err = errRPM
	case string(prefix) == zipMagic:
		err = p.openWheel(file)
	case ar.IsDebianPackage(file):
		err = p.openDebian(file)
	default:
		err = p.openTar(file)
	}
	if err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

func (p *Package) openTar(file *io.SectionReader) error {
	t, err := p.openTarball(file)
	if err != nil {
		return err
	}
	if t.has("info/index.json") && (t.has("info/paths.json") || t.has("info/files")) {
		return errConda
	}
	if isImage(t) {
		return p.openImageArchive(t)
	}
	p.Kind = Tar
	p.addEntries("", t, t)
	if i := slices.IndexFunc(t.Entries, isManifestOfDigests); i >= 0 {
		p.Sealed = reason.Refuse(reason.Checksummed, "its entry %s holds a signature or the digests of its files: convert while the package is built", t.Entries[i].Name)
	}
	p.write = func(dst replace.Content) (int64, error) {
		p.warnOfDatabases(t)
		return writeStream(dst, func(to io.Writer) error { return t.write(to, nil, nil) })
	}
	return nil
}

// isManifestOfDigests knows the packages of Arch and Alpine, which are tar archives.
func isManifestOfDigests(e *tarfile.Entry) bool {
	isSignature, _ := path.Match(".SIGN.*", e.Name)
	return isSignature || e.Name == ".MTREE" || e.Name == ".PKGINFO"
}

// mayHoldCode reports whether content that starts with prefix is an ELF file or a library of them.
func mayHoldCode(prefix []byte) bool {
	content := bytes.NewReader(prefix)
	return bytes.HasPrefix(prefix, []byte(elf.ELFMAG)) || ar.Is(content) && !ar.IsDebianPackage(content)
}

// codePrefixSize is how much mayHoldCode looks at.
const codePrefixSize = 32
