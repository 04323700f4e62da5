/* The vector table, reset, and the way back from a CPU fault. Caches stay off, as reset leaves them. */
#include "hilt.h"

#define SCB(address) (*(volatile uint32_t *)(address))
#define CFSR SCB(0xE000ED28u)
#define HFSR SCB(0xE000ED2Cu)
#define MMFAR SCB(0xE000ED34u)
#define BFAR SCB(0xE000ED38u)

enum { THUMB_STATE = 1 << 24 };

typedef struct {
    uint32_t r0, r1, r2, r3, r12, lr, pc, xpsr;
} StackedRegisters;

extern uint32_t bss_start[], bss_end[], stack_top[];

static HiltCpuFault fault;

void on_reset(void)
{
    for (uint32_t *word = bss_start; word < bss_end; word++)
        *word = 0;
    hilt_serve();
}

/* Entered with the fault in r0 and the top of the stack in r1. */
__attribute__((naked)) static void unwind(void)
{
    __asm__("mov sp, r1\n"
            "b hilt_resume_after");
}

/* Returns from the exception, into `unwind`: a second fault inside a handler would lock the CPU up. */
__attribute__((used)) void record_fault(StackedRegisters *stacked)
{
    fault.pc = stacked->pc;
    fault.mmfar = MMFAR;
    fault.bfar = BFAR;
    CFSR = fault.cfsr = CFSR; /* Writing ones clears them. */
    HFSR = fault.hfsr = HFSR;

    stacked->r0 = (uintptr_t)&fault;
    stacked->r1 = (uintptr_t)stack_top;
    stacked->pc = (uintptr_t)unwind & ~1u;
    stacked->xpsr = THUMB_STATE;
}

__attribute__((naked)) static void on_fault(void)
{
    __asm__("mov r0, sp\n"
            "b record_fault");
}

/* No interrupt is enabled, and every fault escalates to HardFault, so the table ends there. */
__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*reset)(void), (*nmi)(void), (*hard_fault)(void);
} vectors = {stack_top, on_reset, on_fault, on_fault};
