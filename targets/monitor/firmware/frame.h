/* Frames on the wire: a zero, a mark, COBS(header, payload, CRC-32), a zero. */
#pragma once
#include <stdint.h>

enum {
    PROTOCOL_VERSION = 3,
    MAX_DATA = 4096,
    MAX_PAYLOAD = 4 + MAX_DATA, /* An address, then the data. */
};

typedef struct {
    uint8_t version;
    uint8_t code; /* A request's command, or a reply's status. */
    uint16_t sequence;
    uint32_t run;
    const uint8_t *payload;
    uint32_t size;
} Frame;

typedef enum { FRAME_NONE, FRAME_DAMAGED, FRAME_WHOLE } FrameEvent;

/* After FRAME_WHOLE, `request` is valid until the next call. */
FrameEvent hilt_frame_receive(uint8_t byte, Frame *request);
void hilt_frame_send(const Frame *reply);
