package tarfile

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

// An entry's own header may have others in front of it, each with some data: a long name,
// or PAX records. One of those records may hold the size, and then overrides the header's.

var errUnexpectedHeaders = errors.New("its headers have a form in which we cannot change its size")

func editHeaders(headers []byte, e *Entry, content *io.SectionReader, rename *strings.Replacer) (edited []byte, err error) {
	_, needsRecord := e.Records["size"]
	needsRecord = needsRecord && content != nil
	for len(headers) > BlockSize {
		header := headers[:BlockSize]
		size, err := strconv.ParseInt(strings.Trim(string(header[sizeAt:][:sizeSize]), " \x00"), 8, 32)
		if err != nil || size < 0 || BlockSize+padded(size) > int64(len(headers)) {
			return nil, errUnexpectedHeaders
		}
		whole := headers[:BlockSize+padded(size)]
		headers = headers[len(whole):]
		if needsRecord && header[typeAt] == tar.TypeXHeader {
			whole = withSizeRecord(header, whole[BlockSize:][:size], content.Size())
			needsRecord = false
		}
		edited = append(edited, renamed(whole, rename)...)
	}
	if needsRecord {
		return nil, errUnexpectedHeaders
	}
	if content != nil {
		setSize(headers, content.Size())
	}
	return append(edited, renamed(headers, rename)...), nil
}

// renamed returns a header, with any data behind it, whose names are replaced.
func renamed(whole []byte, rename *strings.Replacer) []byte {
	if rename == nil {
		return whole
	}
	replaced := []byte(rename.Replace(string(whole)))
	if !bytes.Equal(replaced, whole) {
		setChecksum(replaced)
	}
	return replaced
}

func withSizeRecord(header, records []byte, size int64) []byte {
	var edited []byte
	for len(records) != 0 {
		digits, rest, _ := bytes.Cut(records, []byte(" "))
		length, err := strconv.Atoi(string(digits))
		if err != nil || length <= 0 || length > len(records) {
			length = len(records)
		}
		record := records[:length]
		records = records[length:]
		if bytes.HasPrefix(rest, []byte("size=")) {
			// A record starts with its own length, which here always has two digits.
			text := fmt.Sprintf(" size=%03d\n", size)
			record = fmt.Appendf(nil, "%d%s", len(text)+2, text)
		}
		edited = append(edited, record...)
	}
	setSize(header, int64(len(edited)))
	return slices.Concat(header, edited, make([]byte, padded(int64(len(edited)))-int64(len(edited))))
}

func setSize(header []byte, size int64) {
	const mostInOctal, isBinary = 1<<33 - 1, 0x80
	field := header[sizeAt:][:sizeSize]
	if size <= mostInOctal {
		ending := field[sizeSize-1]
		if ending != ' ' || field[0] == isBinary {
			ending = 0
		}
		copy(field, fmt.Sprintf("%011o%c", size, ending))
	} else {
		for i := range field {
			field[sizeSize-1-i] = byte(uint64(size) >> (8 * i))
		}
		field[0] = isBinary
	}
	setChecksum(header)
}

// setChecksum keeps the number of digits, since writers differ in that.
func setChecksum(header []byte) {
	field := header[checksumAt:][:checksumSize]
	digits := max(len(bytes.TrimRight(field, " \x00")), 6)
	copy(field, fmt.Sprintf("%0*o", digits, checksumOf(header)))
}
