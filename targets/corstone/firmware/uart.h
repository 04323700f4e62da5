/* The CMSDK APB UART, polled, at 115200 8N1. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

void uart_init(void);
bool uart_take(uint8_t *byte);
void uart_put(uint8_t byte);
