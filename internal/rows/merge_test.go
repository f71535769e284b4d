package rows_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sframegen/sframegen/internal/rows"
	"github.com/sframegen/sframegen/internal/testing/fixture"
	"github.com/sframegen/sframegen/sframe"
)

// spans is a source that gives each of its functions one row, with its own number as the CFA's offset.
type spans struct {
	number int32
	funcs  []rows.Func
}

func (s *spans) Funcs(*rows.List) ([]rows.Func, error) { return s.funcs, nil }

func (s *spans) NewReader() rows.Reader { return s }

func (s *spans) Read(body *rows.Body, f rows.Func) {
	body.Cover(f.Start, f.End, &sframe.Frame{CFA: sframe.Rule{Offset: s.number}})
}

func TestMergeLeavesEachByteToTheBestSource(t *testing.T) {
	list := fixture.Must(rows.Merge(&rows.List{},
		&spans{0, nil},
		&spans{1, []rows.Func{{Start: 10, End: 20}, {Start: 30, End: 40}}},
		&spans{2, []rows.Func{{Start: 0, End: 12}, {Start: 14, End: 16}, {Start: 18, End: 50}}},
		&spans{3, []rows.Func{{Start: 5, End: 60}}},
	))
	var got []string
	reader := list.NewReader()
	for _, f := range list.Funcs {
		body := reader.Read(f)
		got = append(got, fmt.Sprintf("%d-%d:%d", body.Pieces[0].Start, body.Pieces[0].End, body.Rows[0].CFA.Offset))
	}
	if want := "0-10:2 10-20:1 20-30:2 30-40:1 40-50:2 50-60:3"; strings.Join(got, " ") != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestBodyCutsWhatOneFDECannotSpan(t *testing.T) {
	var body rows.Body
	body.Cover(0, 1<<33, &sframe.Frame{})
	last := body.Pieces[len(body.Pieces)-1]
	if len(body.Pieces) != 3 || len(body.Rows) != 3 || last.End != 1<<33 || body.Pieces[0].End != 1<<32-1 {
		t.Errorf("%+v", body)
	}
}
