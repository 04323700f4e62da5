#include "frame.h"

#include <stdbool.h>

#include "bytes.h"
#include "crc.h"
#include "link.h"

enum {
    REQUEST_MARK = 0xA5,
    REPLY_MARK = 0x5A,
    HEADER_SIZE = 8,
    CRC_SIZE = 4,
    MAX_BODY = HEADER_SIZE + MAX_PAYLOAD + CRC_SIZE,
    MAX_BLOCK = 254, /* A COBS block of this size is not followed by a zero. */
};

static enum { BETWEEN_FRAMES, IN_REQUEST, IN_NOISE } place;
static uint8_t incoming[MAX_BODY];
static uint8_t outgoing[MAX_BODY];
static uint32_t incoming_size;
static uint32_t left_in_block;
static bool zero_follows_block;

static void keep(uint8_t byte)
{
    if (incoming_size < MAX_BODY)
        incoming[incoming_size++] = byte;
    else
        incoming_size = MAX_BODY + 1;
}

static void unstuff(uint8_t byte)
{
    if (left_in_block) {
        keep(byte);
        left_in_block--;
        return;
    }
    if (zero_follows_block)
        keep(0);
    left_in_block = byte - 1u;
    zero_follows_block = left_in_block != MAX_BLOCK;
}

static FrameEvent parse(Frame *request)
{
    if (left_in_block || incoming_size < HEADER_SIZE + CRC_SIZE || incoming_size > MAX_BODY)
        return FRAME_DAMAGED;
    uint32_t checked = incoming_size - CRC_SIZE;
    if (hilt_crc32(0, incoming, checked) != get32(incoming + checked))
        return FRAME_DAMAGED;
    request->version = incoming[0];
    request->code = incoming[1];
    request->sequence = get16(incoming + 2);
    request->run = get32(incoming + 4);
    request->payload = incoming + HEADER_SIZE;
    request->size = checked - HEADER_SIZE;
    return FRAME_WHOLE;
}

/* What lacks the mark is not reported, so a request that noise has cut in two gets one answer. */
FrameEvent hilt_frame_receive(uint8_t byte, Frame *request)
{
    if (byte == 0) {
        bool ends_request = place == IN_REQUEST;
        place = BETWEEN_FRAMES;
        return ends_request ? parse(request) : FRAME_NONE;
    }
    if (place == IN_REQUEST) {
        unstuff(byte);
    } else if (place == BETWEEN_FRAMES) {
        place = byte == REQUEST_MARK ? IN_REQUEST : IN_NOISE;
        incoming_size = left_in_block = 0;
        zero_follows_block = false;
    }
    return FRAME_NONE;
}

static void send_stuffed(const uint8_t *data, const uint8_t *end)
{
    for (;;) {
        uint32_t block = 0;
        while (block < MAX_BLOCK && data + block < end && data[block])
            block++;
        hilt_link_put((uint8_t)(block + 1));
        for (uint32_t i = 0; i < block; i++)
            hilt_link_put(*data++);
        if (block == MAX_BLOCK)
            continue;
        if (data == end)
            return;
        data++;
    }
}

void hilt_frame_send(const Frame *reply)
{
    uint32_t checked = HEADER_SIZE + reply->size;
    outgoing[0] = reply->version;
    outgoing[1] = reply->code;
    put16(outgoing + 2, reply->sequence);
    put32(outgoing + 4, reply->run);
    for (uint32_t i = 0; i < reply->size; i++)
        outgoing[HEADER_SIZE + i] = reply->payload[i];
    put32(outgoing + checked, hilt_crc32(0, outgoing, checked));

    hilt_link_put(0);
    hilt_link_put(REPLY_MARK);
    send_stuffed(outgoing, outgoing + checked + CRC_SIZE);
    hilt_link_put(0);
    hilt_link_flush();
}
