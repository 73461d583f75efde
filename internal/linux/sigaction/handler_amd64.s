#include "go_asm.h"
#include "textflag.h"

#define SYS_write 1
// Offsets in siginfo_t. A positive code means that the kernel raised the signal.
#define si_code 8
#define si_pid 16

// See handler.go. The kernel passes the signal in DI, its siginfo_t in SI and
// the context in DX, and restores every register afterwards.
TEXT handler<>(SB), NOSPLIT|NOFRAME, $0
	MOVL DI, DI
	LEAQ -1(DI), R8 // the signal's bit in a Set
	MOVQ DI, R9     // its slot in arrivals
	CMPL si_code(SI), $0
	JGT  raised
	MOVL ·ownPID(SB), AX
	CMPL si_pid(SI), AX
	JEQ  runtime
	JMP  record

raised:
	MOVQ $const_aboutThisProcess, AX
	BTQ  R8, AX
	JCS  runtime
	ADDQ $const_Last, R9

record:
	MOVL  $1, AX
	LEAQ  ·clock(SB), CX
	LOCK
	XADDL AX, (CX)
	LEAQ  ·arrivals(SB), CX
	MOVL  AX, (CX)(R9*8)
	LOCK
	INCL  4(CX)(R9*8)

	MOVQ    DI, R9
	MOVQ    SI, R10
	MOVQ    DX, R12
	MOVL    ·wakeFD(SB), DI
	LEAQ    one<>(SB), SI
	MOVL    $8, DX
	MOVL    $SYS_write, AX
	SYSCALL
	MOVQ    R9, DI
	MOVQ    R10, SI
	MOVQ    R12, DX

	MOVQ $const_sharedWithRuntime, AX
	BTQ  R8, AX
	JCC  done

runtime:
	LEAQ ·previous(SB), AX
	MOVQ (AX)(DI*8), AX
	CMPQ AX, $const_Ignore
	JLS  done
	JMP  AX

done:
	RET

DATA  one<>+0(SB)/8, $1
GLOBL one<>(SB), RODATA|NOPTR, $8

// func handlerAddress() uint64
TEXT ·handlerAddress(SB), NOSPLIT, $0-8
	LEAQ handler<>(SB), AX
	MOVQ AX, ret+0(FP)
	RET
