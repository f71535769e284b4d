package perfdata

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
)

// A file starts with a header that locates its events and its records. Behind the
// records come the "features", such as the build IDs, which perf writes when it ends.
// A pipe has the events and the features as records, at its start.

const (
	fileHeaderSize = 104
	sectionSize    = 16
	// maxSectionSize bounds what is read of the events and of one feature.
	maxSectionSize = 64 << 20
)

// The features that are read.
const (
	featureBuildIDs   = 2
	featureRelease    = 4
	featureMachine    = 6
	featureEventNames = 12
	featureDirectory  = 24
)

type section struct{ offset, size uint64 }

func (f *fields) section() section {
	offset := f.u64()
	return section{offset, f.u64()}
}

func (s section) read(file *io.SectionReader) ([]byte, error) {
	size := uint64(file.Size())
	if s.offset > size || s.size > min(size-s.offset, maxSectionSize) {
		return nil, fmt.Errorf("the %d bytes at offset %#x are not in the file, or are too many", s.size, s.offset)
	}
	b := make([]byte, s.size)
	_, err := io.ReadFull(io.NewSectionReader(file, int64(s.offset), int64(s.size)), b)
	return b, err
}

// Open reads the header of a recording in a file.
func Open(from io.ReaderAt, size int64) (*Recording, error) {
	file := io.NewSectionReader(from, 0, size)
	header, err := section{0, min(fileHeaderSize, uint64(size))}.read(file)
	if err != nil {
		return nil, err
	}
	if IsStream(header) {
		return OpenStream(file)
	}
	r, err := newRecording(header)
	if err != nil {
		return nil, err
	}
	f := r.fieldsOf(header[PrefixSize:])
	eventSize := f.u64()
	events := f.section()
	data := f.section()
	f.section() // no longer used
	features := f.u64()
	if f.isShort || data.offset > uint64(size) {
		return nil, fmt.Errorf("the recording ends at offset %#x, before its first record", size)
	}
	if features>>featureDirectory&1 != 0 {
		return nil, errors.New("the recording is spread over a folder: record without --threads")
	}
	err = r.readEvents(file, events, eventSize)
	if err != nil {
		return nil, fmt.Errorf("its list of events: %w", err)
	}
	r.offset = int64(data.offset)
	// perf fills in the size when it ends, so that of a killed one is 0.
	if data.size == 0 || data.size > uint64(size)-data.offset {
		r.warn("the recording is cut short at offset %#x; it has no build IDs, so nothing shows that the files are those that ran", size)
		r.data = io.NewSectionReader(file, r.offset, size-r.offset)
		return r, nil
	}
	r.dataEnd = r.offset + int64(data.size)
	r.data = io.NewSectionReader(file, r.offset, int64(data.size))
	err = r.readFeatures(file, features)
	if err != nil {
		r.warn("the end of the recording is cut or damaged, so build IDs may be missing: %v", err)
	}
	return r, nil
}

func (r *Recording) readEvents(file *io.SectionReader, events section, eventSize uint64) error {
	list, err := events.read(file)
	if err != nil {
		return err
	}
	if eventSize <= sectionSize || eventSize > uint64(len(list)) {
		return fmt.Errorf("an event cannot take %d bytes", eventSize)
	}
	idBytes := uint64(0)
	for ; uint64(len(list)) >= eventSize; list = list[eventSize:] {
		f := r.fieldsOf(list[:eventSize])
		attributes := f.take(eventSize - sectionSize)
		ids, err := f.section().read(file)
		if err != nil {
			return err
		}
		idBytes += uint64(len(ids))
		if idBytes > uint64(file.Size()) {
			return errors.New("the events share their IDs")
		}
		r.addEvent(attributes, ids)
	}
	return nil
}

func (r *Recording) readFeatures(file *io.SectionReader, present uint64) error {
	next := uint64(r.dataEnd)
	for feature := range uint64(featureEventNames + 1) {
		if present>>feature&1 == 0 {
			continue
		}
		place, err := section{next, sectionSize}.read(file)
		if err != nil {
			return err
		}
		next += sectionSize
		if !slices.Contains([]uint64{featureBuildIDs, featureRelease, featureMachine, featureEventNames}, feature) {
			continue
		}
		f := r.fieldsOf(place)
		content, err := f.section().read(file)
		if err != nil {
			return err
		}
		r.addFeature(feature, content)
	}
	return nil
}

func (r *Recording) addFeature(feature uint64, content []byte) {
	f := r.fieldsOf(content)
	switch feature {
	case featureBuildIDs:
		for len(f.rest) >= recordHeaderSize {
			header := r.readRecordHeader(f.take(recordHeaderSize))
			r.addBuildID(header, f.take(header.bodySize()))
		}
	case featureRelease:
		r.KernelRelease = f.sizedText()
	case featureMachine:
		r.machineName = f.sizedText()
	case featureEventNames:
		r.nameEvents(&f)
	}
}

func (r *Recording) nameEvents(f *fields) {
	count := f.u32()
	attributesSize := f.u32()
	for _, e := range r.Events[:min(uint64(count), uint64(len(r.Events)))] {
		f.take(uint64(attributesSize))
		ids := f.u32()
		name := f.sizedText()
		f.takeWords(uint64(ids), 1)
		if name != "" {
			e.Name = name
		}
	}
}

const longestBuildID = 20

func (r *Recording) addBuildID(header recordHeader, body []byte) {
	const hasSize, room, maxBuildIDs = 1 << 15, 24, 1 << 16
	f := r.fieldsOf(body)
	f.id()
	stored := f.take(room)
	if f.isShort || header.isOfGuest() || len(r.BuildIDs) >= maxBuildIDs {
		return
	}
	id := stored[:longestBuildID]
	if header.misc&hasSize != 0 {
		id = id[:min(stored[longestBuildID], longestBuildID)]
	}
	r.BuildIDs[f.text()] = bytes.Clone(id)
}
