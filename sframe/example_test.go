package sframe_test

import (
	"debug/elf"
	"encoding/binary"
	"fmt"
	"log"

	"github.com/sframegen/sframegen/sframe"
)

// load returns the table of an x86-64 library and the addresses of its functions.
func load() (*sframe.Section, map[string]uint64) {
	file, err := elf.Open("../testdata/fixtures/gnu/v3-x86_64.so")
	if err != nil {
		log.Fatal(err)
	}
	section := file.Section(".sframe")
	data, err := section.Data()
	if err != nil {
		log.Fatal(err)
	}
	table, err := sframe.Parse(data, section.Addr)
	if err != nil {
		log.Fatal(err)
	}
	symbols, _ := file.Symbols()
	functions := map[string]uint64{}
	for _, s := range symbols {
		functions[s.Name] = s.Value
	}
	return table, functions
}

func ExampleSection_Lookup() {
	table, functions := load()
	if _, row, ok := table.Lookup(functions["leaf"]); ok {
		fmt.Println("CFA", row.CFA.Format(table.ABI()), "RA", row.RA.Format(table.ABI()))
	}
	// Output: CFA sp+8 RA c-8
}

// sample is what a profiler has: a copy of the top of the stack, and the module's table.
type sample struct {
	sp    uint64
	stack []byte
	table *sframe.Section
}

func (s *sample) Table(uint64) *sframe.Section { return s.table }

func (s *sample) ReadMemory(b []byte, addr uint64) bool {
	at := addr - s.sp
	return at <= uint64(len(s.stack)) && copy(b, s.stack[at:]) == len(b)
}

func ExampleCursor() {
	table, functions := load()
	// leaf has just been called from outside the library.
	s := &sample{sp: 0x7ffc0000, stack: binary.LittleEndian.AppendUint64(nil, 0x401234), table: table}
	regs := sframe.Registers{PC: functions["leaf"]}
	regs.Set(7, s.sp) // rsp

	var cursor sframe.Cursor
	for cursor.Reset(sframe.AMD64, s, &regs); cursor.Step(); {
		fmt.Printf("called from %#x\n", cursor.PC())
	}
	fmt.Println("end:", cursor.End())
	// Output:
	// called from 0x401234
	// end: no-table
}
