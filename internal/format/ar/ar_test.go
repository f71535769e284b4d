package ar

import (
	"bytes"
	"io"
	"maps"
	"math"
	"strings"
	"testing"

	"github.com/sframegen/sframegen/internal/sys/splice"
	"github.com/sframegen/sframegen/internal/testing/fixture"
)

func rewritten(in []byte, edit Edit) (*Archive, []byte, error) {
	a, err := Open(bytes.NewReader(in), int64(len(in)))
	if err != nil {
		return nil, nil, err
	}
	var out splice.Buffer
	_, err = a.Rewrite(&out, edit)
	return a, out.Bytes, err
}

func keep(int) (*io.SectionReader, error) { return nil, nil }

// owners returns the member that the index gives for each symbol.
func owners(a *Archive) map[string]string {
	index, _ := a.readIndex()
	found := map[string]string{}
	for i, off := range index.offsets {
		for _, m := range a.Members {
			if m.off == off {
				found[strings.Split(string(index.names), "\x00")[i]] = m.Name
			}
		}
	}
	return found
}

func TestIndexFollowsMembers(t *testing.T) {
	defer func() { maxNarrowOffset = math.MaxUint32 }()
	in := fixture.Read(t, "mixed.a")
	for limit, name := range map[int64]string{math.MaxUint32: indexName, 9000: wideIndexName} {
		maxNarrowOffset = limit
		before, out, err := rewritten(in, func(i int) (*io.SectionReader, error) {
			return (&splice.Buffer{Bytes: map[int][]byte{0: make([]byte, 10001)}[i]}).Reader(), nil
		})
		if err != nil {
			t.Fatal(err)
		}
		after, again, err := rewritten(out, keep)
		if err != nil || !bytes.Equal(again, out) {
			t.Fatalf("keeping every member changed the archive: %v", err)
		}
		notes, _ := io.ReadAll(after.Members[1])
		got := owners(after)
		if !maps.Equal(got, owners(before)) || got["_Z5firstPFiiE"] != "a-member-with-a-long-name.o" || after.index.Name != name || string(notes) != "odd" {
			t.Errorf("index %q gives %v; notes are %q", after.index.Name, got, notes)
		}
	}
}

func FuzzRewrite(f *testing.F) {
	f.Add(fixture.Read(f, "mixed.a"))
	f.Fuzz(func(t *testing.T, in []byte) {
		if before, out, err := rewritten(in, keep); err == nil {
			if after, _, err := rewritten(out, keep); err != nil || len(after.Members) != len(before.Members) {
				t.Fatalf("our own output reads differently: %v", err)
			}
		}
	})
}
