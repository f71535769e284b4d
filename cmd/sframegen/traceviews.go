package main

import (
	"bytes"
	"slices"

	"github.com/ianlancetaylor/demangle"

	"github.com/sframegen/sframegen/internal/profile"
	"github.com/sframegen/sframegen/internal/sys/replace"
	"github.com/sframegen/sframegen/internal/trace"
)

// view is one output of trace.
type view interface {
	add(*trace.Sample) error
	finish(*trace.Report) error
}

func (t *traceRun) views(a *app, name string, isRecording bool) (views []view, err error) {
	if t.pprofPath != "" {
		v, err := newPprofView(a, t.pprofPath)
		if err != nil {
			return nil, err
		}
		views = append(views, v)
	}
	switch {
	case t.folded:
		printable := func(name string) string { return text(name).String() }
		views = append(views, foldedView{profile.NewFolded(a.out, functionName, printable)})
	case t.pprofPath == "-":
	case isRecording:
		views = append(views, &summaryView{app: a, name: name, asJSON: t.asJSON, isStrict: t.Strict, isBrief: t.pprofPath != ""})
	case t.pprofPath == "" || t.asJSON:
		views = append(views, newThreadsView(a, name, t))
	}
	return views, nil
}

// functionName leaves out the parameters, as perf does. They would hide the name in a flame graph.
func functionName(symbol string) string { return demangled(symbol, demangle.NoParams) }

func warningsOf(report *trace.Report) []string { return slices.Concat(report.Damage, report.Warnings) }

type foldedView struct{ *profile.Folded }

func (v foldedView) add(s *trace.Sample) error { return v.Add(s) }

func (v foldedView) finish(*trace.Report) error { return v.Flush() }

type pprofView struct {
	*profile.Pprof
	output *replace.Output
}

// newPprofView fails before any work is done if the output cannot be written.
func newPprofView(a *app, path string) (*pprofView, error) {
	v := &pprofView{Pprof: profile.NewPprof(func(symbol string) string { return text(functionName(symbol)).String() })}
	var err error
	if path == "-" {
		v.output, err = replace.NewOutput("", a.out, false)
		return v, err
	}
	rehearsal, err := replace.NewOutput(path, nil, true)
	if err != nil {
		return nil, err
	}
	err = rehearsal.Finish()
	if err != nil {
		return nil, err
	}
	v.output, err = replace.NewOutput(path, nil, false)
	return v, err
}

func (v *pprofView) add(s *trace.Sample) error {
	v.Add(s)
	return nil
}

func (v *pprofView) finish(*trace.Report) error {
	const forAll = 0o666
	var content bytes.Buffer
	err := v.Write(&content)
	if err != nil {
		return err
	}
	defer v.output.Discard()
	_, err = v.output.Start(forAll).WriteAt(content.Bytes(), 0)
	if err != nil {
		return err
	}
	return v.output.Finish()
}
