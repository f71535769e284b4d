package pack

import (
	"archive/zip"
	"bytes"
	"cmp"
	"compress/flate"
	"encoding/base64"
	"encoding/binary"
	"encoding/csv"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"path"
	"slices"
	"strings"

	"github.com/sframegen/sframegen/internal/format/tarfile"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/sys/replace"
	"github.com/sframegen/sframegen/internal/sys/splice"
)

// A wheel is a zip archive whose RECORD lists each file with its digest and its size.

type wheel struct {
	*Package
	archive *zip.Reader
	record  *zip.File
	offered map[*zip.File]*Entry
	byName  map[string]*zip.File
}

func openZip(file *io.SectionReader) (*zip.Reader, error) {
	archive, err := zip.NewReader(file, file.Size())
	if errors.Is(err, zip.ErrInsecurePath) { // no name is ever used as a path
		return archive, nil
	}
	return archive, err
}

func findInZip(archive *zip.Reader, pattern string) *zip.File {
	for _, f := range archive.File {
		if matches, _ := path.Match(pattern, tarfile.CleanName(f.Name)); matches {
			return f
		}
	}
	return nil
}

const recordPattern, condaPattern = "*.dist-info/RECORD", "pkg-*.tar.zst"

func isZipPackage(file *io.SectionReader, name string) bool {
	archive, err := openZip(file)
	if err != nil {
		return packedName.MatchString(name) // so that it is reported as damaged
	}
	return strings.HasSuffix(name, ".whl") || findInZip(archive, recordPattern) != nil || findInZip(archive, condaPattern) != nil
}

func (p *Package) openWheel(file *io.SectionReader) (err error) {
	w := &wheel{Package: p, offered: map[*zip.File]*Entry{}, byName: map[string]*zip.File{}}
	w.archive, err = openZip(file)
	if err != nil {
		return err
	}
	w.record = findInZip(w.archive, recordPattern)
	if w.record == nil && findInZip(w.archive, condaPattern) != nil {
		return errConda
	}
	if w.record == nil {
		return errors.New("the wheel has no RECORD")
	}
	for _, f := range w.archive.File {
		w.byName[tarfile.CleanName(f.Name)] = f
	}
	p.Kind = Wheel
	p.write = w.write
	if signature := cmp.Or(findInZip(w.archive, recordPattern+".jws"), findInZip(w.archive, recordPattern+".p7s")); signature != nil {
		p.Sealed = reason.Refuse(reason.Signed, "its entry %s holds a signature, which any change would break: convert before signing", signature.Name)
	}
	return w.unpackCode()
}

// unpackCode puts the entries that may hold code into one temporary file.
func (w *wheel) unpackCode() error {
	var files []*zip.File
	all, err := w.spool(func(to io.Writer) error {
		for _, f := range w.archive.File {
			isUnpacked, err := w.unpackIfCode(to, f)
			if err != nil {
				return fmt.Errorf("%s: %w", f.Name, err)
			}
			if isUnpacked {
				files = append(files, f)
			}
		}
		return nil
	})
	at := int64(0)
	for _, f := range files {
		entry := &Entry{Name: tarfile.CleanName(f.Name), Content: io.NewSectionReader(all, at, int64(f.UncompressedSize64))}
		entry.Sealed = checksummedBeside(entry.Name, func(name string) bool { return w.byName[name] != nil })
		at += entry.Content.Size()
		w.offered[f] = entry
		w.Entries = append(w.Entries, entry)
	}
	return err
}

func (w *wheel) unpackIfCode(to io.Writer, f *zip.File) (bool, error) {
	if !f.Mode().IsRegular() || f.UncompressedSize64 < codePrefixSize {
		return false, nil
	}
	content, err := f.Open()
	if err != nil {
		return false, err
	}
	defer content.Close()
	prefix := make([]byte, codePrefixSize)
	_, err = io.ReadFull(content, prefix)
	if err != nil || !mayHoldCode(prefix) {
		return false, err
	}
	_, err = io.Copy(to, io.MultiReader(bytes.NewReader(prefix), limited{content, w.Package}))
	return true, err
}

func (w *wheel) write(dst replace.Content) (int64, error) {
	record, err := w.editRecord()
	if err != nil {
		return 0, fmt.Errorf("%s: %w", w.record.Name, err)
	}
	return writeStream(dst, func(to io.Writer) error {
		out := zip.NewWriter(to)
		err := out.SetComment(w.archive.Comment)
		for i := 0; i < len(w.archive.File) && err == nil; i++ {
			f := w.archive.File[i]
			var content *io.SectionReader
			if f == w.record {
				content = (&splice.Buffer{Bytes: record}).Reader()
			} else if w.offered[f] != nil {
				content = w.offered[f].replacement
			}
			err = writeZipEntry(out, f, content)
		}
		return cmp.Or(err, out.Close())
	})
}

