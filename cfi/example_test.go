package cfi_test

import (
	"debug/elf"
	"fmt"
	"log"

	"github.com/sframegen/sframegen/cfi"
)

// This prints how the CFA moves in a function that pushes and pops one register.
func Example() {
	file, err := elf.Open("../testdata/fixtures/cases/x86_64-set-loc.so")
	if err != nil {
		log.Fatal(err)
	}
	ehFrame := file.Section(".eh_frame")
	data, err := ehFrame.Data()
	if err != nil {
		log.Fatal(err)
	}
	section, err := cfi.Parse(data, cfi.Config{Addr: ehFrame.Addr, SP: 7, FP: 6, PC: 16})
	if err != nil {
		log.Fatal(err)
	}
	var e cfi.Evaluator
	fde := &section.FDEs[0]
	for e.Reset(fde); e.Next(); {
		row := e.Row()
		fmt.Printf("+%d: CFA = r%d%+d\n", row.Start-fde.Start, row.CFA.Reg, row.CFA.Offset)
	}
	// Output:
	// +0: CFA = r7+8
	// +1: CFA = r7+16
	// +3: CFA = r7+8
}
