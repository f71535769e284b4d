package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/pflag"
)

// choices is the annotation of a flag that takes one of a few words.
const choices = "choices"

func completionCommand() command {
	return command{
		name: "completion", args: "bash|zsh|fish", minArgs: 1, maxArgs: 1, summary: "write a shell completion script",
		about:    "Writes a script that completes commands and flags to standard output.",
		examples: []example{{"completion bash > ~/.local/share/bash-completion/completions/sframegen", "install it for bash"}},
		define: func(*pflag.FlagSet) runner {
			return func(a *app, args []string) error {
				write, ok := map[string]func(io.Writer){"bash": completeBash, "zsh": completeZsh, "fish": completeFish}[args[0]]
				if !ok {
					return usageError("expected bash, zsh or fish")
				}
				write(a.out)
				return nil
			}
		},
	}
}

func commandNames() string {
	var names []string
	for _, c := range commands() {
		names = append(names, c.name)
	}
	return strings.Join(names, " ")
}

// eachFlag passes each flag with a description that is safe within single quotes.
func (c command) eachFlag(visit func(f *pflag.Flag, usage, words string)) {
	flags, _ := c.flags()
	flags.VisitAll(func(f *pflag.Flag) {
		_, usage := pflag.UnquoteUsage(f)
		visit(f, strings.NewReplacer("'", "’", ":", ",", "[", "(", "]", ")").Replace(usage), strings.Join(f.Annotations[choices], " "))
	})
}

func completeBash(w io.Writer) {
	fmt.Fprintf(w, "_sframegen() {\n\tlocal word=${COMP_WORDS[COMP_CWORD]} words=\n\tcase $COMP_CWORD:${COMP_WORDS[1]}:${COMP_WORDS[COMP_CWORD-1]}:$word in\n")
	fmt.Fprintf(w, "\t1:*) words='%s --help --version' ;;\n", commandNames())
	for _, c := range commands() {
		var all []string
		c.eachFlag(func(f *pflag.Flag, _, words string) {
			all = append(all, "--"+f.Name)
			if words != "" {
				fmt.Fprintf(w, "\t*:%s:--%s:*) words='%s' ;;\n", c.name, f.Name, words)
			}
		})
		fmt.Fprintf(w, "\t*:%s:*:-*) words='%s' ;;\n", c.name, strings.Join(all, " "))
	}
	fmt.Fprint(w, "\tesac\n\tmapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$word\")\n}\ncomplete -o default -F _sframegen sframegen\n")
}

func completeZsh(w io.Writer) {
	fmt.Fprintf(w, "#compdef sframegen\nif ((CURRENT == 2)); then\n\tcompadd %s\n\treturn\nfi\nshift words\n((CURRENT--))\ncase $words[1] in\n", commandNames())
	for _, c := range commands() {
		fmt.Fprintf(w, "%s) _arguments -s", c.name)
		c.eachFlag(func(f *pflag.Flag, usage, words string) {
			value := ""
			if words != "" {
				value = ":value:(" + words + ")"
			} else if f.NoOptDefVal == "" {
				value = ":value:_files"
			}
			for _, spelling := range spellings(f) {
				fmt.Fprintf(w, " \\\n\t'%s[%s]%s'", spelling, usage, value)
			}
		})
		fmt.Fprint(w, " \\\n\t'*:file:_files' ;;\n")
	}
	fmt.Fprintln(w, "esac")
}

func completeFish(w io.Writer) {
	fmt.Fprintf(w, "complete -c sframegen -n __fish_use_subcommand -f -a '%s'\n", commandNames())
	for _, c := range commands() {
		c.eachFlag(func(f *pflag.Flag, usage, words string) {
			fmt.Fprintf(w, "complete -c sframegen -n '__fish_seen_subcommand_from %s' -l %s -d '%s'", c.name, f.Name, usage)
			if f.Shorthand != "" {
				fmt.Fprintf(w, " -s %s", f.Shorthand)
			}
			if words != "" {
				fmt.Fprintf(w, " -x -a '%s'", words)
			} else if f.NoOptDefVal == "" {
				fmt.Fprint(w, " -r")
			}
			fmt.Fprintln(w)
		})
	}
}
