#include "commands.h"

#include "build.h"
#include "bytes.h"
#include "crc.h"
#include "hilt.h"
#include "link.h"
#include "npu.h"

enum { JOB_WORDS = 4 }; /* Before the bases. */

static NpuJob job;

void hilt_answer_word(Answer *answer, uint32_t word)
{
    put32(answer->bytes + answer->size, word);
    answer->size += 4;
}

static uint32_t argument(const Frame *request, uint32_t index)
{
    return get32(request->payload + 4 * index);
}

static bool within(uint32_t address, uint32_t size, const HiltMemory *bank)
{
    return address >= bank->address && size <= bank->size && address - bank->address <= bank->size - size;
}

/* Null unless the range lies in one of the banks that the host owns. */
static uint8_t *memory(uint32_t address, uint32_t size)
{
    bool allowed = within(address, size, &hilt_board.sram) || within(address, size, &hilt_board.external);
    return allowed ? (uint8_t *)(uintptr_t)address : 0;
}

static uint32_t as_the_npu_sees(uint32_t address)
{
    const HiltMemory *bank = within(address, 1, &hilt_board.sram) ? &hilt_board.sram : &hilt_board.external;
    bool is_moved = bank->npu_address && within(address, 1, bank);
    return is_moved ? address - bank->address + bank->npu_address : address;
}

static void answer_banks(Answer *answer)
{
    hilt_answer_word(answer, hilt_board.sram.address);
    hilt_answer_word(answer, hilt_board.sram.size);
    hilt_answer_word(answer, hilt_board.external.address);
    hilt_answer_word(answer, hilt_board.external.size);
}

static Status refuse_range(Answer *answer)
{
    answer_banks(answer);
    return OUT_OF_RANGE;
}

/* A host of any version gets the build, by which it knows to flash another. */
static Status hello(const Frame *request, Answer *answer)
{
    for (const char *letter = HILT_BUILD; *letter; letter++)
        answer->bytes[answer->size++] = (uint8_t)*letter;
    if (request->version != PROTOCOL_VERSION)
        return OK;
    if (request->size != 4)
        return BAD_REQUEST;
    hilt_npu_abort();
    hilt_npu_attach(argument(request, 0) ? argument(request, 0) : hilt_board.npu);
    hilt_answer_word(answer, hilt_npu_id());
    hilt_answer_word(answer, hilt_npu_config());
    answer_banks(answer);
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
    return (request->code == LOAD ? hilt_link_load(at, size) : hilt_link_store(at, size)) ? OK : NO_FILE;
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
    hilt_answer_word(answer, hilt_crc32(argument(request, 2), from, argument(request, 1)));
    return OK;
}

static Status start_job(const Frame *request)
{
    uint32_t words = request->size / 4;
    if (request->size % 4 || words < JOB_WORDS || words > JOB_WORDS + NPU_REGIONS)
        return BAD_REQUEST;
    hilt_npu_abort();
    job.stream_address = as_the_npu_sees(argument(request, 0));
    job.stream_size = argument(request, 1);
    job.qconfig = argument(request, 2);
    job.regioncfg = argument(request, 3);
    job.base_count = words - JOB_WORDS;
    for (uint32_t n = 0; n < job.base_count; n++)
        job.bases[n] = as_the_npu_sees(argument(request, JOB_WORDS + n));
    hilt_port_flush_cache();
    return hilt_npu_start(&job) ? OK : NO_NPU;
}

static Status report_job(Answer *answer)
{
    const NpuReport *report = hilt_npu_report();
    if (report->phase == NPU_ENDED) /* Here, while the host waits: the UART would overrun meanwhile. */
        hilt_port_flush_cache();
    hilt_answer_word(answer, report->phase);
    hilt_answer_word(answer, report->status);
    hilt_answer_word(answer, report->qread);
    hilt_answer_word(answer, report->prot);
    hilt_answer_word(answer, report->cycles_low);
    hilt_answer_word(answer, report->cycles_high);
    hilt_answer_word(answer, report->counted);
    for (uint32_t n = 0; n < NPU_EVENTS; n++)
        hilt_answer_word(answer, report->events[n]);
    return OK;
}

Status hilt_execute(const Frame *request, Answer *answer)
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
        for (uint32_t steps = hilt_link_steps_per_poll; steps && hilt_npu_step(); steps--) {
        }
        return report_job(answer);
    case ABORT_JOB:
        hilt_npu_abort();
        return report_job(answer);
    default:
        return BAD_REQUEST;
    }
}
