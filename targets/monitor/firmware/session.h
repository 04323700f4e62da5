/* Answers the host's requests, executing each one once. */
#pragma once
#include <stdint.h>

#include "hilt.h"

void hilt_session_receive(uint8_t byte);

/* The fault answers the request that it interrupted, or else the next one. */
void hilt_session_report_fault(const HiltCpuFault *fault);
