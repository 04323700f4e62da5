/* The way to the host: uart.c, or on a simulator semihosting.c. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

/* `banner` is for a person who reads the console. */
void hilt_link_open(const char *banner);

/* False if no byte is there. It may wait for one. */
bool hilt_link_take(uint8_t *byte);
void hilt_link_put(uint8_t byte);

/* Ends a reply. */
void hilt_link_flush(void);

/* Move memory from and to the host's data file. False if the link has none, or if that fails. */
bool hilt_link_load(uint8_t *to, uint32_t size);
bool hilt_link_store(const uint8_t *from, uint32_t size);

/* How often a poll moves the NPU's job on before it is answered. */
extern const uint32_t hilt_link_steps_per_poll;
