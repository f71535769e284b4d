// Package input opens what a user names as a list of units: one for a linked file,
// an object or a Mach-O file, and one for each object in an archive.
package input

import (
	"fmt"
	"io"

	"github.com/sframegen/sframegen/internal/budget"
	"github.com/sframegen/sframegen/internal/format/ar"
	"github.com/sframegen/sframegen/internal/program"
	"github.com/sframegen/sframegen/internal/reason"
	"github.com/sframegen/sframegen/internal/source"
	"github.com/sframegen/sframegen/internal/sys/parallel"
	"github.com/sframegen/sframegen/sframe"
)

// Options say how to read a file.
type Options struct {
	program.Options
	Member string // if not "", the only member of an archive to open
}

// Unit is a file, or a member of an archive.
type Unit struct {
	*source.File
	Member string
	// Names is shared by the members of an archive. It belongs to one goroutine.
	Names *budget.Names
}

// Open returns the units of a file, at least one, and the kind of the whole.
func Open(r io.ReaderAt, size int64, pool *parallel.Pool, o Options) ([]Unit, program.Kind, error) {
	names := budget.NewNames(size)
	if !ar.Is(r) {
		p, err := program.Open(r, size, o.Options)
		if err != nil {
			return nil, "", err
		}
		return []Unit{{File: source.New(p, pool), Names: names}}, p.Kind, nil
	}
	archive, err := ar.Open(r, size)
	if err != nil {
		return nil, "", err
	}
	var units []Unit
	for _, m := range archive.Members {
		if o.Member != "" && m.Name != o.Member {
			continue
		}
		u := Unit{Member: m.Name, Names: names}
		p, err := program.Open(m, m.Size(), o.Options)
		if err != nil && reason.Of(err) == "" {
			return nil, "", u.Failed(err)
		}
		if err == nil && p.Kind == program.Object {
			u.File = source.New(p, pool)
			units = append(units, u)
		}
	}
	switch {
	case len(units) != 0:
		return units, program.Archive, nil
	case o.Member != "":
		return nil, "", reason.Refuse(reason.NoCFI, "the archive holds no object for our machines named %s", o.Member)
	}
	return nil, "", reason.Refuse(reason.NoCFI, "the archive holds no object for our machines")
}

// ABI returns the unit's machine.
func (u Unit) ABI() sframe.ABI { return sframe.ABI(u.Arch.ABI) }

// Failed puts the member's name in front of an error, which may be nil.
func (u Unit) Failed(err error) error {
	if err == nil || u.Member == "" {
		return err
	}
	return fmt.Errorf("member %s: %w", u.Member, err)
}

// Place is a range of code as users know it.
type Place struct {
	Member     string
	Section    string // in an object, where addresses count from its start
	Function   string // the symbol at the start, or else the section
	Start, End uint64
}

// PlaceOf names a range of the unit's code.
func (u Unit) PlaceOf(start, end uint64) Place {
	section, offset := u.Locate(start)
	return Place{
		Member: u.Names.Take(u.Member), Section: u.Names.Take(section), Function: u.Names.Take(u.Symbols().Name(start)),
		Start: offset, End: offset + end - start,
	}
}
