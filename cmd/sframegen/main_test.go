package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/spf13/pflag"

	"github.com/sframegen/sframegen/internal/testing/fixture"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"sframegen": main}) }

func TestScripts(t *testing.T) { runScripts(t, "plain") }

var inherited = regexp.MustCompile(`^(CI|HOME|XDG_CACHE_HOME|GO(PATH|CACHE|MODCACHE|FLAGS|PROXY|TOOLCHAIN)|RUSTUP_.*|CARGO_HOME)$`)

func runScripts(t *testing.T, dir string) {
	testscript.Run(t, testscript.Params{
		Dir: fixture.Path("scripts/" + dir),
		Setup: func(env *testscript.Env) error {
			env.Setenv("ROOT", fixture.Root())
			env.Setenv("F", fixture.Path("fixtures"))
			env.Setenv("SRC", fixture.Path("src"))
			env.Setenv("TOOLS", os.Getenv("SFRAMEGEN_TOOLS"))
			// Scripts that run go or rustc need the user's settings and caches.
			for _, setting := range os.Environ() {
				if name, value, _ := strings.Cut(setting, "="); inherited.MatchString(name) {
					env.Setenv(name, value)
				}
			}
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "documented": documented},
	})
}

// exits CODE ARGS... runs sframegen and wants that exit code.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	got := 0
	if err := ts.Exec("sframegen", args[1:]...); err != nil {
		got, _ = strconv.Atoi(strings.TrimPrefix(err.Error(), "exit status "))
		if got == 0 {
			ts.Fatalf("%v", err)
		}
	}
	if strconv.Itoa(got) != args[0] {
		ts.Fatalf("exit code %d, want %s", got, args[0])
	}
}

func readDoc(name string) string {
	b, _ := os.ReadFile(filepath.Join(fixture.Root(), "docs", name))
	return string(b)
}

// documented wants standard output to be lines of JSON whose fields are all in the manual.
func documented(ts *testscript.TestScript, _ bool, _ []string) {
	manual := readDoc("json.md")
	var walk func(v any)
	walk = func(v any) {
		list, _ := v.([]any)
		for _, item := range list {
			walk(item)
		}
		object, _ := v.(map[string]any)
		for field, item := range object {
			if walk(item); !strings.Contains(manual, "`"+field+"`") {
				ts.Fatalf("docs/json.md lacks the field %s", field)
			}
		}
	}
	for line := range strings.Lines(ts.ReadFile("stdout")) {
		var v any
		ts.Check(json.Unmarshal([]byte(line), &v))
		walk(v)
	}
}

// testdata/flags lists every flag that was released. It only grows.
func TestFlagsStayAndAreDocumented(t *testing.T) {
	released, err := os.ReadFile(fixture.Path("flags"))
	if err != nil {
		t.Fatal(err)
	}
	manual, missing := readDoc("commands.md"), map[string]bool{}
	for lines := bufio.NewScanner(strings.NewReader(string(released))); lines.Scan(); {
		missing[lines.Text()] = true
	}
	for _, c := range commands() {
		flags, _ := c.flags()
		flags.VisitAll(func(f *pflag.Flag) {
			line := fmt.Sprint(c.name, " ", strings.Join(spellings(f), " "))
			if !missing[line] || !regexp.MustCompile("--"+f.Name+"[ `]").MatchString(manual) {
				t.Errorf("testdata/flags or docs/commands.md lacks: %s", line)
			}
			delete(missing, line)
		})
	}
	for line := range missing {
		t.Errorf("a released flag is gone: %s", line)
	}
}

func TestNamesStayText(t *testing.T) {
	name := text("é\x1b[2J\n\xff\u202e")
	encoded, _ := json.Marshal(name)
	if got := name.String() + " " + string(encoded); got != `é\x1b[2J\n\xff\u202e "é\u001b[2J\n\\xff\\u202e"` {
		t.Error(got)
	}
}
