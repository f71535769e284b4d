package main

import (
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/sframegen/sframegen/internal/sys/tree"
)

// progress is a bar on the terminal's last line. A nil *progress shows nothing.
type progress struct {
	mu               sync.Mutex
	app              *app
	files, filesDone int
	samples          int
	bytes, bytesDone uint64
	drawn            time.Time
}

const clearLine = "\r\x1b[K"

func hasTerminal(a *app) bool {
	f, isFile := a.stderr.(*os.File)
	return isFile && term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb"
}

func newProgress(a *app, files []*tree.File, wanted bool) *progress {
	if !wanted || !hasTerminal(a) {
		return nil
	}
	p := &progress{app: a, files: len(files)}
	for _, f := range files {
		p.bytes += uint64(f.Size)
	}
	return p
}

// newSampleProgress returns the bar for a recording, whose size is 0 if it comes from a pipe.
func newSampleProgress(a *app, size int64, wanted bool) *progress {
	if !wanted || !hasTerminal(a) {
		return nil
	}
	return &progress{app: a, bytes: uint64(size)}
}

func (p *progress) line() string {
	done := fmt.Sprintf("%d of %d files", p.filesDone, p.files)
	if p.samples != 0 {
		done = count(p.samples, "sample")
	}
	if p.samples != 0 && p.bytes == 0 {
		return done
	}
	return fmt.Sprintf("%s %3.0f%%  %s", bar(p.bytesDone, p.bytes), ratio(p.bytesDone, p.bytes), done)
}

func (p *progress) draw() {
	if time.Since(p.drawn) > 50*time.Millisecond {
		fmt.Fprint(p.app.stderr, clearLine+p.line())
		p.drawn = time.Now()
	}
}

// reach counts a sample, up to whose offset a recording has been read.
func (p *progress) reach(offset int64) {
	if p != nil {
		p.samples++
		p.bytesDone = uint64(offset)
		p.draw()
	}
}

func (p *progress) advance(size int64) {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.filesDone++
	p.bytesDone += uint64(size)
	p.draw()
}

// around keeps the bar below what write prints.
func (p *progress) around(write func()) {
	if p == nil {
		write()
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	fmt.Fprint(p.app.stderr, clearLine)
	write()
	_ = p.app.out.Flush() // a failure sticks, and main reports it
	fmt.Fprint(p.app.stderr, p.line())
}

func (p *progress) finish() {
	if p != nil {
		fmt.Fprint(p.app.stderr, clearLine)
	}
}
