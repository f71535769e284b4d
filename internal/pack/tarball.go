package pack

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/sframegen/sframegen/internal/format/compression"
	"github.com/sframegen/sframegen/internal/format/tarfile"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/sys/replace"
)

// tarball is a tar archive, compressed or not: a package itself, part of one, or an image's layer.
type tarball struct {
	*tarfile.Archive
	stored, plain *io.SectionReader
	compression   *compression.Kind // nil if there is none

	byName map[string]*tarfile.Entry // the last of each name
	// names are those of each file with content, with its hard links.
	names   map[*tarfile.Entry][]string
	offered map[*tarfile.Entry]*Entry
}

func (p *Package) openTarball(stored *io.SectionReader) (t *tarball, err error) {
	t = &tarball{stored: stored, plain: stored, offered: map[*tarfile.Entry]*Entry{}}
	if prefix := prefixOf(stored, tarfile.BlockSize); !tarfile.Is(prefix) {
		t.compression = compression.Of(prefix)
	}
	if t.compression != nil {
		t.plain, err = p.spool(func(to io.Writer) error { return p.unpack(to, t) })
		if err != nil {
			return nil, err
		}
	}
	t.Archive, err = tarfile.Open(t.plain)
	if err != nil {
		return nil, err
	}
	t.byName = make(map[string]*tarfile.Entry, len(t.Entries))
	t.names = map[*tarfile.Entry][]string{}
	for _, e := range t.Entries {
		file := e
		if e.IsHardLink && t.byName[e.Link] != nil {
			file = t.byName[e.Link]
		}
		t.byName[e.Name] = file
		t.names[file] = append(t.names[file], e.Name)
	}
	return t, nil
}

func (p *Package) unpack(to io.Writer, t *tarball) error {
	plain, err := t.compression.NewReader(fromStart(t.stored))
	if err == nil {
		defer plain.Close()
		_, err = io.Copy(to, limited{plain, p})
	}
	if err != nil {
		return fmt.Errorf("unpacking %s: %w", t.compression.Name, err)
	}
	return nil
}

func (t *tarball) has(name string) bool { return t.byName[name] != nil }

func (p *Package) checkCompression(t *tarball) {
	if t.compression != nil && t.compression.NewWriter == nil {
		p.Sealed = reason.Refuse(reason.Unsupported, "it is compressed with %s, which we can only read: repack it with gzip, xz or zstd", t.compression.Name)
	}
}

// addEntries offers the files that may hold code. Their checksums may be in any of the neighbours.
func (p *Package) addEntries(prefix string, t *tarball, neighbours ...*tarball) {
	p.checkCompression(t)
	sparse := 0
	for _, e := range t.Entries {
		if e.IsSparse {
			sparse++
		}
		if e.Content == nil || !mayHoldCode(prefixOf(e.Content, codePrefixSize)) {
			continue
		}
		entry := &Entry{Name: prefix + e.Name, Content: e.Content, Sealed: sealedByRecords(e.Records)}
		for _, name := range t.names[e] {
			entry.Sealed = cmp.Or(entry.Sealed, checksummedBeside(name, func(other string) bool {
				return slices.ContainsFunc(neighbours, func(t *tarball) bool { return t.has(other) })
			}))
		}
		t.offered[e] = entry
		p.Entries = append(p.Entries, entry)
	}
	if sparse != 0 {
		p.warn("%d of its entries are stored as sparse files, and are not looked into", sparse)
	}
}

func checksummedBeside(name string, exists func(name string) bool) error {
	folder, base := path.Split(name)
	return replace.ChecksummedBeside(base, func(neighbour string) bool { return exists(folder + neighbour) })
}

// sealedByRecords knows the two ways in which archivers store extended attributes.
func sealedByRecords(records map[string]string) error {
	valueOf := func(name string) []byte {
		if value, isStored := records["SCHILY.xattr."+name]; isStored {
			return []byte(value)
		}
		value, _ := base64.RawStdEncoding.DecodeString(strings.TrimRight(records["LIBARCHIVE.xattr."+name], "="))
		return value
	}
	signed := replace.SignedByAttribute(valueOf)
	if signed == nil && len(valueOf("security.ima")) != 0 {
		// On a disk the kernel renews a plain digest. In an archive nobody would.
		return reason.Refuse(reason.Checksummed, "the attribute security.ima holds its checksum, which any change would break")
	}
	return signed
}

// changed returns the entries that have been replaced, in their order.
func (t *tarball) changed() []*tarfile.Entry {
	return slices.DeleteFunc(slices.Clone(t.Entries), func(e *tarfile.Entry) bool { return t.offered[e] == nil || t.offered[e].replacement == nil })
}

// write writes the tarball with its replacements and those of others, compressed as it was.
// plain, if not nil, also gets it before the compression.
func (t *tarball) write(to, plain io.Writer, others *tarfile.Changes) error {
	changes := tarfile.Changes{Contents: map[*tarfile.Entry]*io.SectionReader{}}
	if others != nil {
		changes.Rename = others.Rename
		maps.Copy(changes.Contents, others.Contents)
	}
	for _, e := range t.changed() {
		changes.Contents[e] = t.offered[e].replacement
	}
	plain = cmp.Or(plain, io.Discard)
	if t.compression == nil {
		return t.Write(io.MultiWriter(to, plain), changes)
	}
	packer, err := t.compression.NewWriter(to, fromStart(t.stored))
	if err != nil {
		return err
	}
	err = t.Write(io.MultiWriter(packer, plain), changes)
	return cmp.Or(err, packer.Close())
}

// warnOfDatabases is for the root of a system, whose package manager has checksums of its own.
func (p *Package) warnOfDatabases(tarballs ...*tarball) {
	databases := []string{"var/lib/dpkg/info", "var/lib/rpm", "usr/lib/sysimage/rpm", "lib/apk/db"}
	for _, database := range databases {
		if slices.ContainsFunc(tarballs, func(t *tarball) bool { return t.has(database) }) {
			p.warn("the package manager's checksums in /%s stay as they were, and fit only the files without a table", database)
		}
	}
}
