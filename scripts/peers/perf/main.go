// Perf sets the stacks of `sframegen trace` beside those of `perf script` on the same
// samples, and prints one row of a table. It fails if we complete fewer than perf or than
// -least, or if a stack that both complete differs otherwise than by frames that perf lacks. Stacks that go on
// where perf has copied nothing, as under a call from Go into C, do not count against -least.
//
// Usage: perf [-least PERCENT] [-show N] NAME RECORDING
package main

import (
	"bufio"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// frame is what both sides can say alike. perf gives offsets in the file, and we
// addresses, so only the place in the page is compared.
type frame struct {
	module, function string
	inPage           uint64
}

const pageSize = 4096

// isSame allows for perf's taking one off most return addresses.
func (f frame) isSame(other frame) bool {
	isAnonymous := f.module == "" || other.module == ""
	return (f.module == other.module || isAnonymous) && (f.inPage-other.inPage)%pageSize <= 1
}

// isSameStart is stricter, since a stack that perf has given up on can end anywhere.
func (f frame) isSameStart(other frame) bool {
	return f.isSame(other) && other.module != "" && (f.function == "" || f.function == other.function || other.function == "[unknown]")
}

type sampleKey struct {
	thread int
	time   uint64
}

type ourSample struct {
	ID     int
	Time   uint64 `json:",string"`
	End    string
	Reason string
	Frames []ourFrame
}

type ourFrame struct {
	PC, Address, Module, Function, Method string
	Offset                                uint64
}

func lines(name string, args ...string) *bufio.Scanner {
	cmd := exec.Command(name, args...)
	out, writer := io.Pipe()
	cmd.Stdout = writer
	go func() { writer.CloseWithError(cmd.Run()) }()
	scanner := bufio.NewScanner(out)
	scanner.Buffer(nil, 64<<20)
	return scanner
}

func readPerf(recording string) map[sampleKey][]frame {
	stacks := map[sampleKey][]frame{}
	var key sampleKey
	script := lines("perf", "script", "-i", recording, "-F", "tid,time,ip,sym,dso", "--ns", "--no-inline", "--no-demangle", "--max-stack", "1024")
	for script.Scan() {
		fields := strings.Fields(script.Text())
		switch {
		case len(fields) < 2:
		case script.Text()[0] != '\t':
			key.thread, _ = strconv.Atoi(fields[0])
			key.time, _ = strconv.ParseUint(strings.NewReplacer(".", "", ":", "").Replace(fields[1]), 10, 64)
			stacks[key] = nil
		default:
			addr, _ := strconv.ParseUint(fields[0], 16, 64)
			module := filepath.Base(strings.Trim(fields[len(fields)-1], "()"))
			if strings.HasPrefix(module, "perf-") {
				module = ""
			}
			if isUser := addr < 1<<63; isUser {
				stacks[key] = append(stacks[key], frame{module, fields[1], addr % pageSize})
			}
		}
	}
	if script.Err() != nil {
		log.Fatalf("perf script: %v", script.Err())
	}
	return stacks
}

func (s *ourSample) stack() (frames []frame, hasGuess bool) {
	for _, f := range s.Frames {
		pc, _ := strconv.ParseUint(f.PC, 0, 64)
		module := ""
		if f.Module != "" {
			module = filepath.Base(f.Module)
		}
		frames = append(frames, frame{module, f.Function, pc % pageSize})
		hasGuess = hasGuess || f.Method == "frame-pointer" || f.Method == "search" || f.Method == "bad-call"
	}
	return frames, hasGuess
}

type tally struct {
	apart, judged, ours, onOtherStack, guessed, perf int
	different                                        int // otherwise than by frames that perf lacks, of the stacks that are complete in both
	arbiter                                          arbiter

	roots    map[frame]bool // of our complete stacks
	perfEnds map[frame]int
}

func (t *tally) add(s *ourSample, theirs []frame, show int) {
	ours, hasGuess := s.stack()
	if len(ours) == 0 || s.Reason == "stack-cut" || s.Reason == "no-stack" {
		t.apart++
		return
	}
	t.judged++
	if len(theirs) != 0 {
		t.perfEnds[theirs[len(theirs)-1]]++
	}
	if s.Reason == "other-stack" {
		t.onOtherStack++
	}
	if s.End != "outermost" {
		return
	}
	t.ours++
	if hasGuess {
		t.guessed++
	}
	root := ours[len(ours)-1]
	t.roots[root] = true
	isCompleteInBoth := len(theirs) != 0 && root.isSameStart(theirs[len(theirs)-1])
	if !isCompleteInBoth || t.arbiter.add(s, ours, theirs) {
		return
	}
	t.different++
	if t.different <= show {
		fmt.Fprintf(os.Stderr, "thread %d at %d:\n  ours %x\n  perf %x\n", s.ID, s.Time, printable(ours), printable(theirs))
	}
}

type printable []frame

func (p printable) Format(out fmt.State, _ rune) {
	for _, f := range p {
		fmt.Fprintf(out, " %s:%s@%x", f.module, f.function, f.inPage)
	}
}

// countPerf takes a stack of perf's for complete if it ends where any of ours does, or in a known start.
func (t *tally) countPerf() {
	starts := []string{"_start", "_dl_start_user", "clone", "clone3", "__clone", "__clone3", "runtime.goexit.abi0"}
	for end, samples := range t.perfEnds {
		isRoot := slices.Contains(starts, end.function)
		for root := range t.roots {
			isRoot = isRoot || root.isSameStart(end)
		}
		if isRoot {
			t.perf += samples
		}
	}
}

func main() {
	log.SetFlags(0)
	least := flag.Float64("least", 0, "the percentage of stacks that must be complete")
	show := flag.Int("show", 3, "how many different stacks to print")
	flag.Parse()
	name, recording := flag.Arg(0), flag.Arg(1)
	theirs := readPerf(recording)
	t := &tally{roots: map[frame]bool{}, perfEnds: map[frame]int{}, arbiter: arbiter{agreed: map[call]bool{}}}
	trace := lines("sframegen", "trace", "--json", recording)
	for trace.Scan() {
		var s ourSample
		err := json.Unmarshal(trace.Bytes(), &s)
		if err != nil {
			log.Fatal(err)
		}
		if isSample := s.Time != 0; isSample {
			t.add(&s, theirs[sampleKey{s.ID, s.Time}], *show)
		}
	}
	if trace.Err() != nil || t.judged == 0 {
		log.Fatalf("%s: sframegen trace gave %d stacks: %v", name, t.judged, trace.Err())
	}
	t.countPerf()
	shown, open := t.arbiter.decide()
	for _, l := range open[:min(len(open), *show)] {
		log.Printf("nothing shows that %+v calls %+v", *l.caller, *l.callee)
	}
	percent := func(n int) float64 { return float64(1000*n/t.judged) / 10 }
	fmt.Printf("| %s | %d | %d | %.1f%% | %.1f%% | %.1f%% | %.1f%% | %d | %d | %d |\n", name, t.judged, t.apart,
		percent(t.ours), percent(t.guessed), percent(t.onOtherStack), percent(t.perf), shown, len(open), t.different)
	if percent(t.ours+t.onOtherStack) < *least || t.ours < t.perf || t.different != 0 {
		os.Exit(1)
	}
}
