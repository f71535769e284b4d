// Command delve parses a file's .eh_frame with delve, without evaluating any row.
package main

import (
	"debug/elf"
	"log"
	"os"

	"github.com/go-delve/delve/pkg/dwarf/frame"
)

func main() {
	file, err := elf.Open(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	section := file.Section(".eh_frame")
	data, err := section.Data()
	if err == nil {
		_, err = frame.Parse(data, file.ByteOrder, 0, 8, section.Addr)
	}
	if err != nil {
		log.Fatal(err)
	}
}
