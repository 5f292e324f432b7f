#include "textflag.h"

// A device is in the outer shareable domain.
#define OSHLD $1
#define OSHST $2
#define OSH   $3
#define ST    $14

// func storeAndRing(record *uint32, value uint32, register *uint64, bell uint64)
TEXT ·storeAndRing(SB), NOSPLIT, $0-32
	MOVD  record+0(FP), R0
	MOVWU value+8(FP), R1
	MOVD  register+16(FP), R2
	MOVD  bell+24(FP), R3
	DMB   OSHST
	MOVW  R1, (R0)
	DSB   ST
	MOVD  R3, (R2)
	DSB   ST // or the lock's next holder could overtake this doorbell
	RET

// func storeAfterWrites(record *uint32, value uint32)
TEXT ·storeAfterWrites(SB), NOSPLIT, $0-12
	MOVD  record+0(FP), R0
	MOVWU value+8(FP), R1
	DMB   OSHST
	MOVW  R1, (R0)
	RET

// func storeAfterAll(record *uint32, value uint32)
TEXT ·storeAfterAll(SB), NOSPLIT, $0-12
	MOVD  record+0(FP), R0
	MOVWU value+8(FP), R1
	DMB   OSH
	MOVW  R1, (R0)
	RET

// func readBarrier()
TEXT ·readBarrier(SB), NOSPLIT, $0-0
	DMB OSHLD
	RET
