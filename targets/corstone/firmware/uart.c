#include "uart.h"

#define UART(offset) (*(volatile uint32_t *)(UART_BASE + (offset)))

enum { DATA = 0x00, STATE = 0x04, CTRL = 0x08, BAUDDIV = 0x10 };
enum { TX_FULL = 1, RX_FULL = 2 };
enum { TX_ENABLE = 1, RX_ENABLE = 2 };

void uart_init(void)
{
    UART(BAUDDIV) = UART_CLOCK_HZ / 115200;
    UART(CTRL) = TX_ENABLE | RX_ENABLE;
    (void)UART(DATA); /* QEMU offers no input until this has been read once. */
}

/* An overrun needs no handling: the frame's CRC shows the lost byte. */
bool uart_take(uint8_t *byte)
{
    if (!(UART(STATE) & RX_FULL))
        return false;
    *byte = (uint8_t)UART(DATA);
    return true;
}

void uart_put(uint8_t byte)
{
    while (UART(STATE) & TX_FULL) {
    }
    UART(DATA) = byte;
}
