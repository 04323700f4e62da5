/*
 * The link through regular files in the simulator's working folder, with a line on the console as the signal.
 *
 * Semihosting could open any file of the host's. So the names are fixed here, and no request carries one.
 */
#include "frame.h"
#include "link.h"

enum { SYS_OPEN = 1, SYS_CLOSE = 2, SYS_WRITE0 = 4, SYS_WRITE = 5, SYS_READ = 6 };
enum { READ_TEXT = 0, READ_BINARY = 1, WRITE_BINARY = 5 };
enum { LINE_SIZE = 1024 }; /* What newlib asks for. */
enum { MAX_FRAME = MAX_PAYLOAD + 64 }; /* With its header, its CRC and COBS. */

#define OPEN(name, mode) call3(SYS_OPEN, (uintptr_t)(name), (mode), sizeof(name) - 1)

/* The whole simulation stands still while the firmware waits for the host, so a job runs inside its polls. */
const uint32_t hilt_link_steps_per_poll = 4000;

static int32_t console;
static uint8_t request[MAX_FRAME], reply[MAX_FRAME];
static uint32_t request_size, taken, reply_size;

static int32_t call(uint32_t number, const void *argument)
{
    register uint32_t r0 __asm__("r0") = number;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
    return (int32_t)r0;
}

static int32_t call3(uint32_t number, uint32_t first, uint32_t second, uint32_t third)
{
    const uint32_t block[] = {first, second, third};
    return call(number, block);
}

/* Reads or writes up to `size` bytes, closes the file, and returns how many were moved. */
static uint32_t move(uint32_t number, int32_t file, const uint8_t *memory, uint32_t size)
{
    if (file == -1)
        return 0;
    uint32_t left = size;
    while (left) { /* Each call returns the bytes that it did not move. */
        uint32_t still = (uint32_t)call3(number, (uint32_t)file, (uintptr_t)(memory + size - left), left);
        if (still >= left)
            break;
        left = still;
    }
    return call(SYS_CLOSE, &file) ? 0 : size - left;
}

/* The file decides, so this also works, though busily, where a read of the console does not block. */
static void await_request(void)
{
    call3(SYS_READ, (uint32_t)console, (uintptr_t)request, LINE_SIZE);
    taken = 0;
    request_size = move(SYS_READ, OPEN("request", READ_BINARY), request, sizeof request);
    if (request_size)
        move(SYS_WRITE, OPEN("request", WRITE_BINARY), request, 0);
}

void hilt_link_open(const char *banner)
{
    call(SYS_WRITE0, banner);
    console = OPEN(":tt", READ_TEXT);
}

bool hilt_link_take(uint8_t *byte)
{
    if (taken == request_size)
        await_request();
    if (taken == request_size)
        return false;
    *byte = request[taken++];
    return true;
}

void hilt_link_put(uint8_t byte)
{
    if (reply_size < sizeof reply)
        reply[reply_size++] = byte;
}

void hilt_link_flush(void)
{
    move(SYS_WRITE, OPEN("reply", WRITE_BINARY), reply, reply_size);
    reply_size = 0;
}

bool hilt_link_load(uint8_t *to, uint32_t size)
{
    return move(SYS_READ, OPEN("data", READ_BINARY), to, size) == size;
}

bool hilt_link_store(const uint8_t *from, uint32_t size)
{
    return move(SYS_WRITE, OPEN("data", WRITE_BINARY), from, size) == size;
}
