package process

import (
	"github.com/sframegen/sframegen/emit"
	"github.com/sframegen/sframegen/internal/rows"
	"github.com/sframegen/sframegen/sframe"
)

// Obstacle is why the loaded tables do not lead on from a frame, or why nothing does.
// The values appear in JSON output.
type Obstacle string

// The obstacles.
const (
	NotConverted  Obstacle = "not-converted"
	NeedsV3       Obstacle = "needs-v3"
	NeedsInfer    Obstacle = "needs-infer"
	NotInTable    Obstacle = "not-in-table" // though convert would write a row
	Inexpressible Obstacle = "inexpressible"
	Unproved      Obstacle = "unproved"
	InVDSO        Obstacle = "vdso"
	AnonymousCode Obstacle = "anonymous-code"
	MissingFile   Obstacle = "missing-file"
	NotInCode     Obstacle = "not-in-code"
	LostRegister  Obstacle = "register-unknown"
	NoProgress    Obstacle = "no-progress"
	TooDeep       Obstacle = "depth-limit"
	OtherStack    Obstacle = "other-stack" // that of a goroutine, from which the runtime has switched
	Unreadable    Obstacle = "unreadable-memory"
)

// Obstacle returns why an incomplete stack ends, or "".
func (s *Stack) Obstacle() Obstacle {
	switch s.End {
	case sframe.EndOutermost:
		return ""
	case sframe.EndNoTable:
		return s.Frames[len(s.Frames)-1].Obstacle()
	case sframe.EndUnreadableMemory:
		if site := s.Frames[len(s.Frames)-1].Site; site != nil && site.leavesGoSystemStack() {
			return OtherStack
		}
	}
	return Obstacle(s.End.String())
}

// Obstacle returns why the loaded tables do not lead on from the frame.
func (f *Frame) Obstacle() Obstacle {
	switch {
	case f.Module != nil && f.Module.IsAnonymous:
		return AnonymousCode
	case f.Module != nil && f.Module.File == nil:
		return MissingFile
	case f.Site == nil:
		return NotInCode
	case f.Module.Name == vdsoName:
		return InVDSO
	case f.IsInferred && f.Method == ByGeneratedRow:
		return NeedsInfer
	case f.Site.loaded != nil, f.Method == ByRule && f.Site.madeRow() != nil && !f.Site.madeRow().isBeyond:
		return LostRegister
	}
	if f.Site.obstacle == "" {
		f.Site.obstacle = f.Site.findObstacle()
	}
	return f.Site.obstacle
}

func (s *Site) findObstacle() Obstacle {
	made := s.madeRow()
	switch {
	case made == nil && !s.isDescribedBy(rows.CFI):
		return Unproved
	case made == nil || made.isBeyond || !s.canSay(sframe.V3, made):
		return Inexpressible
	case made.isInferred:
		return NeedsInfer
	case !made.Outermost() && !s.canSay(sframe.V2, made):
		return NeedsV3
	case s.file.HasTable():
		return NotInTable
	}
	return NotConverted
}

func (s *Site) isDescribedBy(origin rows.Origin) bool {
	list, err := s.file.Described()
	if err != nil {
		return false
	}
	holder := rows.Find(list.Funcs, s.addr)
	return holder != nil && holder.Origin == origin
}

// leavesGoSystemStack relies on Go's rows counting from SP everywhere else.
func (s *Site) leavesGoSystemStack() bool {
	made := s.madeRow()
	return s.isDescribedBy(rows.Go) && made != nil && made.CFA.Reg == s.file.Arch.FP
}

func (s *Site) canSay(version sframe.Version, r *row) bool {
	table, err := emit.NewBuilder(sframe.ABI(s.file.Arch.ABI), version)
	return err == nil && table.Obstacle(&r.Frame) == ""
}
