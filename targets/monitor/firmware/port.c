/* The monitor's port to a Corstone, with its CMSDK APB UART. hilt.h says what each part must do. */
#include "hilt.h"

#define UART(offset) (*(volatile uint32_t *)(UART_BASE + (offset)))

enum { DATA = 0x00, STATE = 0x04, CTRL = 0x08, BAUDDIV = 0x10 };
enum { TX_FULL = 1, RX_FULL = 2 };
enum { TX_ENABLE = 1, RX_ENABLE = 2 };

const HiltBoard hilt_board = {
    .name = SYSTEM_NAME,
    .npu = NPU_BASE,
    .sram = {.address = SRAM_BASE, .size = SRAM_SIZE},
    .external = {.address = DDR_BASE, .size = DDR_SIZE},
};

void hilt_port_open(void)
{
    UART(BAUDDIV) = (UART_CLOCK_HZ + BAUD / 2) / BAUD;
    UART(CTRL) = TX_ENABLE | RX_ENABLE;
    (void)UART(DATA); /* QEMU offers no input until this has been read once. */
}

/* An overrun needs no handling: the frame's CRC shows the lost byte. */
bool hilt_port_read(uint8_t *byte)
{
    if (!(UART(STATE) & RX_FULL))
        return false;
    *byte = (uint8_t)UART(DATA);
    return true;
}

void hilt_port_write(uint8_t byte)
{
    while (UART(STATE) & TX_FULL) {
    }
    UART(DATA) = byte;
}

/* The cache stays off, as reset leaves it. With CMSIS, this is SCB_CleanInvalidateDCache(). */
void hilt_port_flush_cache(void) {}
