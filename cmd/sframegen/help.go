package main

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

const (
	tagline    = "give ELF files an SFrame stack-trace table, made from their CFI"
	exitStatus = "Exit status: 0 done, 1 a check found something, 2 trouble."
)

func writeOverview(w io.Writer) {
	fmt.Fprintf(w, "sframegen: %s\n\nUsage: sframegen COMMAND [FLAGS] ARGUMENTS\n\nCommands:\n", tagline)
	for _, c := range commands() {
		fmt.Fprintf(w, "  %-11s %s\n", c.name, c.summary)
	}
	writeExamples(w, []example{convertCommand().examples[0], verifyCommand().examples[0], {"convert --help", "see a command's flags"}})
	fmt.Fprintf(w, "\n%s\nsframegen --version shows the version.\n", exitStatus)
}

func (c command) writeHelp(w io.Writer) {
	flags, _ := c.flags()
	fmt.Fprintf(w, "Usage: sframegen %s [FLAGS] %s\n\n%s\n\nFlags:\n%s", c.name, c.args, c.about, describeFlags(flags))
	writeExamples(w, c.examples)
	fmt.Fprintf(w, "\n%s\n", exitStatus)
}

// describeFlags lists the flags in two columns. pflag's own list would show a
// switch as --json[=true|false].
func describeFlags(flags *pflag.FlagSet) string {
	const width, indent = 100, 34
	var list strings.Builder
	flags.VisitAll(func(f *pflag.Flag) {
		value, usage := valueAndUsage(f)
		line := "  " + when(f.Shorthand == "", "    ") + strings.Join(spellings(f), ", ") + when(value != "", " "+value)
		if !slices.Contains([]string{"", "0", "0x0", "false", "[]"}, f.DefValue) {
			usage += " (default " + f.DefValue + ")"
		}
		line = fmt.Sprintf("%-*s", indent-1, line)
		for _, word := range strings.Fields(usage) {
			if len(line)+1+len(word) > width {
				list.WriteString(line + "\n")
				line = strings.Repeat(" ", indent-1)
			}
			line += " " + word
		}
		list.WriteString(line + "\n")
	})
	return list.String()
}

// valueAndUsage returns the name of a flag's value, which is "" for a switch, and its description.
func valueAndUsage(f *pflag.Flag) (value, usage string) {
	value, usage = pflag.UnquoteUsage(f)
	if f.Value.Type() == "bool" {
		value = ""
	}
	return value, usage
}

func writeExamples(w io.Writer, examples []example) {
	fmt.Fprintln(w, "\nExamples:")
	for _, e := range examples {
		fmt.Fprintf(w, "  # %s\n  sframegen %s\n", e.purpose, e.line)
	}
}

func manCommand() command {
	return command{
		name: "man", summary: "write the manual page",
		about:    "Writes the manual page in roff to standard output.",
		examples: []example{{"man | man -l -", "read it"}},
		define: func(*pflag.FlagSet) runner {
			return func(a *app, _ []string) error {
				writeManual(a.out)
				return nil
			}
		},
	}
}

func writeManual(w io.Writer) {
	escape := strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "\n\n", "\n.PP\n\\&", "\n", "\n\\&")
	roff := func(s string) string { return `\&` + escape.Replace(s) }
	fmt.Fprintf(w, ".TH SFRAMEGEN 1 \"\" \"sframegen %s\"\n.SH NAME\nsframegen \\- %s\n", versionText(), escape.Replace(tagline))
	fmt.Fprint(w, ".SH SYNOPSIS\n.B sframegen\n.I COMMAND\n.RI [ FLAGS ]\n.I ARGUMENTS\n.SH COMMANDS\n")
	for _, c := range commands() {
		fmt.Fprintf(w, ".SS \"%s [FLAGS] %s\"\n%s\n", c.name, roff(c.args), roff(c.about))
		flags, _ := c.flags()
		flags.VisitAll(func(f *pflag.Flag) {
			value, usage := valueAndUsage(f)
			if f.Name != "help" && f.Name != "version" {
				fmt.Fprintf(w, ".TP\n\\fB%s\\fR \\fI%s\\fR\n%s\n", roff(strings.Join(spellings(f), ", ")), value, roff(usage))
			}
		})
		for _, e := range c.examples {
			fmt.Fprintf(w, ".PP\nTo %s:\n.IP\n.EX\n%s\n.EE\n", roff(e.purpose), roff("sframegen "+e.line))
		}
	}
	fmt.Fprintf(w, ".SH EXIT STATUS\n%s\n.SH SEE ALSO\n.BR readelf (1),\n.BR strip (1)\n", exitStatus)
}

func spellings(f *pflag.Flag) []string {
	if f.Shorthand != "" {
		return []string{"-" + f.Shorthand, "--" + f.Name}
	}
	return []string{"--" + f.Name}
}
