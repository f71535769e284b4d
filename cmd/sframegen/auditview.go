package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/sframegen/sframegen/binfile"
	"github.com/sframegen/sframegen/internal/flow"
)

type auditResult struct {
	Wrong  []mistake `json:"wrong"`
	FPOnly []mistake `json:"fp_only"`
}

type mistake struct {
	span
	Part            string  `json:"part"`
	CFI             *rules  `json:"cfi"`
	Proved          *rules  `json:"proved"`
	InstructionAddr address `json:"instruction_address"`
	Instruction     string  `json:"instruction"`
	Waived          bool    `json:"waived,omitempty"`
}

func newAuditResult(v *binfile.Verdict) *auditResult {
	r := &auditResult{Wrong: []mistake{}, FPOnly: []mistake{}}
	for _, m := range v.Mistakes {
		list := &r.Wrong
		if m.Part == string(flow.FramePointer) {
			list = &r.FPOnly
		}
		*list = append(*list, mistake{
			span: span{Function: symbolName(m.Function), Start: address(m.Start), End: address(m.End)},
			Part: m.Part, CFI: verdictRules(v.ABI, m.CFI), Proved: verdictRules(v.ABI, m.Proved),
			InstructionAddr: address(m.InstructionAddr), Instruction: fmt.Sprintf("% x", m.Instruction), Waived: m.Waived,
		})
	}
	return r
}

func (r *auditResult) print(a *app, lines *limiter) {
	a.printf("  audit: the CFI is wrong in %s, and only about FP in %d more\n", count(len(r.Wrong), "range"), len(r.FPOnly))
	for _, m := range r.Wrong {
		if lines.allows("audit") {
			m.print(a)
		}
	}
	for _, m := range r.FPOnly {
		if lines.allows("audit of FP") {
			m.print(a)
		}
	}
}

func (m mistake) print(a *app) {
	a.printf("  wrong %s in the CFI at %s%s\n    CFI:    %s\n    proved: %s\n", strings.ToUpper(m.Part), m.span, when(m.Waived, " (waived)"), m.CFI, m.Proved)
	a.printf("    %s the instruction at %s: %s\n", cmp.Or(when(m.InstructionAddr == m.Start, "from"), "after"), m.InstructionAddr, m.Instruction)
}
