package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/sframegen/sframegen/internal/budget"
	"github.com/sframegen/sframegen/internal/check"
	"github.com/sframegen/sframegen/internal/program"
)

func lookupCommand() command {
	return command{
		name: "lookup", args: "FILE [ADDRESS|SYMBOL[+OFFSET]]...", minArgs: 1, summary: "print the row in force at an address",
		about: `Prints the row in force at each place, or why there is none. Without places it reads them
from standard input, one a line, and answers each at once. As for addr2line, an address is hex
with or without 0x, and an offset is decimal unless it starts with 0x. A section name counts as
a symbol, and so does a demangled name. In an object, a plain address is an offset in the first code section that has it.`,
		examples: []example{
			{"lookup app 0x4a10 main+0x14", "look up two places"},
			{"lookup --json app < addresses.txt", "look up a list"},
		},
		define: func(flags *pflag.FlagSet) runner {
			l := &finder{}
			l.read.tableFlags(flags)
			jsonFlag(flags, &l.json, "an answer")
			return l.run
		},
	}
}

type finder struct {
	read    readFlags
	json    bool
	path    string
	tables  []shown
	finders []*symbolFinder
}

type answer struct {
	Query         text       `json:"query"`
	Error         text       `json:"error,omitempty"`
	Member        text       `json:"member,omitempty"`
	Section       text       `json:"section,omitempty"`
	Address       *address   `json:"address,omitempty"`
	Function      symbolName `json:"function,omitempty"`
	Offset        uint64     `json:"offset,omitempty"`
	Found         bool       `json:"found"`
	Reason        string     `json:"reason,omitempty"`
	InV3          bool       `json:"in_v3,omitempty"`
	FDE           *dumpedFDE `json:"fde,omitempty"`
	Row           *rules     `json:"row,omitempty"`
	Inferred      bool       `json:"inferred,omitempty"`
	CallSitesOnly bool       `json:"call_sites_only,omitempty"`
}

func (l *finder) run(a *app, args []string) (err error) {
	l.path = args[0]
	l.tables, err = l.read.tables(a, l.path)
	if err != nil {
		return err
	}
	l.finders = newSymbolFinders(l.tables)
	for _, query := range args[1:] {
		l.respond(a, "", strings.TrimSpace(query))
	}
	if len(args) > 1 {
		return nil
	}
	const maxLine = 1 << 20
	lines := bufio.NewScanner(flushingReader{a})
	lines.Buffer(nil, maxLine)
	lines.Split(scanAnyLines)
	for n := 1; lines.Scan(); n++ {
		line := lines.Text()
		if strings.ContainsRune(line, 0) {
			return fmt.Errorf("standard input, line %d: NUL bytes; save the list as UTF-8, not UTF-16", n)
		}
		if query := strings.TrimSpace(strings.TrimPrefix(line, "\ufeff")); query != "" {
			l.respond(a, fmt.Sprintf("standard input, line %d: ", n), query)
		}
	}
	return about("standard input", lines.Err())
}

// flushingReader sends the answers so far before it waits for more questions.
type flushingReader struct{ *app }

func (r flushingReader) Read(b []byte) (int, error) {
	if err := r.out.Flush(); err != nil {
		return 0, io.EOF // main reports it
	}
	return r.stdin.Read(b)
}

// scanAnyLines is bufio.ScanLines that also takes a lone CR for the end of a line.
func scanAnyLines(data []byte, atEOF bool) (int, []byte, error) {
	for i, b := range data {
		if b == '\n' {
			break
		}
		if b == '\r' && i+1 < len(data) && data[i+1] != '\n' {
			return i + 1, data[:i], nil
		}
	}
	return bufio.ScanLines(data, atEOF)
}

// place is an address in one table's code.
type place struct {
	shown
	addr uint64
}

