/* The link over the CMSDK APB UART, polled, at 115200 8N1. */
#include "link.h"

#define UART(offset) (*(volatile uint32_t *)(UART_BASE + (offset)))

enum { DATA = 0x00, STATE = 0x04, CTRL = 0x08, BAUDDIV = 0x10 };
enum { TX_FULL = 1, RX_FULL = 2 };
enum { TX_ENABLE = 1, RX_ENABLE = 2 };

/* Not 0, since a host that polls without a pause may leave no idle time. */
const uint32_t link_steps_per_poll = 1;

void link_open(const char *banner)
{
    UART(BAUDDIV) = UART_CLOCK_HZ / 115200;
    UART(CTRL) = TX_ENABLE | RX_ENABLE;
    (void)UART(DATA); /* QEMU offers no input until this has been read once. */
    do /* The final zero tells a waiting host to ask again. */
        link_put((uint8_t)*banner);
    while (*banner++);
}

/* An overrun needs no handling: the frame's CRC shows the lost byte. */
bool link_take(uint8_t *byte)
{
    if (!(UART(STATE) & RX_FULL))
        return false;
    *byte = (uint8_t)UART(DATA);
    return true;
}

void link_put(uint8_t byte)
{
    while (UART(STATE) & TX_FULL) {
    }
    UART(DATA) = byte;
}

void link_flush(void) {}

bool link_load(uint8_t *to, uint32_t size)
{
    (void)to, (void)size;
    return false;
}

bool link_store(const uint8_t *from, uint32_t size)
{
    (void)from, (void)size;
    return false;
}
