/* hilt's monitor: what a port gives it, and how it is started. It needs no C library, heap or interrupt. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* RAM that the NPU reaches, and that nothing else in the firmware uses. Both addresses are multiples of 64. */
typedef struct {
    uint32_t address, size;
    uint32_t npu_address; /* Where the NPU sees it, or 0 for where the CPU does. */
} HiltMemory;

typedef struct {
    const char *name;
    uint32_t npu;        /* The address of its registers. */
    bool is_non_secure;  /* Whether the CPU runs the monitor in the non-secure state. */
    HiltMemory sram;     /* Behind the NPU's SRAM port, AXI0. */
    HiltMemory external; /* Behind its external port, AXI1. Its size may be 0. */
} HiltBoard;

/* The port defines these five. */
extern const HiltBoard hilt_board;

/* Gives the NPU and the memories their power and clocks, and sets the UART to 8N1. */
void hilt_port_open(void);

/* False, at once, if no byte has come. */
bool hilt_port_read(uint8_t *byte);
void hilt_port_write(uint8_t byte);

/* Cleans and invalidates the data cache. It is called before the NPU starts, and after it has ended. */
void hilt_port_flush_cache(void);

/* Answers the host, and never returns. It must run privileged, with 1 KiB of stack. */
void hilt_serve(void);

typedef struct {
    uint32_t cfsr, hfsr, pc, mmfar, bfar;
} HiltCpuFault;

/* The same, after it has told the host of a fault. A fault handler may return into this, on an empty stack. */
void hilt_resume_after(const HiltCpuFault *fault);

#ifdef __cplusplus
}
#endif
