package main

import (
	"cmp"
	"slices"

	"github.com/sframegen/sframegen/internal/process"
	"github.com/sframegen/sframegen/internal/profile"
	"github.com/sframegen/sframegen/internal/trace"
)

// summaryView says how complete the stacks of a recording are. As JSON it first shows each sample.
type summaryView struct {
	profile.Summary
	app                       *app
	name                      string
	asJSON, isStrict, isBrief bool
}

type tracedSample struct {
	Event   text             `json:"event"`
	PID     int32            `json:"pid"`
	ID      int32            `json:"id"`
	Command text             `json:"command"`
	Time    uint64           `json:"time,string"`
	Period  uint64           `json:"period"`
	Kernel  []kernelFrame    `json:"kernel,omitempty"`
	Frames  []tracedFrame    `json:"frames"`
	End     string           `json:"end,omitempty"`
	Reason  process.Obstacle `json:"reason,omitempty"`
}

type kernelFrame struct {
	PC       address `json:"pc"`
	Function text    `json:"function,omitempty"`
}

type recordingResult struct {
	File     text   `json:"file"`
	Machine  string `json:"machine,omitempty"`
	Warnings []text `json:"warnings,omitempty"`
	Summary  struct {
		Samples        uint64        `json:"samples"`
		Lost           uint64        `json:"lost"`
		KernelOnly     uint64        `json:"kernel_only"`
		Cut            uint64        `json:"cut"`
		Uncopied       uint64        `json:"uncopied"`
		Judged         uint64        `json:"judged"`
		Complete       uint64        `json:"complete"`
		BySFrame       uint64        `json:"complete_by_sframe"`
		ByLoadedTables uint64        `json:"complete_by_loaded_tables"`
		Inferred       uint64        `json:"complete_with_inference"`
		Guessed        uint64        `json:"complete_with_guess"`
		Ends           []tracedPlace `json:"ends"`
		Stops          []tracedPlace `json:"stops"`
	} `json:"summary"`
}

type tracedPlace struct {
	Module   text             `json:"module,omitempty"`
	Function symbolName       `json:"function,omitempty"`
	Reason   process.Obstacle `json:"reason"`
	Cure     string           `json:"cure,omitempty"`
	Samples  uint64           `json:"samples"`
}

// explanations say each obstacle in words, and what to do about it if anything can be done.
var explanations = map[process.Obstacle]struct{ meaning, cure string }{
	process.NotConverted:  {"the file has no table", "sframegen convert"},
	process.NeedsV3:       {"v2 cannot say this frame", "sframegen convert --format v3"},
	process.NeedsInfer:    {"the CFI is missing or wrong", "sframegen convert --format v3 --infer"},
	process.NotInTable:    {"the file's table leaves this code out", "sframegen convert"},
	process.Inexpressible: {"no version of SFrame can say this frame", ""},
	process.Unproved:      {"there is no CFI, and the instructions prove no row", ""},
	process.InVDSO:        {"the kernel's vDSO has no row here", ""},
	process.AnonymousCode: {"the code was made at run time", "have the JIT keep frame pointers"},
	process.MissingFile:   {"the file is missing, or is not the one that ran", "give its root with --sysroot"},
	process.NotInCode:     {"the address is in no known code", ""},
	process.LostRegister:  {"the frame counts from a register that SFrame does not restore", ""},
	process.NoProgress:    {"the caller's frame would not lie above this one", ""},
	process.TooDeep:       {"the stack is deeper than the limit", "raise --max-depth"},
	process.OtherStack:    {"the stack goes on in a goroutine's, which perf has not copied", ""},
	process.Unreadable:    {"the walk leads to memory that perf has not copied", ""},
	trace.RedZone:         {"the frame is described by a word below SP, which perf does not copy", ""},
	trace.Is32Bit:         {"SFrame is not defined for 32-bit programs", ""},
}

func (v *summaryView) add(s *trace.Sample) error {
	v.Add(s)
	if !v.asJSON {
		return nil
	}
	line := tracedSample{
		Event: text(s.Event.Name), PID: s.PID, ID: s.TID, Command: text(s.Command), Time: s.Time, Period: s.Period,
		Frames: tracedFrames(s, v.isStrict), End: when(len(s.Frames) != 0, s.End.String()), Reason: s.Obstacle,
	}
	for i, pc := range s.Kernel {
		line.Kernel = append(line.Kernel, kernelFrame{address(pc), text(s.KernelName(i))})
	}
	writeJSON(v.app.out, line)
	_, err := v.app.out.Write(nil) // a failure sticks, and there is no point in going on
	return err
}

func tracedPlaces(counts []profile.Count) []tracedPlace {
	places := make([]tracedPlace, len(counts))
	for i, c := range counts {
		places[i] = tracedPlace{text(c.Module), symbolName(c.Function), c.Obstacle, explanations[c.Obstacle].cure, c.Samples}
	}
	return places
}

