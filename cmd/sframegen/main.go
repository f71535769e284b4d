// Command sframegen gives ELF files an SFrame stack-trace table, made from the
// CFI that they already have, and checks such tables. See "sframegen --help".
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"

	"github.com/spf13/pflag"

	"github.com/sframegen/sframegen/internal/sys/large"
	"github.com/sframegen/sframegen/internal/sys/replace"
)

// Exit codes, the same for every command.
const (
	exitDone    = 0
	exitFound   = 1
	exitTrouble = 2
)

// version is set by the release script.
var version string

func versionText() string {
	if info, ok := debug.ReadBuildInfo(); version == "" && ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return version
}

// app is what a command works with.
type app struct {
	ctx    context.Context //nolint:containedctx // it lives as long as the process
	stdin  io.Reader
	out    *bufio.Writer
	stderr io.Writer
	status int
}

func main() {
	signals := make(chan os.Signal, 1)
	for _, s := range []os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGHUP} {
		if !signal.Ignored(s) { // as under nohup
			signal.Notify(signals, s)
		}
	}
	go dieOn(signals)
	delayFirstCollection()
	large.AdviseKernel()
	a := &app{ctx: context.Background(), stdin: os.Stdin, out: bufio.NewWriterSize(os.Stdout, 32<<10), stderr: os.Stderr}
	if err := errors.Join(a.run(os.Args[1:]), a.out.Flush()); err != nil {
		a.trouble("%s", inFlagTerms(err))
	}
	os.Exit(a.status)
}

// delayFirstCollection lets the heap reach about 50 MB first. Nearly all that one
// conversion allocates stays in use, so collecting earlier only costs time.
func delayFirstCollection() {
	if os.Getenv("GOGC") == "" {
		usual := debug.SetGCPercent(1250)
		runtime.AddCleanup(new([32]byte), func(percent int) { debug.SetGCPercent(percent) }, usual)
	}
}

// dieOn cleans up and then dies of the signal, so that a calling shell stops too.
func dieOn(signals <-chan os.Signal) {
	s := <-signals
	replace.Abort()
	signal.Reset(s)
	if self, err := os.FindProcess(os.Getpid()); err != nil || self.Signal(s) != nil {
		os.Exit(exitTrouble)
	}
}

func (a *app) run(args []string) error {
	if len(args) == 0 {
		a.status = exitTrouble
		writeOverview(a.stderr)
		return nil
	}
	switch name := args[0]; {
	case name == "help" && len(args) > 1:
		return a.run([]string{args[1], "--help"})
	case name == "help", name == "--help", name == "-h":
		writeOverview(a.out)
		return nil
	case name == "--version":
		a.printf("sframegen %s\n", versionText())
		return nil
	}
	for _, c := range commands() {
		if c.name == args[0] {
			return a.runCommand(c, args[1:])
		}
	}
	return fmt.Errorf("unknown command %q; see sframegen --help", args[0])
}

// usageError is a mistake in the command line.
type usageError string

func (e usageError) Error() string { return string(e) }

func (a *app) runCommand(c command, args []string) error {
	flags, run := c.flags()
	err := flags.Parse(args)
	help, _ := flags.GetBool("help")
	showVersion, _ := flags.GetBool("version")
	switch {
	case err != nil:
		err = usageError(err.Error())
	case help:
		c.writeHelp(a.out)
	case showVersion:
		return a.run([]string{"--version"})
	case flags.NArg() < c.minArgs || c.maxArgs != 0 && flags.NArg() > c.maxArgs:
		err = usageError("expected " + c.args)
	default:
		err = run(a, flags.Args())
	}
	if _, ok := errors.AsType[usageError](err); ok {
		return fmt.Errorf("%s: %w; see sframegen %s --help", c.name, err, c.name)
	}
	return err
}

func (a *app) printf(format string, args ...any) { fmt.Fprintf(a.out, format, args...) }

// note writes a line to standard error, behind all output so far.
func (a *app) note(format string, args ...any) {
	_ = a.out.Flush() // a failure sticks, and main reports it
	fmt.Fprintf(a.stderr, "sframegen: %s\n", text(fmt.Sprintf(format, args...)))
}

func (a *app) trouble(format string, args ...any) {
	a.note(format, args...)
	a.status = exitTrouble
}

func (a *app) found() { a.status = max(a.status, exitFound) }

// runner carries out a command whose flags are parsed.
type runner func(a *app, args []string) error

type command struct {
	name, args       string
	minArgs, maxArgs int // 0 is no maximum
	summary, about   string
	examples         []example
	define           func(*pflag.FlagSet) runner
}

type example struct{ line, purpose string }

func commands() []command {
	return []command{
		convertCommand(), removeCommand(), verifyCommand(), diffCommand(), statsCommand(),
		dumpCommand(), lookupCommand(), traceCommand(), completionCommand(), manCommand(),
	}
}

func (c command) flags() (*pflag.FlagSet, runner) {
	flags := pflag.NewFlagSet(c.name, pflag.ContinueOnError)
	flags.SortFlags = false
	flags.SetOutput(io.Discard)
	run := c.define(flags)
	flags.BoolP("help", "h", false, "show this help")
	flags.Bool("version", false, "show the version")
	return flags, run
}
