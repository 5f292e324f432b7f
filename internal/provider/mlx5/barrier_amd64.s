#include "textflag.h"

// A store to ordinary memory never passes an earlier load or store here, so a
// record needs no fence.

// func storeAndRing(record *uint32, value uint32, register *uint64, bell uint64)
TEXT ·storeAndRing(SB), NOSPLIT, $0-32
	MOVQ record+0(FP), AX
	MOVL value+8(FP), BX
	MOVQ register+16(FP), CX
	MOVQ bell+24(FP), DX
	MOVL BX, (AX)
	SFENCE
	MOVQ DX, (CX)
	SFENCE // or the lock's next holder could overtake this doorbell
	RET

// func storeAfterWrites(record *uint32, value uint32)
TEXT ·storeAfterWrites(SB), NOSPLIT, $0-12
	MOVQ record+0(FP), AX
	MOVL value+8(FP), BX
	MOVL BX, (AX)
	RET

// func storeAfterAll(record *uint32, value uint32)
TEXT ·storeAfterAll(SB), NOSPLIT, $0-12
	MOVQ record+0(FP), AX
	MOVL value+8(FP), BX
	MOVL BX, (AX)
	RET

// func readBarrier()
TEXT ·readBarrier(SB), NOSPLIT, $0-0
	LFENCE
	RET
