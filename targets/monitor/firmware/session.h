/* Answers the host's requests, executing each one once. */
#pragma once
#include <stdint.h>

typedef struct {
    uint32_t cfsr, hfsr, pc, mmfar, bfar;
} CpuFault;

void session_receive(uint8_t byte);

/* The fault answers the request that it interrupted, or else the next one. */
void session_report_fault(const CpuFault *fault);
