package binfile_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/sframegen/sframegen/binfile"
	"github.com/sframegen/sframegen/convert"
	"github.com/sframegen/sframegen/sframe"
)

// sample is what a profiler has of a thread: a copy of its stack, and its one module.
type sample struct {
	sp     uint64
	stack  []byte
	module *binfile.Module
}

func (s *sample) Table(uint64) *sframe.Section { return s.module.Table }

func (s *sample) ReadMemory(b []byte, addr uint64) bool {
	offset := addr - s.sp
	return offset < uint64(len(s.stack)) && copy(b, s.stack[offset:]) == len(b)
}

// A profiler turns a file and a line of /proc/PID/maps into a module, and walks a sample with it.
func Example_profiler() {
	f, err := binfile.Open("../testdata/fixtures/hello-x86_64", nil)
	if err != nil {
		log.Fatal(err)
	}
	defer f.Close()
	const base = 0x5555_0000_0000
	module, err := f.Module(context.Background(), &binfile.Mapping{Start: base, End: base + 0x1000, Offset: 0})
	if err != nil {
		log.Print(err)
		return
	}

	// This thread has just entered add, called from _start.
	s := &sample{sp: 0x7fff_0000, stack: binary.LittleEndian.AppendUint64(nil, base+0x6d1), module: module}
	regs := sframe.Registers{PC: base + 0x7a0}
	sp, _, _ := module.Table.ABI().Registers()
	regs.Set(sp, s.sp)

	var cursor sframe.Cursor
	cursor.Reset(module.Table.ABI(), s, &regs)
	for more := true; more; more = cursor.Step() {
		pc := cursor.PC()
		if cursor.IsReturnAddress() {
			pc--
		}
		name, _ := module.Name(pc)
		fmt.Println(name)
	}
	fmt.Println(cursor.End(), "with a generated table:", module.Generated)
	// Output:
	// add
	// _start
	// outermost with a generated table: true
}

// A build tool converts a program in place, and verifies the result.
func Example_convertAndVerify() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	path := filepath.Join(dir, "hello")
	content, _ := os.ReadFile("../testdata/fixtures/hello-aarch64")
	err = errors.Join(os.WriteFile(path, content, 0o755), convertAndVerify(context.Background(), path), os.RemoveAll(dir))
	if err != nil {
		log.Fatal(err)
	}
	// Output: v3 passed: true, wrong: 0, missing: 0
}

func convertAndVerify(ctx context.Context, path string) error {
	old, err := binfile.Open(path, nil)
	if err != nil {
		return err
	}
	defer old.Close()
	_, _, err = old.Convert(ctx, convert.New(convert.Options{Version: sframe.V3}), nil)
	if refusal, ok := errors.AsType[*convert.Refusal](err); ok && refusal.Reason == convert.RefusedNoCFI {
		return nil // there is nothing to make a table from, and the file is as it was
	}
	if err != nil {
		return err
	}

	converted, err := binfile.Open(path, nil)
	if err != nil {
		return err
	}
	defer converted.Close()
	verdict, err := converted.Verify(ctx, &binfile.VerifyOptions{CrossCheck: true})
	if err != nil {
		return err
	}
	fmt.Printf("%s passed: %v, wrong: %d, missing: %d\n", verdict.Version, verdict.Passed(), verdict.WrongBytes, verdict.MissingBytes)
	return nil
}
