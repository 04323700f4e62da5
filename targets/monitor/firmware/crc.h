/* CRC-32, as zlib computes it. */
#pragma once
#include <stdint.h>

void hilt_crc_init(void);
uint32_t hilt_crc32(uint32_t so_far, const uint8_t *data, uint32_t size);