func (v *summaryView) finish(report *trace.Report) error {
	if v.asJSON {
		v.writeJSON(report)
		return nil
	}
	v.app.printf("%s: %s", text(v.name), count(v.Samples, "sample"))
	if v.Judged != 0 {
		v.app.printf("; of %s that can be walked, %s are complete", count(v.Judged, "stack"), percent(v.Complete, v.Judged))
		v.app.printf("%s", when(v.isBrief && v.Inferred != 0, "; inferred rows are in "+count(v.Inferred, "stack")))
		v.app.printf("%s", when(v.isBrief && v.Guessed != 0, "; guesses are in "+count(v.Guessed, "stack")))
	}
	v.app.printf("\n")
	if v.Judged != 0 && !v.isBrief {
		v.printShares()
	}
	v.printApart(report)
	if !v.isBrief {
		v.printPlaces("Where the other stacks end", v.Ends())
		v.printPlaces("Where the loaded tables alone would end complete stacks", v.Stops())
	}
	return nil
}

func (v *summaryView) writeJSON(report *trace.Report) {
	r := recordingResult{File: text(v.name), Machine: report.Machine, Warnings: texts(warningsOf(report))}
	s := &r.Summary
	s.Samples = v.Samples
	s.Lost = report.Lost
	s.KernelOnly = v.KernelOnly
	s.Cut = v.Cut
	s.Uncopied = v.Uncopied
	s.Judged = v.Judged
	s.Complete = v.Complete
	s.BySFrame = v.BySFrame
	s.ByLoadedTables = v.ByLoadedTables
	s.Inferred = v.Inferred
	s.Guessed = v.Guessed
	s.Ends = tracedPlaces(v.Ends())
	s.Stops = tracedPlaces(v.Stops())
	writeJSON(v.app.out, r)
}

func (v *summaryView) printShares() {
	share := func(part uint64, what string) {
		v.app.printf("  %s %7s  %s\n", bar(part, v.Judged), percent(part, v.Judged), what)
	}
	if !v.isStrict {
		share(v.Complete, "complete")
		share(v.BySFrame, "complete by SFrame alone, were all files converted with --format v3 --infer")
	}
	share(v.ByLoadedTables, "complete by the tables that the files have now")
	if v.Inferred != 0 {
		share(v.Inferred, "complete with a row that was inferred from instructions")
	}
	if v.Guessed != 0 {
		share(v.Guessed, "complete with a guess, such as by the frame pointer, which can skip frames")
	}
}

func (v *summaryView) printApart(report *trace.Report) {
	apart := func(n uint64, why string) {
		if n != 0 {
			v.app.printf("  Counted apart: %s (%s) %s\n", count(n, "sample"), percent(n, v.Samples), why)
		}
	}
	apart(v.Cut, "cut by the size of perf's copy; record with --call-graph dwarf,65528")
	apart(v.Uncopied, "of which the kernel could copy no stack")
	apart(v.KernelOnly, "without a program, as in kernel threads")
	if report.Lost != 0 {
		v.app.printf("  The kernel has dropped %s, and mappings may be among them; record with a lower -F or a larger -m\n", count(report.Lost, "record"))
	}
}

// printPlaces lists the modules with the most samples, each with its most frequent functions.
func (v *summaryView) printPlaces(title string, counts []profile.Count) {
	const mostModules, mostFunctions = 8, 3
	var totals []profile.Count
	functions := map[profile.Place][]profile.Count{}
	for _, c := range counts {
		whole := profile.Place{Module: c.Module, Obstacle: c.Obstacle}
		if functions[whole] == nil {
			totals = append(totals, profile.Count{Place: whole})
		}
		functions[whole] = append(functions[whole], c)
	}
	for i := range totals {
		for _, c := range functions[totals[i].Place] {
			totals[i].Samples += c.Samples
		}
	}
	slices.SortStableFunc(totals, func(a, b profile.Count) int { return cmp.Compare(b.Samples, a.Samples) })
	v.app.printf("%s", when(len(totals) != 0, "\n"+title+":\n"))
	for _, total := range totals[:min(len(totals), mostModules)] {
		explanation := explanations[total.Obstacle]
		v.app.printf("  %7s  %s%s\n", percent(total.Samples, v.Judged), when(total.Module != "", text(total.Module).String()+": "), explanation.meaning)
		named := slices.DeleteFunc(functions[total.Place], func(c profile.Count) bool { return c.Function == "" })
		for _, c := range named[:min(len(named), mostFunctions)] {
			v.app.printf("           %7s  %s\n", percent(c.Samples, v.Judged), text(functionName(c.Function)))
		}
		v.app.printf("%s", when(explanation.cure != "", "           cure: "+explanation.cure+"\n"))
	}
	if len(totals) > mostModules {
		v.app.printf("           and %d more, which --json lists\n", len(totals)-mostModules)
	}
}
