#include "commands.h"

#include "bytes.h"
#include "crc.h"
#include "link.h"
#include "npu.h"

enum { JOB_WORDS = 4 }; /* Before the bases. */

static NpuJob job;

void answer_word(Answer *answer, uint32_t word)
{
    put32(answer->bytes + answer->size, word);
    answer->size += 4;
}

static uint32_t argument(const Frame *request, uint32_t index)
{
    return get32(request->payload + 4 * index);
}

static bool within(uint32_t address, uint32_t size, uint32_t bank, uint32_t bank_size)
{
    return address >= bank && size <= bank_size && address - bank <= bank_size - size;
}

/* Null unless the range lies in one of the banks that the host owns. */
static uint8_t *memory(uint32_t address, uint32_t size)
{
    bool allowed = within(address, size, SRAM_BASE, SRAM_SIZE) || within(address, size, DDR_BASE, DDR_SIZE);
    return allowed ? (uint8_t *)(uintptr_t)address : 0;
}

static Status refuse_range(Answer *answer)
{
    answer_word(answer, SRAM_BASE);
    answer_word(answer, SRAM_SIZE);
    answer_word(answer, DDR_BASE);
    answer_word(answer, DDR_SIZE);
    return OUT_OF_RANGE;
}

/* A host of any version gets the build, by which it knows to flash another. */
static Status hello(const Frame *request, Answer *answer)
{
    for (const char *letter = BUILD_ID; *letter; letter++)
        answer->bytes[answer->size++] = (uint8_t)*letter;
    if (request->version != PROTOCOL_VERSION)
        return OK;
    if (request->size != 4)
        return BAD_REQUEST;
    npu_abort();
    npu_attach(argument(request, 0) ? argument(request, 0) : NPU_BASE);
    answer_word(answer, npu_id());
    answer_word(answer, npu_config());
    return OK;
}

static Status write_memory(const Frame *request, Answer *answer)
{
    if (request->size < 4)
        return BAD_REQUEST;
    uint32_t size = request->size - 4;
    uint8_t *to = memory(argument(request, 0), size);
    if (!to)
        return refuse_range(answer);
    for (const uint8_t *from = request->payload + 4; size--;)
        *to++ = *from++;
    return OK;
}

static Status read_memory(const Frame *request, Answer *answer)
{
    if (request->size != 8 || argument(request, 1) > MAX_DATA)
        return BAD_REQUEST;
    uint32_t size = argument(request, 1);
    const uint8_t *from = memory(argument(request, 0), size);
    if (!from)
        return refuse_range(answer);
    for (uint32_t i = 0; i < size; i++)
        answer->bytes[i] = from[i];
    answer->size = size;
    return OK;
}

static Status move_file(const Frame *request, Answer *answer)
{
    if (request->size != 8)
        return BAD_REQUEST;
    uint32_t size = argument(request, 1);
    uint8_t *at = memory(argument(request, 0), size);
    if (!at)
        return refuse_range(answer);
    return (request->code == LOAD ? link_load(at, size) : link_store(at, size)) ? OK : NO_FILE;
}

static Status fill_memory(const Frame *request, Answer *answer)
{
    if (request->size != 12)
        return BAD_REQUEST;
    uint32_t size = argument(request, 1);
    uint8_t *to = memory(argument(request, 0), size);
    if (!to)
        return refuse_range(answer);
    for (uint8_t byte = (uint8_t)argument(request, 2); size--;)
        *to++ = byte;
    return OK;
}

static Status checksum_memory(const Frame *request, Answer *answer)
{
    if (request->size != 12)
        return BAD_REQUEST;
    const uint8_t *from = memory(argument(request, 0), argument(request, 1));
    if (!from)
        return refuse_range(answer);
    answer_word(answer, crc32(argument(request, 2), from, argument(request, 1)));
    return OK;
}

static Status start_job(const Frame *request)
{
    uint32_t words = request->size / 4;
    if (request->size % 4 || words < JOB_WORDS || words > JOB_WORDS + NPU_REGIONS)
        return BAD_REQUEST;
    npu_abort();
    job.stream_address = argument(request, 0);
    job.stream_size = argument(request, 1);
    job.qconfig = argument(request, 2);
    job.regioncfg = argument(request, 3);
    job.base_count = words - JOB_WORDS;
    for (uint32_t n = 0; n < job.base_count; n++)
        job.bases[n] = argument(request, JOB_WORDS + n);
    return npu_start(&job) ? OK : NO_NPU;
}

static Status report_job(Answer *answer)
{
    const NpuReport *report = npu_report();
    answer_word(answer, report->phase);
    answer_word(answer, report->status);
    answer_word(answer, report->qread);
    answer_word(answer, report->prot);
    answer_word(answer, report->cycles_low);
    answer_word(answer, report->cycles_high);
    answer_word(answer, report->counted);
    for (uint32_t n = 0; n < NPU_EVENTS; n++)
        answer_word(answer, report->events[n]);
    return OK;
}

Status execute(const Frame *request, Answer *answer)
{
    if (request->code == HELLO)
        return hello(request, answer);
    if (request->version != PROTOCOL_VERSION)
        return OTHER_VERSION;
    switch (request->code) {
    case WRITE:
        return write_memory(request, answer);
    case READ:
        return read_memory(request, answer);
    case LOAD:
    case STORE:
        return move_file(request, answer);
    case FILL:
        return fill_memory(request, answer);
    case CHECKSUM:
        return checksum_memory(request, answer);
    case START_JOB:
        return start_job(request);
    case POLL_JOB:
        for (uint32_t steps = link_steps_per_poll; steps && npu_step(); steps--) {
        }
        return report_job(answer);
    case ABORT_JOB:
        npu_abort();
        return report_job(answer);
    default:
        return BAD_REQUEST;
    }
}
