#include "textflag.h"

// SPREAD fills reg with the byte in AX. Only SSE2 is used, which every x86-64 has.
#define SPREAD(reg) \
	IMULL  $0x01010101, AX; \
	MOVD   AX, reg;         \
	PSHUFD $0, reg, reg

// MATCH sets the bytes of reg at which a pair begins, of the 16 from off on.
#define MATCH(off, reg) \
	MOVOU   off(SI)(DI*1), reg;    \
	MOVOU   (off+1)(SI)(DI*1), X2; \
	PCMPEQB X0, reg;               \
	PCMPEQB X1, X2;                \
	PAND    X2, reg

// func skip(b []byte, first, second byte) int
TEXT ·skip(SB), NOSPLIT, $0-40
	MOVBLZX first+24(FP), AX
	SPREAD(X0)
	MOVBLZX second+25(FP), AX
	SPREAD(X1)
	MOVQ    b_base+0(FP), SI
	MOVQ    b_len+8(FP), CX
	SUBQ    $65, CX          // a round reads 65 bytes
	MOVQ    $-64, DI

round:
	ADDQ     $64, DI
	CMPQ     DI, CX
	JGT      done
	MATCH(0, X3)
	MATCH(16, X4)
	MATCH(32, X5)
	MATCH(48, X6)
	POR      X4, X3
	POR      X6, X5
	POR      X5, X3
	PMOVMSKB X3, AX
	TESTL    AX, AX
	JZ       round

done:
	MOVQ DI, ret+32(FP)
	RET
