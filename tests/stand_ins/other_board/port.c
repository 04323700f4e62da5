#include "hilt.h"

#define UART(offset) (*(volatile uint32_t *)(0x49018000 + (offset)))
#define SYSTEM(offset) (*(volatile uint32_t *)(0x1A600000 + (offset)))

enum { DATA = 0x00, DIVISOR_HIGH = 0x04, LINE_CONTROL = 0x0C, LINE_STATUS = 0x14 };
enum { NPU_CLOCK = 0x10, CACHE_FLUSH = 0x20 };

const HiltBoard hilt_board = {
    .name = "another board",
    .npu = 0x400E1000,
    .is_non_secure = true,
    .sram = {.address = 0x02000000, .size = 1280 << 10, .npu_address = 0x50800000},
    .external = {.address = 0xA0000000, .size = 16 << 20, .npu_address = 0xC0000000},
};

void hilt_port_open(void)
{
    SYSTEM(NPU_CLOCK) = 1;
    UART(LINE_CONTROL) = 0x80;
    UART(DATA) = 88473600 / 16 / 921600;
    UART(DIVISOR_HIGH) = 0;
    UART(LINE_CONTROL) = 3;
}

bool hilt_port_read(uint8_t *byte)
{
    if (!(UART(LINE_STATUS) & 1))
        return false;
    *byte = (uint8_t)UART(DATA);
    return true;
}

void hilt_port_write(uint8_t byte)
{
    while (!(UART(LINE_STATUS) & 0x20)) {
    }
    UART(DATA) = byte;
}

void hilt_port_flush_cache(void)
{
    SYSTEM(CACHE_FLUSH) = 1;
}
