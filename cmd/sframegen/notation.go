package main

import (
	"github.com/sframegen/sframegen/binfile"
	"github.com/sframegen/sframegen/internal/check"
	"github.com/sframegen/sframegen/internal/input"
	"github.com/sframegen/sframegen/sframe"
)

// rules is a row in readelf's notation.
type rules struct {
	CFA       string `json:"cfa,omitempty"`
	FP        string `json:"fp,omitempty"`
	RA        string `json:"ra,omitempty"`
	SignedRA  bool   `json:"signed_ra,omitempty"`
	KeyB      bool   `json:"key_b,omitempty"`
	Signal    bool   `json:"signal,omitempty"`
	Outermost bool   `json:"outermost,omitempty"`
	Beyond    string `json:"beyond,omitempty"`
}

func frameRules(abi sframe.ABI, f sframe.Frame) *rules {
	if f.Outermost() {
		return &rules{Outermost: true}
	}
	return &rules{CFA: f.CFA.Format(abi), FP: f.FP.Format(abi), RA: f.RA.Format(abi), SignedRA: f.SignedRA}
}

func claimRules(abi sframe.ABI, c *check.Claim) *rules {
	if c == nil {
		return nil
	}
	r := frameRules(abi, c.Frame)
	r.KeyB = c.KeyB && c.SignedRA
	r.Signal = c.Signal
	return r
}

func verdictRules(abi sframe.ABI, r *binfile.Rule) *rules {
	if r == nil {
		return nil
	}
	return truthRules(abi, &check.Truth{Claim: check.Claim{Frame: r.Frame, Signal: r.Signal, KeyB: r.KeyB}, Beyond: r.Beyond})
}

func truthRules(abi sframe.ABI, t *check.Truth) *rules {
	switch {
	case t == nil:
		return nil
	case t.Beyond != "":
		return &rules{Beyond: t.Beyond}
	}
	return claimRules(abi, &t.Claim)
}

func (r *rules) String() string {
	switch {
	case r == nil:
		return "none"
	case r.Beyond != "":
		return "beyond SFrame (" + r.Beyond + ")"
	case r.Outermost:
		return "RA undefined (outermost)"
	}
	return "CFA " + r.CFA + "  FP " + r.FP + "  RA " + r.RA + when(r.SignedRA, "[s]") + when(r.KeyB, "  key B") + when(r.Signal, "  signal frame")
}

// span is a range of code as users know it.
type span struct {
	Member   text       `json:"member,omitempty"`
	Section  text       `json:"section,omitempty"`
	Function symbolName `json:"function,omitempty"`
	Start    address    `json:"start"`
	End      address    `json:"end"`
}

func spanOf(p input.Place) span {
	return span{text(p.Member), text(p.Section), symbolName(p.Function), address(p.Start), address(p.End)}
}

func (s span) String() string {
	return when(s.Member != "", s.Member.String()+": ") + when(s.Section != "", s.Section.String()+"+") +
		s.Start.String() + "-" + s.End.String() + when(s.Function != "", " <"+s.Function.String()+">")
}
