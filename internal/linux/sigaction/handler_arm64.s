#include "go_asm.h"
#include "textflag.h"

#define SYS_write 64
// Offsets in siginfo_t. A positive code means that the kernel raised the signal.
#define si_code 8
#define si_pid 16

// See handler.go. The kernel passes the signal in R0, its siginfo_t in R1 and
// the context in R2, and restores every register afterwards.
TEXT handler<>(SB), NOSPLIT|NOFRAME, $0
	MOVWU R0, R0
	SUB   $1, R0, R9    // the signal's bit in a Set
	MOVD  R0, R10       // its slot in arrivals
	MOVW  si_code(R1), R3
	CMP   $0, R3
	BGT   raised
	MOVW  si_pid(R1), R3
	MOVW  ·ownPID(SB), R4
	CMP   R3, R4
	BEQ   runtime
	B     record

raised:
	MOVD $const_aboutThisProcess, R3
	LSR  R9, R3
	TBNZ $0, R3, runtime
	ADD  $const_Last, R10

record:
	MOVD $·clock(SB), R3

tick:
	LDAXRW (R3), R4
	ADDW   $1, R4
	STLXRW R4, (R3), R5
	CBNZ   R5, tick
	MOVD   $·arrivals(SB), R3
	ADD    R10<<3, R3
	STLRW  R4, (R3)
	ADD    $4, R3

count:
	LDAXRW (R3), R4
	ADDW   $1, R4
	STLXRW R4, (R3), R5
	CBNZ   R5, count

	MOVD R0, R10
	MOVD R1, R11
	MOVD R2, R12
	MOVW ·wakeFD(SB), R0
	MOVD $one<>(SB), R1
	MOVD $8, R2
	MOVD $SYS_write, R8
	SVC
	MOVD R10, R0
	MOVD R11, R1
	MOVD R12, R2

	MOVD $const_sharedWithRuntime, R3
	LSR  R9, R3
	TBZ  $0, R3, done

runtime:
	MOVD $·previous(SB), R3
	MOVD (R3)(R0<<3), R16
	CMP  $const_Ignore, R16
	BLS  done
	B    (R16)

done:
	RET

DATA  one<>+0(SB)/8, $1
GLOBL one<>(SB), RODATA|NOPTR, $8

// func handlerAddress() uint64
TEXT ·handlerAddress(SB), NOSPLIT, $0-8
	MOVD $handler<>(SB), R0
	MOVD R0, ret+0(FP)
	RET
