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
	bytes, bytesDone uint64
	drawn            time.Time
}

const clearLine = "\r\x1b[K"

func newProgress(a *app, files []*tree.File, wanted bool) *progress {
	if f, ok := a.stderr.(*os.File); !wanted || !ok || !term.IsTerminal(int(f.Fd())) || os.Getenv("TERM") == "dumb" {
		return nil
	}
	p := &progress{app: a, files: len(files)}
	for _, f := range files {
		p.bytes += uint64(f.Size)
	}
	return p
}

func (p *progress) line() string {
	return fmt.Sprintf("%s %3.0f%%  %d of %d files", bar(p.bytesDone, p.bytes), ratio(p.bytesDone, p.bytes), p.filesDone, p.files)
}

func (p *progress) advance(size int64) {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.filesDone, p.bytesDone = p.filesDone+1, p.bytesDone+uint64(size)
	if time.Since(p.drawn) > 50*time.Millisecond {
		fmt.Fprint(p.app.stderr, clearLine+p.line())
		p.drawn = time.Now()
	}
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