// writeZipEntry copies an entry as it is stored, unless there is new content.
func writeZipEntry(out *zip.Writer, f *zip.File, content *io.SectionReader) error {
	const sizesFollow = 1 << 3
	header := f.FileHeader
	header.Extra = withoutZip64(header.Extra)
	stored, err := f.OpenRaw()
	if content != nil {
		stored, err = compressZipEntry(&header, content)
	}
	if err != nil {
		return err
	}
	header.Flags &^= sizesFollow
	if strings.HasSuffix(header.Name, "/") { // some writers compress a directory's nothing
		header.Method = zip.Store
		header.CompressedSize64 = 0
		stored = &bytes.Buffer{}
	}
	if max(header.CompressedSize64, header.UncompressedSize64) >= math.MaxUint32 {
		header.Flags |= sizesFollow // there they have 64 bits
	}
	to, err := out.CreateRaw(&header)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, stored)
	return err
}

func compressZipEntry(header *zip.FileHeader, content *io.SectionReader) (io.Reader, error) {
	checksum := crc32.NewIEEE()
	plain := io.TeeReader(fromStart(content), checksum)
	var stored bytes.Buffer
	var err error
	if header.Method == zip.Store {
		_, err = stored.ReadFrom(plain)
	} else {
		packer, _ := flate.NewWriter(&stored, flate.DefaultCompression) // the level is valid
		_, err = io.Copy(packer, plain)
		err = cmp.Or(err, packer.Close())
	}
	header.CRC32 = checksum.Sum32()
	header.CompressedSize64 = uint64(stored.Len())
	header.UncompressedSize64 = uint64(content.Size())
	return &stored, err
}

// withoutZip64 drops the field with the old sizes and offset. The writer adds a new one where that is needed.
func withoutZip64(extra []byte) (kept []byte) {
	const headerSize, zip64 = 4, 1
	for len(extra) >= headerSize {
		size := min(headerSize+int(binary.LittleEndian.Uint16(extra[2:])), len(extra))
		if binary.LittleEndian.Uint16(extra) != zip64 {
			kept = append(kept, extra[:size]...)
		}
		extra = extra[size:]
	}
	return kept
}

// editRecord changes only the digests and sizes, so quoting and line ends stay as they were.
func (w *wheel) editRecord() (edited []byte, err error) {
	content, err := w.record.Open()
	if err != nil {
		return nil, err
	}
	defer content.Close()
	record, err := readList("its content", content)
	if err != nil {
		return nil, err
	}
	rows := csv.NewReader(bytes.NewReader(record))
	rows.FieldsPerRecord = -1
	rows.LazyQuotes = true
	for {
		start := rows.InputOffset()
		fields, err := rows.Read()
		if errors.Is(err, io.EOF) {
			return append(edited, record[start:]...), nil
		}
		if err != nil {
			return nil, err
		}
		line, err := w.editLine(record[start:rows.InputOffset()], fields)
		if err != nil {
			return nil, err
		}
		edited = append(edited, line...)
	}
}

func (w *wheel) editLine(line []byte, fields []string) ([]byte, error) {
	entry := w.offered[w.byName[tarfile.CleanName(fields[0])]]
	if entry == nil || entry.replacement == nil || len(fields) != 3 {
		return line, nil
	}
	if oldSize := fields[2]; oldSize != "" {
		line = replaceLast(line, oldSize, fmt.Sprint(entry.replacement.Size()))
	}
	if fields[1] == "" {
		return line, nil
	}
	algorithm, oldDigest, _ := strings.Cut(fields[1], "=")
	hash, isKnown := hashes[algorithm]
	if !isKnown {
		return nil, fmt.Errorf("%s has a digest of the unknown kind %q", entry.Name, algorithm)
	}
	before, after, err := entry.digests(hash)
	if err != nil {
		return nil, err
	}
	if strings.TrimRight(oldDigest, "=") != base64.RawURLEncoding.EncodeToString(before) {
		return nil, wrongChecksum(entry)
	}
	return replaceLast(line, strings.TrimRight(oldDigest, "="), base64.RawURLEncoding.EncodeToString(after)), nil
}

func replaceLast(line []byte, old, replacement string) []byte {
	at := bytes.LastIndex(line, []byte(old))
	if at < 0 {
		return line
	}
	return slices.Concat(line[:at], []byte(replacement), line[at+len(old):])
}
