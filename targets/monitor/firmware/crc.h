/* CRC-32, as zlib computes it. */
#pragma once
#include <stdint.h>

void crc_init(void);
uint32_t crc32(uint32_t so_far, const uint8_t *data, uint32_t size);