func (l *finder) respond(a *app, where, query string) {
	places, err := l.resolve(query)
	if err != nil {
		// Every question gets a line, so that a caller on a pipe stays in step.
		if l.json {
			writeJSON(a.out, answer{Query: text(query), Error: text(err.Error())})
		} else {
			a.printf("%s: unknown\n", text(query))
		}
		a.trouble("%s: %s%q: %v", l.path, where, query, err)
	}
	for _, p := range places {
		r := p.answer(query)
		if l.json {
			writeJSON(a.out, r)
		} else {
			a.printf("%s\n", r)
		}
	}
}

func (p place) answer(query string) answer {
	r := answer{Query: text(query), Member: text(p.Member), Address: new(address(p.addr)), CallSitesOnly: p.callSitesOnly()}
	if !p.isBare() {
		section, offset := p.Locate(p.addr)
		name, within := p.Symbols().At(p.addr)
		r.Section = text(section)
		r.Address = new(address(offset))
		r.Function = symbolName(name)
		r.Offset = within
		p.Names = budget.NewNames(p.FileSize) // there is no end to questions
	}
	f, row, found := p.table.Lookup(p.addr)
	r.Found = found
	switch {
	case found:
		r.FDE = new(p.describe(f))
		r.Inferred = p.isInferred(p.addr, &row.Frame)
		r.Row = claimRules(p.table.Parts[0].ABI(), &check.Claim{Frame: row.Frame, Signal: f.Signal, KeyB: f.KeyB})
	case !p.isBare():
		r.Reason, r.InV3 = check.WhyNoRow(p.File, p.table.Parts[0].Version(), p.addr)
	}
	return r
}

func (r answer) String() string {
	line := when(r.Member != "", r.Member.String()+": ") + when(r.Section != "", r.Section.String()+"+") + r.Address.String()
	if r.Function != "" {
		line += fmt.Sprintf(" <%s+%#x>", r.Function, r.Offset)
	}
	if !r.Found {
		return line + ": no row" + when(r.Reason != "", " ("+r.Reason+when(r.InV3, "; v3 covers it")+")")
	}
	return line + ": " + r.Row.String() + when(r.Inferred, "  (inferred)") + when(r.CallSitesOnly, "  (compact unwind: exact at call sites, not in prologues and epilogues)")
}

// resolve prefers a symbol to a word that is also hex, such as "add".
func (l *finder) resolve(query string) ([]place, error) {
	if places := l.symbol(query, 0); len(places) != 0 {
		return places, nil
	}
	name := query
	offset := uint64(0)
	if plus := strings.LastIndexByte(query, '+'); plus > 0 {
		var err error
		digits := strings.ToLower(strings.TrimSpace(query[plus+1:]))
		base := 10
		if hex, ok := strings.CutPrefix(digits, "0x"); ok {
			digits = hex
			base = 16
		}
		offset, err = strconv.ParseUint(digits, base, 64)
		if err != nil {
			return nil, errors.New("the offset is neither decimal nor hex with 0x")
		}
		name = strings.TrimSpace(query[:plus])
	}
	unversioned, _, _ := strings.Cut(name, "@")
	if places := l.symbol(unversioned, offset); len(places) != 0 {
		return places, nil
	}
	at, err := placeAt(l.tables, name, offset)
	if err != nil {
		return nil, err
	}
	return []place{at}, nil
}

func (l *finder) symbol(name string, offset uint64) (places []place) {
	for _, finder := range l.finders {
		for _, spelling := range finder.spellings(name) {
			for _, addr := range finder.Symbols().Find(spelling) {
				places = append(places, place{finder.shown, addr + offset})
			}
		}
	}
	return places
}

// placeAt reads an address in hex.
func placeAt(tables []shown, hex string, offset uint64) (place, error) {
	addr, err := parseAddress(hex)
	switch {
	case err != nil:
		return place{}, errors.New("neither a hex address nor a symbol of the code")
	case len(tables) > 1:
		return place{}, errors.New("an address in an archive needs --member")
	}
	return tables[0].at(addr + offset), nil
}

func (t shown) at(addr uint64) place {
	if !t.isBare() && t.Kind == program.Object {
		for _, code := range t.Text {
			if addr < code.End-code.Start {
				return place{t, code.Start + addr}
			}
		}
	}
	return place{t, addr}
}
