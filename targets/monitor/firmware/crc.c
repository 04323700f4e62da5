#include "crc.h"

static uint32_t table[256];

void hilt_crc_init(void)
{
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320u : 0);
        table[byte] = crc;
    }
}

uint32_t hilt_crc32(uint32_t so_far, const uint8_t *data, uint32_t size)
{
    uint32_t crc = ~so_far;
    while (size--)
        crc = crc >> 8 ^ table[(crc ^ *data++) & 0xFF];
    return ~crc;
}
