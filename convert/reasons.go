package convert

import "github.com/sframegen/sframegen/internal/reason"

// Why a range of code has no row: the values of [Skip.Reason] and of
// [emit.Builder.Obstacle]. docs/coverage.md explains each. Later releases may add more.
const (
	SkipOutermost     = reason.Outermost
	SkipCFARegister   = reason.CFARegister
	SkipCFAIndirect   = reason.CFAIndirect
	SkipCFAExpression = reason.CFAExpression
	SkipCFAUndefined  = reason.CFAUndefined
	SkipRARule        = reason.RARule
	SkipFPRule        = reason.FPRule
	SkipSPRule        = reason.SPRule
	SkipOffsetRange   = reason.OffsetRange
	SkipSignedWithPC  = reason.SignedWithPC
	SkipBadCFI        = reason.BadCFI
	SkipOverlap       = reason.Overlap
	SkipUnknownStub   = reason.UnknownStub
	SkipNoEncoding    = reason.NoEncoding
	SkipUnproved      = reason.Unproved
	SkipData          = reason.Data
	SkipWrongCFI      = reason.WrongCFI
)

// Why a sound file is left alone: the values of a [Refusal]'s Reason.
// docs/distributions.md explains each. Later releases may add more.
const (
	RefusedNotELF       = reason.NotELF
	RefusedOtherMachine = reason.OtherMachine
	RefusedBits32       = reason.Bits32
	RefusedDebugFile    = reason.DebugFile
	RefusedCore         = reason.Core
	RefusedKernelModule = reason.KernelModule
	RefusedNotAProgram  = reason.NotAProgram
	RefusedNoCFI        = reason.NoCFI
	RefusedGoProgram    = reason.GoProgram
	RefusedLTO          = reason.LTO
	RefusedAppendedData = reason.AppendedData
	RefusedSigned       = reason.Signed
	RefusedChecksummed  = reason.Checksummed
	RefusedDumpedImage  = reason.DumpedImage
	RefusedNoRoom       = reason.NoRoom
	RefusedFormat       = reason.Format
	RefusedObject       = reason.Object
	RefusedPackage      = reason.Package
	RefusedThinArchive  = reason.ThinArchive
	RefusedUnsupported  = reason.Unsupported
	RefusedMachO        = reason.MachO
	RefusedHasTable     = reason.HasTable
	RefusedNoTable      = reason.NoTable
)
