//go:build tools && binutils

package systemtest

import (
	"encoding/binary"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/sframegen/sframegen/internal/testing/fixture"
	"github.com/sframegen/sframegen/sframe"
)

const haveNewBinutils = true

func TestLibsframeFindsTheSameRows(t *testing.T) {
	dir := t.TempDir()
	var pcs []byte
	for pc := uint64(0); pc < 2<<20; pc += 3 {
		pcs = binary.LittleEndian.AppendUint64(pcs, pc)
	}
	fixture.Must(0, os.WriteFile(dir+"/pcs", pcs, 0o644))
	for format, release := range map[string]string{"v2": "2.45.1", "v3": "2.46.1"} {
		prefix := tools + "/conda/" + release + "-x86_64"
		run(t, "gcc", "-O2", "-I"+prefix+"/include", fixture.Path("src/libsframe.c"), prefix+"/lib/libsframe.a", "-o", dir+"/lookup")
		for _, machine := range []string{"x86_64", "aarch64", "s390x"} {
			for _, compact := range []string{"--compact=false", "--compact"} {
				libc := strings.TrimSpace(run(t, machine+"-linux-gnu-gcc", "-print-file-name=libc.so.6"))
				run(t, sframegen, "convert", "--raw", "--format", format, compact, "-o", dir+"/table", libc)
				table, found, sum := fixture.Must(sframe.Parse(fixture.Must(os.ReadFile(dir+"/table")), 0)), 0, 0
				for at := 0; at < len(pcs); at += 8 {
					if _, row, ok := table.Lookup(binary.LittleEndian.Uint64(pcs[at:])); ok {
						found, sum = found+1, sum+int(row.Offset)
					}
				}
				if got := run(t, dir+"/lookup", dir+"/table", dir+"/pcs"); !strings.HasPrefix(got, fmt.Sprint(found, sum, " ")) || found < 100000 {
					t.Errorf("%s %s %s: libsframe gives %s; we find %d rows with a sum of %d", machine, format, compact, got, found, sum)
				}
			}
		}
	}
}
