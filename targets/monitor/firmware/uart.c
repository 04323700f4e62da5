/* The link over the port's UART, polled. */
#include "hilt.h"
#include "link.h"

/* Not 0, since a host that polls without a pause may leave no idle time. */
const uint32_t hilt_link_steps_per_poll = 1;

void hilt_link_open(const char *banner)
{
    hilt_port_open();
    do /* The final zero tells a waiting host to ask again. */
        hilt_port_write((uint8_t)*banner);
    while (*banner++);
}

bool hilt_link_take(uint8_t *byte)
{
    return hilt_port_read(byte);
}

void hilt_link_put(uint8_t byte)
{
    hilt_port_write(byte);
}

void hilt_link_flush(void) {}

bool hilt_link_load(uint8_t *to, uint32_t size)
{
    (void)to, (void)size;
    return false;
}

bool hilt_link_store(const uint8_t *from, uint32_t size)
{
    (void)from, (void)size;
    return false;
}
