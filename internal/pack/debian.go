package pack

import (
	"bytes"
	"crypto"
	_ "crypto/md5" // for crypto.MD5
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sframegen/sframegen/internal/format/ar"
	"github.com/sframegen/sframegen/internal/format/tarfile"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/sys/replace"
	"github.com/sframegen/sframegen/internal/sys/splice"
)

// A .deb is an ar archive with two tarballs: the files, and what dpkg knows about them.
// The latter has each file's checksum and the size of them all.

type debian struct {
	*Package
	archive           *ar.Archive
	control, data     *tarball
	controlAt, dataAt int // among the members
}

func (p *Package) openDebian(file *io.SectionReader) (err error) {
	d := &debian{Package: p}
	d.archive, err = ar.OpenAny(file, file.Size())
	if err != nil {
		return err
	}
	d.control, d.controlAt, err = d.openMember("control.tar")
	if err != nil {
		return err
	}
	d.data, d.dataAt, err = d.openMember("data.tar")
	if err != nil {
		return err
	}
	p.Kind = Debian
	p.checkCompression(d.control)
	p.addEntries("", d.data, d.data)
	for _, m := range d.archive.Members {
		if strings.HasPrefix(m.Name, "_gpg") || strings.HasPrefix(m.Name, "_sig") {
			p.Sealed = reason.Refuse(reason.Signed, "its member %s holds a signature, which any change would break: convert before signing", m.Name)
		}
	}
	p.write = d.write
	return nil
}

func (d *debian) openMember(stem string) (*tarball, int, error) {
	i := slices.IndexFunc(d.archive.Members, func(m ar.Member) bool { return strings.HasPrefix(m.Name, stem) })
	if i < 0 {
		return nil, 0, fmt.Errorf("the Debian package has no member %s", stem)
	}
	m := d.archive.Members[i]
	if strings.HasSuffix(m.Name, ".lzma") {
		return nil, 0, reason.Refuse(reason.Unsupported, "its member %s has a compression that dpkg no longer writes: repack it with dpkg-deb", m.Name)
	}
	t, err := d.openTarball(m.SectionReader)
	if err != nil {
		return nil, 0, fmt.Errorf("member %s: %w", m.Name, err)
	}
	return t, i, nil
}

func (d *debian) write(dst replace.Content) (int64, error) {
	changes, err := d.editControl()
	if err != nil {
		return 0, err
	}
	return d.archive.Rewrite(dst, func(i int) (*io.SectionReader, error) {
		switch {
		case i == d.dataAt:
			return d.spool(func(to io.Writer) error { return d.data.write(to, nil, nil) })
		case i != d.controlAt || len(changes.Contents) == 0:
			return nil, nil
		}
		return d.spool(func(to io.Writer) error { return d.control.write(to, nil, changes) })
	})
}

func (d *debian) editControl() (*tarfile.Changes, error) {
	editors := map[string]func([]byte) ([]byte, error){
		"control":    d.withInstalledSize,
		"md5sums":    func(list []byte) ([]byte, error) { return d.withChecksums(list, crypto.MD5) },
		"sha256sums": func(list []byte) ([]byte, error) { return d.withChecksums(list, crypto.SHA256) },
	}
	changes := &tarfile.Changes{Contents: map[*tarfile.Entry]*io.SectionReader{}}
	for _, e := range d.control.Entries {
		if editors[e.Name] == nil || e.Content == nil {
			continue
		}
		old, err := readList(e.Name, fromStart(e.Content))
		if err != nil {
			return nil, err
		}
		edited, err := editors[e.Name](old)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", e.Name, err)
		}
		if !bytes.Equal(edited, old) {
			changes.Contents[e] = (&splice.Buffer{Bytes: edited}).Reader()
		}
	}
	return changes, nil
}

var installedSize = regexp.MustCompile(`(?im)^Installed-Size:[ \t]*(\d+)[ \t\r]*$`)

// withInstalledSize adds what the files have grown by, as dpkg-gencontrol counts: each file once, in whole KiB.
func (d *debian) withInstalledSize(control []byte) ([]byte, error) {
	match := installedSize.FindSubmatchIndex(control)
	if match == nil {
		return control, nil
	}
	start, end := match[2], match[3]
	size, err := strconv.ParseInt(string(control[start:end]), 10, 62)
	if err != nil {
		return nil, errors.New("its Installed-Size is too large")
	}
	inKiB := func(content *io.SectionReader) int64 { return (content.Size() + 1023) / 1024 }
	for _, e := range d.data.changed() {
		size += inKiB(d.data.offered[e].replacement) - inKiB(e.Content)
	}
	return slices.Concat(control[:start], strconv.AppendInt(nil, max(size, 0), 10), control[end:]), nil
}

// md5sum puts a backslash in front of a line whose name it has escaped.
var unescapeName = strings.NewReplacer(`\\`, `\`, `\n`, "\n", `\r`, "\r")

func (d *debian) withChecksums(list []byte, hash crypto.Hash) (edited []byte, err error) {
	digits := hex.EncodedLen(hash.Size())
	for line := range strings.Lines(string(list)) {
		rest, isEscaped := strings.CutPrefix(line, `\`)
		name := strings.TrimPrefix(strings.TrimLeft(strings.TrimRight(rest[min(digits, len(rest)):], "\r\n"), " "), "*")
		if isEscaped {
			name = unescapeName.Replace(name)
		}
		entry := d.data.offered[d.data.byName[tarfile.CleanName(name)]]
		if entry != nil && entry.replacement != nil {
			before, after, err := entry.digests(hash)
			if err != nil {
				return nil, err
			}
			if !strings.EqualFold(rest[:digits], hex.EncodeToString(before)) {
				return nil, wrongChecksum(entry)
			}
			line = strings.Replace(line, rest[:digits], hex.EncodeToString(after), 1)
		}
		edited = append(edited, line...)
	}
	return edited, nil
}
