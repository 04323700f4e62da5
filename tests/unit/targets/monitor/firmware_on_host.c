/*
 * The firmware's frames, session and commands on the host, between stdin and stdout, for sanitizers to watch.
 * With an argument, each whole request is sent straight back instead.
 */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "crc.h"
#include "frame.h"
#include "link.h"
#include "npu.h"
#include "session.h"

static NpuReport report;

const uint32_t hilt_link_steps_per_poll = 1;

void hilt_link_put(uint8_t byte) { putchar(byte); }
void hilt_link_flush(void) {}
bool hilt_link_load(uint8_t *to, uint32_t size) { return memset(to, 1, size); }
bool hilt_link_store(const uint8_t *from, uint32_t size) { return hilt_crc32(0, from, size) || true; }
void hilt_npu_attach(uint32_t base) { (void)base; }
uint32_t hilt_npu_id(void) { return 1; }
uint32_t hilt_npu_config(void) { return 0; }
bool hilt_npu_start(const NpuJob *job) { return job->base_count <= NPU_REGIONS; }
bool hilt_npu_step(void) { return false; }
const NpuReport *hilt_npu_report(void) { return &report; }
void hilt_npu_abort(void) {}

/* Nothing is mapped beside a bank, so an access past its edge ends the process. */
static void map(uintptr_t base, size_t size)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    if (mmap((void *)base, size, PROT_READ | PROT_WRITE, flags, -1, 0) != (void *)base)
        abort();
}

int main(int count, char **arguments)
{
    (void)arguments;
    map(SRAM_BASE, SRAM_SIZE);
    map(DDR_BASE, DDR_SIZE);
    hilt_crc_init();
    for (int byte; (byte = getchar()) != EOF;) {
        Frame frame;
        if (count == 1)
            hilt_session_receive((uint8_t)byte);
        else if (hilt_frame_receive((uint8_t)byte, &frame) == FRAME_WHOLE)
            hilt_frame_send(&frame);
    }
    return 0;
}
